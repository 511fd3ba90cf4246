//! The Activity view: a row for each call in the journal.
//!
//! A call's details and its changes are fragments, which the page loads when they scroll into view.

use maud::{Markup, html};
use serde_json::json;
use toolgate_chat::{Chat, Conversation};
use toolgate_gateway::journal::{Attribution, Filter, Record, Status, summary};
use toolgate_gateway::time_arg;

use super::events::Piece;
use super::parts::{self, Icon, badge, counted, plain};
use super::{Fragment, fragment};
use crate::api::journal::{CallDetails, latest};
use crate::routing::ApiRequest;

const MAX_FILES: usize = 50;

pub(super) async fn list(
    chat: &Chat,
    conversation: &Conversation,
    count: u32,
) -> Vec<Piece<'static>> {
    let own = conversation.agent().ok().flatten().map(|agent| agent.workspace().to_owned());
    let workspace = own.or_else(|| chat.gateway.workspaces().pop());
    let calls = match latest(Filter { workspace, ..Filter::default() }, count).await {
        Ok(calls) if calls.is_empty() => {
            return vec![Piece::of("none", html! { p.empty { "No call has run here yet." } })];
        }
        Ok(calls) => calls,
        Err(why) => return vec![Piece::of("error", html! { p.error { (why.message()) } })],
    };
    let more = (calls.len() >= count as usize)
        .then(|| Piece::of("more", html! { p { button data-do="more" { "Show earlier calls" } } }));
    calls.iter().rev().map(|call| Piece::of(call.id, row(call))).chain(more).collect()
}

fn row(call: &Record) -> Markup {
    let (time, files) = (time_arg::local(&call.time), call.changes.as_ref().map_or(0, Vec::len));
    let tone = match call.status {
        Status::Done => "good",
        Status::Running => "busy",
        Status::Waiting | Status::Cancelled | Status::Unfinished => "warn",
        Status::Failed | Status::Denied | Status::Refused => "bad",
    };
    html! {
        details.call data-call=(call.id) {
            summary {
                (Icon::Chevron)
                time datetime=(call.time) title=(time) {
                    (time.split(' ').next_back().unwrap_or_default())
                }
                b { (plain(&format!("{:.40}", call.tool))) }
                code { (plain(&format!("{:.200}", summary(&call.params)))) }
                @if call.undone_by.is_some() {
                    (undone_badge(call))
                } @else if files > 0 {
                    (badge("info", counted(files, "file")))
                }
                @if let (Status::Done, Some(code)) = (call.status, call.exit_code) {
                    (parts::exit_badge(code))
                } @else {
                    (badge(tone, call.status.to_string()))
                }
            }
            // The server ignores the query. It changes with the status, which makes the page reload this.
            div data-load={"ui/calls/" (call.id) "/details?" (call.status) (call.undone_by.is_some())} {}
        }
    }
}

fn undone_badge(call: &Record) -> Markup {
    if call.not_undone.is_empty() { badge("", "undone") } else { badge("warn", "partly undone") }
}

pub(super) async fn details(mut request: ApiRequest) -> Fragment {
    let (id, chat) = (request.id().await?, &request.chat);
    let shown @ CallDetails { call, output, .. } = &CallDetails::find(&chat.gateway, id).await?;
    let facts = [
        ("call", Some(call.id.to_string())),
        ("time", Some(time_arg::local(&call.time))),
        ("caller", Some(call.caller.clone())),
        ("agent", call.agent.clone()),
        ("decision", Some(format!("{}, by {}", call.decision, call.decided_by))),
        ("runtime", call.runtime.clone()),
        ("folder", call.cwd.clone()),
        ("took", call.duration_ms.map(|time| format!("{time:.1} ms"))),
    ];
    fragment(html! {
        (parts::rows(facts.into_iter().filter_map(|(label, value)| Some((label, value?)))))
        (parts::arguments(&call.params))
        @for text in call.error.iter().chain(output) { (parts::output(text)) }
        (changed(shown))
    })
}

pub(super) async fn changes(mut request: ApiRequest) -> Fragment {
    let (id, chat) = (request.id().await?, &request.chat);
    // A call that was never made, or that has expired from the journal, has no changes to show.
    fragment(
        CallDetails::find(&chat.gateway, id).await.map(|shown| changed(&shown)).unwrap_or_default(),
    )
}

fn changed(CallDetails { call, diffs, .. }: &CallDetails) -> Markup {
    let changes = call.changes.as_deref().unwrap_or_default();
    let (routine, notable): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.is_routine());
    let diff_of =
        |path: &str| diffs.iter().find(|diff| diff.path == path && !diff.hunks.is_empty());
    let uncertainty = call.attribution.filter(|&attribution| attribution != Attribution::Exact);
    html! {
        @if !changes.is_empty() {
            .changes.undone[call.undone_by.is_some()] {
                @for change in notable.iter().take(MAX_FILES) {
                    @if let Some(diff) = diff_of(&change.path) {
                        (parts::diff(diff))
                    } @else {
                        p.file {
                            span.muted { (change.kind) }
                            code {
                                @if let Some(from) = &change.from { (plain(from)) " → " }
                                (plain(&change.path))
                            }
                            @if let Some(why) = &change.left_out {
                                span.muted { "no copy: " (why) }
                            }
                        }
                    }
                }
                footer {
                    span.muted {
                        (counted(notable.len(), "file")) " changed while it ran"
                        @if notable.len() > MAX_FILES { ", of which " (MAX_FILES) " are shown" }
                        @if !routine.is_empty() { ", and " (routine.len()) " of git's own" }
                        @if let Some(uncertainty) = uncertainty { "; " (uncertainty.meaning()) }
                        @if !call.not_undone.is_empty() { "; not undone: " (plain(&call.not_undone.join(", "))) }
                    }
                    @if let Some(undo) = call.undone_by {
                        (undone_badge(call))
                        button.quiet data-post="undo" data-body=(json!({"id": undo})) {
                            (Icon::Retry) "Redo"
                        }
                    } @else {
                        button.quiet data-post="undo" data-body=(json!({"id": call.id})) {
                            (Icon::Undo) "Undo"
                        }
                    }
                }
            }
        }
        @if uncertainty == Some(Attribution::Pending) { span data-pending {} }
    }
}
