//! What a user can do to one conversation: change its options, send a message, retry, go on, compact and stop.
//!
//! A [`Conversation`] owns a [`ConversationState`], and dereferences to it for reading. It starts at
//! most one [`Run`] at a time, and holds the signal that stops the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Deref;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::watch;
use toolgate_gateway::approvals::Answer;
use toolgate_gateway::{CallId, Caller, Gateway};

use crate::compact;
use crate::context::ChatContext;
use crate::error::ChatError;
use crate::run::{Run, Task};
use crate::state::ConversationState;
use crate::transcript::{Entry, Image, Options};
use crate::view::{Live, View};

const MAX_MESSAGE_SIZE: usize = 1 << 20;
pub const MAX_IMAGES: usize = 4;
const MAX_TITLE: usize = 80;
const RUNNING: ChatError = ChatError::Busy("the agent is at work; stop it first");

pub struct Conversation {
    state: ConversationState,
    stop_requested: watch::Sender<bool>,
    amending: tokio::sync::Mutex<()>,
}

impl Deref for Conversation {
    type Target = ConversationState;

    fn deref(&self) -> &ConversationState {
        &self.state
    }
}

/// A field that is left out stays as it is. An empty `agent`, `model` or `cwd` means the default.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Amendment {
    pub title: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    /// May be relative to the current working directory.
    pub cwd: Option<String>,
    pub tools_off: Option<BTreeSet<String>>,
    /// Switches each of these tools on or off, and leaves the others as they are.
    pub tools: BTreeMap<String, bool>,
    /// Whether every call that stays inside the runtime is allowed. `false` also forgets every agent's `always` answers.
    pub allow_inside: Option<bool>,
}

impl Conversation {
    pub(crate) fn fresh(context: Arc<ChatContext>) -> Self {
        // With configured agents and no --tools, this picks the first configured agent.
        let agent = context.gateway.agents().first().and_then(|agent| agent.name.clone());
        let view = View { options: Options { agent, ..Options::default() }, ..View::default() };
        Self::new(context, CallId::fresh().to_string(), view)
    }

    pub(crate) fn new(context: Arc<ChatContext>, id: String, view: View) -> Self {
        let state = ConversationState::new(context, id, view);
        Self { state, stop_requested: watch::Sender::new(false), amending: Default::default() }
    }

    pub async fn amend(&self, amendment: Amendment) -> Result<(), ChatError> {
        let Amendment { title, agent, model, cwd, tools_off, tools, allow_inside } = amendment;
        let _one_at_a_time = self.amending.lock().await;
        let named = |name: String| Some(name.trim().to_owned()).filter(|name| !name.is_empty());
        let (before, mut allows_inside) = (self.view().options.clone(), allow_inside);
        let (mut options, mut other_agents) =
            (before.clone(), self.view().extras.other_agents.clone());
        if let Some(agent) = agent.map(named).filter(|agent| *agent != options.agent) {
            if self.view().live.is_some() {
                return Err(RUNNING);
            }
            // Another agent has another runtime, and so has choices of its own.
            let earlier = other_agents.extract_if(.., |other| other.agent == agent).next();
            other_agents.push(before.clone());
            options = earlier.unwrap_or(Options { agent, ..Options::default() });
            allows_inside.get_or_insert(false);
        }
        let agent =
            self.context.find_agent(&Caller { agent: options.agent.clone(), ..self.caller() })?;
        if let Some(model) = model.map(named) {
            let resolved = model.map(|name| self.context.models.resolve(&name)).transpose();
            options.model = resolved.map_err(|why| ChatError::Invalid(why.to_string()))?;
        }
        let mut off = tools_off.unwrap_or(options.tools_off.clone());
        off.extend(tools.keys().cloned());
        off.retain(|name| tools.get(name) != Some(&true));
        let offers = match agent {
            Some(agent) if off != options.tools_off || cwd.is_some() => agent.offers().await,
            _ => Vec::new(),
        };
        let is_unknown = |name: &&String| offers.iter().all(|offer| offer.name != **name);
        if let Some(name) = off.difference(&options.tools_off).find(is_unknown) {
            return Err(ChatError::Invalid(format!("there is no tool {name:.100}")));
        }
        options.tools_off = off;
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

        let title = title.and_then(|text| title_of(&self.context.gateway, &text));
        let must_save = options != before || !self.view().entries.is_empty();
        self.update(|view| {
            view.context_tokens
                .take_if(|_| (&options.agent, &options.model) != (&before.agent, &before.model));
            (view.options, view.extras.other_agents) = (options, other_agents);
            view.allows_inside = allows_inside.unwrap_or(view.allows_inside);
            view.title = title.unwrap_or(view.title.clone());
        });
        match allow_inside {
            Some(true) => self.approve_waiting_calls(),
            Some(false) => self.context.gateway.approvals().forget(),
            None => {}
        }
        if must_save { self.save_metadata() } else { Ok(()) }
    }

    /// Starts a run, and returns at once.
    pub fn send(self: &Arc<Self>, text: &str, images: Vec<Image>) -> Result<(), ChatError> {
        if text.trim().is_empty() && images.is_empty() {
            return Err(ChatError::Invalid("the message is empty".into()));
        }
        if text.len() > MAX_MESSAGE_SIZE {
            return Err(ChatError::Invalid(format!(
                "the message is larger than {} MiB",
                MAX_MESSAGE_SIZE >> 20
            )));
        }
        if images.len() > MAX_IMAGES {
            return Err(ChatError::Invalid(format!(
                "a message may have {MAX_IMAGES} images at most"
            )));
        }
        let lock = self.prepare_run()?;
        if self.view().title.is_empty() {
            let title = title_of(&self.context.gateway, text).unwrap_or("An image".into());
            self.update(|view| view.title = title);
        }
        self.save_metadata()?;
        self.add(Entry::User { text: text.into(), images })?;
        self.start_run(lock, Task::Answer, Live::default());
        Ok(())
    }

    /// Asks the model again for its last answer, which stays until there is a new one. An answer that made a call
    /// is never replaced, so the run then goes on from that call.
    pub fn retry(self: &Arc<Self>) -> Result<(), ChatError> {
        let lock = self.prepare_run()?;
        let has_effect = |entry: &Arc<Entry>| match &**entry {
            Entry::Answer(answer) => answer.calls().next().is_some(),
            Entry::Notice { .. } | Entry::Resumed => false,
            _ => true,
        };
        let (last, end) =
            (self.view().entries.iter().rposition(has_effect), self.view().entries.len());
        let start = last.ok_or_else(|| ChatError::Invalid("there is nothing to retry".into()))? + 1;
        self.start_run(lock, Task::Answer, Live { replacing: Some(start..end), ..Live::default() });
        Ok(())
    }

    /// Goes on from where a run was paused or stopped, and keeps all that the model has said.
    pub fn resume(self: &Arc<Self>) -> Result<(), ChatError> {
        let lock = self.prepare_run()?;
        let is_sent =
            |entry: &&Arc<Entry>| !matches!(***entry, Entry::Notice { .. } | Entry::Summary { .. });
        let last = self.view().entries.iter().rfind(is_sent).cloned();
        match last.as_deref().filter(|_| self.view().conclusion().is_none()) {
            None => return Err(ChatError::Invalid("there is nothing to go on with".into())),
            Some(Entry::Answer(_)) => self.add(Entry::Resumed)?,
            Some(_) => {}
        }
        self.start_run(lock, Task::Answer, Live::default());
        Ok(())
    }

    /// Starts a run that only summarises the conversation so far.
    pub fn compact(self: &Arc<Self>) -> Result<(), ChatError> {
        let lock = self.prepare_run()?;
        let entries = self.view().entries.clone();
        if !entries[compact::latest(&entries).1..]
            .iter()
            .any(|entry| matches!(**entry, Entry::Answer(_)))
        {
            return Err(ChatError::Invalid("there is nothing new to summarise".into()));
        }
        self.start_run(lock, Task::Summarise, Live::default());
        Ok(())
    }

    /// Takes in what another toolgate process has added. That counts as a new run, so a button from before it does nothing.
    pub fn catch_up(&self) {
        let (store, known) = (&self.context.store, self.view().entries.len());
        if self.view().live.is_none()
            && store.entry_count(&self.id).is_ok_and(|count| count > known)
            && let Ok(Some(stored)) = store.load(&self.id)
        {
            self.update(|view| {
                (view.entries, view.run) = (stored.entries, CallId::fresh().to_string())
            });
        }
    }

    /// Fails if a run has begun since the user saw the one named `run`.
    pub fn expect_run(&self, run: Option<&str>) -> Result<(), ChatError> {
        self.catch_up();
        match run.is_none_or(|run| run == self.view().run) {
            true => Ok(()),
            false => Err(ChatError::Busy(
                "the conversation has moved on since you saw it, so nothing was done",
            )),
        }
    }

    /// Returns once the run has ended, and its commands have been told to die.
    pub async fn stop(&self) {
        self.stop_requested.send_replace(true);
        let _ = self.watch().wait_for(|view| view.live.is_none()).await;
    }

    /// Checks that a run can start, locks the conversation, and reloads its entries.
    fn prepare_run(&self) -> Result<File, ChatError> {
        if self.view().live.is_some() {
            return Err(RUNNING);
        }
        self.agent()?;
        self.context
            .models
            .choice(&self.view().options)
            .map_err(|why| ChatError::Invalid(why.to_string()))?;
        let lock = self.context.store.lock(&self.id)?;
        // Another toolgate process may have added to the conversation, or deleted it.
        match self.context.store.load(&self.id)? {
            Some(stored) => self.update(|view| {
                (view.entries, view.extras.prompt) = (stored.entries, stored.extras.prompt)
            }),
            None if self.view().entries.is_empty() => {}
            None => return Err(ChatError::Unknown(self.id.clone())),
        }
        Ok(lock)
    }

    fn start_run(self: &Arc<Self>, lock: File, task: Task, live: Live) {
        self.stop_requested.send_replace(false);
        self.update(|view| (view.live, view.run) = (Some(live), CallId::fresh().to_string()));
        // The task's reference also keeps the conversation in the cache while it runs.
        let (conversation, stop_requested) = (self.clone(), self.stop_requested.subscribe());
        tokio::spawn(
            async move { Run::new(&conversation).complete(task, lock, stop_requested).await },
        );
    }

    fn approve_waiting_calls(&self) {
        let approvals = self.context.gateway.approvals();
        for question in approvals.waiting() {
            if question.stays_inside && self.has_active_call(question.id) {
                approvals.answer(question.id, &Answer::allow(false), "all inside");
            }
        }
    }
}

fn title_of(gateway: &Gateway, text: &str) -> Option<String> {
    let mut line = text.lines().map(str::trim).find(|line| !line.is_empty())?.into();
    // Redact first: truncating could leave part of a secret, which would no longer be recognised.
    gateway.redact(&mut line);
    Some(format!("{:.MAX_TITLE$}", line.as_str()?))
}
