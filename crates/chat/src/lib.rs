//! toolgate's own agent: model clients, conversations and the loop. Internal to toolgate: no stable API.
//!
//! [`Chat`] hands out [`Conversation`]s. Sending a message starts a *run* in a task of its own, which asks
//! the model, makes its calls through the gateway, and goes on until the model is done. All that happens
//! lands in the conversation's [`View`]. The terminal and the web UI only watch that, so either can come and
//! go in mid-answer.

mod calls;
mod conversation;
mod models;
mod prompt;
mod run;
mod shorten;
mod store;
mod transcript;
mod view;
pub mod wire;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use toolgate_gateway::{Gateway, GatewayConfig, StartError, ToolError};

pub use conversation::{Amendment, Conversation};
pub use models::{Backend, Load, ModelFlags, Models};
use store::Store;
pub use store::Summary;
pub use transcript::{Answer, Block, Entry, Options, Outcome, ToolCall};
pub use view::{Live, View};

const DEFAULT_MAX_TURNS: u32 = 50;
/// Past this many, the idle ones are let go. They are read again when they are wanted.
const MAX_OPEN: usize = 256;

pub struct Chat {
    pub gateway: Arc<Gateway>,
    pub models: Models,
    store: Store,
    max_turns: u32,
    open: Mutex<HashMap<String, Arc<Conversation>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("no conversation here has the id {0:.40}")]
    Unknown(String),
    #[error("{0}")]
    Busy(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("the conversations cannot be read or written: {0}")]
    Store(String),
}

impl From<ToolError> for ChatError {
    fn from(error: ToolError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Chat {
    pub fn start(
        gateway: Arc<Gateway>,
        config: &GatewayConfig,
        mut models: Models,
    ) -> Result<Arc<Self>, StartError> {
        models.start_local(&gateway)?;
        Ok(Arc::new(Self {
            store: Store::new(gateway.clone()),
            max_turns: config.llm.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            gateway,
            models,
            open: Mutex::default(),
        }))
    }

    /// It is stored with its first message.
    pub fn create(self: &Arc<Self>) -> Arc<Conversation> {
        self.keep(Conversation::fresh(self))
    }

    pub fn get(self: &Arc<Self>, id: &str) -> Result<Arc<Conversation>, ChatError> {
        if let Some(open) = self.open.lock().get(id) {
            return Ok(open.clone());
        }
        let view = self.store.load(id)?.ok_or_else(|| ChatError::Unknown(id.into()))?;
        Ok(self.keep(Conversation::new(self, id.into(), view)))
    }

    /// Those of this gateway's workspaces, the latest first.
    pub fn list(&self) -> Result<Vec<Summary>, ChatError> {
        let (mut all, open) = (self.store.list()?, self.open.lock());
        for summary in &mut all {
            summary.running = open.get(&summary.id).is_some_and(|it| it.view().live.is_some());
        }
        Ok(all)
    }

    /// Its calls stay in the journal.
    pub async fn delete(&self, conversation: &Conversation) -> Result<(), ChatError> {
        conversation.stop().await;
        self.store.delete(&conversation.id)?;
        self.open.lock().remove(&conversation.id);
        Ok(())
    }

    /// Stops every run, and keeps what each had got.
    pub async fn shut_down(&self) {
        let open: Vec<_> = self.open.lock().values().cloned().collect();
        futures_util::future::join_all(open.iter().map(|conversation| conversation.stop())).await;
    }

    fn keep(&self, conversation: Conversation) -> Arc<Conversation> {
        let mut open = self.open.lock();
        if open.len() >= MAX_OPEN {
            open.retain(|_, other| Arc::strong_count(other) > 1);
        }
        open.entry(conversation.id.clone()).or_insert(Arc::new(conversation)).clone()
    }
}
