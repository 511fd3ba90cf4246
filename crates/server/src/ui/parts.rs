//! Small pieces of HTML that several views share: icons, badges, tool output and diffs.

use maud::{Markup, Render, html};
use serde_json::Value;
use toolgate_gateway::changes::Diff;
use toolgate_gateway::printable;

/// A longer diff would slow the browser down.
const MAX_DIFF_LINES: usize = 3000;

#[derive(Clone, Copy)]
pub(super) enum Icon {
    Box,
    Chat,
    Chevron,
    Clock,
    Close,
    Contrast,
    Copy,
    Dots,
    Folder,
    Image,
    Menu,
    Plus,
    Retry,
    Send,
    Shield,
    Sliders,
    Stop,
    Terminal,
    Undo,
    Warning,
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let path = match self {
            Self::Box => "M8 1.5 14 4.5v7L8 14.5 2 11.5v-7zM2 4.5 8 7.5l6-3M8 7.5v7",
            Self::Chat => "M2.5 3h11v8h-6l-3 2.5V11h-2z",
            Self::Chevron => "M6 4l4 4-4 4",
            Self::Clock => "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 5v3l2 1.5",
            Self::Close => "M4 4l8 8M12 4l-8 8",
            Self::Contrast => "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 2v12M8 5h5M8 8h6M8 11h5",
            Self::Copy => "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
            Self::Dots => "M3.5 8h.5M7.75 8h.5M12 8h.5",
            Self::Folder => "M2 3.5h4l1.5 2H14v7H2z",
            Self::Image => "M2 3h12v10H2zM2 11l3.5-3.5 3 3 2-2L14 12M10.5 6h.1",
            Self::Menu => "M2.5 4h11M2.5 8h11M2.5 12h11",
            Self::Plus => "M8 3v10M3 8h10",
            Self::Retry => "M13 8a5 5 0 1 1-1.7-3.75L13 5.8M13 2.5v3.3H9.7",
            Self::Send => "M8 13V3M3.5 7.5 8 3l4.5 4.5",
            Self::Shield => "M8 1.5 13.5 3.5V8c0 3-2.5 5.5-5.5 6.5C5 13.5 2.5 11 2.5 8V3.5z",
            Self::Sliders => "M2 5h12M2 11h12M10.5 3v4M5.5 9v4",
            Self::Stop => "M4.5 4.5h7v7h-7z",
            Self::Terminal => "M2.5 4.5 6 8l-3.5 3.5M8 12h5.5",
            Self::Undo => "M5.5 3 2.5 6l3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
            Self::Warning => "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
        };
        html! { svg viewBox="0 0 16 16" aria-hidden="true" { path d=(path) {} } }
    }
}

/// Puts untrusted text on one line, and escapes characters that would hide or reorder any of it.
pub(super) fn plain(text: &str) -> String {
    printable::text(text)
}

/// The box scrolls, so it must be able to take the keyboard's focus.
pub(super) fn output(text: &str) -> Markup {
    html! { .output tabindex="0" { pre { (printable::lines(&without_colours(text))) } } }
}

/// Shows every argument in full.
pub(super) fn arguments(params: &Value) -> Markup {
    html! {
        dl.arguments {
            @for (name, value) in printable::fields(params) {
                dt { (name) } dd { pre { (printable::exact_lines(&value)) } }
            }
        }
    }
}

pub(super) fn rows<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! {
        dl.rows {
            @for (label, value) in rows {
                dt.ability[label == "can"] { (label) } dd { (plain(&value)) }
            }
        }
    }
}

pub(super) fn diff(diff: &Diff) -> Markup {
    diff_of_kind(diff, None)
}

/// `kind` says what happened to the file, since the lines alone cannot tell a deleted file from an emptied one.
pub(super) fn diff_of_kind(Diff { path, note, hunks }: &Diff, kind: Option<&str>) -> Markup {
    let lines: Vec<_> = hunks.split_terminator('\n').collect();
    let count = |sign| lines.iter().filter(|line| line.starts_with(sign)).count();
    html! {
        figure.diff {
            figcaption {
                @if let Some(kind) = kind { (badge(if kind == "deleted" { "bad" } else { "" }, kind)) }
                code { (plain(path)) }
                @if let Some(note) = note { span.muted { (plain(note)) } }
                @if !lines.is_empty() {
                    span.tally {
                        span.added { "+" (count('+')) } " " span.removed { "−" (count('-')) }
                    }
                }
            }
            @if !lines.is_empty() {
                pre tabindex="0" {
                    @for line in lines.iter().take(MAX_DIFF_LINES) {
                        span.added[line.starts_with('+')].removed[line.starts_with('-')].hunk[line.starts_with(['@', '\\'])] {
                            (printable::lines(line))
                        }
                    }
                    @if lines.len() > MAX_DIFF_LINES {
                        span.hunk { (lines.len() - MAX_DIFF_LINES) " more lines are not shown" }
                    }
                }
            }
        }
    }
}

/// `tone` is a class: `good`, `bad`, `warn`, `busy` or none.
pub(super) fn badge(tone: &str, text: impl Render) -> Markup {
    html! { span class={"badge " (tone)} { (text) } }
}

pub(super) fn exit_badge(code: i32) -> Markup {
    badge(if code == 0 { "good" } else { "bad" }, format!("exit {code}"))
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Drops a terminal's sequences for colour, which would only be noise here.
fn without_colours(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |kept, piece| {
        match piece
            .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
            .strip_prefix(['m', 'K'])
        {
            Some(rest) => kept + rest,
            None => kept + "\x1b[" + piece,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_question_hides_no_carriage_return_and_no_empty_argument() {
        let shown = arguments(&json!({"command": "a \\\r\nb", "filter": {}})).into_string();
        assert!(shown.contains("a \\\\r\nb") && shown.contains("filter"), "{shown}");
        let change = Diff { path: "f".into(), note: None, hunks: "+a\r\n".into() };
        assert!(diff(&change).into_string().contains("+a\\r"));
    }
}
