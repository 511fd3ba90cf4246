//! The current state of a conversation, as the terminal and the web UI display it.
//!
//! A [`View`] holds the stored entries. During a run it also holds a [`Live`], with the answer and the
//! tool output that are still arriving.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolgate_gateway::CallId;

use crate::transcript::{Answer, Entry, Options, Outcome, Topic};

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
    /// Names the latest run, or is empty if this process has had none. An action can ask that it is still the same.
    pub run: String,
    /// The size of the model's context, once a run has found it out.
    pub context_tokens: Option<u32>,
    /// The model that has refused an image, and how many entries there were then. Later images are still sent.
    pub(crate) refused_images: Option<(String, usize)>,
    pub(crate) extras: Extras,
}

/// What is stored with a conversation, and is shown to nobody.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Extras {
    /// The system prompt as it was first sent. Empty before that, and after a summary.
    pub(crate) prompt: BTreeMap<Topic, String>,
    /// The options that were chosen for the agents which the conversation has had before.
    pub(crate) other_agents: Vec<Options>,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Tokens {
    /// Sent and received, in all of the conversation's requests.
    pub used: u64,
    /// How many of those the provider had in its cache.
    pub cached: u64,
    /// In the model's context after the last answer. Null if that is not known, as just after a summary.
    pub in_context: Option<u64>,
    /// Null if that is not known.
    pub context_size: Option<u32>,
}

#[derive(Clone, Default)]
pub struct Live {
    /// The part of the next answer that has arrived so far.
    pub draft: Answer,
    /// Counts the drafts that were thrown away.
    pub restarts: u32,
    /// Why the answer is delayed, such as a model that is loading. Empty if no reason is known.
    pub status: String,
    /// When the next attempt is made, after a failure.
    pub retry_at: Option<Instant>,
    /// The entries that a retry's first answer will replace. Until then they stay, but the model is not sent them.
    pub replacing: Option<Range<usize>>,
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

    /// `None` until a provider has counted any.
    pub fn tokens(&self) -> Option<Tokens> {
        let mut tokens = Tokens { context_size: self.context_tokens, ..Tokens::default() };
        for entry in &self.entries {
            let (usage, is_answer) = match &**entry {
                Entry::Answer(Answer { usage: Some(usage), .. }) => (*usage, true),
                Entry::Summary { usage, .. } => (usage.unwrap_or_default(), false),
                _ => continue,
            };
            let sum = usage.input.saturating_add(usage.output);
            tokens.used = tokens.used.saturating_add(sum);
            tokens.cached = tokens.cached.saturating_add(usage.cached);
            tokens.in_context = is_answer.then_some(sum);
        }
        (tokens.used > 0).then_some(tokens)
    }

    /// Whether the last run was paused or stopped, so that the model has more to do.
    pub fn is_paused(&self) -> bool {
        let last = self.entries.iter().rfind(|entry| !matches!(***entry, Entry::Summary { .. }));
        matches!(
            last.map(|entry| &**entry),
            Some(Entry::Outcome(_) | Entry::Notice { is_error: false, .. })
        )
    }

    /// The entries of which the next request is made.
    pub(crate) fn entries_to_send(&self) -> Vec<Arc<Entry>> {
        let mut entries = self.entries.clone();
        if let Some(replacing) = self.live.as_ref().and_then(|live| live.replacing.clone()) {
            entries[replacing].fill(Arc::new(Entry::notice("")));
        }
        entries
    }

    /// The answer that the last run ended with, if the model was done.
    pub fn conclusion(&self) -> Option<&Answer> {
        match &**self.entries.last()? {
            Entry::Answer(answer) if answer.calls().next().is_none() => Some(answer),
            _ => None,
        }
    }
}

impl Live {
    /// The whole seconds until the next attempt.
    pub fn countdown(&self) -> Option<u64> {
        Some(self.retry_at?.saturating_duration_since(Instant::now()).as_secs_f64().ceil() as u64)
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.used {
            used @ ..10_000 => write!(out, "{used} tokens used")?,
            used => write!(out, "{}k tokens used", used / 1000)?,
        }
        let Some((taken, size)) = self.in_context.zip(self.context_size.map(u64::from)) else {
            return Ok(());
        };
        write!(out, " · {}% of the context left", size.saturating_sub(taken) * 100 / size.max(1))
    }
}
