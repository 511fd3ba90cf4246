//! The plugins' part of the config: which there are, and each agent's settings for them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use toolgate_protocol::plan::Restriction;

use super::source::{Source, suggest};
use super::syntax::Key;
use crate::error::StartError;
use crate::mcp;
use crate::plugins::{ConfiguredTool, Flaw, Library};
use crate::settings::Settings;
use crate::tools;

/// The library, which is read only if some name is not a built-in tool's.
#[derive(Default)]
pub(super) struct Shelf {
    pub(super) folders: BTreeMap<String, PathBuf>,
    /// The first few come from flags, and beat the config's.
    pub(super) servers: Vec<Arc<mcp::Spec>>,
    pub(super) from_flags: usize,
    pub(super) flag_file: Option<PathBuf>,
    library: OnceCell<Library>,
}

impl Shelf {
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

    /// A hint, if there is no such plugin.
    pub(super) fn lacks(&self, name: &str) -> Result<Option<String>, StartError> {
        let known: Vec<_> = self.library()?.all().map(|plugin| &*plugin.name).collect();
        Ok((!known.contains(&name)).then(|| suggest(name, known)))
    }

    /// The MCP server that `name` is, or could be a tool of.
    pub(super) fn server(&self, name: &str) -> Option<&Arc<mcp::Spec>> {
        let claiming =
            self.servers.iter().rev().filter(|server| server.name == name || server.claims(name));
        claiming.max_by_key(|server| server.name.len())
    }

    pub(super) fn lend_flagged(&self, settings: &mut Settings) {
        self.servers[..self.from_flags].iter().for_each(|spec| lend_server(settings, spec, None));
    }

    /// Moves the plugins and MCP servers among an agent's tools to its `plugins` and `mcp`.
    pub(super) fn lend(
        &self,
        settings: &mut Settings,
        source: Option<&Source>,
    ) -> Result<(), StartError> {
        let is_built_in = |name: &String| name == "all" || tools::find(name).is_some();
        let names: Vec<_> = settings.tools.extract_if(.., |name| !is_built_in(name)).collect();
        // It holds secrets, and says what runs on the host.
        settings.key_files.extend(self.flag_file.as_deref().map(crate::plan::in_home));
        settings.plugin_folders = self.folders.clone().into_iter().collect();
        for name in &names {
            let found = self.library()?.find(name)?;
            if let Some(spec) = self.server(name).filter(|_| found.is_empty()) {
                let only = names.iter().filter(|name| spec.claims(name)).cloned().collect();
                lend_server(settings, spec, Some(only).filter(|_| !names.contains(&spec.name)));
                continue;
            }
            if found.is_empty() {
                let known = format!("the tools are: {}", self.names()?.join(", "));
                return Err(StartError::new(format!("unknown tool \"{name}\"")).hint(known));
            }
            for (plugin, tool) in found {
                let layers =
                    settings.plugin_configs.iter().filter(|layer| layer.plugin == plugin.name);
                let layers: Vec<_> = layers.collect();
                let values: Vec<_> = layers.iter().map(|layer| &layer.value).collect();
                let lent = ConfiguredTool::new(plugin, tool, &values)?
                    .map_err(|flaw| blame(&plugin.name, &flaw, &layers, source))?;
                settings.key_files.extend(lent.key_files());
                settings.plugins.retain(|earlier| earlier.name != tool);
                settings.plugins.push(Arc::new(lent));
            }
        }
        Ok(())
    }
}

fn lend_server(settings: &mut Settings, spec: &Arc<mcp::Spec>, only: Option<Vec<String>>) {
    settings.mcp.retain(|earlier| earlier.name() != spec.name);
    if settings.restriction == Restriction::None {
        settings.mcp.push(mcp::Server::new(spec.clone(), only).into());
    }
}

/// One place in the config that sets a plugin up.
#[derive(Debug, Clone)]
pub struct Layer {
    pub(super) plugin: String,
    pub(super) key: Key,
    pub(super) value: Value,
}

/// Points at the last layer that has the flawed setting.
fn blame(
    plugin: &str,
    Flaw { path, problem }: &Flaw,
    layers: &[&Layer],
    source: Option<&Source>,
) -> StartError {
    let locate = |layer: &&Layer| {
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
