//! What the user asked for, checked for form but not yet against the machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use toolgate_protocol::plan::{Access, Limits, Restriction};

use crate::changes::Tracking;
use crate::config::Layer;
use crate::error::StartError;
use crate::llm::Llm;
use crate::mcp;
use crate::network::NetworkSpec;
use crate::plugins::ConfiguredTool;
use crate::policy::Rule;
use crate::runtime::RuntimeSpec;
use crate::secrets::Secret;

/// A value from the host that is shorter than this is a setting, not a credential.
const MIN_SECRET_VARIABLE: usize = 8;

/// All that one toolgate process serves.
#[derive(Debug, Clone)]
pub struct GatewayConfig {
    /// The agent that a caller gets by naming none.
    pub main: Settings,
    pub others: Vec<Settings>,
    pub max_sandboxes: usize,
    pub approval_limit: Duration,
    /// Zero is for ever. Without one, each workspace keeps what it has.
    pub retention: Option<Duration>,
    /// Besides the agents' own.
    pub secrets: Vec<Secret>,
    pub operator_token: Option<String>,
    pub llm: Llm,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            main: Settings::default(),
            others: Vec::new(),
            max_sandboxes: 0,
            approval_limit: Duration::from_secs(300),
            retention: None,
            secrets: Vec::new(),
            operator_token: None,
            llm: Llm::default(),
        }
    }
}

impl GatewayConfig {
    /// Those that get a runtime.
    pub fn agents(&self) -> impl Iterator<Item = &Settings> {
        let main = Some(&self.main).filter(|main| main.name.is_some() || main.has_tools());
        main.into_iter().chain(&self.others)
    }

    /// Nothing inside may reach toolgate's own port.
    pub fn listen_on(&mut self, port: u16) {
        for agent in std::iter::once(&mut self.main).chain(&mut self.others) {
            agent.network.own_port = Some(port);
        }
    }

    pub(crate) fn all_secrets(&self) -> impl Iterator<Item = Secret> {
        let agents = std::iter::once(&self.main).chain(&self.others);
        agents.flat_map(Settings::secrets).chain(self.secrets.clone())
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        for agent in self.agents() {
            let token = self.operator_token.iter().map(|token| ("operator token".into(), token));
            let lent =
                agent.network.secrets.iter().map(|s| (format!("secret {}", s.name), &s.value));
            for (what, secret) in token.chain(lent) {
                let holds = |variable: &&EnvSpec| {
                    variable.resolve().is_some_and(|value| value.to_string_lossy().contains(secret))
                };
                if let Some(EnvSpec { name, .. }) = agent.env.iter().find(holds) {
                    let message = format!("the variable {name} would carry the {what} inside");
                    return Err(StartError::new(message).hint("leave it out of --env and extraEnv"));
                }
            }
        }
        Ok(())
    }
}

/// One agent, or one layer of it: flags, or a part of the config.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub name: Option<String>,
    /// As `PROVIDER/MODEL`.
    pub model: Option<String>,
    pub api_keys: Vec<String>,
    pub rules: Vec<Rule>,
    /// Follows from the rules and the tools.
    pub commands_cannot_write: bool,
    /// Tool names, or `all`.
    pub tools: Vec<String>,
    /// The plugins that `tools` named, once [`Config::apply`](crate::config::Config::apply) is done.
    pub plugins: Vec<Arc<ConfiguredTool>>,
    /// The same for MCP servers.
    pub mcp: Vec<Arc<mcp::Server>>,
    pub plugin_configs: Vec<Layer>,
    /// For a plugin's sandbox, in whose home the agent must have left nothing.
    pub has_fresh_home: bool,
    /// For the same: folders to show, even from within the config folder.
    pub plugin_files: Vec<PathBuf>,
    /// Of all the config's plugins, lent or not: any manifest can claim a name that a rule uses.
    pub plugin_folders: Vec<(String, PathBuf)>,
    pub inherited: Inherited,
    pub runtime: Option<RuntimeSpec>,
    pub workspace: WorkspaceSpec,
    pub restriction: Restriction,
    pub mounts: Vec<MountSpec>,
    pub hide: Vec<String>,
    pub env: Vec<EnvSpec>,
    /// The host's variables that the values in `env` were made of.
    pub env_sources: Vec<String>,
    pub allow_git_config: Option<bool>,
    /// Files that hold toolgate's own keys. An isolating runtime never shows them.
    pub key_files: Vec<PathBuf>,
    pub network: NetworkSpec,
    pub limits: Limits,
    pub tracking: Tracking,
    pub user: Option<String>,
    pub worker_path: Option<String>,
    pub k8s_namespace: Option<String>,
    pub k8s_pod_template: Option<serde_json::Value>,
    /// Globs for the runtimes that a request may choose.
    pub allow_runtime: Vec<String>,
}

/// What a runtime that starts later must know of the agent's own, which has been at work meanwhile.
#[derive(Debug, Clone, Default)]
pub struct Inherited {
    /// The host's folders that the agent can write. No program in them may be run.
    pub writable: Vec<PathBuf>,
    /// The default `allowedRemotes`, as they were at start.
    pub git_remotes: Option<Vec<String>>,
}

impl Settings {
    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty() || !self.mcp.is_empty()
    }

    /// `top` decides where it has a value. Lists add up, and no layer lifts a restriction.
    pub(crate) fn under(self, top: Self) -> Self {
        let Limits { memory, cpus, pids } = top.limits;
        Self {
            name: top.name.or(self.name),
            model: top.model.or(self.model),
            api_keys: [self.api_keys, top.api_keys].concat(),
            rules: [self.rules, top.rules].concat(),
            commands_cannot_write: false,
            tools: if top.tools.is_empty() { self.tools } else { top.tools },
            plugins: Vec::new(),
            mcp: Vec::new(),
            plugin_configs: [self.plugin_configs, top.plugin_configs].concat(),
            has_fresh_home: false,
            plugin_files: Vec::new(),
            plugin_folders: [self.plugin_folders, top.plugin_folders].concat(),
            inherited: Inherited::default(),
            runtime: top.runtime.or(self.runtime),
            workspace: match top.workspace {
                WorkspaceSpec::CurrentFolder => self.workspace,
                chosen => chosen,
            },
            restriction: top.restriction.max(self.restriction),
            mounts: [self.mounts, top.mounts].concat(),
            hide: [self.hide, top.hide].concat(),
            env: [self.env, top.env].concat(),
            env_sources: [self.env_sources, top.env_sources].concat(),
            allow_git_config: top.allow_git_config.or(self.allow_git_config),
            key_files: [self.key_files, top.key_files].concat(),
            network: self.network.under(top.network),
            limits: Limits {
                memory: memory.or(self.limits.memory),
                cpus: cpus.or(self.limits.cpus),
                pids: pids.or(self.limits.pids),
            },
            tracking: match top.tracking {
                Tracking::Unset => self.tracking,
                chosen => chosen,
            },
            user: top.user.or(self.user),
            worker_path: top.worker_path.or(self.worker_path),
            k8s_namespace: top.k8s_namespace.or(self.k8s_namespace),
            k8s_pod_template: top.k8s_pod_template.or(self.k8s_pod_template),
            allow_runtime: [self.allow_runtime, top.allow_runtime].concat(),
        }
    }

    /// Its keys and secrets, and the values that come from the host's variables.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let passed = self.env.iter().filter(|variable| variable.value.is_none());
        let names = passed.map(|variable| &variable.name).chain(&self.env_sources);
        let variables = names.filter_map(|name| {
            let value = std::env::var(name).ok()?;
            (value.len() >= MIN_SECRET_VARIABLE)
                .then(|| Secret { is_hidden_from_commands: false, ..Secret::new(name, value) })
        });
        let lent = self.network.secrets.iter().map(|lent| Secret::new(&lent.name, &lent.value));
        self.api_keys
            .iter()
            .map(|key| Secret::new("API key", key))
            .chain(variables)
            .chain(lent)
            .chain(self.plugins.iter().flat_map(|plugin| plugin.secrets()))
            .chain(self.mcp.iter().flat_map(|server| server.spec.secrets.clone()))
    }

    /// Work that is not on this machine goes under the folder that toolgate was started in.
    pub(crate) fn logged_workspace(&self) -> String {
        let is_elsewhere = self.runtime.as_ref().is_some_and(RuntimeSpec::is_attached);
        let workspace = if is_elsewhere { &WorkspaceSpec::CurrentFolder } else { &self.workspace };
        workspace.folder().display().to_string()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum WorkspaceSpec {
    #[default]
    CurrentFolder,
    Folder(PathBuf),
    None,
    /// An empty one, with a home of its own, that lasts as long as the runtime.
    Disposable,
}

impl WorkspaceSpec {
    /// The folder that it names, which may be gone by now, or else the current one.
    pub fn folder(&self) -> PathBuf {
        let named = match self {
            Self::Folder(folder) => {
                let typed = std::path::absolute(crate::plan::in_home(folder)).ok();
                typed.map(|path| path.canonicalize().unwrap_or_else(|_| crate::without_dots(&path)))
            }
            _ => None,
        };
        named.or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| "/".into())
    }
}

impl From<OsString> for WorkspaceSpec {
    fn from(text: OsString) -> Self {
        if text == "none" { Self::None } else { Self::Folder(text.into()) }
    }
}

/// `PATH[:DEST][:rw]`
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountSpec {
    pub source: PathBuf,
    pub destination: Option<PathBuf>,
    pub access: Access,
}

impl FromStr for MountSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, access) = match text.strip_suffix(":rw") {
            Some(paths) => (paths, Access::Write),
            None => (text.strip_suffix(":ro").unwrap_or(text), Access::Read),
        };
        let is_destination = |path: &str| {
            (path.starts_with('/') || path.starts_with("~/")) && !path.split('/').any(|p| p == "..")
        };
        let (source, destination) = match paths.split(':').collect::<Vec<_>>()[..] {
            ["", ..] => return Err("PATH is empty".into()),
            [source] => (source, None),
            [source, destination] if is_destination(destination) => (source, Some(destination)),
            _ => return Err("expected PATH[:DEST][:rw], where DEST starts with / or ~/".into()),
        };
        Ok(Self { source: source.into(), destination: destination.map(Into::into), access })
    }
}

/// `NAME=VALUE`, or `NAME` for the host's value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnvSpec {
    pub name: String,
    pub value: Option<String>,
}

impl EnvSpec {
    pub(crate) fn is_valid(name: &str, value: &str) -> bool {
        let is_foreign = |c: char| c.is_whitespace() || c == '=' || c == '\0';
        !name.is_empty() && !name.contains(is_foreign) && !value.contains('\0')
    }

    pub(crate) fn resolve(&self) -> Option<OsString> {
        self.value.as_ref().map(Into::into).or_else(|| std::env::var_os(&self.name))
    }
}

impl FromStr for EnvSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
        if !Self::is_valid(name, value.unwrap_or_default()) {
            return Err("expected NAME or NAME=VALUE".into());
        }
        Ok(Self { name: name.into(), value: value.map(Into::into) })
    }
}
