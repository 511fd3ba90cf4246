//! The state of one conversation, which a run writes and the user interfaces read.
//!
//! [`ConversationState`] publishes a [`View`] through a watch channel, and stores each entry before
//! publishing it. It also answers what follows from the conversation's options: which agent makes
//! the calls, and with which tools.

use std::sync::Arc;

use tokio::sync::watch;
use toolgate_gateway::{Agent, ApprovalMode, CallId, Caller, Isolation, Offer, Principal};

use crate::context::ChatContext;
use crate::error::ChatError;
use crate::transcript::Entry;
use crate::view::{Live, View};

pub struct ConversationState {
    pub id: String,
    pub(crate) context: Arc<ChatContext>,
    view: watch::Sender<View>,
}

impl ConversationState {
    pub(crate) fn new(context: Arc<ChatContext>, id: String, view: View) -> Self {
        Self { id, context, view: watch::Sender::new(view) }
    }

    /// The returned guard blocks every writer, so do not hold it across an `await`.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    pub fn caller(&self) -> Caller {
        let view = self.view();
        Caller {
            agent: view.options.agent.clone(),
            conversation: Some(self.id.clone()),
            approval_mode: if view.allows_inside {
                ApprovalMode::OutsideOnly
            } else {
                ApprovalMode::EveryCall
            },
            ..Caller::new("chat", Principal::User)
        }
    }

    /// Returns `None` if the agent has no tools, in which case the conversation is a plain chat.
    pub fn agent(&self) -> Result<Option<&Agent>, ChatError> {
        self.context.find_agent(&self.caller())
    }

    /// Whether the agent has tools that run with no isolation.
    pub fn is_on_host(&self) -> bool {
        matches!(self.agent(), Ok(Some(agent)) if agent.reach().isolation == Isolation::None)
    }

    /// Each of the agent's tools, and whether the tool is switched on.
    pub async fn tools(&self) -> Vec<(Offer, bool)> {
        let Ok(Some(agent)) = self.agent() else { return Vec::new() };
        let (offers, view) = (agent.offers().await, self.view());
        let with_state = |offer: Offer| {
            let is_on = !view.options.tools_off.contains(&offer.name);
            (offer, is_on)
        };
        offers.into_iter().map(with_state).collect()
    }

    /// Whether any tool that is switched on uses a working directory.
    pub async fn uses_cwd(&self) -> bool {
        self.tools().await.iter().any(|(offer, is_on)| *is_on && offer.uses_cwd)
    }

    /// Whether the current run is making this call. The call's conversation tag would prove nothing,
    /// because any client can set that tag.
    pub fn has_active_call(&self, call: CallId) -> bool {
        self.view().live.as_ref().is_some_and(|live| live.outputs.contains_key(&call))
    }

    /// Appends an entry, and stores it before any watcher sees it.
    pub(crate) fn add(&self, entry: Entry) -> Result<(), ChatError> {
        let index = self.view().entries.len();
        self.end_with(index, entry)
    }

    /// Replaces the entries from `index` on.
    pub(crate) fn end_with(&self, index: usize, entry: Entry) -> Result<(), ChatError> {
        self.context.store.save_entry(&self.id, index, &entry, true)?;
        self.update(|view| {
            view.entries.splice(index.., [Arc::new(entry)]);
            view.refused_images.iter_mut().for_each(|(_, count)| *count = index.min(*count));
        });
        Ok(())
    }

    pub(crate) fn save_metadata(&self) -> Result<(), ChatError> {
        let own = self.agent().ok().flatten().map(|agent| agent.workspace().to_owned());
        let workspace = own.or_else(|| self.context.gateway.workspaces().pop()).unwrap_or_default();
        self.context.store.save_metadata(&self.id, &workspace, &self.view())
    }

    pub(crate) fn replace(&self, index: usize, entry: Entry) -> Result<(), ChatError> {
        self.context.store.save_entry(&self.id, index, &entry, false)?;
        self.update(|view| view.entries[index] = Arc::new(entry));
        Ok(())
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut View)) {
        // `send_modify` is large, so it is compiled for one boxed closure, not for each caller.
        let change: Box<dyn FnOnce(&mut View) + '_> = Box::new(change);
        self.view.send_modify(change);
    }

    pub(crate) fn update_live(&self, change: impl FnOnce(&mut Live)) {
        self.update(|view| view.live.iter_mut().next().map_or((), change));
    }
}
