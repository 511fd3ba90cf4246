//! toolgate's own agent: model clients, conversations and the loop. Internal to toolgate: no stable API.
//!
//! [`Chat`] hands out [`Conversation`]s. Sending a message starts a *run*: a task that asks the model,
//! makes the model's tool calls through the gateway, and repeats until the model is done. The run
//! records everything in the conversation's [`View`]. The terminal and the web UI only watch that
//! view, so either can connect or disconnect in the middle of an answer.

// Plain data.
mod error;
mod transcript;

// What is derived from a transcript.
mod compact;
mod shorten;
mod view;

// Formats: the database, and the model APIs.
mod store;
pub mod wire;

// Model clients.
mod models;

// What all conversations share.
mod context;

// One conversation's state.
mod state;

// The agent loop, which changes that state.
mod run;

// The user's operations on a conversation, which start and stop runs.
mod conversation;

// The set of all conversations.
mod chat;

pub use chat::Chat;
pub use conversation::{Amendment, Conversation, MAX_IMAGES};
pub use error::ChatError;
pub use models::{Backend, Load, ModelFlags, Models};
pub use state::ConversationState;
pub use store::Summary;
pub use transcript::{Answer, Block, Entry, Image, Options, Outcome, ToolCall};
pub use view::{Live, Tokens, View};
