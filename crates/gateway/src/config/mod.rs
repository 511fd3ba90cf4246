//! The config file: read, checked whole, and laid under the flags to give a [`GatewayConfig`].

mod file;
mod llm;
mod mcp;
mod network;
mod plugins;
mod resolve;
mod source;
mod syntax;
pub(crate) mod variables;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::generate::SchemaSettings;

use crate::changes::{Bounds, Tracking};
use crate::error::StartError;
use crate::plugins::Library;
use crate::settings::{GatewayConfig, Settings, WorkspaceSpec};
use crate::state;
pub use mcp::McpFlags;
pub use plugins::Layer;
use plugins::Shelf;
use resolve::Section;
pub(crate) use source::{Source, suggest};
pub(crate) use syntax::Key;

/// What `toolgate init` writes.
pub const TEMPLATE: &str = include_str!("template.json5");

const DAY: f64 = 24.0 * 3600.0;

#[derive(Default)]
pub struct Config {
    /// The top level, as a set-up with no flags and no agent chosen.
    base: GatewayConfig,
    agents: Vec<Settings>,
    shelf: Shelf,
    source: Option<Source>,
}

impl Config {
    /// Only the default file may be missing.
    pub fn load(named: Option<&Path>, mcp: &McpFlags) -> Result<Self, StartError> {
        let mut shelf = Shelf::default();
        (shelf.servers, shelf.flag_file) = (mcp.read()?, mcp.file.clone());
        shelf.from_flags = shelf.servers.len();
        let Some(source) = open(named)? else { return Ok(Self { shelf, ..Self::default() }) };
        if !source.tree.is_object() {
            return Err(source.error(&Key::default(), "expected an object, in { }"));
        }
        let file: file::File = source.typed(&Key::default(), &source.tree)?;
        for (name, plugin) in &file.plugins {
            let folder = plugin.path.as_ref().map(|path| crate::plan::in_home(&source.place(path)));
            if !crate::plugins::is_name(name) {
                return Err(
                    source.error(&Key::default().field("plugins").field(name), "invalid name")
                );
            }
            shelf.folders.extend(folder.map(|folder| (name.clone(), folder)));
        }
        let at = root(&source, &shelf).field("mcpServers");
        let servers = at.mcp_servers(file.mcp_servers)?;
        for server in &servers {
            if !shelf.library()?.find(&server.name)?.is_empty() {
                return Err(at
                    .field(&server.name)
                    .error("a plugin has this name")
                    .hint("rename the server"));
            }
        }
        shelf.servers.extend(servers);
        let root = root(&source, &shelf);

        let mut base = GatewayConfig {
            main: root.shared(file.sandbox, file.network, file.permissions)?,
            llm: root.field("llm").llm(file.llm)?,
            ..GatewayConfig::default()
        };
        base.main.model = root.field("model").model(file.model, &base.llm)?;
        for (name, plugin) in file.plugins {
            let layer = root.field("plugins").field(&name).layer(name, plugin.config.into())?;
            base.main.plugin_configs.push(Layer { key: layer.key.field("config"), ..layer });
        }
        base.main.key_files.push(source.path.clone());
        base.main.tracking = root.field("undo").tracking(file.undo)?;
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
            let agent = Settings { model, ..at.agent(&name, agent)? };
            if let Some(index) = agent.api_keys.iter().position(|key| !keys.insert(key.clone())) {
                let error = at.field("apiKeys").item(index).error("this key is in use already");
                return Err(error.hint("give each agent keys of its own"));
            }
            agents.push(agent);
        }
        Ok(Self { base, agents, shelf, source: Some(source) })
    }

    pub fn library(&self) -> Result<&Library, StartError> {
        self.shelf.library()
    }

    /// With `chosen`, there is only that agent. Without, the flags make an agent with no name, which
    /// keeps `--tools` to itself. Flags beat the config, but no other agent loses its workspace.
    pub fn apply(self, flags: Settings, chosen: Option<&str>) -> Result<GatewayConfig, StartError> {
        let mut setup = Self::layer(self.base, self.agents, flags, chosen)?;
        for agent in std::iter::once(&mut setup.main).chain(&mut setup.others) {
            self.shelf.lend(agent, self.source.as_ref())?;
        }
        self.shelf.lend_flagged(&mut setup.main);
        setup.llm = setup.llm.with_well_known();
        setup.secrets.extend(setup.llm.secrets());
        Ok(setup)
    }

    fn layer(
        mut base: GatewayConfig,
        agents: Vec<Settings>,
        mut flags: Settings,
        chosen: Option<&str>,
    ) -> Result<GatewayConfig, StartError> {
        for agent in &agents {
            agent.secrets().for_each(|secret| base.secrets.push(secret));
        }
        // Also where only the default file's folder would be hidden: the file may be a link.
        flags.key_files.extend(default_path());
        if matches!(base.main.tracking, Tracking::Unset) {
            base.main.tracking = Tracking::On(Bounds::default());
        }
        let shared = base.main;
        let Some(name) = chosen else {
            let other = |agent: Settings| {
                let has_none = agent.workspace == WorkspaceSpec::CurrentFolder;
                let workspace = if has_none { &flags.workspace } else { &agent.workspace }.clone();
                let flags = Settings { tools: Vec::new(), workspace, ..flags.clone() };
                // A port of the host can be only one agent's.
                let publish = agent.network.publish.clone();
                let mut settings = shared.clone().under(agent).under(flags);
                settings.network.publish = publish;
                settings
            };
            let others = agents.into_iter().map(other).collect();
            return Ok(GatewayConfig { main: shared.under(flags), others, ..base });
        };
        let found = agents.iter().find(|agent| agent.name.as_deref() == Some(name));
        let known = agents.iter().filter_map(|agent| agent.name.as_deref());
        let agent = found.ok_or_else(|| unknown_agent(name, known))?;
        Ok(GatewayConfig { main: shared.under(agent.clone()).under(flags), ..base })
    }

    /// Where a configured agent works. It needs none of the variables that hold keys.
    pub fn workspace_of(named: Option<&Path>, agent: &str) -> Result<WorkspaceSpec, StartError> {
        let Some(source) = open(named)? else { return Ok(WorkspaceSpec::CurrentFolder) };
        let shelf = Shelf::default();
        let at = root(&source, &shelf).field("agents").field(agent).field("workspaceDir");
        at.workspace(source.typed(&at.key, at.written)?)
    }
}

/// The file that `--config` means.
pub fn path(named: Option<&Path>) -> Option<PathBuf> {
    named.map(crate::plan::in_home).or_else(default_path)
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
    // One that cannot be looked at, or a broken link, may hold rules: that is an error.
    let is_missing = |path: &PathBuf| {
        path.symlink_metadata().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
    };
    let path = path(named).filter(|path| named.is_some() || !is_missing(path));
    path.as_deref().map(|path| Source::read("config", path)).transpose()
}

fn root<'a>(source: &'a Source, shelf: &'a Shelf) -> Section<'a> {
    Section { source, shelf, key: Key::default(), written: &source.tree }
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
