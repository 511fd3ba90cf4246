//! The agent loop: ask the model, make its tool calls, and repeat until it makes none.
//!
//! A [`Run`] handles one message from the user, and writes its progress to a [`ConversationState`].
//! It retries failed requests, and shortens tool output when the context is full. If an
//! [`Interruption`] ends the run early, the run stores what it has so far and adds a notice.

mod calls;
mod prompt;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use toolgate_gateway::CallId;
use toolgate_gateway::journal::{Log, Record, summary};

use crate::context::ChatContext;
use crate::error::ChatError;
use crate::models::{Backend, Failure};
use crate::shorten;
use crate::state::ConversationState;
use crate::transcript::{Answer, Block, Entry, Outcome};
use crate::wire::{Ending, Request};

const MAX_ATTEMPTS: u32 = 6;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// If a server asks for a longer pause than this, the run fails instead of waiting.
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// A low estimate, so that the tokens of code and JSON are not undercounted.
const BYTES_PER_TOKEN: usize = 3;

pub(crate) struct Run<'a> {
    context: &'a ChatContext,
    conversation: &'a ConversationState,
}

/// Why a run ends before the model is done.
enum Interruption {
    Paused(String),
    Failed(String),
}

impl From<ChatError> for Interruption {
    fn from(error: ChatError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl<'a> Run<'a> {
    pub(crate) fn new(conversation: &'a ConversationState) -> Self {
        Self { context: &conversation.context, conversation }
    }

    /// Runs until the model is done or a stop is requested, and then releases the conversation's `lock`.
    pub(crate) async fn complete(self, lock: File, mut stop_requested: watch::Receiver<bool>) {
        let (mut turns, mut unanswered) = (Box::pin(self.turns()), Vec::new());
        let ending = tokio::select! {
            biased;
            _ = stop_requested.wait_for(|&stop| stop) => {
                unanswered.extend(self.context.gateway.approvals().waiting().iter().map(|it| it.id));
                Err(Interruption::Paused("Stopped.".into()))
            }
            ending = &mut turns => ending,
        };
        // Dropping the future closes the connection to the model and cancels the calls.
        drop(turns);
        if let Err(interruption) = ending {
            let notice = match interruption {
                Interruption::Paused(text) => Entry::Notice { text, is_error: false },
                Interruption::Failed(text) => Entry::Notice { text, is_error: true },
            };
            if let Err(cause) =
                self.save_partial_turn(&unanswered).and_then(|()| self.conversation.add(notice))
            {
                let notice = Entry::Notice { text: cause.to_string(), is_error: true };
                self.conversation.update(|view| view.entries.push(Arc::new(notice)));
            }
        }
        drop(lock);
        self.conversation.update(|view| view.live = None);
    }

    async fn turns(&self) -> Result<(), Interruption> {
        self.report_undos().await?;
        let instructions = prompt::instructions(self.conversation).await;
        for _ in 0..self.context.max_turns {
            let (answer, ending) = self.ask(instructions.as_deref()).await?;
            let calls: Vec<_> = answer.calls().cloned().collect();
            let is_empty = calls.is_empty() && answer.text().trim().is_empty();
            self.conversation.update_live(|live| live.draft = Answer::default());
            if !answer.blocks.is_empty() {
                self.conversation.add(Entry::Answer(answer))?;
            }
            match ending {
                Ending::Abnormal => {
                    return Err(Interruption::Failed(
                        "The provider refused to answer, or broke the answer off.".into(),
                    ));
                }
                _ if !calls.is_empty() => self.make_calls(&calls).await?,
                Ending::Truncated => {
                    return Err(Interruption::Paused(
                        "The answer was cut off at the model's limit.".into(),
                    ));
                }
                Ending::Complete if is_empty => {
                    return Err(Interruption::Paused("The model gave no answer.".into()));
                }
                Ending::Complete => return Ok(()),
            }
        }
        Err(Interruption::Paused(format!(
            "Paused after {} turns, the limit for one message.",
            self.context.max_turns
        )))
    }

    async fn ask(&self, instructions: Option<&str>) -> Result<(Answer, Ending), Interruption> {
        let (conversation, mut attempt) = (self.conversation, 1);
        let on_status = |status: String| conversation.update_live(|live| live.status = status);
        loop {
            let options = conversation.view().options.clone();
            let backend = self
                .context
                .models
                .backend(&options, &on_status)
                .await
                .map_err(|why| Interruption::Failed(why.to_string()))?;
            let failure = match self.ask_once(&backend, instructions).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let (why, pause) = match failure {
                Failure::ContextIsFull(why) if !self.shorten()? => {
                    let advice = "and no tool output is left to shorten. Start a new conversation, or give the model more";
                    return Err(Interruption::Failed(format!(
                        "The model's context is full, {advice}. {why}"
                    )));
                }
                Failure::ContextIsFull(_) => {
                    ("The context is full, so tool output was shortened".into(), Duration::ZERO)
                }
                Failure::Transient { why, pause }
                    if attempt < MAX_ATTEMPTS && pause <= Some(MAX_PAUSE) =>
                {
                    let backoff = FIRST_BACKOFF
                        .mul_f64(f64::from(1 << (attempt - 1)) * (0.75 + fastrand::f64() / 2.0));
                    let pause = pause.unwrap_or(backoff);
                    attempt += 1;
                    (
                        format!(
                            "{why}. Attempt {attempt} of {MAX_ATTEMPTS} in {:.1} s",
                            pause.as_secs_f64()
                        ),
                        pause,
                    )
                }
                Failure::Transient { why, pause: Some(pause) } if pause > MAX_PAUSE => {
                    return Err(Interruption::Failed(format!(
                        "{why}. It asks to wait {} s.",
                        pause.as_secs()
                    )));
                }
                Failure::Transient { why, .. } | Failure::Permanent(why) => {
                    return Err(Interruption::Failed(why));
                }
            };
            conversation.update_live(|live| {
                live.restarts += u32::from(!live.draft.blocks.is_empty());
                (live.draft, live.status) = (Answer::default(), why);
            });
            tokio::time::sleep(pause).await;
        }
    }

    async fn ask_once(
        &self,
        backend: &Backend,
        instructions: Option<&str>,
    ) -> Result<(Answer, Ending), Failure> {
        let tools = self.conversation.tools().await.into_iter();
        let tools: Vec<_> = tools.filter_map(|(offer, is_on)| is_on.then_some(offer)).collect();
        let system = prompt::system(self.conversation, &tools, instructions);
        let entries = self.conversation.view().entries.clone();
        let body = backend.body(&Request { system: &system, entries: &entries, tools: &tools });

        // The token count is only an estimate, so the request is still sent if nothing can be shortened.
        let is_too_long = backend
            .provider
            .context_tokens
            .is_some_and(|tokens| body.len() > tokens as usize * BYTES_PER_TOKEN);
        if is_too_long && !shorten::plan(&entries).is_empty() {
            return Err(Failure::ContextIsFull(String::new()));
        }
        let on_progress = |draft: &Answer| {
            self.conversation
                .update_live(|live| (live.draft, live.status) = (draft.clone(), String::new()));
        };
        backend.ask(body, on_progress).await
    }

    /// Returns whether there was anything to shorten.
    fn shorten(&self) -> Result<bool, ChatError> {
        let plan = shorten::plan(&self.conversation.view().entries);
        let has_effect = !plan.is_empty();
        plan.into_iter().try_for_each(|(index, outcome)| {
            self.conversation.replace(index, Entry::Outcome(outcome))
        })?;
        Ok(has_effect)
    }

    /// Tells the model which of its calls the user has undone. This reads the journal, so that an undo
    /// through any frontend counts.
    async fn report_undos(&self) -> Result<(), ChatError> {
        let calls: Vec<CallId> = {
            let view = self.conversation.view();
            let reported: Vec<_> = view
                .entries
                .iter()
                .filter_map(|entry| match **entry {
                    Entry::Undone { call, .. } => Some(call),
                    _ => None,
                })
                .collect();
            view.outcomes()
                .map(|outcome| outcome.call)
                .filter(|call| !reported.contains(call))
                .collect()
        };
        let undone = Log::read_off_thread(move |log| {
            let found: Result<Vec<_>, _> = calls.into_iter().map(|call| log.find(call)).collect();
            Ok(found?
                .into_iter()
                .flatten()
                .filter(|call| call.undone_by.is_some())
                .collect::<Vec<_>>())
        });
        undone.await?.into_iter().try_for_each(|Record { id, tool, params, not_undone, .. }| {
            let mut text = format!(
                "The user has undone the changes of this call: {tool} {:.200}",
                summary(&params)
            );
            if !not_undone.is_empty() {
                text += &format!("\nThese could not be restored: {}", not_undone.join(", "));
            }
            self.conversation.add(Entry::Undone { call: id, text })
        })
    }

    /// Stores the text of an interrupted answer, and gives an outcome to each call that has none.
    /// The calls in `unanswered` were still waiting for approval, so they never ran.
    fn save_partial_turn(&self, unanswered: &[CallId]) -> Result<(), ChatError> {
        let (mut draft, mut outputs) = Default::default();
        self.conversation.update_live(|live| {
            (draft, outputs) = (std::mem::take(&mut live.draft), std::mem::take(&mut live.outputs));
        });
        let open: Vec<_> = {
            let view = self.conversation.view();
            let calls = view.answers().next_back().into_iter().flat_map(Answer::calls);
            calls
                .map(|call| call.call)
                .filter(|&call| view.outcomes().rev().all(|done| done.call != call))
                .collect()
        };
        for call in open {
            let text = match outputs.get(&call).filter(|_| !unanswered.contains(&call)) {
                Some(output) => {
                    format!("{output}\n[stopped before it ended]").trim_start().to_owned()
                }
                None => "[stopped: this call was not made]".into(),
            };
            self.conversation.add(Entry::Outcome(Outcome::failure(call, text)))?;
        }
        draft.blocks.retain(|block| !matches!(block, Block::Call(_)));
        if draft.blocks.is_empty() { Ok(()) } else { self.conversation.add(Entry::Answer(draft)) }
    }
}
