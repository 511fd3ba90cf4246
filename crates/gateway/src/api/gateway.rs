//! The [`Gateway`]: the agents and stores of one toolgate process, from its start to its shutdown.
//!
//! The methods that make calls are in `calls`. A large public future is returned in a box, because every
//! crate that awaits a plain `async fn` compiles that function's whole body again.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all, try_join_all};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use super::agent::{Agent, Purpose};
use super::drafts::{DraftInUse, Drafts, OpenDraft};
use super::operator::{Operator, socket};
use super::sandboxes::Sandboxes;
use crate::admission::Admission;
use crate::admission::approvals::Approvals;
use crate::base::budget;
use crate::base::error::StartError;
use crate::base::secrets::{Redactor, Secret};
use crate::base::state::State;
use crate::hostfs::untrusted::Route;
use crate::model::call::{Caller, Principal, Refusal};
use crate::model::gateway_config::GatewayConfig;
use crate::model::tools::Access;

pub struct Gateway {
    /// The agent that a caller gets by naming none comes first, if it has any tools.
    agents: Arc<[Agent]>,
    main_name: Option<String>,
    operator: Operator,
    /// Where the log lists a call that reached no agent.
    pub(crate) workspace: String,
    pub(crate) state: Arc<State>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) own_port: Option<u16>,
    secrets: Vec<Secret>,
    redactor: OnceLock<Redactor>,
    /// Held until every runtime has ended.
    open_drafts: Mutex<Vec<OpenDraft>>,
    _tasks: JoinSet<()>,
}

impl Gateway {
    /// Returns once the journal is open, and every runtime is up and confined as asked.
    pub fn start(config: &GatewayConfig) -> BoxFuture<'_, Result<Self, StartError>> {
        Box::pin(Self::open(config))
    }

    async fn open(config: &GatewayConfig) -> Result<Self, StartError> {
        config.check()?;
        let state = Arc::new(State::open()?);
        let start = |settings| Agent::start(settings, &state, config.own_port, Purpose::Work);
        let (admission, agents, open_drafts) =
            if config.agents().any(|agent| agent.draft_name.is_some()) {
                Box::pin(start_in_drafts(config, &state)).await?
            } else {
                let starting = try_join_all(config.agents().map(start));
                let (admission, agents) = tokio::join!(Admission::open(config, &state), starting);
                (Arc::new(admission?), agents?, Vec::new())
            };

        if let Err(error) =
            try_join_all(agents.iter().map(|agent| agent.begin_serving(&admission))).await
        {
            join_all(agents.iter().map(Agent::shut_down)).await;
            open_drafts.into_iter().for_each(|draft: OpenDraft| draft.close(&agents));
            return Err(error);
        }

        let (agents, main_name, mut tasks) =
            (Arc::<[_]>::from(agents), config.main.name.clone(), JoinSet::new());
        let operator = Operator {
            agents: agents.clone(),
            main_name: main_name.clone(),
            admission: admission.clone(),
            config_file: config.file.clone(),
        };
        operator.restore_answers();

        tasks.spawn(socket::listen(operator.clone())?);
        let shared = admission.clone();
        tasks.spawn(async move { shared.journal.maintain().await });
        tasks.spawn(admission.store.clone().maintain());
        tasks.spawn(budget::return_freed_memory());
        let sandboxes = Sandboxes::new(config.max_sandboxes, state.clone(), admission.clone());
        if config.max_sandboxes > 0 {
            tasks.spawn(sandboxes.clone().sweep(agents.clone()));
        }
        for agent in
            agents.iter().filter(|agent| agent.tools.iter().any(|tool| tool.access != Access::Read))
        {
            let (runtime, admission) = (agent.runtime(), admission.clone());
            // A failure is met again, and reported, by the first call that needs the copies.
            tasks.spawn(async move { drop(runtime.track(&admission).await) });
        }
        Ok(Self {
            agents,
            main_name,
            operator,
            workspace: config.main.logged_workspace(),
            state,
            admission,
            sandboxes,
            own_port: config.own_port,
            secrets: config.all_secrets().filter(Secret::is_distinctive).collect(),
            redactor: OnceLock::new(),
            open_drafts: open_drafts.into(),
            _tasks: tasks,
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

    /// A private folder for what a frontend stores. No isolating runtime shows it.
    pub fn state_folder(&self, name: &str) -> Result<PathBuf, StartError> {
        self.state.folder(name)
    }

    /// Takes the configured secrets out of what a frontend stores. The stored text is read again later, so
    /// a secret that could be an ordinary word is left in.
    pub fn redact(&self, value: &mut Value) {
        self.redactor.get_or_init(|| Redactor::new(self.secrets.clone())).redact_json(value);
    }

    /// Whether an agent could change what is at this path of the host, or where it leads.
    pub fn exposes(&self, path: &Path) -> bool {
        self.agents
            .iter()
            .any(|agent| Route::outside(path, &agent.runtime().host_access().writable).is_none())
    }

    pub fn operator(&self) -> &Operator {
        &self.operator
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
    pub fn shut_down(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.admission.approvals.close();
            tokio::join!(
                join_all(self.agents.iter().map(Agent::shut_down)),
                self.sandboxes.close()
            );
            self.close_drafts();
            self.admission.journal.checkpoint();
        })
    }

    /// For a process that is about to exit: ends every command, and leaves the worker to follow.
    pub async fn abandon(self) {
        join_all(self.agents.iter().map(Agent::abandon)).await;
        self.close_drafts();
    }

    /// The drafts that the agents work in.
    pub fn open_drafts(&self) -> Vec<DraftInUse> {
        self.open_drafts.lock().iter().map(OpenDraft::in_use).collect()
    }

    fn close_drafts(&self) {
        self.open_drafts.lock().drain(..).for_each(|draft| draft.close(&self.agents));
    }
}

/// Making a draft is a call in the journal, so here the journal opens before the runtimes start.
async fn start_in_drafts(
    config: &GatewayConfig,
    state: &Arc<State>,
) -> Result<(Arc<Admission>, Vec<Agent>, Vec<OpenDraft>), StartError> {
    let admission = Arc::new(Admission::open(config, state).await?);
    let drafts = Drafts::new(&admission, state, Caller::user());
    let (settings, opened) = drafts.open_all(config).await?;
    let start = |settings| Agent::start(settings, state, config.own_port, Purpose::Work);
    let agents = try_join_all(settings.iter().map(start)).await?;
    for agent in &agents {
        if let Some(open) = opened.iter().find(|open| open.is_used_by(&agent.runtime())) {
            drafts.enter(open, &agent.runtime()).await?;
        }
    }
    Ok((admission, agents, opened))
}
