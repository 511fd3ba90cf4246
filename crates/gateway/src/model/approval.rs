//! What the operator is asked about a waiting call ([`Question`]), and what the operator says ([`Answer`]).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::call_id::CallId;

/// A call that waits, with its arguments whole.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub id: CallId,
    /// For a connection, the call whose command makes it.
    pub parent: Option<CallId>,
    pub tool: String,
    /// What an "always" answer would cover, such as `exec`, or `connect HOST:PORT`.
    #[serde(default)]
    pub family: String,
    pub params: Value,
    pub agent: Option<String>,
    pub caller: String,
    pub runtime: Option<String>,
    pub cwd: Option<String>,
    pub workspace: String,
    pub conversation: Option<String>,
    /// Whether it is a built-in tool's, and so goes no further than the runtime.
    pub stays_inside: bool,
    /// The rule that asks.
    pub reason: String,
    /// When it is denied for want of an answer, in RFC 3339.
    pub expires_at: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a decision")]
pub struct Answer {
    pub decision: Choice,
    /// With `allow`: also this agent's later calls of this tool in this runtime, until toolgate
    /// exits.
    #[serde(default)]
    pub always: bool,
    /// With `always`: also in later runs in this workspace. It is added to `projects` in the config.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub save: bool,
    /// Words for the model. With `allow`, only toolgate's own chat gets them.
    pub note: Option<String>,
    /// For a write or an edit: the state of the file as the web UI showed it. An `allow` is refused if the file has changed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    Allow,
    Deny,
}

/// An "always" answer that lasts from run to run.
#[derive(Clone)]
pub struct SavedAnswer {
    pub(crate) family: String,
    /// False if the question came from chat's approval mode and not from a rule.
    pub(crate) lifts_rules: bool,
}

impl Answer {
    pub fn allow(always: bool) -> Self {
        Self { decision: Choice::Allow, always, save: false, note: None, state: None }
    }

    pub fn deny(note: Option<String>) -> Self {
        Self { decision: Choice::Deny, always: false, save: false, note, state: None }
    }
}
