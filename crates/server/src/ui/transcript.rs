//! Renders a conversation: its messages, the model's reasoning, and a card for each call.
//!
//! Each entry is one [`Piece`]. The piece's version includes the [`Progress`] of the entry's calls, so an
//! entry is rendered again only when one of its calls advances.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde_json::json;
use toolgate_chat::{Answer, Block, Chat, Conversation, Entry, Outcome, ToolCall, View};
use toolgate_gateway::CallId;
use toolgate_gateway::approvals::Question;
use toolgate_gateway::journal::summary;

use super::events::Piece;
use super::markdown;
use super::parts::{self, Icon, badge, plain};
use crate::http::ApiError;
use crate::routing::ApiRequest;

#[derive(Clone, Copy)]
enum Progress<'a> {
    /// The model is still writing the call.
    Streaming,
    Queued,
    Waiting,
    Running(&'a str),
    Ended(&'a Outcome),
    /// toolgate exited before the call ended.
    Lost,
}

pub(super) fn pieces<'a>(
    chat: &Chat,
    conversation: &Conversation,
    view: &'a View,
    questions: &[Question],
) -> Vec<Piece<'a>> {
    let outcomes: HashMap<_, _> = view.outcomes().map(|outcome| (outcome.call, outcome)).collect();
    let last_message = view.entries.iter().rposition(|entry| !matches!(**entry, Entry::Outcome(_)));
    let progress = |call: CallId, index: usize| match (outcomes.get(&call), &view.live) {
        (Some(outcome), _) => Progress::Ended(outcome),
        _ if questions.iter().any(|question| question.id == call) => Progress::Waiting,
        (None, Some(live)) if Some(index) == last_message => {
            live.outputs.get(&call).map_or(Progress::Queued, |text| Progress::Running(text))
        }
        _ => Progress::Lost,
    };

    let mut pieces = Vec::new();
    for (index, entry) in view.entries.iter().enumerate() {
        let route = format!("api/ui/{}/images/{index}", conversation.id);
        let calls: Vec<_> = match &**entry {
            Entry::Outcome(Outcome { images, .. }) if images.is_empty() => continue,
            Entry::Notice { text, .. } if text.is_empty() => continue,
            Entry::Resumed => continue,
            Entry::Answer(answer) => {
                answer.calls().map(|call| progress(call.call, index)).collect()
            }
            _ => Vec::new(),
        };
        let version =
            calls.iter().map(Progress::version).chain([Arc::as_ptr(entry).addr()]).collect();
        pieces.push(Piece {
            key: index.to_string(),
            version: Some(version),
            render: Box::new(move || stored_entry(entry, &calls, &route)),
        });
    }
    match &view.live {
        Some(live) => {
            if !live.draft.blocks.is_empty() {
                // The stored answer will get the same key, so that what the user has opened or selected in it stays.
                pieces.push(Piece::of(view.entries.len(), answer(&live.draft, &[], true)));
            }
            if live.outputs.is_empty() {
                let status = html! {
                    p.working role="status" {
                        span.pulse {}
                        span {
                            (plain(&live.status))
                            // A screen reader would read out every second.
                            @if let Some(seconds) = live.countdown() { span aria-hidden="true" { ", in " (seconds) " s" } }
                        }
                    }
                };
                pieces.push(Piece::of("working", status));
            }
        }
        None if view.entries.is_empty() => {
            pieces.push(Piece::of("welcome", welcome(chat, conversation, view)))
        }
        None => pieces.push(Piece::of("again", retry_buttons(&conversation.id, view))),
    }
    pieces
}

/// An image that the user sent, or that a tool read.
pub(super) async fn image(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (id, entry, index): (String, usize, usize) = request.ids().await?;
    let conversation = request.chat.get(&id)?;
    let view = conversation.view();
    let image = view.entries.get(entry).and_then(|entry| entry.images().get(index));
    let image =
        image.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "there is no such image"))?;
    Ok(([(header::CONTENT_TYPE, image.media_type.clone())], image.bytes()).into_response())
}

/// `route` leads to the entry's images.
fn stored_entry(entry: &Entry, calls: &[Progress], route: &str) -> Markup {
    let images = |alt: &str| html! { @for index in 0..entry.images().len() { img.shown src={(route) "/" (index)} alt=(alt); } };
    let notice = |icon: Icon, text: &str| html! { p.notice { (icon) (plain(text)) } };
    match entry {
        Entry::User { text, .. } => {
            html! { article.user aria-label="You" { (images("Your image")) p { (text) } } }
        }
        Entry::Answer(whole) => answer(whole, calls, false),
        Entry::Undone { .. } => notice(Icon::Undo, "The model was told of an undo."),
        Entry::Redone { .. } => notice(Icon::Retry, "The model was told of a redo."),
        Entry::Instructions { text, .. } => {
            aside("The model was told that its instructions have changed", text)
        }
        Entry::Summary { text, .. } => {
            aside("The earlier turns were summarised for the model. You still see them all", text)
        }
        Entry::Notice { text, is_error } => {
            html! { p.notice.error[*is_error] { @if *is_error { (Icon::Warning) } (text) } }
        }
        Entry::Outcome(_) | Entry::Resumed => {
            html! { p { (images("An image that a tool returned")) } }
        }
    }
}

fn aside(summary: &str, text: &str) -> Markup {
    html! { details.reasoning { summary { (Icon::Chevron) (summary) } .prose { (markdown::render(text)) } } }
}

fn answer(answer: &Answer, calls: &[Progress], is_draft: bool) -> Markup {
    let mut calls = calls.iter().copied();
    html! {
        article.answer aria-label="Agent" aria-busy=(is_draft) {
            @for (index, block) in answer.blocks.iter().enumerate() {
                @match block {
                    Block::Text { text, .. } => .prose { (markdown::render(text)) },
                    Block::Reasoning { text, .. } if text.trim().is_empty() => {},
                    Block::Reasoning { text, .. } => {
                        @let is_going_on = is_draft && index + 1 == answer.blocks.len();
                        details.reasoning open[is_going_on] {
                            summary {
                                (Icon::Chevron) @if is_going_on {
                                    "Thinking…"
                                } @else {
                                    "Reasoning"
                                }
                            }
                            .prose { (markdown::render(text)) }
                        }
                    }
                    Block::Call(call) => (card(call, calls.next().unwrap_or(Progress::Streaming))),
                }
            }
        }
    }
}

fn card(call: &ToolCall, progress: Progress) -> Markup {
    let params = call.params();
    let headline = params.as_ref().map_or_else(|| call.arguments.clone(), summary);
    let (state, text) = match progress {
        Progress::Streaming => (badge("busy", "writing"), ""),
        Progress::Queued => (badge("", "queued"), ""),
        Progress::Waiting => (badge("warn", "waits for you"), ""),
        Progress::Running(text) => (badge("busy", "running"), text),
        Progress::Ended(Outcome { exit_code: Some(code), text, .. }) => (
            parts::exit_badge(*code),
            text.strip_suffix(&format!("\n[exit code: {code}]")).unwrap_or(text),
        ),
        Progress::Ended(outcome) if outcome.was_interrupted() => {
            (badge("warn", "stopped part-way"), &*outcome.text)
        }
        Progress::Ended(outcome) if outcome.was_not_made() => (badge("", "never ran"), ""),
        Progress::Ended(Outcome { is_error: true, text, .. }) => {
            (badge("bad", "not done"), &**text)
        }
        Progress::Ended(Outcome { text, .. }) => (badge("good", "done"), &**text),
        Progress::Lost => (badge("warn", "unfinished"), ""),
    };
    // The output of a successful read is long and seldom of interest, so it starts collapsed.
    let shows_output =
        !matches!(progress, Progress::Ended(Outcome { exit_code: None, is_error: false, .. }));
    let output = html! { @if !text.trim().is_empty() { (parts::output(text.trim_end())) } };
    html! {
        .card data-call=(call.call) {
            details {
                summary {
                    (Icon::Chevron) b { (plain(&format!("{:.60}", call.tool))) }
                    code { (plain(&format!("{headline:.200}"))) } (state)
                }
                (parts::arguments(&params.unwrap_or_else(|| call.arguments.as_str().into())))
                @if !shows_output { (output) }
                @if let Progress::Ended(Outcome { room: Some(room), .. }) = progress {
                    p.muted.aside {
                        "The context was full, so the model now gets " (room) " bytes of this."
                    }
                }
            }
            @if shows_output { (output) }
            @if let Progress::Ended(_) | Progress::Lost = progress {
                div data-load={"ui/calls/" (call.call) "/changes"} {}
            }
        }
    }
}

fn retry_buttons(id: &str, view: &View) -> Markup {
    let button = |action: &str, icon: Icon, label: &str| {
        html! { button.quiet data-post={"conversations/" (id) "/" (action)} data-body=(json!({"run": view.run})) { (icon) (label) } }
    };
    let has_summary_last =
        view.entries.last().is_some_and(|last| matches!(**last, Entry::Summary { .. }));
    html! {
        .again data-copies {
            @if view.is_paused() {
                (button("continue", Icon::Chevron, "Go on"))
            } @else if !has_summary_last {
                (button("retry", Icon::Retry, "Retry"))
            }
            @if let Some(answer) = view.conclusion() {
                button.quiet data-do="copy" { (Icon::Copy) "Copy" }
                pre hidden { (answer.text()) }
            }
        }
    }
}

fn welcome(chat: &Chat, conversation: &Conversation, view: &View) -> Markup {
    let has_tools = matches!(conversation.agent(), Ok(Some(_)));
    html! {
        .welcome {
            @if chat.models.choice(&view.options).is_ok() {
                h2 { "What shall we work on?" }
                @if has_tools {
                    p.lead {
                        "The agent asks before it acts, and you see what each step can reach."
                    }
                }
            } @else {
                h2 { "Connect a model" }
                @if chat.models.has_providers() {
                    p { button.primary data-panel="models" { "Choose one from your providers" } }
                }
                p.lead { "Start toolgate with one of these. Activity and Console work without." }
                dl.ways {
                    dt { "A GGUF file" } dd { code { "toolgate serve --tools all -m model.gguf" } }
                    dt { "A running server" }
                    dd { code { "toolgate serve --tools all --model-url http://127.0.0.1:11434" } }
                    dt { "OpenAI or Anthropic" }
                    dd { code { "ANTHROPIC_API_KEY=… toolgate serve --tools all" } }
                }
            }
            @if !has_tools {
                p.lead {
                    "No tool is on. For an agent, start toolgate with " code { "--tools all" } "."
                }
            }
        }
    }
}

impl Progress<'_> {
    fn version(&self) -> usize {
        match self {
            Self::Streaming => 0,
            Self::Queued => 1,
            Self::Waiting => 2,
            Self::Lost => 3,
            Self::Running(text) => 4 + text.len(),
            Self::Ended(outcome) => std::ptr::from_ref(*outcome).addr(),
        }
    }
}
