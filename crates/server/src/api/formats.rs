//! The `?format=` of `/tools`: tools, calls and results in the shapes of the three model APIs.
//!
//! A [`Format`] parses its API's tool call into a [`ModelCall`], and writes the matching result.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toolgate_chat::wire;
use toolgate_gateway::Offer;
use toolgate_gateway::llm::Api;

use crate::http::{ApiError, body};

/// OpenAI Chat Completions, OpenAI Responses, or Anthropic Messages.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Openai,
    Responses,
    Anthropic,
}

/// A model's tool call, whichever API it came from.
pub(super) struct ModelCall {
    pub(super) id: String,
    pub(super) tool: String,
    pub(super) arguments: Value,
}

/// An item of `tool_calls`, for `format=openai`.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "one item of tool_calls")]
pub(super) struct ChatToolCall {
    id: String,
    function: ChatFunction,
}

#[derive(Deserialize, JsonSchema)]
struct ChatFunction {
    name: String,
    #[serde(default)]
    arguments: Value,
}

/// A `function_call` item, for `format=responses`.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "one function_call item")]
pub(super) struct FunctionCall {
    call_id: String,
    name: String,
    #[serde(default)]
    arguments: Value,
}

/// A `tool_use` block, for `format=anthropic`.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "one tool_use block")]
pub(super) struct ToolUse {
    id: String,
    name: String,
    #[serde(default)]
    input: Value,
}

impl Format {
    pub(super) fn definition(self, tool: &Offer) -> Value {
        wire::definition(self.api(), tool)
    }

    pub(super) fn parse_call(self, bytes: &[u8]) -> Result<ModelCall, ApiError> {
        let (id, tool, arguments) = match self {
            Self::Openai => {
                let ChatToolCall { id, function } = body::parse(bytes)?;
                (id, function.name, function.arguments)
            }
            Self::Responses => {
                let FunctionCall { call_id, name, arguments } = body::parse(bytes)?;
                (call_id, name, arguments)
            }
            Self::Anthropic => {
                let ToolUse { id, name, input } = body::parse(bytes)?;
                (id, name, input)
            }
        };
        Ok(ModelCall { id, tool, arguments })
    }

    /// The message to append to the conversation.
    pub(super) fn result(self, id: &str, outcome: Result<String, String>) -> Value {
        wire::result(self.api(), id, outcome)
    }

    fn api(self) -> Api {
        match self {
            Self::Openai => Api::OpenaiCompletions,
            Self::Responses => Api::OpenaiResponses,
            Self::Anthropic => Api::AnthropicMessages,
        }
    }
}
