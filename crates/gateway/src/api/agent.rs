//! An agent: a set of tools, the rules for them, and the runtimes that they may run in.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::other_runtimes::OtherRuntimes;
use crate::admission::Admission;
use crate::base::error::{StartError, ToolError};
use crate::base::state::State;
use crate::model::call::Refusal;
use crate::model::mcp::RemoteTool;
use crate::model::network::Publication;
use crate::model::plugin::ConfiguredTool;
use crate::model::policy::{Decision, Policy};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::model::tools::{self, Access, Hints, Offer, Tool};
use crate::model::tree::Coverage;
use crate::plan::reach::Reach;
use crate::runtime::tracker::Progress;
use crate::runtime::{Runtime, RuntimeFactory};
use crate::services::inbound::runtime_factory;
use crate::services::mcp;
use crate::services::network::{self, publish};
use crate::services::skills::{self, Skills};

/// Past this many attached runtimes, an idle one is dropped.
const MAX_ATTACHED: usize = 64;

/// How long toolgate's start, and a listing of tools, wait for a slow MCP server. Both count from the
/// agent's start. A call of another tool never waits for that server.
const START_WAIT: Duration = Duration::from_secs(2);
const LIST_WAIT: Duration = Duration::from_secs(8);

pub struct Agent {
    pub name: Option<String>,
    pub tools: Vec<&'static Tool>,
    pub plugins: Vec<Arc<ConfiguredTool>>,
    pub mcp: Vec<Arc<mcp::Server>>,
    started: Instant,
    /// Whether only its own keys may act as it.
    pub has_keys: bool,
    pub(crate) workspace: String,
    pub(crate) settings: Arc<Settings>,
    /// The grant of a mount replaces it.
    pub(super) runtime: watch::Sender<Arc<Runtime>>,
    pub(crate) other_runtimes: OtherRuntimes,
    /// What its own runtime has now: `settings`, with all that has been granted since.
    pub(super) granted: Mutex<Arc<Settings>>,
    /// The tasks of the published ports. A grant holds the lock for as long as it takes.
    pub(super) ports: tokio::sync::Mutex<JoinSet<()>>,
    port_warnings: Vec<String>,
    pub(crate) factory: RuntimeFactory,
    /// Starts the sandboxes of its MCP servers.
    server_factory: RuntimeFactory,
    skills: OnceLock<Skills>,
    attached: Mutex<HashMap<RuntimeSpec, Arc<Runtime>>>,
    /// Present once the agent serves calls. The operator's answers widen its reach.
    pub(super) admission: OnceLock<Arc<Admission>>,
}

/// How far to go with an agent's runtime.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Work,
    /// No container or pod is started, and no other machine is reached.
    Explanation,
}

impl Agent {
    /// `own_port` is where toolgate itself listens.
    pub(crate) async fn start(
        settings: &Settings,
        state: &Arc<State>,
        own_port: Option<u16>,
        purpose: Purpose,
    ) -> Result<Self, StartError> {
        let built = async {
            let skill_copies = skills::prepare(settings, state)?;
            Self::build(
                Settings { skill_copies, ..settings.clone() }.into(),
                state,
                own_port,
                purpose,
            )
            .await
        };
        built.await.map_err(|error| in_agent(settings, error))
    }

    async fn build(
        settings: Arc<Settings>,
        state: &Arc<State>,
        own_port: Option<u16>,
        purpose: Purpose,
    ) -> Result<Self, StartError> {
        if settings.network.inspects_any() {
            network::read_roots_meanwhile();
        }
        let servers: Vec<_> =
            settings.mcp.iter().cloned().map(mcp::Server::new).map(Arc::new).collect();
        let factory = runtime_factory(state.clone(), own_port, servers.clone());
        let runtime = match &settings.runtime {
            Some(spec) if purpose == Purpose::Explanation && !spec.is_local() => {
                factory.create(spec.clone(), &settings)?.into()
            }
            _ => factory.start(settings.clone()).await?,
        };

        // The agent's factory holds the servers, so they need another one.
        let server_factory = runtime_factory(state.clone(), own_port, Vec::new());
        protect_servers(&servers, &runtime, &settings, &server_factory)?;
        let started = Instant::now();

        let (mut granted, mut bound, mut port_warnings) =
            (settings.clone(), Vec::new(), Vec::new());
        let ports = if purpose == Purpose::Work { &settings.network.publish[..] } else { &[] };
        for (_, port) in
            ports.iter().enumerate().filter(|(index, port)| !ports[..*index].contains(port))
        {
            match publish::bind(&[*port]).await {
                Err(why) if settings.network.may_skip_taken_ports => {
                    Arc::make_mut(&mut granted).network.publish.retain(|other| other != port);
                    port_warnings.push(why.message);
                }
                listener => bound.extend(listener?),
            }
        }
        let runtime = watch::Sender::new(runtime);
        let serving = bound
            .into_iter()
            .map(|(listener, port)| publish::serve(listener, port, runtime.subscribe()));
        Ok(Self {
            ports: JoinSet::from_iter(serving).into(),
            granted: granted.into(),
            port_warnings,
            other_runtimes: OtherRuntimes::new(settings.clone(), runtime.subscribe())?,
            name: settings.name.clone(),
            tools: settings.tools.clone(),
            plugins: settings.plugins.clone(),
            mcp: servers,
            has_keys: !settings.api_keys.is_empty(),
            workspace: settings.logged_workspace(),
            started,
            settings,
            runtime,
            factory,
            server_factory,
            skills: OnceLock::new(),
            attached: Mutex::default(),
            admission: OnceLock::new(),
        })
    }

    /// Loads the skills and starts the MCP servers. Call it once the runtime has its workspace.
    pub(super) async fn begin_serving(&self, admission: &Arc<Admission>) -> Result<(), StartError> {
        self.admission.get_or_init(|| admission.clone());
        self.mcp.iter().for_each(|server| server.set_admission(admission));
        let connecting = mcp::connect_all(&self.mcp, self.started + START_WAIT);
        tokio::join!(self.load_skills(true), connecting).0
    }

    pub(super) async fn load_skills(&self, has_worker: bool) -> Result<(), StartError> {
        let loaded = skills::load(&self.settings, &self.runtime(), has_worker).await;
        let loaded = loaded.map_err(|error| in_agent(&self.settings, error))?;
        self.skills.get_or_init(|| loaded);
        Ok(())
    }

    pub fn skills(&self) -> &Skills {
        self.skills.get_or_init(Skills::default)
    }

    pub(crate) fn runtime(&self) -> Arc<Runtime> {
        self.runtime.borrow().clone()
    }

    /// Gives the agent a new runtime, planned from `settings`. It is refused while a command runs.
    pub(super) async fn replace_runtime(&self, settings: Arc<Settings>) -> Result<(), ToolError> {
        let busy = || {
            ToolError::new(
                "a mount needs a new sandbox, and a command is running in this one, perhaps in the background. Let it end, or have the agent stop it",
            )
        };
        let old = self.runtime();
        old.is_idle().await.then_some(()).ok_or_else(busy)?;
        let fresh = self.factory.start(settings).await?;
        let checked = match old.is_idle().await {
            true => protect_servers(&self.mcp, &fresh, &self.settings, &self.server_factory)
                .map_err(ToolError::from),
            false => Err(busy()),
        };
        if checked.is_err() {
            fresh.shut_down().await;
            return checked;
        }
        // The next worker starts once the old sandbox has let go of the agent's downloads, and so gets them.
        fresh.stop_worker().await;
        self.runtime.send_replace(fresh).shut_down().await;
        Ok(())
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.settings.policy
    }

    pub fn reach(&self) -> Reach {
        let line =
            |port: &Publication| format!("port {} at 127.0.0.1:{}", port.inside, port.outside);
        let git = self.plugins.iter().find(|tool| tool.is_git());
        let protected =
            git.map(|git| Vec::deserialize(&git.config["protectedBranches"]).unwrap_or_default());
        Reach {
            protected_branches: protected,
            published: self.granted.lock().network.publish.iter().map(line).collect(),
            ..self.reach_in(&self.runtime())
        }
    }

    /// The runtime's reach, with the hosts that the operator has allowed "always".
    pub(super) fn reach_in(&self, runtime: &Runtime) -> Reach {
        let (mut reach, name) = (runtime.reach(), runtime.name());
        let standing = self
            .admission
            .get()
            .map(|admission| admission.approvals.standing())
            .unwrap_or_default();
        let own = standing
            .iter()
            .filter(|it| it.agent == self.name && it.runtime.as_ref() == Some(&name));
        let hosts = own.filter_map(|it| Some(it.family.strip_prefix("connect ")?.to_owned()));
        let fresh = Vec::from_iter(hosts.filter(|host| !reach.hosts.contains(host)));
        reach.hosts.extend(fresh);
        reach
    }

    /// How far the copying of its workspace has got. `None` if none is kept.
    pub fn progress(&self) -> Option<watch::Receiver<Progress>> {
        self.runtime().tracker().map(|tracker| tracker.progress())
    }

    pub fn coverage(&self) -> Coverage {
        self.runtime().coverage()
    }

    /// The folder under which the log lists its calls.
    pub fn workspace(&self) -> &str {
        &self.workspace
    }

    pub fn has_tools(&self) -> bool {
        self.settings.has_tools()
    }

    /// What its user might expect, and does not get.
    pub fn warnings(&self) -> Vec<String> {
        let down = self.mcp.iter().filter_map(|server| server.state().err());
        let up = self.mcp.iter().filter(|server| server.state().is_ok());
        let unmatched_rules =
            up.flat_map(|server| self.policy().unmatched_rules(&server.enabled, &server.tools()));
        let exposed = self.mcp.iter().filter_map(|server| server.exposure_warning());
        self.runtime()
            .warnings()
            .chain(down)
            .chain(unmatched_rules)
            .chain(exposed)
            .chain(self.extension_warnings())
            .chain(self.port_warnings.clone())
            .collect()
    }

    /// The few warnings that are worth repeating for every command of a script.
    pub fn urgent_warnings(&self) -> Vec<String> {
        self.runtime().urgent_warnings().chain(self.extension_warnings()).collect()
    }

    /// The skills that are left out, and the MCP servers whose descriptions have changed.
    pub(super) fn extension_warnings(&self) -> impl Iterator<Item = String> {
        let changed = self.mcp.iter().filter_map(|server| server.change_warning());
        self.skills().warnings.iter().cloned().chain(changed)
    }

    pub async fn offers(&self) -> Vec<Offer> {
        mcp::connect_all(&self.mcp, self.started + LIST_WAIT).await;
        self.known_offers()
    }

    /// Completes when [`Self::offers`] may have changed.
    pub async fn offers_change(&self) {
        match self.mcp.is_empty() {
            true => std::future::pending().await,
            false => {
                drop(select_all(self.mcp.iter().map(|server| Box::pin(server.change()))).await)
            }
        }
    }

    fn known_offers(&self) -> Vec<Offer> {
        let mut offers: Vec<_> = self.tools.iter().map(|tool| self.offer(tool)).collect();
        for tools in self.listed_servers().map(|server| server.tools()) {
            let fresh: Vec<_> = tools
                .iter()
                .filter(|tool| offers.iter().all(|other| other.name != tool.full_name))
                .collect();
            offers.extend(fresh.into_iter().map(RemoteTool::offer));
        }
        offers
    }

    /// A tool that runs commands also names the plugins and MCP servers, a line each.
    fn offer(&self, tool: &Tool) -> Offer {
        let servers = self.mcp.iter().map(|server| {
            format!("{0}: an MCP server's tools (`{0} --help`)", server.spec().command)
        });
        let commands = self.plugins.iter().map(|configured| configured.summary()).chain(servers);
        let lines: String =
            commands.filter(|_| tool.family == "exec").map(|line| format!("\n{line}")).collect();
        let heading = if lines.is_empty() { "" } else { " These are on PATH too:" };
        let reaches_out = !self.plugins.is_empty()
            || !self.mcp.is_empty()
            || self.runtime().network().is_none_or(|network| !network.entries.is_empty());
        Offer {
            name: tool.name.into(),
            display_name: tool.display_name.into(),
            description: format!("{}{heading}{lines}", tool.description()),
            parameters: tool.parameters().clone(),
            output_schema: None,
            access: tool.access,
            hints: Hints {
                is_destructive: tool.access != Access::Read,
                is_idempotent: tool.access == Access::Read || tool.family == "write",
                is_open_world: tool.access == Access::Execute && reaches_out,
            },
            uses_cwd: tool.uses_cwd,
            is_mcp: false,
        }
    }

    pub fn asks_before_commands(&self) -> bool {
        self.policy().decide("exec", Access::Execute).decision == Decision::Ask
    }

    pub(crate) fn tool(&self, name: &str) -> Result<&'static Tool, Refusal> {
        let found = self.tools.iter().copied().find(|tool| tool.name == name);
        found.ok_or_else(|| Refusal::UnknownTool {
            name: format!("{name:.100}"),
            enabled: self
                .known_offers()
                .into_iter()
                .map(|offer| offer.name)
                .collect::<Vec<_>>()
                .join(", "),
        })
    }

    /// `None` if no server of this agent could have such a tool. A server that is down is started first.
    pub(crate) async fn mcp_tool(
        &self,
        name: &str,
    ) -> Option<Result<(Arc<mcp::Server>, RemoteTool), ToolError>> {
        if let Some(known) = self.known_mcp_tool(name) {
            return Some(Ok(known));
        }
        let mut failure = None;
        for server in
            self.listed_servers().filter(|server| server.claims(name) && !tools::is_reserved(name))
        {
            failure = server.fresh_tools().await.err().or(failure);
        }
        self.known_mcp_tool(name).map(Ok).or(failure.map(Err))
    }

    pub(crate) fn known_mcp_tool(&self, name: &str) -> Option<(Arc<mcp::Server>, RemoteTool)> {
        let find = |server: &Arc<mcp::Server>| {
            Some((
                server.clone(),
                server.tools().iter().find(|tool| tool.full_name == name)?.clone(),
            ))
        };
        self.listed_servers().find_map(find)
    }

    pub(super) fn listed_servers(&self) -> impl Iterator<Item = &Arc<mcp::Server>> {
        self.mcp.iter().filter(|server| !server.spec().is_command_only)
    }

    /// Its own runtime, and those that requests have attached to.
    pub(crate) fn runtimes(&self) -> Vec<Arc<Runtime>> {
        self.attached.lock().values().cloned().chain([self.runtime()]).collect()
    }

    pub(crate) fn attach(&self, spec: &RuntimeSpec) -> Result<Arc<Runtime>, Refusal> {
        let mut attached = self.attached.lock();
        let own = Some(self.runtime()).filter(|own| own.spec() == spec);
        if let Some(runtime) = own.or(attached.get(spec).cloned()) {
            return Ok(runtime);
        }
        let settings = self.other_runtimes.attach(spec)?;
        if attached.len() == MAX_ATTACHED {
            let idle = attached.iter().find(|(_, runtime)| Arc::strong_count(runtime) == 1);
            let busy = || Refusal::TooMany(format!("{MAX_ATTACHED} other runtimes are in use"));
            let idle = idle.map(|(spec, _)| spec.clone()).ok_or_else(busy)?;
            attached.remove(&idle);
        }
        let runtime =
            self.factory.create(spec.clone(), &settings.into()).map_err(Refusal::DidNotStart)?;
        Ok(attached.entry(spec.clone()).or_insert(Arc::new(runtime)).clone())
    }

    pub(crate) async fn shut_down(&self) {
        let attached = std::mem::take(&mut *self.attached.lock());
        let own = self.runtime();
        let runtimes = attached.values().chain([&own]);
        tokio::join!(
            join_all(runtimes.map(|runtime| runtime.shut_down())),
            join_all(self.mcp.iter().map(|server| server.stop()))
        );
    }

    /// For a process that is about to exit. A sandboxed server may hold the workspace's placeholders, so it is stopped first.
    pub(super) async fn abandon(&self) {
        join_all(
            self.mcp.iter().filter(|server| server.is_sandboxed()).map(|server| server.stop()),
        )
        .await;
        self.runtime().abandon().await;
    }
}

/// Tells the MCP servers which folders the agent can write. Fails if a server's program is in one.
fn protect_servers(
    servers: &[Arc<mcp::Server>],
    runtime: &Runtime,
    settings: &Arc<Settings>,
    factory: &RuntimeFactory,
) -> Result<(), StartError> {
    servers.iter().try_for_each(|server| {
        let (settings, access, factory) =
            (settings.clone(), runtime.host_access().clone(), factory.clone());
        server.set_context(mcp::LaunchContext { settings, access, factory })
    })
}

fn in_agent(settings: &Settings, error: StartError) -> StartError {
    match &settings.name {
        Some(name) => StartError { message: format!("agent {name}: {}", error.message), ..error },
        None => error,
    }
}
