//! The approval prompts: one for each call that waits for the operator, whichever client made the call.
//!
//! Each prompt is rendered once, and then kept in a [`Cache`] until its call is answered.

use std::collections::HashMap;

use maud::{Markup, html};
use serde_json::json;
use toolgate_chat::{Chat, Conversation};
use toolgate_gateway::approvals::Question;
use toolgate_gateway::{ApprovalPreview, CallId, printable};

use super::events::Piece;
use super::parts::{self, Icon, plain};

/// Further prompts appear as these are answered.
const MAX_SHOWN: usize = 8;
const VISIBLE_LINES: usize = 10;
const LINE_WIDTH: usize = 90;

/// Previewing a diff takes a request to the runtime, and the preview must not change while the
/// operator reads it.
#[derive(Default)]
pub(super) struct Cache(HashMap<CallId, Markup>);

impl Cache {
    pub(super) async fn pieces(
        &mut self,
        chat: &Chat,
        conversation: &Conversation,
        questions: &[Question],
    ) -> Vec<Piece<'static>> {
        let (mut known, mut pieces) = (std::mem::take(&mut self.0), Vec::new());
        for question in questions.iter().take(MAX_SHOWN) {
            let markup = match known.remove(&question.id) {
                Some(markup) => markup,
                None => prompt(conversation, question, &chat.gateway.preview(question).await),
            };
            self.0.insert(question.id, markup.clone());
            pieces.push(Piece::of(question.id, markup));
        }
        if questions.len() > MAX_SHOWN {
            pieces.push(Piece::of(
                "more",
                html! { p.muted { (questions.len() - MAX_SHOWN) " more are waiting." } },
            ));
        }
        pieces
    }
}

fn prompt(conversation: &Conversation, question: &Question, preview: &ApprovalPreview) -> Markup {
    let Question { id, tool, params, agent, caller, runtime, cwd, reason, .. } = question;
    let is_ours = conversation.has_active_call(question.parent.unwrap_or(*id));
    let (route, tool) = (format!("approvals/{id}"), plain(tool));
    let place = [("runtime", runtime), ("folder", cwd)]
        .into_iter()
        .filter_map(|(label, value)| Some((label, value.clone()?)));
    let as_whom = agent.as_ref().map(|name| format!(", as {name}")).unwrap_or_default();
    let height = |text: &str| text.lines().map(|line| 1 + line.len() / LINE_WIDTH).sum::<usize>();
    let lines = match &preview.diff {
        Some(Ok(diff)) => height(&diff.hunks),
        _ => printable::fields(params).iter().map(|(_, value)| height(value)).sum(),
    };
    html! {
        section.prompt aria-label={"Permission for " (tool)} {
            h2 {
                (Icon::Shield) span { "Allow " code { (tool) } "?" }
                @if !is_ours { (parts::badge("warn", format!("from {}{as_whom}", plain(caller)))) }
                // Blank lines could push a command's end out of sight.
                @if lines > VISIBLE_LINES {
                    (parts::badge("warn", format!("{lines} lines: scroll to read them all")))
                }
                @if !question.stays_inside { (parts::badge("bad", "leaves the runtime")) }
            }
            .evidence tabindex="0" {
                @match &preview.diff {
                    Some(Ok(diff)) if !diff.hunks.is_empty() => (parts::diff(diff)),
                    Some(Err(why)) => {
                        p.error { (plain(&why.to_string())) } (parts::arguments(params))
                    }
                    _ => (parts::arguments(params)),
                }
                (parts::rows(place.chain(preview.reach.clone())))
                details {
                    summary { (Icon::Chevron) "More" }
                    (parts::rows(preview.fine_print.iter().cloned().chain([("asked as", reason.clone())])))
                    @if matches!(preview.diff, Some(Ok(_))) { (parts::arguments(params)) }
                }
            }
            .choices {
                button.primary data-post=(route) data-body=(json!({"decision": "allow"})) {
                    "Allow once"
                }
                button data-post=(route) data-body=(json!({"decision": "allow", "always": true})) title="Until toolgate exits" {
                    "Always allow this tool"
                }
                button data-post=(route) data-body=(json!({"decision": "allow", "always": true, "save": true})) title="Adds it to the config" {
                    "Always allow in this project"
                }
                @if is_ours && question.stays_inside && !conversation.is_on_host() {
                    button data-post={"conversations/" (conversation.id)} data-body=(json!({"allow_inside": true})) title="For this conversation" {
                        "Allow all inside the sandbox"
                    }
                }
                form data-post=(route) data-body=(json!({"decision": "deny"})) {
                    input name="note" aria-label="A note for the model" placeholder="Note for the model" autocomplete="off" data-optional;
                    button.danger { "Deny" }
                }
            }
        }
    }
}
