//! The one path that every call takes: resolve, decide, record, run, record the outcome.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use toolgate_protocol::call::Terminal;

use crate::admission::{Admission, Ending};
use crate::agent::{Agent, Purpose};
use crate::approvals::{Approvals, socket};
use crate::call::{Call, Caller, Place, Refusal, Reply, Running, Standing, ToolError};
use crate::call_id::CallId;
use crate::commands::Origin;
use crate::error::StartError;
use crate::explanation::Explanation;
use crate::intent::Intent;
use crate::oversight::Extent;
use crate::plan::untrusted::Route;
use crate::policy::Decision;
use crate::program::{Launch, Program};
use crate::runtime::{Runtime, Setting};
use crate::sandboxes::Sandboxes;
use crate::secrets::{Redactor, Secret};
use crate::settings::Setup;
use crate::state::State;
use crate::tools::{self, Access, Context};

pub struct Gateway {
    /// The one that a caller gets by naming none comes first, if it has any tools.
    agents: Vec<Agent>,
    main_name: Option<String>,
    /// Where the log lists a call that reached no agent.
    workspace: String,
    pub(crate) state: Arc<State>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    secrets: Vec<Secret>,
    redactor: OnceLock<Redactor>,
    _chores: JoinSet<()>,
}

impl Gateway {
    /// Returns once the journal is open, and every runtime is up and confined as asked.
    pub async fn start(setup: &Setup) -> Result<Self, StartError> {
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
        let name = match (&caller.standing, &caller.agent) {
            (Standing::KeyOf(own), Some(other)) if own != other => {
                return Err(Refusal::NotGranted(format!("this key acts only as the agent {own}")));
            }
            (Standing::KeyOf(name), _) | (_, Some(name)) => Some(name),
            (_, None) => self.main_name.as_ref(),
        };
        match (self.agents.iter().find(|agent| agent.name.as_ref() == name), name) {
            (Some(agent), Some(name)) if agent.has_keys && caller.standing == Standing::Client => {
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

    pub async fn call(&self, call: Call) -> Result<Running, Refusal> {
        let Call {
            id,
            caller,
            tool,
            params,
            place,
            cwd,
            wants_bytes,
            wants_images,
            steps,
            questions,
            live_output,
        } = call;
        let mut intent = Intent { questions, ..self.intent(id, &caller, &tool, params) };
        if let Ok(agent) = self.agent(&caller)
            && let Some(found) = agent.mcp_tool(&tool).await
        {
            let streams = live_output.map_or(Ok(()), |_| Err(Refusal::CannotStream(tool)));
            self.unless_refused(&intent, streams).await?;
            return self.call_mcp(agent, intent, found, steps).await;
        }
        let prepare = || {
            let agent = intent.reach_agent(self.agent(&caller)?);
            let tool = agent.tool(&tool)?;
            intent.name(tool.name, tool.family);
            let runtime = self.locate(agent, &caller, &place)?;
            intent.place(&runtime, cwd.as_deref());
            if live_output.is_some() && tool.family != "exec" {
                return Err(Refusal::CannotStream(tool.name.into()));
            }
            let origin =
                (tool.access == Access::Execute).then(|| self.origin(&mut intent, &runtime));
            let window = (tool.access != Access::Read)
                .then(|| intent.track(&runtime, &self.admission))
                .flatten();
            let context = Context {
                runtime: runtime.clone(),
                setting: Setting { cwd, window },
                origin,
                wants_bytes,
                wants_images,
                live_output,
            };
            let running = tool.prepare(&mut intent.params, context)?;
            intent.find_path(&runtime);
            Ok((tool.access, agent.policy.decide(tool.family, tool.access), runtime, running))
        };
        let prepared = { prepare }();
        let (access, verdict, runtime, running) = self.unless_refused(&intent, prepared).await?;
        // Those that wait for the operator have a limit of their own, and must crowd nothing out.
        let seat = match self.admission.settle(&intent, verdict.clone()).decision {
            Decision::Allow => Some(self.unless_refused(&intent, runtime.seat().await).await?),
            Decision::Ask | Decision::Deny => None,
        };

        let admission = self.admission.clone();
        Ok(Box::pin(async move {
            let ticket = admission.admit(intent, verdict).await?;
            let outcome = running.await;
            drop(seat);
            ticket.finish(ending(&outcome, access)).await;
            outcome
        }))
    }

    /// For a door that could not make a call of a request.
    pub async fn record_refusal(&self, call: Call, why: &str) {
        let mut intent = self.intent(call.id, &call.caller, &call.tool, call.params);
        self.agent(&call.caller).ok().map(|agent| intent.reach_agent(agent));
        self.admission.refuse(&intent, &why).await;
    }

    /// Runs nothing, asks nobody and records nothing.
    pub fn explain(&self, call: Call) -> Result<Explanation, Refusal> {
        let agent = self.agent(&call.caller)?;
        let runtime = self.locate(agent, &call.caller, &call.place)?;
        let mut intent = self.intent(call.id, &call.caller, &call.tool, Value::Null);
        intent.reach_agent(agent);
        intent.place(&runtime, call.cwd.as_deref());
        let settle = |family: &str, verdict| {
            let extent =
                if tools::find(family).is_some() { Extent::Inside } else { Extent::Outside };
            self.admission
                .settle(&Intent { family: family.into(), extent, ..intent.clone() }, verdict)
        };
        Explanation::of_call(
            agent,
            &runtime,
            intent.cwd.clone(),
            (&call.tool, call.params),
            |name| agent.tool(name),
            settle,
        )
    }

    /// Starts a program for the user, with its own stdio. With no `argv`, it is a shell.
    pub async fn run(
        &self,
        argv: Vec<OsString>,
        terminal: Option<Terminal>,
    ) -> Result<Program, ToolError> {
        let (caller, words) = (Caller::user(), argv.iter().map(|word| word.to_string_lossy()));
        let agent = self.agent(&caller).map_err(|refusal| ToolError::new(refusal.to_string()))?;
        let params = json!({"argv": words.collect::<Vec<_>>()});
        let mut intent = self.intent(CallId::fresh(), &caller, "run", params);
        intent.reach_agent(agent);
        intent.name("run", "exec");
        intent.place(&agent.runtime, None);
        let verdict = agent.policy.decide("exec", Access::Execute);
        let origin = self.origin(&mut intent, &agent.runtime);
        let setting = Setting { cwd: None, window: intent.track(&agent.runtime, &self.admission) };
        let ticket = self.admission.admit(intent, verdict).await?;
        Program::start(
            agent.runtime.clone(),
            Launch { argv, setting, terminal, bare: None },
            origin,
            Some(ticket),
        )
        .await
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

    pub(crate) fn intent(&self, id: CallId, caller: &Caller, tool: &str, params: Value) -> Intent {
        Intent::new(id, caller, self.workspace.clone(), tool, params)
    }

    fn origin(&self, intent: &mut Intent, runtime: &Arc<Runtime>) -> Origin {
        Origin {
            intent: intent.without_params(),
            admission: self.admission.clone(),
            runtime: Arc::downgrade(runtime),
        }
    }

    pub(crate) async fn unless_refused<T>(
        &self,
        intent: &Intent,
        prepared: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Err(refusal) = &prepared {
            self.admission.refuse(intent, refusal).await;
        }
        prepared
    }

    pub(crate) fn locate(
        &self,
        agent: &Agent,
        caller: &Caller,
        place: &Place,
    ) -> Result<Arc<Runtime>, Refusal> {
        match place {
            Place::Default => Ok(agent.runtime.clone()),
            Place::Attached(spec) => agent.attach(spec),
            Place::Sandbox(id) => self.sandboxes.get(&caller.owner(agent), id),
        }
    }
}

/// What a read returned is still in the files, and the log is no place for a second copy.
fn ending(outcome: &Result<Reply, ToolError>, access: Access) -> Ending {
    let (exit_code, output) = match outcome {
        Ok(Reply::Command { plain_text_response, streamed, exit_code }) => {
            (Some(*exit_code), Some(format!("{streamed}{plain_text_response}")))
        }
        Ok(Reply::Process { plain_text_response, exit_code, .. }) => {
            (*exit_code, Some(plain_text_response.clone()))
        }
        Ok(reply) if access != Access::Read => (None, Some(json!(reply).to_string())),
        _ => (None, None),
    };
    Ending { exit_code, output, ..Ending::of(outcome) }
}
