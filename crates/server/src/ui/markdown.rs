//! Renders a model's Markdown as HTML.
//!
//! The model is untrusted: any HTML that it writes is shown as text, and nothing that it writes can make
//! the browser fetch a URL.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, Event, Options, Parser, Tag, TagEnd};

use super::parts::Icon;

const SAFE_SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

pub(super) fn render(text: &str) -> Markup {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let ours = |html: String| Event::InlineHtml(html.into());
    let mut closers = Vec::new();
    let events = Parser::new_ext(text, options).map(|event| match event {
        Event::Html(raw) | Event::InlineHtml(raw) => Event::Text(raw),
        Event::Start(Tag::HtmlBlock) => ours("<p class=\"raw\">".into()),
        Event::End(TagEnd::HtmlBlock) => ours("</p>".into()),
        // An image becomes a link. The browser would fetch an image without a click, and its URL could
        // leak anything that the model has read.
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            let is_safe = SAFE_SCHEMES.iter().any(|scheme| dest_url.starts_with(scheme));
            let url = html! { (dest_url) }.into_string();
            closers.push(if is_safe { "</a>" } else { "</span>" });
            ours(match is_safe {
                true => format!("<a href=\"{url}\" title=\"{url}\" target=\"_blank\" rel=\"noopener noreferrer\">"),
                false => "<span>".into(),
            })
        }
        Event::End(TagEnd::Link | TagEnd::Image) => ours(closers.pop().unwrap_or_default().into()),
        // Alignment would be an inline style, which the page forbids.
        Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
        Event::Start(Tag::CodeBlock(_)) => {
            let copy = html! { button.icon data-do="copy" aria-label="Copy the code" { (Icon::Copy) } };
            ours(format!("<div class=\"code\" data-copies>{}<pre tabindex=\"0\"><code>", copy.into_string()))
        }
        Event::End(TagEnd::CodeBlock) => ours("</code></pre></div>".into()),
        other => other,
    });
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events);
    PreEscaped(rendered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_it_becomes_an_element_that_runs_or_fetches() {
        let pieces = [
            "<script>",
            "<img src=x onerror=y>",
            "![a](http://x/y)",
            "[a](javascript:b)",
            "<javascript:b>",
            "\n",
            "\n\n",
            "```",
            "[a](http://x\"onclick=\"y)",
            "|a|\n|:-:|\n",
            "<!--",
            "[a]: data:x\n",
            "[a]",
            "`",
            "> ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(1..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let html = render(&text).into_string();
            let tags = html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap());
            for tag in tags {
                let banned = ["script", "img", "!--"].iter().any(|name| tag.starts_with(name));
                let is_foreign_link = tag.starts_with("a ") && !tag.starts_with("a href=\"http");
                assert!(
                    !banned && !is_foreign_link && !tag.contains("\"on") && !tag.contains("style="),
                    "{text:?}: {html}"
                );
            }
        }
    }
}
