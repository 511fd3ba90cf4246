//! A [`SettingsLayer`] holds the settings from one source: the flags, the config's top level, or one of
//! the config's agents.
//!
//! [`SettingsLayer::under`] stacks two layers. The stack is then resolved into [`Settings`], which are all
//! that the rest of the gateway sees.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use toolgate_protocol::plan::{Limits, Restriction};

use super::syntax::Key;
use crate::base::secrets::Secret;
use crate::model::approval::SavedAnswer;
use crate::model::draft::DraftName;
use crate::model::gateway_config::GatewayConfig;
use crate::model::mcp::EnabledServer;
use crate::model::network::NetworkSpec;
use crate::model::plugin::ConfiguredTool;
use crate::model::policy::{Policy, Rule};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{ChildSettings, EnvSpec, MountSpec, Settings, WorkspaceSpec};
use crate::model::skill::SkillSource;
use crate::model::tools;
use crate::model::tree::Tracking;

/// A value from the host that is shorter than this is a setting, not a credential.
const MIN_SECRET_VARIABLE: usize = 8;

/// A field that the source does not mention keeps its default. [`Settings`] says what the fields mean.
#[derive(Clone, Default)]
pub struct SettingsLayer {
    pub name: Option<String>,
    pub model: Option<String>,
    pub api_keys: Vec<String>,
    pub rules: Vec<Rule>,
    pub always_allow: Vec<SavedAnswer>,
    /// Names of tools, plugins and MCP servers, or `all`. They replace those of a lower layer.
    pub tools: Vec<String>,
    /// Built-in tools that the command itself needs. They are added to `tools`.
    pub required_tools: Vec<String>,
    pub plugin_configs: Vec<PluginConfig>,
    /// Folders of skills, on top of the config's.
    pub skill_paths: Vec<PathBuf>,
    /// The config's skills that the agent has, if not all.
    pub skill_names: Option<Vec<String>>,
    pub runtime: Option<RuntimeSpec>,
    pub workspace: WorkspaceSpec,
    pub draft: Option<DraftName>,
    pub restriction: Restriction,
    pub mounts: Vec<MountSpec>,
    pub hide: Vec<String>,
    pub env: Vec<EnvSpec>,
    /// The host's variables that the values in `env` were made of.
    pub env_sources: Vec<String>,
    pub allow_git_config: Option<bool>,
    pub unfreeze: Vec<PathBuf>,
    pub key_files: Vec<PathBuf>,
    pub network: NetworkSpec,
    pub limits: Limits,
    pub tracking: Option<Tracking>,
    pub user: Option<String>,
    pub worker_path: Option<String>,
    pub k8s_namespace: Option<String>,
    pub k8s_pod_template: Option<Value>,
    pub allow_runtime: Vec<String>,
    pub allow_root: Option<bool>,
    pub client: Option<String>,
}

/// One place in the config that sets a plugin up.
#[derive(Clone)]
pub struct PluginConfig {
    pub(super) plugin: String,
    pub(super) key: Key,
    pub(super) value: Value,
}

/// What the names in [`SettingsLayer::tools`] stand for, besides the built-in tools.
#[derive(Default)]
pub(super) struct Extensions {
    pub(super) plugins: Vec<Arc<ConfiguredTool>>,
    pub(super) mcp: Vec<EnabledServer>,
    pub(super) skills: Vec<SkillSource>,
    pub(super) plugin_folders: Vec<(String, PathBuf)>,
    pub(super) key_files: Vec<PathBuf>,
    pub(super) spare_key_files: Vec<PathBuf>,
}

impl SettingsLayer {
    /// `top` decides where it has a value. Lists add up, and no layer lifts a restriction.
    pub(super) fn under(self, top: Self) -> Self {
        let Limits { memory, cpus, pids } = top.limits;
        Self {
            name: top.name.or(self.name),
            model: top.model.or(self.model),
            api_keys: [self.api_keys, top.api_keys].concat(),
            rules: [self.rules, top.rules].concat(),
            always_allow: [self.always_allow, top.always_allow].concat(),
            tools: if top.tools.is_empty() { self.tools } else { top.tools },
            required_tools: [self.required_tools, top.required_tools].concat(),
            plugin_configs: [self.plugin_configs, top.plugin_configs].concat(),
            skill_paths: [self.skill_paths, top.skill_paths].concat(),
            skill_names: top.skill_names.or(self.skill_names),
            runtime: top.runtime.or(self.runtime),
            workspace: match top.workspace {
                WorkspaceSpec::CurrentFolder => self.workspace,
                chosen => chosen,
            },
            draft: top.draft.or(self.draft),
            restriction: top.restriction.max(self.restriction),
            mounts: [self.mounts, top.mounts].concat(),
            hide: [self.hide, top.hide].concat(),
            env: [self.env, top.env].concat(),
            env_sources: [self.env_sources, top.env_sources].concat(),
            allow_git_config: top.allow_git_config.or(self.allow_git_config),
            unfreeze: [self.unfreeze, top.unfreeze].concat(),
            key_files: [self.key_files, top.key_files].concat(),
            network: self.network.under(top.network),
            limits: Limits {
                memory: memory.or(self.limits.memory),
                cpus: cpus.or(self.limits.cpus),
                pids: pids.or(self.limits.pids),
            },
            tracking: top.tracking.or(self.tracking),
            user: top.user.or(self.user),
            worker_path: top.worker_path.or(self.worker_path),
            k8s_namespace: top.k8s_namespace.or(self.k8s_namespace),
            k8s_pod_template: top.k8s_pod_template.or(self.k8s_pod_template),
            allow_runtime: [self.allow_runtime, top.allow_runtime].concat(),
            allow_root: top.allow_root.or(self.allow_root),
            client: top.client.or(self.client),
        }
    }

    /// Its keys and network secrets, and the values that come from the host's variables.
    pub(super) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let passed = self.env.iter().filter(|variable| variable.value.is_none());
        let names = passed.map(|variable| &variable.name).chain(&self.env_sources);
        let variables = names.filter_map(|name| {
            let value = std::env::var(name).ok()?;
            (value.len() >= MIN_SECRET_VARIABLE)
                .then(|| Secret { is_hidden_from_commands: false, ..Secret::new(name, value) })
        });
        let keys = self.api_keys.iter().map(|key| Secret::new("API key", key));
        let network =
            self.network.secrets.iter().map(|secret| Secret::new(&secret.name, &secret.value));
        keys.chain(variables).chain(network)
    }

    pub(super) fn resolve(self, extensions: Extensions) -> Settings {
        let Extensions { plugins, mcp, skills, plugin_folders, key_files, spare_key_files } =
            extensions;
        let mut secrets: Vec<_> = self.secrets().collect();
        secrets.extend(plugins.iter().flat_map(|plugin| plugin.secrets()));
        secrets.extend(mcp.iter().flat_map(|server| server.spec.secrets.clone()));
        let tools = tools::select(&[self.tools, self.required_tools].concat());
        let policy = Policy::new(self.rules, self.restriction);
        Settings {
            name: self.name,
            model: self.model,
            api_keys: self.api_keys,
            secrets,
            commands_cannot_write: policy.must_block_command_writes(&tools),
            tools,
            plugins,
            mcp,
            skills,
            skill_copies: None,
            plugin_folders,
            policy,
            always_allow: self.always_allow,
            allow_runtime: self.allow_runtime,
            allow_root: self.allow_root == Some(true),
            runtime: self.runtime,
            workspace: self.workspace,
            draft_name: self.draft,
            draft: None,
            restriction: self.restriction,
            mounts: self.mounts,
            hide: self.hide,
            env_files: Vec::new(),
            env: self.env,
            allow_git_config: self.allow_git_config,
            unfreeze: self.unfreeze,
            key_files: [self.key_files, key_files].concat(),
            spare_key_files,
            network: self.network,
            limits: self.limits,
            tracking: self.tracking.unwrap_or_default(),
            user: self.user,
            worker_path: self.worker_path,
            k8s_namespace: self.k8s_namespace,
            k8s_pod_template: self.k8s_pod_template,
            client: self.client,
            child: ChildSettings::default(),
        }
    }
}

/// For a command that reads no config: the layer is the one agent, and has only built-in tools.
impl From<SettingsLayer> for GatewayConfig {
    fn from(layer: SettingsLayer) -> Self {
        Self { main: layer.resolve(Extensions::default()).into(), ..Self::default() }
    }
}
