//! One conversation, and all that its user can do to it.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Weak};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use toolgate_gateway::approvals::Answer;
use toolgate_gateway::{Agent, ApprovalMode, CallId, Caller, Isolation, Offer, Principal, Refusal};

use crate::run::Run;
use crate::transcript::{Entry, Options};
use crate::view::{Live, View};
use crate::{Chat, ChatError};

const MAX_MESSAGE_SIZE: usize = 1 << 20;
const MAX_TITLE: usize = 80;
const RUNNING: ChatError = ChatError::Busy("the agent is at work; stop it first");

pub struct Conversation {
    pub id: String,
    chat: Weak<Chat>,
    view: watch::Sender<View>,
    pub(crate) stop_requested: watch::Sender<bool>,
}

/// What is left out stays as it is. An empty `agent`, `model` or `cwd` means the default.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Amendment {
    pub title: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    /// May be relative to the present one.
    pub cwd: Option<String>,
    pub tools_off: Option<BTreeSet<String>>,
    /// Whether all that stays inside the runtime is allowed. `false` also forgets each `always`.
    pub allow_inside: Option<bool>,
}

impl Conversation {
    pub(crate) fn fresh(chat: &Arc<Chat>) -> Self {
        // With configured agents and no --tools, the first of them.
        let agent = chat.gateway.agents().first().and_then(|agent| agent.name.clone());
        let view = View { options: Options { agent, ..Options::default() }, ..View::default() };
        Self::new(chat, CallId::fresh().to_string(), view)
    }

    pub(crate) fn new(chat: &Arc<Chat>, id: String, view: View) -> Self {
        let (view, stop_requested) = (watch::Sender::new(view), watch::Sender::new(false));
        Self { id, chat: Arc::downgrade(chat), view, stop_requested }
    }

    /// Hold it across no `await`.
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
                ApprovalMode::WhatLeaves
            } else {
                ApprovalMode::EveryCall
            },
            ..Caller::new("chat", Principal::User)
        }
    }

    /// `None` if it has no tools, which leaves a plain chat.
    pub fn agent<'a>(&self, chat: &'a Chat) -> Result<Option<&'a Agent>, ChatError> {
        find_agent(chat, &self.caller())
    }

    /// Whether it has tools, and they run with no isolation.
    pub fn is_on_host(&self) -> bool {
        matches!(self.agent(&self.chat()), Ok(Some(agent)) if agent.reach().isolation == Isolation::None)
    }

    /// Each of its agent's tools, and whether it is on.
    pub async fn tools(&self) -> Vec<(Offer, bool)> {
        let chat = self.chat();
        let Ok(Some(agent)) = self.agent(&chat) else { return Vec::new() };
        let (offers, view) = (agent.offers().await, self.view());
        let with_state = |offer: Offer| {
            let is_on = !view.options.tools_off.contains(&offer.name);
            (offer, is_on)
        };
        offers.into_iter().map(with_state).collect()
    }

    /// Whether a working directory means anything.
    pub async fn uses_cwd(&self) -> bool {
        self.tools().await.iter().any(|(offer, is_on)| *is_on && offer.uses_cwd)
    }

    pub async fn amend(&self, amendment: Amendment) -> Result<(), ChatError> {
        let (chat, Amendment { title, agent, model, cwd, tools_off, allow_inside }) =
            (self.chat(), amendment);
        let named = |name: String| Some(name.trim().to_owned()).filter(|name| !name.is_empty());
        let (mut options, mut allows_inside) = (self.view().options.clone(), allow_inside);
        if let Some(agent) = agent.map(named).filter(|agent| *agent != options.agent) {
            if self.view().live.is_some() {
                return Err(RUNNING);
            }
            // Nothing that was chosen for one runtime holds for another.
            options = Options { agent, ..Options::default() };
            allows_inside.get_or_insert(false);
        }
        let agent = find_agent(&chat, &Caller { agent: options.agent.clone(), ..self.caller() })?;
        if let Some(model) = model.map(named) {
            let resolved = model.map(|name| chat.models.resolve(&name)).transpose();
            options.model = resolved.map_err(|why| ChatError::Invalid(why.to_string()))?;
        }
        let offers = match agent {
            Some(agent) if tools_off.is_some() || cwd.is_some() => agent.offers().await,
            _ => Vec::new(),
        };
        let mut newly_off =
            tools_off.iter().flatten().filter(|name| !options.tools_off.contains(*name));
        if let Some(name) = newly_off.find(|name| offers.iter().all(|offer| offer.name != **name)) {
            return Err(ChatError::Invalid(format!("there is no tool {name:.100}")));
        }
        options.tools_off = tools_off.unwrap_or(options.tools_off);
        if let Some(cwd) = cwd {
            let matters = offers
                .iter()
                .any(|offer| offer.uses_cwd && !options.tools_off.contains(&offer.name));
            let agent = agent.filter(|_| matters);
            let agent = agent.ok_or_else(|| {
                ChatError::Invalid("no tool that is on has a working directory".into())
            })?;
            options.cwd = match &*cwd {
                "" => None,
                path => Some(agent.browse(options.cwd.take(), path).await?.path),
            };
        }

        let title = title.and_then(|text| title_of(&chat, &text));
        self.view.send_modify(|view| {
            view.options = options;
            view.allows_inside = allows_inside.unwrap_or(view.allows_inside);
            view.title = title.unwrap_or(view.title.clone());
        });
        match allow_inside {
            Some(true) => self.release_waiting(&chat),
            Some(false) => {
                chat.gateway.approvals().forget(agent.and_then(|agent| agent.name.as_deref()))
            }
            None => {}
        }
        if self.view().entries.is_empty() { Ok(()) } else { self.save_metadata(&chat) }
    }

    /// Starts a run, and returns at once.
    pub fn send(self: &Arc<Self>, text: &str) -> Result<(), ChatError> {
        if text.trim().is_empty() {
            return Err(ChatError::Invalid("the message is empty".into()));
        }
        if text.len() > MAX_MESSAGE_SIZE {
            return Err(ChatError::Invalid(format!(
                "the message is larger than {} MiB",
                MAX_MESSAGE_SIZE >> 20
            )));
        }
        let (chat, lock) = self.lock()?;
        if self.view().title.is_empty() {
            let title = title_of(&chat, text).unwrap_or_default();
            self.view.send_modify(|view| view.title = title);
        }
        self.save_metadata(&chat)?;
        self.add(Entry::User { text: text.into() })?;
        self.begin(chat, lock);
        Ok(())
    }

    /// Has the model try its last answer again, or go on from where a run ended. No call is forgotten.
    pub fn retry(self: &Arc<Self>) -> Result<(), ChatError> {
        let (chat, lock) = self.lock()?;
        let has_effect = |entry: &Arc<Entry>| match &**entry {
            Entry::Answer(answer) => answer.calls().next().is_some(),
            Entry::Notice { .. } => false,
            _ => true,
        };
        let last = self.view().entries.iter().rposition(has_effect);
        let count = last.ok_or_else(|| ChatError::Invalid("there is nothing to retry".into()))? + 1;
        chat.store.truncate(&self.id, count)?;
        self.view.send_modify(|view| view.entries.truncate(count));
        self.begin(chat, lock);
        Ok(())
    }

    /// Returns once the run has ended, and its commands have been told to die.
    pub async fn stop(&self) {
        self.stop_requested.send_replace(true);
        let _ = self.watch().wait_for(|view| view.live.is_none()).await;
    }

    /// It is stored before anyone sees it.
    pub(crate) fn add(&self, entry: Entry) -> Result<(), ChatError> {
        let index = self.view().entries.len();
        self.chat().store.save_entry(&self.id, index, &entry)?;
        self.update(|view| view.entries.push(Arc::new(entry)));
        Ok(())
    }

    pub(crate) fn replace(&self, index: usize, entry: Entry) -> Result<(), ChatError> {
        self.chat().store.save_entry(&self.id, index, &entry)?;
        self.update(|view| view.entries[index] = Arc::new(entry));
        Ok(())
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut View)) {
        self.view.send_modify(change);
    }

    pub(crate) fn update_live(&self, change: impl FnOnce(&mut Live)) {
        self.update(|view| view.live.iter_mut().next().map_or((), change));
    }

    fn lock(&self) -> Result<(Arc<Chat>, File), ChatError> {
        if self.view().live.is_some() {
            return Err(RUNNING);
        }
        let chat = self.chat();
        self.agent(&chat)?;
        chat.models
            .choice(&self.view().options)
            .map_err(|why| ChatError::Invalid(why.to_string()))?;
        let lock = chat.store.lock(&self.id)?;
        // Another toolgate may have added to it, or deleted it.
        match chat.store.load(&self.id)? {
            Some(stored) => self.update(|view| view.entries = stored.entries),
            None if self.view().entries.is_empty() => {}
            None => return Err(ChatError::Unknown(self.id.clone())),
        }
        Ok((chat, lock))
    }

    fn begin(self: &Arc<Self>, chat: Arc<Chat>, lock: File) {
        self.stop_requested.send_replace(false);
        self.update(|view| view.live = Some(Live::default()));
        tokio::spawn(Run { chat, conversation: self.clone() }.complete(lock));
    }

    fn release_waiting(&self, chat: &Chat) {
        let approvals = chat.gateway.approvals();
        for question in approvals.waiting() {
            if question.stays_inside && self.has_active_call(question.id) {
                approvals.answer(question.id, &Answer::allow(false), "all inside");
            }
        }
    }

    /// By its id, since any client can tag a call with this conversation's.
    pub fn has_active_call(&self, call: CallId) -> bool {
        self.view().live.as_ref().is_some_and(|live| live.outputs.contains_key(&call))
    }

    fn save_metadata(&self, chat: &Chat) -> Result<(), ChatError> {
        let own = self.agent(chat)?.map(|agent| agent.workspace().to_owned());
        let workspace = own.or_else(|| chat.gateway.workspaces().pop()).unwrap_or_default();
        chat.store.save_metadata(&self.id, &workspace, &self.view())
    }

    fn chat(&self) -> Arc<Chat> {
        self.chat.upgrade().expect("a conversation is reached only through its chat")
    }
}

fn find_agent<'a>(chat: &'a Chat, caller: &Caller) -> Result<Option<&'a Agent>, ChatError> {
    match chat.gateway.agent(caller) {
        Ok(agent) => Ok(Some(agent)),
        Err(Refusal::NoTools(_)) => Ok(None),
        Err(refusal) => Err(ChatError::Invalid(refusal.to_string())),
    }
}

fn title_of(chat: &Chat, text: &str) -> Option<String> {
    let mut line = text.lines().map(str::trim).find(|line| !line.is_empty())?.into();
    // Before the cut, which could leave a part of a secret.
    chat.gateway.redact(&mut line);
    Some(format!("{:.MAX_TITLE$}", line.as_str()?))
}
