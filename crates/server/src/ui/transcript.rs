//! Renders a conversation: its messages, the model's reasoning, and a card for each call.
//!
//! Each entry is one [`Piece`]. The piece's version includes the [`Progress`] of the entry's calls, so an
//! entry is rendered again only when one of its calls advances.

use std::collections::HashMap;
use std::sync::Arc;

use maud::{Markup, html};
use toolgate_chat::{Answer, Block, Chat, Conversation, Entry, Outcome, ToolCall, View};
use toolgate_gateway::CallId;
use toolgate_gateway::approvals::Question;
use toolgate_gateway::journal::summary;

use super::events::Piece;
use super::markdown;
use super::parts::{self, Icon, badge, plain};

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
        let calls: Vec<_> = match &**entry {
            Entry::Outcome(_) => continue,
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
            render: Box::new(move || stored_entry(entry, &calls)),
        });
    }
    match &view.live {
        Some(live) => {
            if !live.draft.blocks.is_empty() {
                pieces.push(Piece::of(view.entries.len(), answer(&live.draft, &[], true)));
            }
            if live.outputs.is_empty() {
                let status =
                    html! { p.working role="status" { span.pulse {} (plain(&live.status)) } };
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

fn stored_entry(entry: &Entry, calls: &[Progress]) -> Markup {
    match entry {
        Entry::User { text } => html! { article.user aria-label="You" { p { (text) } } },
        Entry::Answer(whole) => answer(whole, calls, false),
        Entry::Undone { .. } => {
            html! { p.notice { (Icon::Undo) "The model was told of an undo." } }
        }
        Entry::Notice { text, is_error } => {
            html! { p.notice.error[*is_error] { @if *is_error { (Icon::Warning) } (text) } }
        }
        Entry::Outcome(_) => html! {},
    }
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
    let is_paused = matches!(
        view.entries.last().map(|entry| &**entry),
        Some(Entry::Outcome(_) | Entry::Notice { is_error: false, .. })
    );
    html! {
        .again data-copies {
            button.quiet data-post={"conversations/" (id) "/retry"} {
                (Icon::Retry) @if is_paused { "Go on" } @else { "Retry" }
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
                h1 { "What shall we work on?" }
                @if has_tools {
                    p.lead {
                        "The agent asks before it acts, and you see what each step can reach."
                    }
                }
            } @else {
                h1 { "Connect a model" }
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
