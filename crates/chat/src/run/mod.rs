//! The agent loop: ask the model, make its tool calls, and repeat until it makes none.
//!
//! A [`Run`] handles one message from the user, and writes its progress to a [`ConversationState`]. [`asking`] gets
//! each answer in spite of passing failures, [`room`] keeps the request within the model's context, and [`news`] tells
//! the model what has changed around it. If an [`Interruption`] ends the run early, the run stores what it has so far
//! and adds a notice.

mod asking;
mod calls;
mod news;
mod prompt;
mod room;

use std::fs::File;
use std::sync::Arc;

use tokio::sync::watch;
use toolgate_gateway::CallId;

use crate::context::ChatContext;
use crate::error::ChatError;
use crate::state::ConversationState;
use crate::transcript::{Answer, Block, Entry, Outcome};
use crate::wire::Ending;

pub(crate) struct Run<'a> {
    context: &'a ChatContext,
    conversation: &'a ConversationState,
}

pub(crate) enum Task {
    Answer,
    Summarise,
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

    /// Runs until the task is done or a stop is requested, and then releases the conversation's `lock`.
    pub(crate) async fn complete(
        self,
        task: Task,
        lock: File,
        mut stop_requested: watch::Receiver<bool>,
    ) {
        let mut work = Box::pin(async {
            match task {
                Task::Answer => self.turns().await,
                Task::Summarise => self.summarise_all().await,
            }
        });
        // These are left from a run that crashed, and may have had effects.
        let (orphaned, mut unanswered) = (self.open_calls(), Vec::new());
        let ending = tokio::select! {
            biased;
            _ = stop_requested.wait_for(|&stop| stop) => {
                unanswered.extend(self.context.gateway.approvals().waiting().iter().map(|it| it.id));
                Err(Interruption::Paused("Stopped.".into()))
            }
            ending = &mut work => ending,
        };
        // Dropping the future closes the connection to the model and cancels the calls.
        drop(work);
        if let Err(cause) = ending
            .or_else(|interruption| self.save_interruption(interruption, &orphaned, &unanswered))
        {
            let notice = Entry::Notice { text: cause.to_string(), is_error: true };
            self.conversation.update(|view| view.entries.push(Arc::new(notice)));
        }
        drop(lock);
        self.conversation.update(|view| view.live = None);
    }

    async fn turns(&self) -> Result<(), Interruption> {
        self.report_undos().await?;
        let guide = prompt::guide(self.conversation).await;

        for _ in 0..self.context.max_turns {
            let (answer, ending) = self.ask(guide.as_deref()).await?;
            let calls: Vec<_> = answer.calls().cloned().collect();
            let is_empty = calls.is_empty() && answer.text().trim().is_empty();
            self.conversation.update_live(|live| live.draft = Answer::default());
            // Neither nothing nor a part of an answer is a reason to lose a whole one.
            let is_poor =
                is_empty || matches!(ending, Ending::Abnormal(_) | Ending::Interrupted(_));
            if !is_poor || (!answer.blocks.is_empty() && !self.is_replacing_an_answer()) {
                self.add_answer(answer)?;
            }
            let paused = |why: &str| Err(Interruption::Paused(why.into()));
            match ending {
                Ending::Abnormal(reason) | Ending::Interrupted(reason) => {
                    let why = format!(
                        "The answer is not whole. The provider ended it with the reason {reason:.100}."
                    );
                    return Err(Interruption::Failed(why));
                }
                _ if !calls.is_empty() => self.make_calls(&calls).await?,
                Ending::Truncated | Ending::ContextIsFull => {
                    return paused("The answer was cut off at the model's limit.");
                }
                Ending::Complete if is_empty => return paused("The model gave no answer."),
                Ending::Complete => return Ok(()),
            }
        }
        let turns = self.context.max_turns;
        Err(Interruption::Paused(format!("Paused after {turns} turns, the limit for one message.")))
    }

    /// A retry's first answer takes the place of the earlier one.
    fn add_answer(&self, answer: Answer) -> Result<(), ChatError> {
        let (mut replacing, end) = (None, self.conversation.view().entries.len());
        self.conversation.update_live(|live| replacing = live.replacing.take());
        let mut replacing = replacing.unwrap_or(end..end);
        if replacing.end == end {
            return self.conversation.end_with(replacing.start, Entry::Answer(answer));
        }
        // The run has added entries since, and a summary among them counts on every entry's place.
        self.conversation.add(Entry::Answer(answer))?;
        replacing.try_for_each(|index| self.conversation.replace(index, Entry::notice("")))
    }

    fn is_replacing_an_answer(&self) -> bool {
        let view = self.conversation.view();
        let replacing =
            view.live.as_ref().and_then(|live| live.replacing.clone()).unwrap_or_default();
        view.entries[replacing].iter().any(|entry| matches!(**entry, Entry::Answer(_)))
    }

    /// The calls of the last answer that have no outcome.
    fn open_calls(&self) -> Vec<CallId> {
        let view = self.conversation.view();
        let calls =
            view.answers().next_back().into_iter().flat_map(Answer::calls).map(|call| call.call);
        calls.filter(|&call| view.outcomes().rev().all(|done| done.call != call)).collect()
    }

    /// Stores the text of an interrupted answer, and gives an outcome to each call of this run that has none.
    /// The calls in `unanswered` were still waiting for approval, so they never ran.
    fn save_interruption(
        &self,
        interruption: Interruption,
        orphaned: &[CallId],
        unanswered: &[CallId],
    ) -> Result<(), ChatError> {
        let (mut draft, mut outputs) = Default::default();
        self.conversation.update_live(|live| {
            (draft, outputs) = (std::mem::take(&mut live.draft), std::mem::take(&mut live.outputs));
        });
        let has_begun = |call: &CallId| outputs.get(call).filter(|_| !unanswered.contains(call));
        for call in self.open_calls().into_iter().filter(|call| !orphaned.contains(call)) {
            self.conversation.add(Entry::Outcome(Outcome::stopped(
                call,
                has_begun(&call).map(String::as_str),
            )))?;
        }
        draft.blocks.retain(|block| !matches!(block, Block::Call(_)));
        // Part of a new answer is no reason to lose a whole one.
        let keeps_earlier = self.is_replacing_an_answer();
        if !draft.blocks.is_empty() && !keeps_earlier {
            self.add_answer(draft)?;
        }
        match interruption {
            Interruption::Paused(_) if keeps_earlier => Ok(()),
            Interruption::Paused(text) => self.conversation.add(Entry::notice(text)),
            Interruption::Failed(text) => {
                self.conversation.add(Entry::Notice { text, is_error: true })
            }
        }
    }
}
