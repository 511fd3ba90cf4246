//! The approval prompts: one for each call that waits for the operator, whichever client made the call.
//!
//! A prompt's buttons name the state of the file that its diff was made from. If the file changes, the prompt gets a
//! new diff and says so.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use maud::{Markup, html};
use serde_json::json;
use toolgate_chat::{Chat, Conversation};
use toolgate_gateway::approvals::Question;
use toolgate_gateway::{ApprovalPreview, CallId, printable};

use super::events::Piece;
use super::parts::{self, Icon, badge, plain};

/// Further prompts are counted, and appear as these are answered.
const MAX_SHOWN: usize = 16;
const VISIBLE_LINES: usize = 10;
const LINE_WIDTH: usize = 90;
const PREVIEW_LIFETIME: Duration = Duration::from_secs(1);

/// Previewing a diff takes a request to the runtime, so it is not done for every update of the page.
#[derive(Default)]
pub(super) struct Cache(HashMap<CallId, Rendered>);

struct Rendered {
    markup: Markup,
    at: Instant,
    first_state: Option<String>,
}

impl Cache {
    pub(super) async fn pieces(
        &mut self,
        chat: &Chat,
        conversation: &Conversation,
        questions: &[Question],
    ) -> Vec<Piece<'static>> {
        let (mut known, mut pieces) = (std::mem::take(&mut self.0), Vec::new());
        for question in questions.iter().take(MAX_SHOWN) {
            let rendered = match known.remove(&question.id) {
                Some(rendered) if rendered.at.elapsed() < PREVIEW_LIFETIME => rendered,
                earlier => {
                    let preview = chat.gateway.preview(question).await;
                    let first_state = earlier.map_or(preview.state.clone(), |it| it.first_state);
                    let markup = prompt(
                        chat,
                        conversation,
                        question,
                        &preview,
                        first_state != preview.state,
                    );
                    Rendered { markup, at: Instant::now(), first_state }
                }
            };
            pieces.push(Piece::of(question.id, rendered.markup.clone()));
            self.0.insert(question.id, rendered);
        }
        pieces.push(Piece::of("count", html! { span #waiting hidden { (questions.len()) } }));
        pieces
    }
}

fn prompt(
    chat: &Chat,
    conversation: &Conversation,
    question: &Question,
    preview: &ApprovalPreview,
    has_changed: bool,
) -> Markup {
    let Question { id, tool, params, runtime, cwd, reason, .. } = question;
    let is_ours = conversation.has_active_call(question.parent.unwrap_or(*id));
    let place = [("runtime", runtime), ("folder", cwd)]
        .into_iter()
        .filter_map(|(label, value)| Some((label, value.clone()?)));
    let height = |text: &str| text.lines().map(|line| 1 + line.len() / LINE_WIDTH).sum::<usize>();
    let lines = match &preview.diff {
        Some(Ok(diff)) => height(&diff.hunks),
        _ => printable::fields(params).iter().map(|(_, value)| height(value)).sum(),
    };
    html! {
        section.prompt aria-label={"Permission for " (plain(tool))} {
            h2 {
                (Icon::Shield) span { "Allow " code { (plain(tool)) } "?" }
                @if !is_ours { (badge("warn", origin(chat, question))) }
                @if has_changed { (badge("bad", "the file has changed, and so has this diff")) }
                // Blank lines could push a command's end out of sight.
                @if lines > VISIBLE_LINES { (badge("warn", format!("{lines} lines: scroll to read them all"))) }
                @if !question.stays_inside { (badge("bad", "leaves the runtime")) }
            }
            .evidence tabindex="0" {
                @match &preview.diff {
                    Some(Ok(diff)) if !diff.hunks.is_empty() => (parts::diff(diff)),
                    Some(Err(why)) => { p.error { (plain(&why.to_string())) } (parts::arguments(params)) }
                    _ => (parts::arguments(params)),
                }
                h3 { "This call's reach" }
                (parts::rows(place.chain(preview.reach.clone())))
                details {
                    summary { (Icon::Chevron) "More" }
                    (parts::rows(preview.fine_print.iter().cloned().chain([("asked as", reason.clone())])))
                    @if matches!(preview.diff, Some(Ok(_))) { (parts::arguments(params)) }
                }
            }
            (choices(conversation, question, preview, is_ours))
        }
    }
}

/// Any client can tag its calls with a conversation, so only chat's own tags are believed.
fn origin(chat: &Chat, Question { caller, conversation, agent, .. }: &Question) -> String {
    let other = conversation.as_ref().filter(|_| caller == "chat").and_then(|id| chat.get(id).ok());
    let from =
        other.map_or(caller.clone(), |other| format!("the chat “{:.40}”", other.view().title));
    plain(&format!(
        "from {from}{}",
        agent.as_ref().map(|name| format!(", as {name}")).unwrap_or_default()
    ))
}

/// "Allow once" comes last, so that it is the first that Shift-Tab reaches from the message box.
fn choices(
    conversation: &Conversation,
    question: &Question,
    preview: &ApprovalPreview,
    is_ours: bool,
) -> Markup {
    let route = format!("approvals/{}", question.id);
    let allow = |always: bool, save: bool| json!({"decision": "allow", "always": always, "save": save, "state": preview.state});
    let covered = plain(&format!("{:.60}", question.family.trim_start_matches("connect ")));
    let is_chats = question.caller == "chat";
    html! {
        form.choices data-post=(route) data-body=(json!({"decision": "deny"})) {
            .wider {
                button.quiet type="button" data-post=(route) data-body=(allow(true, false)) title="Until toolgate exits" {
                    "Always allow " (covered)
                }
                button.quiet type="button" data-post=(route) data-body=(allow(true, true)) title={"Adds " (covered) " to the config"} {
                    "Always in this project"
                }
                @if is_ours && question.stays_inside && !conversation.is_on_host() {
                    button.quiet type="button" data-post=(route) data-body=(allow(false, false)) data-allows-inside title="For this conversation" {
                        "Allow all inside the sandbox"
                    }
                }
            }
            input name="note" aria-label="A note for the model" autocomplete="off" data-optional data-keep={"note " (question.id)}
                placeholder=(if is_chats { "Note for the model (Enter denies)" } else { "Reason, if you deny" }) data-denies-only[!is_chats];
            button.danger { "Deny" }
            button.primary type="button" data-post=(route) data-body=(allow(false, false)) { "Allow once" }
        }
    }
}
