//! The entry point of the crate.
//!
//! [`Chat`] creates, finds, lists and deletes conversations. It caches the open ones, so that
//! everyone who asks for an id gets the same [`Conversation`] and sees the same run.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use toolgate_gateway::{Gateway, GatewayConfig, StartError};

use crate::context::ChatContext;
use crate::conversation::Conversation;
use crate::error::ChatError;
use crate::models::Models;
use crate::store::{Store, Summary};

const DEFAULT_MAX_TURNS: u32 = 50;
/// Past this many open conversations, the idle ones leave the cache. They are loaded again on demand.
const MAX_OPEN: usize = 256;

pub struct Chat {
    pub gateway: Arc<Gateway>,
    pub models: Arc<Models>,
    context: Arc<ChatContext>,
    open: Mutex<HashMap<String, Arc<Conversation>>>,
}

impl Chat {
    pub fn start(
        gateway: Arc<Gateway>,
        config: &GatewayConfig,
        mut models: Models,
    ) -> Result<Arc<Self>, StartError> {
        models.start_local(&gateway)?;
        let models = Arc::new(models);
        let context = Arc::new(ChatContext {
            gateway: gateway.clone(),
            models: models.clone(),
            store: Store::new(gateway.clone()),
            max_turns: config.llm.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
        });
        Ok(Arc::new(Self { gateway, models, context, open: Mutex::default() }))
    }

    /// The new conversation is not stored until it gets a message, or other options.
    pub fn create(&self) -> Arc<Conversation> {
        self.cache(Conversation::fresh(self.context.clone()))
    }

    pub fn get(&self, id: &str) -> Result<Arc<Conversation>, ChatError> {
        if let Some(open) = self.open.lock().get(id) {
            return Ok(open.clone());
        }
        let view = self.context.store.load(id)?.ok_or_else(|| ChatError::Unknown(id.into()))?;
        Ok(self.cache(Conversation::new(self.context.clone(), id.into(), view)))
    }

    /// Lists the conversations of this gateway's workspaces, the latest first.
    pub fn list(&self) -> Result<Vec<Summary>, ChatError> {
        let (mut all, open) = (self.context.store.list()?, self.open.lock());
        for summary in &mut all {
            summary.running = open.get(&summary.id).is_some_and(|it| it.view().live.is_some());
        }
        Ok(all)
    }

    /// The conversation's calls stay in the journal.
    pub async fn delete(&self, conversation: &Conversation) -> Result<(), ChatError> {
        conversation.stop().await;
        self.context.store.delete(&conversation.id)?;
        self.open.lock().remove(&conversation.id);
        Ok(())
    }

    /// Stops every run, and stores what each run has produced so far.
    pub async fn shut_down(&self) {
        let open: Vec<_> = self.open.lock().values().cloned().collect();
        futures_util::future::join_all(open.iter().map(|conversation| conversation.stop())).await;
    }

    fn cache(&self, conversation: Conversation) -> Arc<Conversation> {
        let mut open = self.open.lock();
        if open.len() >= MAX_OPEN {
            open.retain(|_, other| Arc::strong_count(other) > 1);
        }
        open.entry(conversation.id.clone()).or_insert(Arc::new(conversation)).clone()
    }
}
