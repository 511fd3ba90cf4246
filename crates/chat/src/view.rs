//! The current state of a conversation, as the terminal and the web UI display it.
//!
//! A [`View`] holds the stored entries. During a run it also holds a [`Live`], with the answer and the
//! tool output that are still arriving.

use std::collections::HashMap;
use std::sync::Arc;

use toolgate_gateway::CallId;

use crate::transcript::{Answer, Entry, Options, Outcome};

#[derive(Clone, Default)]
pub struct View {
    /// Empty until the first message.
    pub title: String,
    pub options: Options,
    /// Whether the user has allowed every call that stays inside the runtime. This is never stored,
    /// because the next start of toolgate may use a different runtime.
    pub allows_inside: bool,
    pub entries: Vec<Arc<Entry>>,
    /// Present during a run.
    pub live: Option<Live>,
}

#[derive(Clone, Default)]
pub struct Live {
    /// The part of the next answer that has arrived so far.
    pub draft: Answer,
    /// Counts the drafts that were thrown away.
    pub restarts: u32,
    /// Why the answer is delayed, such as a model that is loading. Empty if no reason is known.
    pub status: String,
    /// The calls that are under way, each with its output so far.
    pub outputs: HashMap<CallId, String>,
}

impl View {
    pub fn outcomes(&self) -> impl DoubleEndedIterator<Item = &Outcome> {
        self.entries.iter().filter_map(|entry| match &**entry {
            Entry::Outcome(outcome) => Some(outcome),
            _ => None,
        })
    }

    pub fn answers(&self) -> impl DoubleEndedIterator<Item = &Answer> {
        self.entries.iter().filter_map(|entry| match &**entry {
            Entry::Answer(answer) => Some(answer),
            _ => None,
        })
    }

    /// The answer that the last run ended with, if the model was done.
    pub fn conclusion(&self) -> Option<&Answer> {
        match &**self.entries.last()? {
            Entry::Answer(answer) if answer.calls().next().is_none() => Some(answer),
            _ => None,
        }
    }
}
