//! The [`Library`] of available plugins: bundled, installed, or named in the config. [`install`] and
//! [`remove`] manage the installed ones.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::manifest::{self, Manifest};
use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::process::BlockingProcess;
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
fn home() -> Option<PathBuf> {
    Some(state::config_folder()?.join("plugins"))
}

/// Installs a plugin from a folder or a git URL, without running any of its code.
pub fn install(from: &str) -> Result<Arc<Plugin>, StartError> {
    let home =
        home().ok_or_else(|| StartError::new("there is no home folder; set XDG_CONFIG_HOME"))?;
    let staging = state::create_private(&home).and_then(|()| tempfile::tempdir_in(&home));
    let staging = staging.map_err(StartError::cannot("write to", &home))?;
    let (folder, copy) = (in_home(from.as_ref()), staging.path().join("plugin"));
    if folder.join(manifest::FILE).exists() {
        Manifest::read(&folder, None)?;
        copy_tree(&folder, &copy).map_err(StartError::cannot("copy", &folder))?;
    } else if from.contains(':') || folder.join("HEAD").exists() {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "protocol.ext.allow=never",
            "clone",
            "--quiet",
            "--no-local",
            "--depth=1",
            "--",
            from,
        ]);
        let status = BlockingProcess::run_attached(git.arg(&copy));
        if !status.map_err(StartError::cannot("run", "git".as_ref()))?.success() {
            return Err(StartError::new("git could not clone the plugin"));
        }
        let _ = fs::remove_dir_all(copy.join(".git"));
        if !copy.join(manifest::FILE).exists() {
            return Err(StartError::new(format!(
                "that repository has no {} at its root",
                manifest::FILE
            )));
        }
    } else {
        return Err(StartError::new(format!(
            "{from} is neither a folder with a {} nor a git URL",
            manifest::FILE
        )));
    }

    let name = Manifest::read(&copy, None)?.plugin.name.clone();
    let destination = home.join(&name);
    if destination.exists() || BUNDLED.iter().any(|(bundled, _)| *bundled == name) {
        let hint =
            format!("to replace an installed one, run `toolgate plugins remove {name}` first");
        return Err(StartError::new(format!("there is a plugin {name} already")).hint(hint));
    }
    fs::rename(&copy, &destination).map_err(StartError::cannot("create", &destination))?;
    Ok(Manifest::read(&destination, None)?.plugin)
}

/// Removes an installed plugin. The data that the plugin has stored in the state folder is kept.
pub fn remove(name: &str) -> Result<(), StartError> {
    let folder = home().map(|home| home.join(name)).filter(|at| is_name(name) && at.is_dir());
    let folder = folder.ok_or_else(|| {
        StartError::new(format!("no plugin {name} is installed"))
            .hint("a bundled one, or one that the config names by path, cannot be removed")
    })?;
    fs::remove_dir_all(&folder).map_err(StartError::cannot("remove", &folder))
}

fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, copy)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), copy)?;
        } else if kind.is_dir() && entry.file_name() != ".git" && !to.starts_with(entry.path()) {
            copy_tree(&entry.path(), &copy)?;
        }
    }
    Ok(())
}
