//! [`ChatContext`], the services and settings that every conversation and every run uses.

use std::sync::Arc;

use toolgate_gateway::{Agent, Caller, Gateway, Refusal};

use crate::error::ChatError;
use crate::models::Models;
use crate::store::Store;

pub(crate) struct ChatContext {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) models: Arc<Models>,
    pub(crate) store: Store,
    /// How many times a run may ask the model before it pauses.
    pub(crate) max_turns: u32,
}

impl ChatContext {
    /// Returns `None` if the caller's agent has no tools.
    pub(crate) fn find_agent(&self, caller: &Caller) -> Result<Option<&Agent>, ChatError> {
        match self.gateway.agent(caller) {
            Ok(agent) => Ok(Some(agent)),
            Err(Refusal::NoTools(_)) => Ok(None),
            Err(refusal) => Err(ChatError::Invalid(refusal.to_string())),
        }
    }
}
