//! One toolgate's agents and stores, from its start to its end. Their calls are in `tool_calls`.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::future::{join_all, try_join_all};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::admission::Admission;
use crate::agent::{Agent, Purpose};
use crate::approvals::{Approvals, socket};
use crate::call::{Caller, Principal, Refusal};
use crate::error::StartError;
use crate::plan::untrusted::Route;
use crate::sandboxes::Sandboxes;
use crate::secrets::{Redactor, Secret};
use crate::settings::GatewayConfig;
use crate::state::State;
use crate::tools::Access;

pub struct Gateway {
    /// The one that a caller gets by naming none comes first, if it has any tools.
    agents: Vec<Agent>,
    main_name: Option<String>,
    /// Where the log lists a call that reached no agent.
    pub(crate) workspace: String,
    pub(crate) state: Arc<State>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    secrets: Vec<Secret>,
    redactor: OnceLock<Redactor>,
    _chores: JoinSet<()>,
}

impl Gateway {
    /// Returns once the journal is open, and every runtime is up and confined as asked.
    pub async fn start(setup: &GatewayConfig) -> Result<Self, StartError> {
        setup.check()?;
        let state = Arc::new(State::open()?);
        let start = |settings| Agent::start(settings, &state, Purpose::Work);
        let starting = try_join_all(setup.agents().map(start));
        let (admission, agents) = tokio::join!(Admission::open(setup, &state), starting);
        let (admission, agents) = (Arc::new(admission?), agents?);

        let mut chores = JoinSet::new();
        chores.spawn(socket::listen(&admission.lease.path, admission.approvals.clone())?);
        let keeper = admission.clone();
        chores.spawn(async move { keeper.journal.keep_up().await });
        chores.spawn(admission.store.clone().keep_up());
        for agent in
            agents.iter().filter(|agent| agent.tools.iter().any(|tool| tool.access != Access::Read))
        {
            let (runtime, admission) = (agent.runtime.clone(), admission.clone());
            // A failure is met again, and reported, by the first call that needs the copies.
            chores.spawn(async move { drop(runtime.track(&admission).await) });
        }
        Ok(Self {
            agents,
            main_name: setup.main.name.clone(),
            workspace: setup.main.logged_workspace(),
            state,
            admission,
            sandboxes: Sandboxes::new(setup.max_sandboxes),
            secrets: setup.all_secrets().filter(Secret::is_distinctive).collect(),
            redactor: OnceLock::new(),
            _chores: chores,
        })
    }

    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    /// The folders under which the log lists this gateway's calls.
    pub fn workspaces(&self) -> Vec<String> {
        self.admission.journal.workspaces().map(Into::into).collect()
    }

    /// The agent that `caller` acts as.
    pub fn agent(&self, caller: &Caller) -> Result<&Agent, Refusal> {
        let name = match (&caller.principal, &caller.agent) {
            (Principal::KeyOf(own), Some(other)) if own != other => {
                return Err(Refusal::NotGranted(format!("this key acts only as the agent {own}")));
            }
            (Principal::KeyOf(name), _) | (_, Some(name)) => Some(name),
            (_, None) => self.main_name.as_ref(),
        };
        match (self.agents.iter().find(|agent| agent.name.as_ref() == name), name) {
            (Some(agent), Some(name))
                if agent.has_keys && caller.principal == Principal::Client =>
            {
                Err(Refusal::NotGranted(format!("only its own keys act as the agent {name}")))
            }
            (Some(agent), _) if agent.has_tools() => Ok(agent),
            (None, Some(name)) => Err(Refusal::UnknownAgent(format!("{name:.100}"))),
            (Some(_), _) => Err(Refusal::NoTools("this agent's config gives it none")),
            _ if self.agents.is_empty() => {
                Err(Refusal::NoTools("start toolgate with --tools all, or --tools NAME,NAME"))
            }
            _ => Err(Refusal::NoTools(
                "choose an agent with x-agent, or start toolgate with --tools",
            )),
        }
    }

    /// A private folder for what a door stores. No isolating runtime shows it.
    pub fn state_folder(&self, name: &str) -> Result<PathBuf, StartError> {
        self.state.folder(name)
    }

    /// Takes the configured secrets out of what a door stores. It is read again, so one that could be an
    /// ordinary word stays.
    pub fn redact(&self, value: &mut Value) {
        self.redactor.get_or_init(|| Redactor::new(self.secrets.clone())).redact_json(value);
    }

    /// Whether an agent could change what is at this path of the host, or where it leads.
    pub fn exposes(&self, path: &Path) -> bool {
        self.agents.iter().any(|agent| Route::outside(path, agent.runtime.writable()).is_none())
    }

    pub fn approvals(&self) -> &Approvals {
        &self.admission.approvals
    }

    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let metrics = &self.admission.metrics;
        metrics.waiting.set(self.approvals().count() as i64);
        metrics.sandboxes.set(self.sandboxes.count() as i64);
        metrics.text()
    }

    /// Ends every runtime and all their processes. Calls in flight fail, and so do later ones.
    pub async fn shut_down(&self) {
        self.admission.approvals.close();
        tokio::join!(
            join_all(self.agents.iter().map(Agent::shut_down)),
            self.sandboxes.delete_all()
        );
        self.admission.journal.settle();
    }

    /// For a process that is about to exit: ends every command, and leaves the worker to follow.
    pub async fn abandon(self) {
        join_all(self.agents.iter().map(|agent| agent.runtime.abandon())).await;
    }
}
