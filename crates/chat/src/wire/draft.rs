//! Assembles an answer from streamed events.
//!
//! Each API's reader appends to the blocks of a [`Draft`], naming a block by the index or id that the
//! server uses for it. The [`Ending`] records why the model stopped.

use std::collections::HashMap;

use serde_json::Value;
use toolgate_gateway::CallId;

use crate::transcript::{Answer, Block, ToolCall};

pub(crate) struct Draft {
    pub(crate) answer: Answer,
    /// `None` until the server says that the answer has ended.
    pub(crate) ending: Option<Ending>,
    /// Maps the server's index or id for a block to its position in `answer.blocks`.
    indexes: HashMap<String, usize>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Ending {
    Complete,
    /// Cut short by a limit on tokens.
    Truncated,
    ContextIsFull,
    /// Broken off by the server for this reason, which may pass.
    Interrupted(String),
    /// Ended for this reason, such as a content filter or one that toolgate does not know.
    Abnormal(String),
}

impl Draft {
    pub(crate) fn new(model: String) -> Self {
        Self {
            answer: Answer { model, ..Answer::default() },
            ending: None,
            indexes: HashMap::new(),
        }
    }

    /// `None` if the stream was cut off.
    pub(crate) fn finish(mut self) -> Option<(Answer, Ending)> {
        let ending = self.ending?;
        // Blank arguments would be read as "no arguments", and the truncated call would run.
        // Invalid JSON makes the call fail instead.
        if let (Ending::Truncated | Ending::ContextIsFull, Some(Block::Call(call))) =
            (&ending, self.answer.blocks.last_mut())
            && call.arguments.trim().is_empty()
        {
            call.arguments = "{".into();
        }
        Some((self.answer, ending))
    }

    /// Notes the counts that are there. Some APIs send them in several events.
    pub(super) fn count(&mut self, input: Option<u64>, cached: &Value, output: &Value) {
        if input.or(output.as_u64()).is_some() {
            let usage = self.answer.usage.get_or_insert_default();
            usage.input = input.unwrap_or(0).max(usage.input);
            usage.cached = cached.as_u64().unwrap_or(usage.cached);
            usage.output = output.as_u64().unwrap_or(usage.output);
        }
    }

    pub(super) fn append_text(&mut self, piece: &str) {
        match self.answer.blocks.last_mut() {
            _ if piece.is_empty() => {}
            Some(Block::Text { text, .. }) => *text += piece,
            _ => self.answer.blocks.push(Block::Text { text: piece.into(), phase: None }),
        }
    }

    /// The text and the phase of the message under `key`, which is created if it is new.
    pub(super) fn message(&mut self, key: &Value) -> (&mut String, &mut Option<String>) {
        match self
            .block(format!("message {key}"), || Block::Text { text: String::new(), phase: None })
        {
            Block::Text { text, phase } => (text, phase),
            _ => unreachable!("its key says what it is"),
        }
    }

    /// The text and the native form of the reasoning under `key`, which is created if it is new.
    pub(super) fn reasoning(&mut self, key: &Value) -> (&mut String, &mut Value) {
        let blank = || Block::Reasoning { text: String::new(), native: Value::Null };
        match self.block(format!("reasoning {key}"), blank) {
            Block::Reasoning { text, native } => (text, native),
            _ => unreachable!("its key says what it is"),
        }
    }

    pub(super) fn call(&mut self, key: &Value) -> &mut ToolCall {
        let (id, tool, arguments) = Default::default();
        let blank = || {
            Block::Call(ToolCall {
                call: CallId::fresh(),
                id,
                tool,
                arguments,
                native: Value::Null,
            })
        };
        match self.block(format!("call {key}"), blank) {
            Block::Call(call) => call,
            _ => unreachable!("its key says what it is"),
        }
    }

    /// Starts a new call under `key`, even if an earlier call had the same key.
    pub(super) fn new_call(&mut self, key: &Value) -> &mut ToolCall {
        self.indexes.remove(&format!("call {key}"));
        self.call(key)
    }

    pub(super) fn last_call(&mut self) -> Option<&mut ToolCall> {
        self.answer.blocks.iter_mut().rev().find_map(|block| match block {
            Block::Call(call) => Some(call),
            _ => None,
        })
    }

    pub(super) fn has_call(&self, key: &Value) -> bool {
        self.indexes.contains_key(&format!("call {key}"))
    }

    fn block(&mut self, key: String, blank: impl FnOnce() -> Block) -> &mut Block {
        let blocks = &mut self.answer.blocks;
        let index = *self.indexes.entry(key).or_insert_with(|| {
            blocks.push(blank());
            blocks.len() - 1
        });
        &mut blocks[index]
    }
}
