//! What a call could reach, read off the plan that builds its runtime.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use toolgate_protocol::plan::{self, Mask, Mount, Plan, Restriction, Source, WORKSPACE_ALIAS};

use super::agent::{Agent, Purpose};
use super::env_files::ReadableEnvFiles;
use crate::admission::Admission;
use crate::base::error::StartError;
use crate::base::json::Allowance;
use crate::base::state::State;
use crate::model::call::Refusal;
use crate::model::gateway_config::GatewayConfig;
use crate::model::mcp::Spec;
use crate::model::plugin::ConfiguredTool;
use crate::model::policy::{Decision, Verdict};
use crate::model::protections::{self, Gap};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{MountSpec, Settings};
use crate::model::tools::{self, Access, Tool};
use crate::model::tree::Coverage;
use crate::plan::reach::{Reach, masked};
use crate::runtime::Runtime;

/// In `read` and `write`, what starts with `/` is a path as the tool sees it, with all beneath.
/// Where paths nest, the longest decides.
#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    pub agent: Option<String>,
    /// Null when the whole set-up is explained, as are `decision` and `reason`.
    pub tool: Option<String>,
    pub decision: Option<Decision>,
    pub reason: Option<String>,
    /// The decision on each of the agent's tools.
    pub tools: Vec<Ruling>,
    /// The plugin tools on its PATH. `not_enforced` says where each runs.
    pub plugins: Vec<String>,
    /// Its MCP servers.
    pub mcp_servers: Vec<ServerPlace>,
    /// The names of its skills.
    pub skills: Vec<String>,
    pub runtime: String,
    /// Null if only the runtime can tell, and it has not started.
    pub cwd: Option<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Exceptions to `read`, as paths or globs.
    pub hidden: Vec<String>,
    /// Exceptions to `write`.
    pub frozen: Vec<String>,
    /// The hosts that it can reach, as the allow list has them.
    pub network: Vec<String>,
    /// The secrets that it can use, as `NAME@HOST`.
    pub secrets: Vec<String>,
    /// The variables that are set for commands.
    pub variables: Vec<String>,
    pub limits: LimitsInForce,
    pub undo: Coverage,
    /// What one might expect to hold, and does not in full.
    pub not_enforced: Vec<String>,
    /// What follows from `not_enforced`, each in words that go after "can".
    pub can: Vec<String>,
    #[serde(skip)]
    pub runs_commands: bool,
    /// Only [`Self::of_settings`] looks for these.
    #[serde(skip)]
    pub env_files: ReadableEnvFiles,
    /// The skills that are left out, and why.
    #[serde(skip)]
    pub skill_warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ServerPlace {
    pub name: String,
    /// Whether it runs in a sandbox of its own.
    pub sandboxed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Ruling {
    pub tool: &'static str,
    pub decision: Decision,
    pub reason: String,
}

/// Null is no limit.
#[derive(Serialize, JsonSchema)]
pub struct LimitsInForce {
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
}

impl Explanation {
    /// Explains without a gateway. A local sandbox is built and left empty, to learn whether it can be built.
    pub fn of_settings<'a>(
        settings: &'a Settings,
        call: Option<(&'a str, Value)>,
    ) -> BoxFuture<'a, Result<(Self, Reach), StartError>> {
        Box::pin(Self::start_and_explain(settings, call))
    }

    async fn start_and_explain(
        settings: &Settings,
        call: Option<(&str, Value)>,
    ) -> Result<(Self, Reach), StartError> {
        let state = Arc::new(State::open()?);
        let agent = Agent::start(settings, &state, None, Purpose::Explanation).await?;
        let (mut env_files, is_local) =
            (ReadableEnvFiles::default(), agent.runtime().spec().is_local());
        let loaded = agent.load_skills(is_local).await;
        if is_local {
            env_files = agent.readable_env_files().await;
            agent.shut_down().await;
        }
        loaded?;
        let runtime = &agent.runtime();
        let cwd = runtime.folder().map(Into::into);
        let Some((name, params)) = call else {
            let explanation = Self::new(&agent, runtime, cwd, None, |_, verdict| verdict);
            return Ok((Self { env_files, ..explanation }, agent.reach()));
        };
        // Only the server can say whether its tool writes.
        if agent.mcp.iter().any(|server| server.is_sandboxed() && server.claims(name)) {
            let config =
                GatewayConfig { main: settings.clone().into(), ..GatewayConfig::default() };
            let admission = Arc::new(Admission::open(&config, &state).await?);
            agent.mcp.iter().for_each(|server| server.set_admission(&admission));
        }
        let found = agent.mcp_tool(name).await;
        join_all(agent.mcp.iter().map(|server| server.stop())).await;
        found.transpose().map_err(|down| StartError::new(down.to_string()))?;
        let find = |name: &str| {
            tools::find(name).ok_or_else(|| Refusal::DidNotStart(tools::unknown(name)))
        };
        let explanation =
            Self::of_call(&agent, runtime, cwd, (name, params), find, |_, verdict| verdict);
        let explanation = explanation.map_err(|why| StartError::new(why.to_string()))?;
        Ok((Self { env_files, ..explanation }, agent.reach()))
    }

    /// `find` looks a built-in tool up. `amend` has the last word on the verdict for a family of tools.
    pub(crate) fn of_call(
        agent: &Agent,
        runtime: &Runtime,
        cwd: Option<String>,
        (name, params): (&str, Value),
        find: impl Fn(&str) -> Result<&'static Tool, Refusal>,
        amend: impl Fn(&str, Verdict) -> Verdict,
    ) -> Result<Self, Refusal> {
        let explain = |tool| Self::new(agent, runtime, cwd, Some(tool), &amend);
        if let Some(plugin) = agent.plugins.iter().find(|plugin| plugin.name == name) {
            return explain(tools::exec()).of_plugin(agent, plugin, &params);
        }
        if let Some((server, tool)) = agent.known_mcp_tool(name) {
            return Ok(explain(tools::exec()).of_mcp(
                server.spec(),
                name,
                amend(name, agent.policy().decide_mcp(server.name(), &tool)),
            ));
        }
        let tool = find(name)?;
        tool.check(params).map(|()| explain(tool))
    }

    /// `reach` is the runtime's, of which a tool may use less.
    pub fn narrow(&self, mut reach: Reach) -> Reach {
        if self.write.is_empty() {
            reach.read.splice(..0, std::mem::take(&mut reach.write));
            reach.frozen.clear();
        }
        if self.read.is_empty() {
            (reach.read, reach.hidden) = (vec!["nothing".into()], Vec::new());
        }
        if !self.runs_commands {
            (reach.hosts, reach.network, reach.secrets) = (Vec::new(), "none".into(), Vec::new());
            reach.direct = None;
        }
        Reach { abilities: self.can.clone(), ..reach }
    }

    /// Nothing of the runtime holds for it.
    fn of_mcp(self, server: &Spec, tool: &str, Verdict { decision, reason, .. }: Verdict) -> Self {
        let reach =
            || vec![if server.is_local() { "/" } else { "all that the server can" }.to_owned()];
        let (plugins, hidden, frozen, secrets, variables) = Default::default();
        let workspace = self.cwd.clone();
        let outside = Self {
            tool: Some(tool.into()),
            decision: Some(decision),
            reason: Some(reason),
            runtime: format!("mcp:{}", server.name),
            cwd: None,
            read: reach(),
            write: reach(),
            network: vec!["all".into()],
            limits: LimitsInForce { memory: None, cpus: None, pids: None },
            not_enforced: vec![format!("every protection ({})", server.reach())],
            can: vec![format!("do all that its server can: {}", server.reach())],
            plugins,
            hidden,
            frozen,
            secrets,
            variables,
            ..self
        };
        let Some(sandbox) = server.sandbox() else { return outside };
        let granted = |access: plan::Access| {
            let is_enough = |own| own == access || own == plan::Access::Write;
            let mounts = sandbox.mounts.iter().flat_map(|text| text.parse::<MountSpec>());
            let mounts = mounts
                .filter(|mount| is_enough(mount.access))
                .map(|mount| mount.source.display().to_string());
            let own = [
                "its own home and temporary folders",
                "system folders, and the toolchains on PATH",
            ];
            let own = own
                .into_iter()
                .take(if access == plan::Access::Read { 2 } else { 1 })
                .map(String::from);
            workspace
                .clone()
                .filter(|_| sandbox.workspace.is_some_and(is_enough))
                .into_iter()
                .chain(mounts)
                .chain(own)
                .collect()
        };
        Self {
            read: granted(plan::Access::Read),
            write: granted(plan::Access::Write),
            network: sandbox.hosts(),
            secrets: sandbox.placeholders(),
            not_enforced: vec![format!("the agent's own runtime ({})", server.reach())],
            ..outside
        }
    }

    /// Turns that of a command into that of a plugin call. `params` is `{args}`, or only the list.
    fn of_plugin(
        self,
        agent: &Agent,
        plugin: &ConfiguredTool,
        params: &Value,
    ) -> Result<Self, Refusal> {
        let invalid = |problem| Refusal::InvalidArguments { tool: "a plugin".into(), problem };
        let text = params.as_str().unwrap_or_default();
        Allowance::default().spend(text.as_bytes()).map_err(|why| invalid(why.to_string()))?;
        let parsed: Option<Value> = serde_json::from_str(text).ok();
        let params = parsed.as_ref().unwrap_or(params);
        let args = if params.is_object() { &params["args"] } else { params };
        let args: Option<Vec<String>> = serde::Deserialize::deserialize(args)
            .map_err(|_| invalid("expected {\"args\": [\"word\", …]}".into()))?;
        let Verdict { decision, reason, .. } =
            plugin.judge(&args.unwrap_or_default(), agent.policy());
        Ok(Self {
            tool: Some(plugin.name.clone()),
            decision: Some(decision),
            reason: Some(reason),
            ..self
        })
    }

    /// Without `tool`, it is about all that the agent has.
    fn new(
        agent: &Agent,
        runtime: &Runtime,
        cwd: Option<String>,
        tool: Option<&'static Tool>,
        amend: impl Fn(&str, Verdict) -> Verdict,
    ) -> Self {
        let ruling = |tool: &'static Tool| {
            let Verdict { decision, reason, .. } =
                match agent.tools.iter().any(|own| own.name == tool.name) {
                    true => amend(tool.family, agent.policy().decide(tool.family, tool.access)),
                    false => {
                        let reason =
                            format!("the tool is off; turn it on with --tools {}", tool.name);
                        Verdict { decision: Decision::Deny, by: String::new(), reason }
                    }
                };
            Ruling { tool: tool.name, decision, reason }
        };
        let (spec, plan, reach) = (runtime.spec(), runtime.plan(), agent.reach_in(runtime));
        // With no tool on, there is still `toolgate run`.
        let widest = agent.tools.iter().map(|tool| tool.access).max().unwrap_or(Access::Execute);
        let access = tool.map_or(widest, |tool| tool.access);
        let has_files = tool.is_none_or(|tool| tool.uses_cwd);
        let runs_commands = access == Access::Execute && plan.restriction == Restriction::None;
        let only_if = |applies: bool, items: Vec<String>| if applies { items } else { Vec::new() };
        let is_open = *spec == RuntimeSpec::Host || spec.is_attached();
        let plan::Limits { memory, cpus, pids } = plan.limits;
        let (decision, reason) = tool.map(ruling).map(|own| (own.decision, own.reason)).unzip();

        let gaps = protections::gaps(spec, plan.default_user.is_some()).into_iter();
        let of_runtime = gaps.clone().count();
        let gaps = gaps.chain(other_gaps(agent, spec, runs_commands, tool.is_none()));
        let (mut not_enforced, mut can): (Vec<_>, Vec<_>) =
            gaps.map(|gap| (gap.protection, gap.ability)).unzip();
        // What a file tool can reach is all in `read` and `write`.
        can.drain(..if runs_commands { 0 } else { of_runtime });
        not_enforced.extend(runtime.warnings().filter(|_| plan.view().is_some()));
        Self {
            agent: agent.name.clone(),
            tool: tool.map(|tool| tool.name.into()),
            plugins: agent
                .plugins
                .iter()
                .map(|plugin| plugin.name.clone())
                .filter(|_| runs_commands)
                .collect(),
            mcp_servers: (agent.mcp.iter())
                .map(|server| ServerPlace {
                    name: server.name().into(),
                    sandboxed: server.is_sandboxed(),
                })
                .collect(),
            skills: agent.skills().all.iter().map(|skill| skill.name.clone()).collect(),
            skill_warnings: agent.skills().warnings.clone(),
            decision,
            reason,
            tools: agent.tools.iter().copied().map(ruling).collect(),
            runtime: spec.to_string(),
            read: only_if(has_files, places(spec, plan, plan::Access::Read)),
            write: only_if(access != Access::Read, places(spec, plan, plan::Access::Write)),
            cwd,
            hidden: masked(plan, Mask::Hidden),
            frozen: masked(plan, Mask::ReadOnly),
            network: only_if(runs_commands, if is_open { vec!["all".into()] } else { reach.hosts }),
            secrets: only_if(runs_commands, reach.secrets),
            variables: only_if(runs_commands, plan.env.keys().cloned().collect()),
            limits: LimitsInForce { memory, cpus, pids },
            undo: runtime.coverage(),
            not_enforced,
            can,
            runs_commands,
            env_files: ReadableEnvFiles::default(),
        }
    }
}

impl Agent {
    /// [`Self::reach`], with every gap named.
    pub fn whole_reach(&self) -> Reach {
        Explanation::new(self, &self.runtime(), None, None, |_, verdict| verdict)
            .narrow(self.reach())
    }
}

/// The ways past the rules and past the runtime.
fn other_gaps(agent: &Agent, spec: &RuntimeSpec, runs_commands: bool, is_whole: bool) -> Vec<Gap> {
    let mut gaps = agent.policy().bypassable_rules(&agent.tools);
    gaps.extend((*spec == RuntimeSpec::Host).then(|| Gap {
        protection: "approvals and the log (a command can answer or change them)".into(),
        ability: "answer approvals and change the log, by a command".into(),
    }));
    let leaving = |name: &str, how: String| Gap {
        protection: format!("the runtime, for {name} ({how})"),
        ability: format!("use {name}: {how}"),
    };
    let plugins = agent.plugins.iter().filter(|_| runs_commands);
    gaps.extend(plugins.map(|plugin| leaving(&plugin.name, format!("it {}", plugin.reach()))));
    let servers = agent.mcp.iter().filter(|_| runs_commands || is_whole);
    gaps.extend(servers.map(|server| leaving(server.name(), server.spec().reach())));
    gaps
}

/// Where there is at least this access.
fn places(spec: &RuntimeSpec, plan: &Plan, access: plan::Access) -> Vec<String> {
    let has_access = |mount: &&Mount| access == plan::Access::Read || mount.access == access;
    let mut places = Vec::new();
    if let Some(view) = plan.view() {
        let mounts = view.uppermost().filter(|mount| !matches!(mount.source, Source::Link(_)));
        for mount in mounts.filter(has_access) {
            // Nothing is mounted there, so each stays where it is.
            let in_place = mount.host_path().filter(|_| *spec == RuntimeSpec::Landlock);
            places.push(in_place.unwrap_or(&mount.at).display().to_string());
            places
                .extend((view.aliased.as_ref() == Some(&mount.at)).then(|| WORKSPACE_ALIAS.into()));
        }
    }
    places.extend(match (spec, plan.restriction, access) {
        (RuntimeSpec::Sandbox | RuntimeSpec::Namespaces | RuntimeSpec::Landlock, ..) => None,
        (_, Restriction::ReadOnly | Restriction::ConfinedReads, plan::Access::Write) => None,
        (RuntimeSpec::Container { .. }, Restriction::ConfinedReads, _) => None,
        (_, Restriction::ConfinedReads, _) => Some(match &plan.cwd {
            Some(folder) => folder.display().to_string(),
            None => "the folder that it starts in".into(),
        }),
        (RuntimeSpec::Container { .. }, ..) => Some("the container's own files".into()),
        (RuntimeSpec::Pod { .. }, ..) => Some("the pod's own files".into()),
        _ => Some("/".into()),
    });
    if let (RuntimeSpec::Pod { .. }, Restriction::None) = (spec, plan.restriction) {
        places.push(WORKSPACE_ALIAS.into());
    }
    places.sort();
    places.dedup();
    places
}
