//! Turns a transcript into the [`Turn`]s that every API wants, and removes what a server would refuse.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::{Dialect, tools};
use crate::transcript::{Answer, Block, Entry, Image, Outcome, ToolCall, Topic};
use crate::{compact, shorten};

pub(super) const UNFINISHED: &str =
    "toolgate stopped before this call ended. It may have had effects";
const RESUME: &str =
    "[Your last answer was cut off. Go on from where it ended, and repeat nothing.]";
const UNSEEN_IMAGE: &str =
    "[An image is left out here, because it was refused. You cannot see it.]";
/// How much of the user's latest message is repeated after a summary that covers that message.
const MAX_REPEATED: usize = 4000;

/// Each call has exactly one result, right after its answer.
#[derive(Serialize)]
pub(super) enum Turn<'a> {
    User(String, Vec<&'a Image>),
    Model(Vec<Block>),
    Results(Vec<(String, Result<String, String>)>),
}

pub(super) struct Turns<'a> {
    pub(super) all: Vec<Turn<'a>>,
    model: &'a str,
    dialect: Dialect,
    /// Whether the images of the entry at hand are sent.
    sends_images: bool,
    call_ids: HashSet<String>,
    /// Has been given the system prompt, the tools, and the first `hashed` turns.
    hasher: blake3::Hasher,
    hashed: usize,
}

impl<'a> Turns<'a> {
    /// `head` is the rest of what the model reads: the system prompt and the tools.
    pub(super) fn new(
        entries: &'a [Arc<Entry>],
        refused_images: usize,
        model: &'a str,
        dialect: Dialect,
        head: &Value,
    ) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(head.to_string().as_bytes());
        let mut turns = Self {
            all: Vec::new(),
            model,
            dialect,
            sends_images: true,
            call_ids: HashSet::new(),
            hasher,
            hashed: 0,
        };
        let (summary, start) = compact::latest(entries);
        let (older, entries) = entries.split_at(start);
        summary.into_iter().for_each(|summary| turns.add_summary(summary, older, entries.first()));

        let outcomes =
            HashMap::<_, _>::from_iter(entries.iter().filter_map(|entry| match &**entry {
                Entry::Outcome(outcome) => Some((outcome.call, outcome)),
                _ => None,
            }));
        for (index, entry) in (start..).zip(entries) {
            turns.sends_images = index >= refused_images;
            match &**entry {
                Entry::User { text, images } => turns.add_user(text, images),
                Entry::Undone { text, .. } | Entry::Redone { text, .. } => turns.add_news(text),
                Entry::Instructions { topic: Topic::Project, text } if text.is_empty() => {
                    turns.add_news("The project's instructions no longer apply.")
                }
                Entry::Instructions { text, .. } => {
                    turns.add_news(&format!("This part of your instructions has changed:\n{text}"))
                }
                Entry::Resumed => turns.add_user(RESUME, &[]),
                Entry::Answer(answer) => {
                    turns.add_answer(answer, |call| outcomes.get(&call.call).copied())
                }
                Entry::Outcome(_) | Entry::Summary { .. } | Entry::Notice { .. } => {}
            }
        }
        turns
    }

    /// The hash of all turns so far, for [`Answer::prefix`].
    pub(super) fn prefix(&mut self) -> String {
        for turn in &self.all[self.hashed..] {
            serde_json::to_writer(&mut self.hasher, turn).expect("a hasher takes any bytes");
        }
        self.hashed = self.all.len();
        format!("{:.32}", self.hasher.finalize().to_hex())
    }

    fn add_summary(&mut self, summary: &str, older: &[Arc<Entry>], next: Option<&Arc<Entry>>) {
        self.add_user(&format!("[A summary of our conversation so far:\n{summary}]"), &[]);
        let is_mid_task = next.is_some_and(|next| matches!(**next, Entry::Answer(_)));
        let task = older.iter().rfind(|entry| matches!(***entry, Entry::User { .. }));
        if let Some(Entry::User { text, .. }) = task.filter(|_| is_mid_task).map(|task| &**task) {
            self.add_user(&shorten::clip(text, MAX_REPEATED), &[]);
        }
    }

    fn add_user(&mut self, text: &str, images: &'a [Image]) {
        let (text, images) = match !self.sends_images && !images.is_empty() {
            true => (&*format!("{text}\n{UNSEEN_IMAGE}"), &[][..]),
            false => (text, images),
        };
        match self.all.last_mut() {
            // Some chat templates insist that the roles alternate.
            Some(Turn::User(earlier, shown)) => {
                *earlier += &format!("\n\n{text}");
                shown.extend(images);
            }
            _ => self.all.push(Turn::User(text.into(), images.iter().collect())),
        }
    }

    /// News comes before the user's words, so that the model answers those.
    fn add_news(&mut self, text: &str) {
        match self.all.last_mut() {
            Some(Turn::User(words, _)) => words.insert_str(0, &format!("[{text}]\n\n")),
            _ => self.add_user(&format!("[{text}]"), &[]),
        }
    }

    fn add_answer(
        &mut self,
        answer: &Answer,
        outcome_of: impl Fn(&ToolCall) -> Option<&'a Outcome>,
    ) {
        let is_said = |block: &Block| match block {
            Block::Text { text, .. } => !text.trim().is_empty(),
            Block::Reasoning { .. } => false,
            Block::Call(_) => true,
        };
        if !answer.blocks.iter().any(is_said) {
            return;
        }
        let is_own = answer.model == self.model;
        let keeps_reasoning =
            is_own && (!self.dialect.binds_reasoning || answer.prefix == Some(self.prefix()));
        let block = |block: &Block| match block {
            Block::Text { .. } => is_said(block).then(|| block.clone()),
            Block::Reasoning { native, .. } => {
                (keeps_reasoning && !native.is_null()).then(|| block.clone())
            }
            Block::Call(call) => Some(Block::Call(self.sanitize(call, is_own))),
        };
        let sent = Answer {
            blocks: answer.blocks.iter().filter_map(block).collect(),
            ..Answer::default()
        };
        let results = Vec::from_iter(
            sent.calls().map(|call| (call.id.clone(), result_text(outcome_of(call)))),
        );
        self.all.push(Turn::Model(sent.blocks));
        self.all.extend((!results.is_empty()).then_some(Turn::Results(results)));
        // Not every API takes an image as a call's result, but each takes one from the user.
        for (call, outcome) in answer.calls().filter_map(|call| Some((call, outcome_of(call)?))) {
            if outcome.room.is_none() && !outcome.images.is_empty() {
                self.add_user(
                    &format!(
                        "[The image from {} {:.200}]",
                        tools::name(&call.tool),
                        call.arguments
                    ),
                    &outcome.images,
                );
            }
        }
    }

    /// Replaces arguments that are not JSON, and an id that is another model's or is already in use.
    fn sanitize(&mut self, call: &ToolCall, is_own: bool) -> ToolCall {
        let keeps_id = is_own && !call.id.is_empty() && self.call_ids.insert(call.id.clone());
        ToolCall {
            call: call.call,
            id: if keeps_id { call.id.clone() } else { format!("call_{}", call.call) },
            tool: tools::name(&call.tool),
            arguments: call.params().map_or_else(|| "{}".into(), |_| call.arguments.clone()),
            native: if is_own { call.native.clone() } else { Value::Null },
        }
    }
}

fn result_text(outcome: Option<&Outcome>) -> Result<String, String> {
    let Outcome { text, is_error, room, .. } = outcome.ok_or(UNFINISHED)?;
    let text = shorten::clip(text, room.unwrap_or(usize::MAX)).into_owned();
    if *is_error { Err(text) } else { Ok(text) }
}
