//! The contents of a conversation, in a form that is the same for every model API.
//!
//! A transcript is a list of [`Entry`] values. An [`Answer`] from the model consists of [`Block`]s,
//! and each [`ToolCall`] among them is later followed by its [`Outcome`]. These types are stored as
//! JSON, so fields and variants may be added, but never removed or renamed.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_gateway::{CallId, image};

/// An image takes about as many tokens as a text of this many bytes.
pub(crate) const IMAGE_WEIGHT: usize = 5000;
const STOPPED: &str = "[stopped before it ended]";
const NOT_MADE: &str = "[stopped: this call was not made]";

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
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    Answer(Answer),
    Outcome(Outcome),
    /// Tells the model that the user has undone a call.
    Undone {
        call: CallId,
        text: String,
    },
    /// Tells the model that the user has taken that undo back.
    Redone {
        call: CallId,
        text: String,
    },
    /// Tells the model that a part of the system prompt is now different. The prompt itself stays as it was, so that caches hit.
    Instructions {
        topic: Topic,
        text: String,
    },
    /// Asks the model to finish an answer that was cut off.
    Resumed,
    /// The model gets this text in place of the entries before `kept_from`.
    Summary {
        text: String,
        kept_from: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usage: Option<Usage>,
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
    /// Absent if the provider did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// A hash of all that the model had been sent. Some APIs take reasoning back only after the very same text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
}

/// The tokens of one request and its answer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Including those in `cached`.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    /// How many bytes made up `input`.
    pub request_size: u64,
}

/// The parts of the system prompt, in order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Runtime,
    Project,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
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
    /// The model is sent these until `room` is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

impl Image {
    pub fn new(bytes: &[u8]) -> Result<Self, String> {
        let media_type =
            image::media_type(bytes).ok_or("an image must be a PNG, JPEG, GIF or WebP file")?;
        if bytes.len() > image::MAX_SIZE {
            return Err(format!(
                "an image may have {} MiB at most; scale it down",
                image::MAX_SIZE >> 20
            ));
        }
        Ok(Self { media_type: media_type.into(), base64: BASE64_STANDARD.encode(bytes) })
    }

    pub fn from_base64(text: &str) -> Result<Self, String> {
        Self::new(&BASE64_STANDARD.decode(text).map_err(|_| "an image is not valid base64")?)
    }

    pub fn bytes(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.base64).unwrap_or_default()
    }

    pub(crate) fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

impl Entry {
    pub fn images(&self) -> &[Image] {
        match self {
            Self::User { images, .. } | Self::Outcome(Outcome { images, .. }) => images,
            _ => &[],
        }
    }

    pub(crate) fn notice(text: impl Into<String>) -> Self {
        Self::Notice { text: text.into(), is_error: false }
    }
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
        Self {
            call,
            text: why.to_string(),
            is_error: true,
            exit_code: None,
            room: None,
            images: Vec::new(),
        }
    }

    /// `output` is `None` for a call that had not begun.
    pub(crate) fn stopped(call: CallId, output: Option<&str>) -> Self {
        Self::failure(
            call,
            output.map_or(NOT_MADE.into(), |output| format!("{output}\n{STOPPED}")).trim_start(),
        )
    }

    /// Whether the call had begun when it was stopped, and so may have had effects.
    pub fn was_interrupted(&self) -> bool {
        self.is_error && self.text.ends_with(STOPPED)
    }

    pub fn was_not_made(&self) -> bool {
        self.is_error && self.text == NOT_MADE
    }

    /// How much of it the model is sent, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.room.unwrap_or(self.text.len() + self.images.len() * IMAGE_WEIGHT)
    }
}
