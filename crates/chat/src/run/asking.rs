//! Gets one answer from the model. A request that fails is changed if that can help, or else sent again after a pause.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Interruption, Run};
use crate::error::ChatError;
use crate::models::{Backend, Failure};
use crate::transcript::{Answer, Block, Entry};
use crate::wire::{self, Body, Ending, Request};

const MAX_ATTEMPTS: u32 = 16;
/// For a server that has not answered in this conversation. Its address is probably wrong.
const FIRST_CONTACT_ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// All the pauses for one answer together.
const MAX_WAIT: Duration = Duration::from_secs(15 * 60);

impl Run<'_> {
    pub(super) async fn backend(&self) -> Result<Backend, Interruption> {
        let options = self.conversation.view().options.clone();
        let on_status = |status: String| self.conversation.update_live(|live| live.status = status);
        let backend = self.context.models.backend(&options, &on_status).await;
        backend.map_err(|why| Interruption::Failed(why.to_string()))
    }

    /// `guide` is the project's `AGENTS.md`.
    pub(super) async fn ask(&self, guide: Option<&str>) -> Result<(Answer, Ending), Interruption> {
        loop {
            let tools = self.conversation.tools().await.into_iter();
            let tools = Vec::from_iter(tools.filter_map(|(offer, is_on)| is_on.then_some(offer)));
            let system = self.system_prompt(&tools, guide)?;
            let (backend, entries) =
                (self.backend().await?, self.conversation.view().entries_to_send());
            let limits = backend.limits().await;
            self.conversation.update(|view| view.context_tokens = limits.context);
            let refused = self.conversation.view().refused_images.clone();
            let refused_images = refused
                .filter(|(model, _)| *model == backend.full_name())
                .map_or(0, |(_, count)| count);
            let body = backend.body(
                &Request { system: &system, entries: &entries, tools: &tools, refused_images },
                limits,
            );
            // The count of tokens is only an estimate, so the request is still sent if no room can be made.
            if self.is_nearly_full(&body, limits) && self.make_room(&body, limits).await? {
                continue;
            }
            let on_progress = |draft: &Answer| {
                self.conversation
                    .update_live(|live| (live.draft, live.status) = (draft.clone(), String::new()));
            };

            match self.send_patiently(&body, on_progress).await? {
                Ok((mut answer, ending)) => {
                    if super::room::has_filled(&answer, &ending, limits) {
                        self.discard_draft(String::new());
                        if self.make_room(&body, limits).await? {
                            continue;
                        }
                    }
                    for block in &mut answer.blocks {
                        if let Block::Call(call) = block
                            && let Some(tool) =
                                tools.iter().find(|tool| wire::tools::name(&tool.name) == call.tool)
                        {
                            call.tool.clone_from(&tool.name);
                        }
                    }
                    return Ok((answer, ending));
                }
                Err(Failure::ContextIsFull(why)) => {
                    self.discard_draft(String::new());
                    if !self.make_room(&body, limits).await? {
                        let advice =
                            "Send less, switch some tools off, or give the model a larger context";
                        return Err(Interruption::Failed(format!(
                            "The model's context is full, and nothing is left to summarise or shorten. {advice}. {why}"
                        )));
                    }
                }
                Err(Failure::StaleReasoning(_)) if self.forget_reasoning()? => {}
                Err(Failure::RefusedImage(why)) => {
                    self.conversation.update(|view| {
                        view.refused_images = Some((backend.full_name(), entries.len()))
                    });
                    let notice = format!(
                        "The model refused an image, so the images up to here are left out. {why}"
                    );
                    self.conversation.add(Entry::notice(notice))?;
                }
                Err(Failure::WrongDialect(_)) => {}
                Err(failure) => return Err(Interruption::Failed(failure.into_message())),
            }
        }
    }

    /// Sends `body` until the outcome is no passing failure.
    pub(super) async fn send_patiently(
        &self,
        body: &Body,
        on_progress: impl Fn(&Answer),
    ) -> Result<Result<(Answer, Ending), Failure>, Interruption> {
        let (options, mut waited) = (self.conversation.view().options.clone(), Duration::ZERO);
        for attempt in 1.. {
            let has_answered = self.conversation.view().answers().next().is_some();
            // A local model's server may have been restarted on another port.
            let (why, asked) = match self.backend().await?.ask(body, &on_progress).await {
                Err(Failure::Transient { why, pause }) if attempt < MAX_ATTEMPTS => (why, pause),
                Err(Failure::Unreachable(why))
                    if attempt
                        < if has_answered { MAX_ATTEMPTS } else { FIRST_CONTACT_ATTEMPTS } =>
                {
                    (why, None)
                }
                outcome => return Ok(outcome),
            };
            let backoff = (FIRST_BACKOFF * (1 << (attempt - 1)))
                .min(MAX_BACKOFF)
                .mul_f64(0.75 + fastrand::f64() / 4.0);
            let pause = asked.unwrap_or(backoff);
            waited = waited.saturating_add(pause);
            if waited > MAX_WAIT {
                return Err(Interruption::Failed(format!(
                    "{why}. It asks to wait {} s.",
                    pause.as_secs()
                )));
            }
            self.discard_draft(format!("{why}. Attempt {} of {MAX_ATTEMPTS}", attempt + 1));
            self.conversation.update_live(|live| live.retry_at = Some(Instant::now() + pause));
            // Choosing another model ends the wait.
            let mut changes = self.conversation.watch();
            let choosing = changes.wait_for(|view| view.options.model != options.model);
            let has_chosen = tokio::time::timeout(pause, choosing).await.is_ok();
            self.conversation.update_live(|live| live.retry_at = None);
            if has_chosen {
                return Ok(Err(Failure::WrongDialect(why)));
            }
        }
        unreachable!("the attempts are limited")
    }

    fn discard_draft(&self, status: String) {
        self.conversation.update_live(|live| {
            live.restarts += u32::from(!live.draft.blocks.is_empty());
            (live.draft, live.status) = (Answer::default(), status);
        });
    }

    /// Keeps the reasoning's text, but never sends it again. Returns whether there was any to forget.
    fn forget_reasoning(&self) -> Result<bool, ChatError> {
        let (entries, mut has_effect) = (self.conversation.view().entries.clone(), false);
        let is_sent =
            |block: &Block| matches!(block, Block::Reasoning { native, .. } if !native.is_null());
        for (index, entry) in entries.iter().enumerate() {
            if let Entry::Answer(answer) = &**entry
                && answer.blocks.iter().any(is_sent)
            {
                let mut answer = answer.clone();
                for block in &mut answer.blocks {
                    if let Block::Reasoning { native, .. } = block {
                        *native = Value::Null;
                    }
                }
                self.conversation.replace(index, Entry::Answer(answer))?;
                has_effect = true;
            }
        }
        Ok(has_effect)
    }
}
