//! The contents of a conversation, in a form that is the same for every model API.
//!
//! A transcript is a list of [`Entry`] values. An [`Answer`] from the model consists of [`Block`]s,
//! and each [`ToolCall`] among them is later followed by its [`Outcome`]. These types are stored as
//! JSON, so fields and variants may be added, but never removed or renamed.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_gateway::CallId;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    /// Null for the default agent.
    pub agent: Option<String>,
    /// As `PROVIDER/MODEL`. Null for the agent's own model.
    pub model: Option<String>,
    /// Null for the folder that the runtime starts in.
    pub cwd: Option<String>,
    pub tools_off: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    User {
        text: String,
    },
    Answer(Answer),
    Outcome(Outcome),
    /// Tells the model that the user has undone a call.
    Undone {
        call: CallId,
        text: String,
    },
    /// Why a run ended early. The model never sees it.
    Notice {
        text: String,
        is_error: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ModelAnswer")]
pub struct Answer {
    /// As `PROVIDER/MODEL`.
    pub model: String,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
        /// Only from the Responses API: whether the text is commentary or the final answer.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        phase: Option<String>,
    },
    Reasoning {
        text: String,
        /// The signed or encrypted form that the API wants back. It is sent only to the same model.
        #[serde(default, skip_serializing_if = "Value::is_null")]
        native: Value,
    },
    Call(ToolCall),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The call's id in the journal.
    pub call: CallId,
    /// The model's own id for the call.
    pub id: String,
    pub tool: String,
    /// The arguments as the model wrote them, which may not be valid JSON.
    pub arguments: String,
    /// Any other data that the API wants back with the call.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub native: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub call: CallId,
    pub text: String,
    pub is_error: bool,
    pub exit_code: Option<i32>,
    /// How many bytes of `text` the model is still sent. Set once the model's context has filled.
    pub room: Option<usize>,
}

impl Answer {
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            _ => None,
        })
    }

    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<Vec<_>>().join("\n\n")
    }
}

impl ToolCall {
    /// `None` unless the arguments are a JSON object.
    pub fn params(&self) -> Option<Value> {
        serde_json::from_str(&self.arguments).ok().filter(Value::is_object)
    }
}

impl Outcome {
    pub(crate) fn failure(call: CallId, why: impl ToString) -> Self {
        Self { call, text: why.to_string(), is_error: true, exit_code: None, room: None }
    }
}
