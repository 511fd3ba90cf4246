//! The details and the changes of one call. They are fragments, which the page loads when they scroll into view.

use maud::{Markup, html};
use serde_json::json;
use toolgate_gateway::journal::{Attribution, Record};
use toolgate_gateway::time_arg;

use super::parts::{self, Icon, badge, counted, plain};
use super::{Fragment, fragment};
use crate::api::journal::CallDetails;
use crate::routing::ApiRequest;

/// During a call that takes this long, the user may well have saved a file.
const TIME_TO_SAVE_MS: f64 = 2000.0;
const MAX_FILES: usize = 50;

pub(super) fn undone_badge(call: &Record) -> Markup {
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
        ("session", Some(call.session.clone())),
        ("decision", Some(format!("{}, by {}", call.decision, call.decided_by))),
        ("runtime", call.runtime.clone()),
        ("folder", call.cwd.clone()),
        ("took", call.duration_ms.map(|time| format!("{time:.1} ms"))),
    ];
    fragment(html! {
        (parts::rows(facts.into_iter().filter_map(|(label, value)| Some((label, value?)))))
        p.aside { button.quiet data-do="filter" data-session=(call.session) { "Show only this session" } }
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
    let took_long = call.duration_ms.is_some_and(|time| time >= TIME_TO_SAVE_MS);
    let question = (took_long && call.undone_by.is_none()).then_some(
        "This undoes every change made while the call ran, including any file that you saved meanwhile. Go on?",
    );
    html! {
        @if !changes.is_empty() {
            .changes {
                @for change in notable.iter().take(MAX_FILES) {
                    @if let Some(diff) = diff_of(&change.path) {
                        (parts::diff_of_kind(diff, Some(&change.kind.to_string())))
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
                    // The button keeps its place, and so keeps the keyboard's focus.
                    span { @if call.undone_by.is_some() { (undone_badge(call)) } }
                    button.quiet data-post="undo" data-body=(json!({"id": call.undone_by.unwrap_or(call.id), "unless_undone": true})) data-confirm=[question] {
                        @if call.undone_by.is_some() { (Icon::Retry) "Redo" } @else { (Icon::Undo) "Undo" }
                    }
                }
            }
        }
        @if uncertainty == Some(Attribution::Pending) { span data-pending {} }
    }
}
