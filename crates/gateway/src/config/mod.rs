//! Turns the flags and the config file into a [`GatewayConfig`].
//!
//! [`Config::load`] reads the file and checks all of it. Each part of the file becomes a [`SettingsLayer`], as
//! the flags do. [`Config::apply`] stacks an agent's layers, looks up its [`plugins`] and MCP servers, and
//! resolves the result into `Settings`.

mod credentials;
mod file;
pub mod import;
mod layer;
mod llm;
mod mcp;
mod merge;
mod mirrors;
mod network;
pub mod plugins;
pub(crate) mod pod_template;
pub(crate) mod profiles;
pub(crate) mod projects;
mod resolve;
mod server_sandbox;
mod source;
mod syntax;
mod tool_sources;
mod unavailable;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::generate::SchemaSettings;

use crate::base::error::{StartError, suggest};
use crate::base::paths::{holds_home, home, in_home};
use crate::base::state;
use crate::model::gateway_config::{GatewayConfig, UnavailableAgent};
use crate::model::mcp::plain_name;
use crate::model::plugin::is_name;
use crate::model::profile::ClientSetup;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::WorkspaceSpec;
use crate::model::tree::{Bounds, Tracking};
pub use layer::{PluginConfig, SettingsLayer};
pub use mcp::McpFlags;
use plugins::Library;
pub use pod_template::read_template;
pub use profiles::Profile;
use profiles::Profiles;
use projects::Projects;
use resolve::Section;
use source::Source;
use syntax::Key;
use tool_sources::ToolSources;
use unavailable::Unset;

/// What `toolgate init` writes.
pub const TEMPLATE: &str = include_str!("template.json5");

const DAY: f64 = 24.0 * 3600.0;

#[derive(Default)]
pub struct Config {
    /// The options that belong to no agent.
    base: GatewayConfig,
    /// The top level of the file, which lies under every agent.
    shared: SettingsLayer,
    projects: Projects,
    agents: Vec<SettingsLayer>,
    sources: ToolSources,
    source: Option<Source>,
    unset: Unset,
}

impl Config {
    /// Only the default file may be missing.
    pub fn load(named: Option<&Path>, mcp: &McpFlags) -> Result<Self, StartError> {
        let mut sources = ToolSources::default();
        (sources.servers, sources.flag_file) = (mcp.read()?, mcp.file.clone());
        sources.from_flags = sources.servers.len();
        let mut base = GatewayConfig {
            file: path(named).and_then(|file| std::path::absolute(file).ok()),
            ..GatewayConfig::default()
        };
        let Some(source) = open(named)? else {
            return Ok(Self { base, sources, ..Self::default() });
        };
        if !source.tree.is_object() {
            return Err(source.error(&Key::default(), "expected an object, in { }"));
        }
        let (mut tree, mut unset) = unavailable::set_aside(&source, &mut base);
        // Each project and each profile is read apart.
        tree["projects"] = serde_json::json!({});
        if let Some(profiles) = tree.get_mut("profiles").and_then(|it| it.as_object_mut()) {
            profiles.clear();
        }
        // A server from the flags replaces the config's server of that name.
        unset.servers.retain(|name, _| sources.servers.iter().all(|server| server.name != *name));
        let file: file::File = source.typed(&Key::default(), &tree)?;
        for (name, plugin) in &file.plugins {
            let folder = plugin.path.as_ref().map(|path| in_home(&source.resolve_path(path)));
            if !is_name(name) {
                return Err(
                    source.error(&Key::default().field("plugins").field(name), "invalid name")
                );
            }
            sources.folders.extend(folder.map(|folder| (name.clone(), folder)));
        }
        for (name, skill) in &file.skills {
            if !is_name(name) {
                let error =
                    source.error(&Key::default().field("skills").field(name), "invalid name");
                return Err(error.hint("use ASCII letters, digits, _ and -"));
            }
            sources.skills.insert(name.clone(), in_home(&source.resolve_path(&skill.path)));
        }
        for (name, plugin) in &file.plugins {
            let written = &tree["plugins"][name];
            let at = Section { written, ..root(&source, &sources).field("plugins").field(name) };
            let Some(hosting) = at.hosting(plugin)? else { continue };
            if sources.library()?.all().any(|it| it.name == *name && !it.is_beige) {
                return Err(at.error("only a Beige plugin takes sandbox, env or timeoutSeconds"));
            }
            sources.hosting.insert(name.clone(), hosting);
        }
        let at = root(&source, &sources).field("mcpServers");
        let servers = at.mcp_servers(file.mcp_servers)?;
        for server in &servers {
            if !sources.library()?.find(&server.name)?.is_empty() {
                return Err(at
                    .field(&server.name)
                    .error("a plugin has this name")
                    .hint("rename the server"));
            }
        }
        sources.servers.extend(servers);
        let root = root(&source, &sources);

        let mut shared = root.shared(file.sandbox, file.network, file.permissions)?;
        base.llm = root.field("llm").llm(file.llm, std::mem::take(&mut unset.providers))?;
        shared.model = root.field("model").model(file.model, &base.llm)?;
        for (name, plugin) in file.plugins {
            let layer =
                root.field("plugins").field(&name).plugin_config(name, plugin.config.into())?;
            shared.plugin_configs.push(PluginConfig { key: layer.key.field("config"), ..layer });
        }
        shared.key_files.push(source.path.clone());
        shared.tracking = Some(root.field("undo").tracking(file.undo)?);
        if let Some(seconds) = file.approvals.timeout_seconds {
            let at = root.field("approvals").field("timeoutSeconds");
            base.approval_limit = Duration::from_secs_f64(within(&at, seconds, 0.0, DAY)?);
        }
        if let Some(days) = file.journal.retention_days {
            let at = root.field("journal").field("retentionDays");
            base.retention = Some(Duration::from_secs_f64(within(&at, days, 0.0, 36500.0)? * DAY));
        }

        let (mut agents, mut keys) = (Vec::new(), HashSet::new());
        for (name, mut agent) in file.agents {
            let at = root.field("agents").field(&name);
            let model = at.field("model").model(agent.model.take(), &base.llm)?;
            let agent = SettingsLayer { model, ..at.agent(&name, agent)? };
            if let Some(index) = agent.api_keys.iter().position(|key| !keys.insert(key.clone())) {
                let error = at.field("apiKeys").item(index).error("this key is in use already");
                return Err(error.hint("give each agent keys of its own"));
            }
            agents.push(agent);
        }
        let projects = Projects::read(&root.field("projects"))?;
        Ok(Self { base, shared, projects, agents, sources, source: Some(source), unset })
    }

    pub fn library(&self) -> Result<&Library, StartError> {
        self.sources.library()
    }

    /// Each profile, or what is wrong with it.
    pub fn profiles(&self) -> Result<BTreeMap<String, Result<Profile, StartError>>, StartError> {
        let profiles = Profiles::new(self.source.as_ref())?;
        Ok(profiles.names().into_keys().map(|name| (name.into(), profiles.get(name))).collect())
    }

    /// Like [`Self::apply`], for one agent that runs the client of `profile`. The config and the flags lie on top of the
    /// profile.
    pub fn apply_with_profile(
        mut self,
        profile: &str,
        flags: SettingsLayer,
        chosen: Option<&str>,
    ) -> Result<(GatewayConfig, ClientSetup), StartError> {
        let (name, profile) = (profile, Profiles::new(self.source.as_ref())?.get(profile)?);
        let users = self.stack(flags.clone(), chosen)?.0;
        if users.runtime.as_ref().is_none_or(RuntimeSpec::is_local) && !profile.is_installed() {
            return Err(StartError::new(format!("{} is not installed", profile.program))
                .hint(profile.install_hint()));
        }
        let (layer, client) = profile.resolve(name, &users.network.secrets)?;
        self.shared = layer.under(self.shared);
        Ok((GatewayConfig { others: Vec::new(), ..self.apply(flags, chosen)? }, client))
    }

    /// Like [`Self::apply`], for one agent that has only the MCP server `name`.
    pub fn apply_for_server(
        mut self,
        name: &str,
        mut flags: SettingsLayer,
        chosen: Option<&str>,
    ) -> Result<GatewayConfig, StartError> {
        let name = plain_name(name);
        let Some(server) = self.sources.servers.iter().find(|server| server.name == name).cloned()
        else {
            let hint = suggest(&name, self.sources.servers.iter().map(|server| &*server.name));
            return Err(StartError::new(format!("there is no MCP server {name}")).hint(hint));
        };
        // The user may be in any folder, and only a server on this machine has a use for a workspace.
        if !server.is_local()
            || holds_home(&flags.workspace.folder(), home().as_deref()) && chosen.is_none()
        {
            flags.workspace = WorkspaceSpec::None;
        }
        (flags.tools, flags.skill_names, self.sources.from_flags) =
            (vec![name], Some(Vec::new()), 0);
        self.sources.servers = vec![server];
        self.agents.retain(|agent| chosen.is_some() && agent.name.as_deref() == chosen);
        let config = self.apply(flags, chosen)?;
        match config.main.mcp.is_empty() {
            true => Err(StartError::new(
                "the config makes the agent read-only, which turns MCP servers off",
            )),
            false => Ok(config),
        }
    }

    /// Combines the config with the flags, which take precedence.
    ///
    /// With `chosen`, the result has only that agent. Otherwise the flags make a main agent with no
    /// name, and the configured agents are served beside it. The flags apply to those agents too, except
    /// that each keeps its own tools, its published ports, and any workspace that it names.
    pub fn apply(
        self,
        flags: SettingsLayer,
        chosen: Option<&str>,
    ) -> Result<GatewayConfig, StartError> {
        let (mut main, mut others) = self.stack(flags, chosen)?;
        others.iter_mut().chain([&mut main]).try_for_each(mirrors::follow)?;
        let Self { base: mut config, agents, sources, source, unset, .. } = self;
        if chosen.is_some() {
            config.unavailable.clear();
        }

        let mut extensions = sources.extensions(&main, source.as_ref(), &unset)??;
        sources.add_servers_from_flags(&mut extensions, &main)?;
        config.main = main.resolve(extensions).into();
        for layer in others {
            match sources.extensions(&layer, source.as_ref(), &unset)? {
                Ok(extensions) => config.others.push(layer.resolve(extensions).into()),
                Err(error) => config.unavailable.push(UnavailableAgent {
                    has_keys: !layer.api_keys.is_empty(),
                    name: layer.name.unwrap_or_default(),
                    error,
                }),
            }
        }

        config.llm = config.llm.with_well_known();
        // The secrets of an agent that was not chosen must stay out of the journal too.
        config.secrets.extend(agents.iter().flat_map(SettingsLayer::secrets));
        config.secrets.extend(config.llm.secrets());
        Ok(config)
    }

    /// The stacked layers of the main agent, and those of each other agent.
    fn stack(
        &self,
        mut flags: SettingsLayer,
        chosen: Option<&str>,
    ) -> Result<(SettingsLayer, Vec<SettingsLayer>), StartError> {
        // The default file's folder is hidden anyway, but the file may be a link that leads out of it.
        flags.key_files.extend(default_path());
        let mut shared = self.shared.clone();
        shared.tracking.get_or_insert(Tracking::On(Bounds::default()));
        let on_shared = |top: SettingsLayer| {
            self.projects.stack_on(shared.clone(), &top.workspace).map(|base| base.under(top))
        };

        if let Some(name) = chosen {
            let unavailable = &self.base.unavailable;
            if let Some(agent) = unavailable.iter().find(|agent| agent.name == name) {
                return Err(agent.error.clone());
            }
            let found = self.agents.iter().find(|agent| agent.name.as_deref() == Some(name));
            let known = self.agents.iter().filter_map(|agent| agent.name.as_deref());
            let known = known.chain(unavailable.iter().map(|agent| &*agent.name));
            let agent = found.ok_or_else(|| unknown_agent(name, known))?;
            return Ok((on_shared(agent.clone().under(flags))?, Vec::new()));
        }
        let other = |agent: &SettingsLayer| {
            let mut flags =
                SettingsLayer { tools: Vec::new(), required_tools: Vec::new(), ..flags.clone() };
            if agent.workspace != WorkspaceSpec::CurrentFolder {
                flags.workspace = agent.workspace.clone();
            }
            let mut stacked = on_shared(agent.clone().under(flags))?;
            // Only one agent can publish a given port of the host.
            stacked.network.publish = agent.network.publish.clone();
            Ok::<_, StartError>(stacked)
        };
        let others = self.agents.iter().map(other).collect::<Result<_, _>>()?;
        Ok((on_shared(flags)?, others))
    }

    /// The workspace of a configured agent. Only that one value is expanded, so the variables that hold
    /// keys need not be set.
    pub fn workspace_of(named: Option<&Path>, agent: &str) -> Result<WorkspaceSpec, StartError> {
        let Some(source) = open(named)? else { return Ok(WorkspaceSpec::CurrentFolder) };
        let sources = ToolSources::default();
        let at = root(&source, &sources).field("agents").field(agent).field("workspaceDir");
        at.workspace(source.typed(&at.key, at.written)?)
    }
}

/// The file that `--config` means.
pub fn path(named: Option<&Path>) -> Option<PathBuf> {
    named.map(in_home).or_else(default_path)
}

fn default_path() -> Option<PathBuf> {
    Some(state::config_folder()?.join("config.json5"))
}

/// The file's JSON Schema.
pub fn schema() -> String {
    let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<file::File>();
    format!("{:#}\n", schema.as_value())
}

fn open(named: Option<&Path>) -> Result<Option<Source>, StartError> {
    // A broken link or an inaccessible file does not count as missing. It may hold rules, so failing to
    // read it must be an error.
    let is_missing = |path: &PathBuf| {
        path.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
    };
    let path = path(named).filter(|path| named.is_some() || !is_missing(path));
    path.as_deref().map(|path| Source::read("config", path)).transpose()
}

fn root<'a>(source: &'a Source, sources: &'a ToolSources) -> Section<'a> {
    Section { source, sources, key: Key::default(), written: &source.tree }
}

fn within(at: &Section, number: f64, least: f64, most: f64) -> Result<f64, StartError> {
    match (least..=most).contains(&number) {
        true => Ok(number),
        false => Err(at.error(format_args!("expected a number from {least} to {most}"))),
    }
}

fn unknown_agent<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> StartError {
    StartError::new(format!("unknown agent {name:?}")).hint(suggest(name, known))
}
