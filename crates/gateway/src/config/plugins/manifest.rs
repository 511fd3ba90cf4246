//! Reads a plugin's `plugin.json` and its Markdown pages into a [`Manifest`].

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::beige::{self, BeigeManifest};
use crate::base::error::StartError;
use crate::base::text;
use crate::config::source::Source;
use crate::config::syntax::Key;
use crate::model::plugin::{Plugin, ToolSpec, is_name};
use crate::model::tools;

pub(super) const FILE: &str = "plugin.json";
const MAX_PAGES_SIZE: u64 = 4 << 20;
const MAX_PAGE_DEPTH: usize = 4;

/// A [`Plugin`], with the parts of its manifest that are needed only to configure it.
pub(crate) struct Manifest {
    pub(crate) plugin: Arc<Plugin>,
    pub(super) default_config: Value,
    pub(super) config_schema: Option<Value>,
    pub(super) source: Source,
    beige: Option<BeigeManifest>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ManifestFile {
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[serde(rename = "version")]
    _version: Option<String>,
    name: String,
    #[serde(default)]
    description: String,
    tools: BTreeMap<String, ToolSpec>,
    #[serde(default)]
    default_config: Map<String, Value>,
    config_schema: Option<Value>,
}

impl Manifest {
    /// `alias` is the name that the user has given the plugin. It replaces the name in the manifest.
    pub(super) fn read(folder: &Path, alias: Option<String>) -> Result<Self, StartError> {
        let folder = std::path::absolute(folder).map_err(StartError::cannot("find", folder))?;
        let (source, mut pages) =
            (Source::read("plugin's manifest", &folder.join(FILE))?, Vec::new());
        collect_pages(&folder, "", &mut pages, &mut MAX_PAGES_SIZE.clone())?;
        match beige::is_beige(&folder, &source.tree) {
            true => Self::of_beige(source, pages, folder, alias),
            false => Self::parse(source, pages, Some(folder), alias),
        }
    }

    fn of_beige(
        source: Source,
        mut pages: Vec<(String, String)>,
        folder: PathBuf,
        alias: Option<String>,
    ) -> Result<Self, StartError> {
        let beige = BeigeManifest::parse(&source)?;
        let name = alias.unwrap_or_else(|| beige.name.clone());
        check_name(&source, &Key::default().field("name"), &name)?;
        if pages.iter().all(|(path, _)| path != "SKILL.md") {
            pages.push(("SKILL.md".into(), beige.page(&name)));
        }
        let (tools, description) = (beige.tools(&name, &source)?, beige.description.clone());
        let (folder, manifest) = (Some(folder), source.path.clone());
        let plugin =
            Arc::new(Plugin { name, description, folder, manifest, tools, pages, is_beige: true });
        let default_config = Map::new().into();
        Ok(Self { plugin, default_config, config_schema: None, source, beige: Some(beige) })
    }

    /// Why toolgate cannot run the plugin, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<String> {
        self.beige.as_ref()?.obstacle(self.plugin.folder.as_ref()?)
    }

    pub(super) fn parse(
        source: Source,
        pages: Vec<(String, String)>,
        folder: Option<PathBuf>,
        alias: Option<String>,
    ) -> Result<Self, StartError> {
        let root = Key::default();
        let ManifestFile { name, description, tools, default_config, config_schema, .. } =
            source.as_written(&root, source.tree.clone())?;
        check_name(&source, &root.field("name"), &name)?;
        if tools.is_empty() {
            return Err(source.error(&root.field("tools"), "it is empty"));
        }
        for (tool, spec) in &tools {
            let key = root.field("tools").field(tool);
            check_name(&source, &key, tool)?;
            if tools::is_reserved(tool) {
                return Err(source.error(&key, "toolgate uses this name itself"));
            }
            if spec.run.is_empty() && folder.is_some() {
                return Err(source
                    .error(&key, "run is missing or empty")
                    .hint("write run: [\"./handler\"]"));
            }
            let mut secrets = spec.secrets.iter().filter(|_| spec.jail);
            if let Some((secret, _)) = secrets.find(|(_, secret)| secret.hosts.is_empty()) {
                return Err(
                    source.error(&key.field("secrets").field(secret), "hosts is missing or empty")
                );
            }
        }
        let (name, manifest) = (alias.unwrap_or(name), source.path.clone());
        let plugin =
            Arc::new(Plugin { name, description, folder, manifest, tools, pages, is_beige: false });
        Ok(Self {
            plugin,
            default_config: default_config.into(),
            config_schema,
            source,
            beige: None,
        })
    }
}

fn check_name(source: &Source, key: &Key, name: &str) -> Result<(), StartError> {
    match is_name(name) {
        true => Ok(()),
        false => Err(source.error(key, "invalid name").hint("use ASCII letters, digits, _ and -")),
    }
}

/// A link could lead to any file of the host, so none is followed.
fn collect_pages(
    root: &Path,
    prefix: &str,
    pages: &mut Vec<(String, String)>,
    room: &mut u64,
) -> Result<(), StartError> {
    let folder = root.join(prefix);
    for entry in fs::read_dir(&folder).map_err(StartError::cannot("read", &folder))?.flatten() {
        let (Ok(name), Ok(found)) = (entry.file_name().into_string(), entry.metadata()) else {
            continue;
        };
        let is_private =
            name.starts_with('.') || ["node_modules", "venv", "target"].contains(&&*name);
        if found.is_dir() && !is_private && prefix.matches('/').count() < MAX_PAGE_DEPTH {
            collect_pages(root, &format!("{prefix}{name}/"), pages, room)?;
        } else if found.is_file() && name.to_lowercase().ends_with(".md") {
            let too_much = || {
                StartError::new(format!(
                    "{} has over {} MiB of Markdown",
                    root.display(),
                    MAX_PAGES_SIZE >> 20
                ))
            };
            *room = room.checked_sub(found.len()).ok_or_else(too_much)?;
            let bytes =
                fs::read(entry.path()).map_err(StartError::cannot("read", &entry.path()))?;
            let page = text::decode(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes));
            pages.push((format!("{prefix}{name}"), page.into_owned()));
        }
    }
    Ok(())
}
