//! Looks up the names in an agent's `tools` that are not built in.
//!
//! [`ToolSources`] knows the plugins and the MCP servers that there are. It configures those that one agent
//! has named, and returns them as [`Extensions`].

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use toolgate_protocol::plan::Restriction;

use super::layer::{Extensions, PluginConfig, SettingsLayer};
use super::plugins::{InvalidSetting, Library};
use super::source::Source;
use super::unavailable::Unset;
use super::{mcp, server_sandbox};
use crate::base::error::{StartError, suggest};
use crate::base::paths::in_home;
use crate::model::mcp::{EnabledServer, Spec, plain_name};
use crate::model::plugin::Hosting;
use crate::model::skill::{SkillOrigin, SkillSource};
use crate::model::tools;

#[derive(Default)]
pub(super) struct ToolSources {
    pub(super) folders: BTreeMap<String, PathBuf>,
    /// For each Beige plugin that the config says more of than its `config`.
    pub(super) hosting: BTreeMap<String, Hosting>,
    /// The folder of each of the config's skills.
    pub(super) skills: BTreeMap<String, PathBuf>,
    /// The first `from_flags` servers come from flags, and take precedence over the config's.
    pub(super) servers: Vec<Arc<Spec>>,
    pub(super) from_flags: usize,
    pub(super) flag_file: Option<PathBuf>,
    /// Read only if some name is not a built-in tool's.
    library: OnceCell<Library>,
}

impl ToolSources {
    pub(super) fn library(&self) -> Result<&Library, StartError> {
        if self.library.get().is_none() {
            let _ = self.library.set(Library::load(&self.folders)?);
        }
        Ok(self.library.get().expect("it has just been set"))
    }

    /// Every name that `tools` takes.
    pub(super) fn names(&self) -> Result<Vec<&str>, StartError> {
        let built_in = tools::catalog().iter().map(|tool| tool.name);
        Ok(["all"]
            .into_iter()
            .chain(built_in)
            .chain(self.library()?.tools().map(|(_, tool)| tool))
            .chain(self.servers.iter().map(|server| &*server.name))
            .collect())
    }

    /// If no plugin has this name, returns a hint for the error.
    pub(super) fn unknown_plugin_hint(&self, name: &str) -> Result<Option<String>, StartError> {
        let known: Vec<_> = self.library()?.all().map(|plugin| &*plugin.name).collect();
        Ok((!known.contains(&name)).then(|| suggest(name, known)))
    }

    /// The MCP server that `name` is, or could be a tool of.
    pub(super) fn server(&self, name: &str) -> Option<&Arc<Spec>> {
        let name = &plain_name(name);
        let claiming =
            self.servers.iter().rev().filter(|server| server.name == *name || server.claims(name));
        claiming.max_by_key(|server| server.name.len())
    }

    /// The plugins and MCP servers that `layer` turns on. The inner error is that one of them uses an
    /// unset variable.
    pub(super) fn extensions(
        &self,
        layer: &SettingsLayer,
        source: Option<&Source>,
        unset: &Unset,
    ) -> Result<Result<Extensions, StartError>, StartError> {
        let is_built_in = |name: &String| name == "all" || tools::find(name).is_some();
        let names: Vec<_> = layer.tools.iter().filter(|name| !is_built_in(name)).cloned().collect();
        let mut extensions = Extensions {
            plugin_folders: self.folders.clone().into_iter().collect(),
            // That file holds secrets, and says what runs on the host.
            key_files: self.flag_file.as_deref().map(in_home).into_iter().collect(),
            ..Extensions::default()
        };

        let workspace = layer.workspace.folder();
        extensions
            .spare_key_files
            .extend(self.servers.iter().filter_map(|spec| mcp::env_file(spec, &workspace)));
        for name in &names {
            let found = self.library()?.find(name)?;
            if let Some(spec) = self.server(name).filter(|_| found.is_empty()) {
                if let Some(error) = unset.servers.get(&spec.name) {
                    return Ok(Err(error.clone()));
                }
                let plain = || names.iter().map(|name| plain_name(name));
                let only = plain().filter(|name| spec.claims(name)).collect();
                let only = Some(only).filter(|_| plain().all(|name| name != spec.name));
                if let Err(error) = enable_server(&mut extensions, layer, spec, only) {
                    return Ok(Err(error));
                }
                continue;
            }
            if found.is_empty() {
                let known = format!("the tools are: {}", self.names()?.join(", "));
                return Err(StartError::new(format!("unknown tool \"{name}\"")).hint(known));
            }
            for (manifest, tool) in found {
                let plugin = &manifest.plugin.name;
                if let Some(error) = unset.plugins.get(plugin) {
                    return Ok(Err(error.clone()));
                }
                let configs: Vec<_> =
                    layer.plugin_configs.iter().filter(|config| config.plugin == *plugin).collect();
                let values: Vec<_> = configs.iter().map(|config| &config.value).collect();
                let mut configured = manifest
                    .configure(tool, &values)?
                    .map_err(|invalid| locate_error(plugin, &invalid, &configs, source))?;
                if let Some(hosting) = &mut configured.hosting {
                    *hosting = self.hosting.get(plugin).cloned().unwrap_or_default();
                    if let Some(sandbox) = &mut hosting.sandbox {
                        server_sandbox::add_registries(sandbox, "node".as_ref())?;
                        hosting.secrets.extend(sandbox.secrets());
                    }
                }
                extensions.key_files.extend(configured.key_files());
                extensions.plugins.retain(|earlier| earlier.name != tool);
                extensions.plugins.push(Arc::new(configured));
            }
        }
        extensions.skills = self.skills_of(layer, &extensions);
        Ok(Ok(extensions))
    }

    /// The places of an agent's skills, apart from the project's. If two skills have one name, the earlier place wins.
    fn skills_of(&self, layer: &SettingsLayer, extensions: &Extensions) -> Vec<SkillSource> {
        let of_flags = layer.skill_paths.iter().map(|path| SkillSource {
            path: std::path::absolute(in_home(path)).unwrap_or_else(|_| path.clone()),
            name: None,
            origin: SkillOrigin::Chosen,
        });
        let origin =
            if layer.skill_names.is_some() { SkillOrigin::Chosen } else { SkillOrigin::Shared };
        let of_config = (self.skills.iter())
            .filter(|(name, _)| layer.skill_names.as_ref().is_none_or(|own| own.contains(name)))
            .map(|(name, path)| SkillSource {
                path: path.clone(),
                name: Some(name.clone()),
                origin,
            });
        let folders = extensions.plugins.iter().flat_map(|tool| &tool.plugin.folder);
        let of_plugins = (BTreeSet::from_iter(folders).into_iter())
            .map(|folder| folder.join("skills"))
            .filter(|path| path.is_dir())
            .map(|path| SkillSource { path, name: None, origin: SkillOrigin::Found });
        of_flags.chain(of_config).chain(of_plugins).collect()
    }

    /// Adds the MCP servers that flags describe. The main agent has them without naming them.
    pub(super) fn add_servers_from_flags(
        &self,
        extensions: &mut Extensions,
        layer: &SettingsLayer,
    ) -> Result<(), StartError> {
        let mut servers = self.servers[..self.from_flags].iter();
        servers.try_for_each(|spec| enable_server(extensions, layer, spec, None))
    }
}

/// A read-only agent gets no MCP server, because a server runs outside the runtime and could still
/// write.
fn enable_server(
    extensions: &mut Extensions,
    layer: &SettingsLayer,
    spec: &Spec,
    only: Option<Vec<String>>,
) -> Result<(), StartError> {
    extensions.mcp.retain(|earlier| earlier.spec.name != spec.name);
    // That file holds the server's keys, and its variables can make the server run any code.
    extensions.key_files.extend(mcp::env_file(spec, &layer.workspace.folder()));
    if layer.restriction == Restriction::None {
        let spec = mcp::for_agent(spec, &layer.workspace.folder())?;
        extensions.mcp.push(EnabledServer { spec: spec.into(), only });
    }
    Ok(())
}

/// An error that points at the last layer that has the invalid setting.
fn locate_error(
    plugin: &str,
    InvalidSetting { path, problem }: &InvalidSetting,
    layers: &[&PluginConfig],
    source: Option<&Source>,
) -> StartError {
    let locate = |layer: &&PluginConfig| {
        let start = (layer.key.clone(), &layer.value);
        let found = path.iter().try_fold(start, |(key, value), step| match value {
            Value::Array(items) => {
                step.parse().ok().and_then(|at| Some((key.item(at), items.get(at)?)))
            }
            _ => Some((key.field(step), value.get(step)?)),
        });
        found.map(|(key, _)| key)
    };
    match source.zip(layers.iter().rev().find_map(locate)) {
        Some((source, key)) => source.error(&key, problem),
        None => StartError::new(format!(
            "the config of the plugin {plugin}: {}: {problem}",
            path.join(".")
        ))
        .hint(format!("set it under plugins.{plugin}.config")),
    }
}
