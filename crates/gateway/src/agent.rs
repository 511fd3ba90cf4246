//! An agent: a set of tools, the rules for them, and the runtimes that they may run in.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::call::Refusal;
use crate::changes::{Coverage, Progress};
use crate::error::StartError;
use crate::grants::Grants;
use crate::network::{Publication, publish};
use crate::plugins::Lent;
use crate::policy::{Decision, Policy};
use crate::reach::Reach;
use crate::runtime::{Runtime, RuntimeSpec};
use crate::settings::Settings;
use crate::state::State;
use crate::tools::{self, Access, Tool};

/// Past this many, an idle one is let go.
const MAX_ATTACHED: usize = 64;

pub struct Agent {
    pub name: Option<String>,
    pub tools: Vec<&'static Tool>,
    pub plugins: Vec<Arc<Lent>>,
    /// Whether only its own keys may act as it.
    pub has_keys: bool,
    pub(crate) workspace: String,
    pub(crate) policy: Policy,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) grants: Grants,
    published: Vec<Publication>,
    _listeners: JoinSet<()>,
    state: Arc<State>,
    attached: Mutex<HashMap<RuntimeSpec, Arc<Runtime>>>,
}

/// How far to go with an agent's runtime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Work,
    /// No container or pod is started, and no other machine is reached.
    Explanation,
}

impl Agent {
    pub(crate) async fn start(
        settings: &Settings,
        state: &Arc<State>,
        purpose: Purpose,
    ) -> Result<Self, StartError> {
        Self::build(settings.clone(), state, purpose).await.map_err(|error| match &settings.name {
            Some(name) => {
                StartError { message: format!("agent {name}: {}", error.message), ..error }
            }
            None => error,
        })
    }

    async fn build(
        mut settings: Settings,
        state: &Arc<State>,
        purpose: Purpose,
    ) -> Result<Self, StartError> {
        let (tools, policy) = (tools::select(&settings.tools)?, Policy::new(&settings));
        let runs_commands = |tool: &&Tool| {
            tool.access == Access::Execute
                && policy.decide(tool.family, tool.access).decision != Decision::Deny
        };
        settings.commands_cannot_write = settings.rules.iter().any(|rule| rule.forbids_writes())
            && tools.iter().any(runs_commands);
        let runtime = match &settings.runtime {
            Some(spec) if purpose == Purpose::Explanation && !spec.is_local() => {
                Runtime::new(spec.clone(), &settings, state)?
            }
            _ => Runtime::start(&settings, state).await?,
        };
        let runtime = Arc::new(runtime);
        let to_open = if purpose == Purpose::Work { &settings.network.publish[..] } else { &[] };
        Ok(Self {
            _listeners: publish::open(to_open, &runtime).await?,
            grants: Grants::new(&settings, runtime.spec().clone())?,
            workspace: settings.logged_workspace(),
            has_keys: !settings.api_keys.is_empty(),
            name: settings.name,
            tools,
            plugins: settings.plugins,
            policy,
            runtime,
            published: settings.network.publish,
            state: state.clone(),
            attached: Mutex::default(),
        })
    }

    pub fn reach(&self) -> Reach {
        let line =
            |port: &Publication| format!("port {} at 127.0.0.1:{}", port.inside, port.outside);
        Reach { published: self.published.iter().map(line).collect(), ..self.runtime.reach() }
    }

    /// How far the copying of its workspace has got. `None` if none is kept.
    pub fn progress(&self) -> Option<watch::Receiver<Progress>> {
        self.runtime.tracker().map(|tracker| tracker.progress())
    }

    pub fn coverage(&self) -> Coverage {
        self.runtime.coverage()
    }

    /// The folder under which the log lists its calls.
    pub fn workspace(&self) -> &str {
        &self.workspace
    }

    /// A tool that runs commands also names the plugins, a line each.
    pub fn describe(&self, tool: &Tool) -> String {
        let plugins = self.plugins.iter().filter(|_| tool.family == "exec");
        let lines: String = plugins.map(|lent| format!("\n{}", lent.summary())).collect();
        let heading = if lines.is_empty() { "" } else { " These are on PATH too:" };
        format!("{}{heading}{lines}", tool.description())
    }

    pub fn asks_before_commands(&self) -> bool {
        self.policy.decide("exec", Access::Execute).decision == Decision::Ask
    }

    pub(crate) fn tool(&self, name: &str) -> Result<&'static Tool, Refusal> {
        let found = self.tools.iter().copied().find(|tool| tool.name == name);
        found.ok_or_else(|| Refusal::UnknownTool {
            name: format!("{name:.100}"),
            enabled: tools::names(self.tools.iter().copied()),
        })
    }

    pub(crate) fn attach(&self, spec: &RuntimeSpec) -> Result<Arc<Runtime>, Refusal> {
        let mut attached = self.attached.lock().unwrap_or_else(PoisonError::into_inner);
        let own = Some(&self.runtime).filter(|own| own.spec() == spec);
        if let Some(runtime) = own.or(attached.get(spec)) {
            return Ok(runtime.clone());
        }
        let settings = self.grants.attach(spec)?;
        if attached.len() == MAX_ATTACHED {
            let idle = attached.iter().find(|(_, runtime)| Arc::strong_count(runtime) == 1);
            let busy = || Refusal::TooMany(format!("{MAX_ATTACHED} other runtimes are in use"));
            let idle = idle.map(|(spec, _)| spec.clone()).ok_or_else(busy)?;
            attached.remove(&idle);
        }
        let runtime =
            Runtime::new(spec.clone(), &settings, &self.state).map_err(Refusal::DidNotStart)?;
        Ok(attached.entry(spec.clone()).or_insert(Arc::new(runtime)).clone())
    }

    pub(crate) async fn shut_down(&self) {
        let attached =
            std::mem::take(&mut *self.attached.lock().unwrap_or_else(PoisonError::into_inner));
        join_all(attached.values().chain([&self.runtime]).map(|runtime| runtime.shut_down())).await;
    }
}
