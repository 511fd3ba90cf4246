//! What a model has asked another agent's client to do. It becomes the arguments of a *step*, which is one turn of that
//! agent in the journal.

use serde::Serialize;
use serde_json::Value;

pub(crate) const MAX_REQUESTED: usize = 128;

#[derive(Default, Serialize)]
pub(crate) struct Turn {
    /// The client need not have done these, and may have done more.
    pub(crate) requested: Vec<ToolRequest>,
    /// The start of the model's own words.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) said: String,
}

#[derive(Serialize)]
pub(crate) struct ToolRequest {
    pub(crate) tool: String,
    pub(crate) input: Value,
}

impl Turn {
    /// Adds a reply that overlapped this one, as a sub-agent's does.
    pub(crate) fn add(&mut self, other: Self) {
        // A reply that asks for nothing may be only a title for the conversation.
        if self.said.is_empty() || (self.requested.is_empty() && !other.requested.is_empty()) {
            self.said = other.said;
        }
        self.requested.extend(other.requested);
        self.requested.truncate(MAX_REQUESTED);
    }
}

/// Whether a POST to `path` asks a model for its next turn.
pub(crate) fn asks_for_turn(path: &str) -> bool {
    let endings = [
        "/messages",
        "/chat/completions",
        "/responses",
        ":generateContent",
        ":streamGenerateContent",
    ];
    endings.iter().any(|ending| path.ends_with(ending))
}
