//! The [`Library`] of available plugins: bundled, installed, or named in the config.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::manifest::{self, Manifest};
use crate::base::error::StartError;
use crate::base::state;
use crate::config::source::Source;
use crate::model::plugin::{Plugin, is_name};

macro_rules! bundled {
    ($($name:literal),*) => {
        [$(($name, [
            include_str!(concat!("../../../plugins/", $name, "/plugin.json")),
            include_str!(concat!("../../../plugins/", $name, "/SKILL.md")),
            include_str!(concat!("../../../plugins/", $name, "/README.md")),
        ])),*]
    };
}

const BUNDLED: [(&str, [&str; 3]); 3] = bundled!("git", "gh", "wrangler");

/// The manifest of each plugin, by the plugin's name.
pub struct Library(BTreeMap<String, Manifest>);

impl Library {
    /// `named` holds the plugin folders that the config names. Each replaces a bundled or installed
    /// plugin of the same name.
    pub(crate) fn load(named: &BTreeMap<String, PathBuf>) -> Result<Self, StartError> {
        let mut all = BTreeMap::new();
        for (name, [manifest, skill, readme]) in BUNDLED {
            let source =
                Source::of_text(format!("(bundled)/{name}/{}", manifest::FILE).into(), manifest)?;
            let pages = [("SKILL.md", skill), ("README.md", readme)]
                .map(|(at, text)| (at.into(), text.into()));
            all.insert(name.to_owned(), Manifest::parse(source, pages.into(), None, None)?);
        }
        let installed = home().into_iter().flat_map(fs::read_dir).flatten().flatten();
        let installed = installed
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())));
        let installed = installed.filter(|(name, folder)| is_name(name) && folder.is_dir());
        for (name, folder) in installed.chain(named.clone()) {
            all.insert(name.clone(), Manifest::read(&folder, Some(name))?);
        }
        Ok(Self(all))
    }

    pub fn all(&self) -> impl Iterator<Item = &Plugin> {
        self.0.values().map(|manifest| &*manifest.plugin)
    }

    /// Why toolgate cannot run the plugin of that name, if it cannot.
    pub fn obstacle(&self, name: &str) -> Option<String> {
        self.0.get(name)?.obstacle()
    }

    /// The tools that a name turns on: one, or all of a plugin's.
    pub(crate) fn find(&self, name: &str) -> Result<Vec<(&Manifest, &str)>, StartError> {
        if let Some(manifest) = self.0.get(name) {
            return Ok(tools_of(manifest).collect());
        }
        match self.tools().filter(|(_, tool)| *tool == name).collect::<Vec<_>>() {
            found if found.len() < 2 => Ok(found),
            found => {
                let (one, other) = (&found[0].0.plugin.name, &found[1].0.plugin.name);
                Err(StartError::new(format!("both {one} and {other} have a tool {name}"))
                    .hint("name the plugin"))
            }
        }
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = (&Manifest, &str)> {
        self.0.values().flat_map(tools_of)
    }
}

fn tools_of(manifest: &Manifest) -> impl Iterator<Item = (&Manifest, &str)> {
    manifest.plugin.tool_names().map(move |tool| (manifest, tool))
}

/// Where plugins are installed. It lies in the config folder, which no sandbox shows.
pub(super) fn home() -> Option<PathBuf> {
    Some(state::config_folder()?.join("plugins"))
}

pub(super) fn is_bundled(name: &str) -> bool {
    BUNDLED.iter().any(|(bundled, _)| *bundled == name)
}
