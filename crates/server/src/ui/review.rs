//! The Review view: a draft's changes, with buttons that apply or discard them.
//!
//! The view is one fragment, and never changes by itself. Each button carries the version that is on the page.

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_gateway::changes::Changed;

use super::parts::{self, Icon, badge, counted, plain};
use super::{Fragment, fragment, status};
use crate::api::drafts::{DraftReview, drafts_of};
use crate::http::ApiError;
use crate::routing::ApiRequest;

/// More files would slow the browser down.
const MAX_FILES: usize = 500;

#[derive(Deserialize)]
struct ReviewQuery {
    draft: Option<String>,
}

pub(super) async fn page(mut request: ApiRequest) -> Fragment {
    let conversation = request.conversation().await?;
    let (ReviewQuery { draft: wanted }, gateway) = (request.query()?, &request.chat.gateway);
    let (workspace, drafts) =
        (status::workspace(&request.chat, &conversation).unwrap_or_default(), drafts_of(gateway));
    let names = drafts.names(&workspace).map_err(|why| ApiError::bad_request(why.to_string()))?;
    let open = gateway
        .open_drafts()
        .into_iter()
        .find(|draft| draft.workspace == workspace)
        .map(|draft| draft.name);
    let chosen =
        wanted.filter(|name| names.contains(name)).or(open.clone()).or(names.last().cloned());
    let Some(chosen) = chosen else {
        return fragment(html! {
            p.empty { "This workspace has no draft. Start toolgate with " code { "--draft" } " to make one." }
        });
    };
    let review = DraftReview::of(&drafts, workspace, &chosen).await;
    fragment(html! {
        .tabs {
            @for name in &names {
                button data-do="review" data-draft=(name) aria-pressed=(*name == chosen) { (name) }
            }
            button.quiet data-do="review" data-draft=(chosen) { (Icon::Retry) "Look again" }
        }
        @match &review {
            Ok(review) => (changes(review, open.as_ref() == Some(&chosen))),
            Err(why) => p.error { (plain(why.message())) },
        }
    })
}

fn changes(review: &DraftReview, is_open: bool) -> Markup {
    let DraftReview { name, version, files, flags, commits, notes, .. } = review;
    let count = files.iter().filter(|file| !review.held.contains(&file.path)).count();
    let is_cut = files.len() > MAX_FILES;
    html! {
        @if !flags.is_empty() {
            section.flags {
                h2 { (Icon::Warning) "Worth a second look" }
                ul { @for flag in flags { li { code { (plain(&flag.path)) } " " (plain(&flag.reason)) } } }
            }
        }
        @for (title, items) in [("Commits", commits), ("Notes", notes)].into_iter().filter(|(_, items)| !items.is_empty()) {
            h2 { (title) }
            ul { @for item in items { li { (plain(item)) } } }
        }
        @if files.is_empty() { p.empty { "No file has a change that is not applied." } }
        @for file in files.iter().take(MAX_FILES) { (one_file(review, file)) }
        @if is_cut {
            p.empty { (files.len() - MAX_FILES) " more files are not shown. See " code { "toolgate diff --draft " (name) } }
        }
        footer.actions {
            @if (count > 0 || !commits.is_empty()) && !is_cut {
                button.primary data-review=(route(review, "/apply")) data-body=(json!({"version": version})) {
                    "Apply " (counted(count, "file"))
                    @if !commits.is_empty() { " and " (counted(commits.len(), "commit")) }
                }
            }
            @if !is_open {
                button data-review={(route(review, "")) "&version=" (version)} data-confirm={"Delete the draft " (name) " for good?"} {
                    "Discard the draft"
                }
            }
        }
    }
}

fn one_file(review: &DraftReview, file: &Changed) -> Markup {
    let (path, body): (_, Value) =
        (plain(&file.path), json!({"version": review.version, "paths": [file.path]}));
    html! {
        article.reviewed data-file=(path) {
            header {
                (badge("", file.kind.to_string()))
                code { @if let Some(from) = &file.from { (plain(from)) " → " } (path) }
                @if review.held.contains(&file.path) { (badge("warn", "applied only by its own button")) }
                button data-review=(route(review, "/apply")) data-body=(body) aria-label={"Apply " (path)} { "Apply" }
                button.quiet data-review=(route(review, "/discard")) data-body=(body) aria-label={"Discard " (path)} { "Discard" }
            }
            @if let Some(diff) = review.diffs.iter().find(|diff| diff.path == file.path) { (parts::diff(diff)) }
        }
    }
}

fn route(review: &DraftReview, action: &str) -> String {
    let workspace = utf8_percent_encode(&review.workspace, NON_ALPHANUMERIC);
    format!("drafts/{}{action}?workspace={workspace}", review.name)
}
