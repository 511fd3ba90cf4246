//! Installs and removes plugins.
//!
//! ```text
//! $XDG_CONFIG_HOME/toolgate/plugins/
//!   NAME/            a plugin, or a link to one in a package
//!   .packages/ID/    several plugins that came together, and the code that they share
//! ```

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fetch::{self, NPM_PREFIX};
use super::library::{home, is_bundled};
use super::manifest::{self, Manifest};
use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::state;
use crate::model::plugin::{Plugin, SHARED_CODE, is_name};

const PACKAGES: &str = ".packages";
const MAX_DEPTH: usize = 3;

pub struct Installation {
    pub installed: Vec<Arc<Plugin>>,
    /// The name of each plugin that toolgate cannot run, with the reason.
    pub refused: Vec<(String, String)>,
}

/// Installs every plugin in a folder, a git repository or an `npm:PACKAGE`. If it fails, nothing is installed.
pub fn install(from: &str) -> Result<Installation, StartError> {
    let home =
        home().ok_or_else(|| StartError::new("there is no home folder; set XDG_CONFIG_HOME"))?;
    let packages = home.join(PACKAGES);
    let staging = state::create_private(&packages).and_then(|()| tempfile::tempdir_in(&home));
    let staging = staging.map_err(StartError::cannot("write to", &home))?;
    let root = stage(from, staging.path())?;

    let (mut usable, mut refused) = (Vec::<(String, PathBuf)>::new(), Vec::new());
    for folder in plugins_in(&root, MAX_DEPTH) {
        let manifest = Manifest::read(&folder, None)?;
        let Plugin { name, is_beige, .. } = &*manifest.plugin;
        if let Some(why) = manifest.obstacle() {
            refused.push((name.clone(), why));
            continue;
        }
        // Beige's toolkit has a git and a wrangler of its own.
        let name =
            if *is_beige && is_bundled(name) { format!("beige-{name}") } else { name.clone() };
        if is_bundled(&name)
            || home.join(&name).exists()
            || usable.iter().any(|(other, _)| *other == name)
        {
            let hint =
                format!("to replace an installed one, run `toolgate plugins remove {name}` first");
            return Err(StartError::new(format!("there is a plugin {name} already")).hint(hint));
        }
        if *is_beige {
            fetch::add_dependencies(&folder)?;
        }
        usable.push((name, folder));
    }
    match (&usable[..], refused.first()) {
        ([], Some((name, why))) => {
            return Err(StartError::new(format!(
                "the plugin {name} cannot run in toolgate: {why}"
            )));
        }
        ([], None) => return Err(StartError::new(format!("{from} has no {}", manifest::FILE))),
        ([(name, folder)], _) if *folder == root => {
            fs::rename(&root, home.join(name))
                .map_err(StartError::cannot("create", &home.join(name)))?;
        }
        _ => {
            fetch::add_dependencies(&root)?;
            let package = Path::new(PACKAGES).join(format!(
                "{}-{:08x}",
                package_name(from),
                fastrand::u32(..)
            ));
            let link = |(name, folder): &(String, PathBuf)| {
                symlink(package.join(folder.strip_prefix(&root).unwrap_or(folder)), home.join(name))
            };
            let linked = fs::rename(&root, home.join(&package))
                .and_then(|()| usable.iter().try_for_each(link));
            linked.map_err(StartError::cannot("write to", &home))?;
        }
    }
    let read = |(name, _): (String, _)| Ok(Manifest::read(&home.join(&name), Some(name))?.plugin);
    Ok(Installation {
        installed: usable.into_iter().map(read).collect::<Result<_, StartError>>()?,
        refused,
    })
}

/// Fetches the files, and returns their root. A Beige plugin that is taken out of a toolkit brings the toolkit's shared
/// code along.
fn stage(from: &str, staging: &Path) -> Result<PathBuf, StartError> {
    let folder = in_home(from.as_ref());
    // A fault is reported against the user's own file, and not against the copy.
    let is_beige =
        folder.join(manifest::FILE).exists() && Manifest::read(&folder, None)?.plugin.is_beige;
    let root = fetch::fetch(from, staging)?;
    let shared = folder.join(SHARED_CODE);
    // A link could lead to any of the user's folders.
    if !is_beige || !shared.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(root);
    }
    fetch::copy_tree(&shared, &root.with_file_name("_shared"))
        .map_err(StartError::cannot("copy", &shared))?;
    Ok(staging.into())
}

/// The folders at or beneath `folder` that have a manifest. No link is followed.
fn plugins_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if folder.join(manifest::FILE).exists() {
        return vec![folder.into()];
    }
    let is_source = |name: &str| {
        !name.starts_with(['.', '_']) && !["node_modules", "test", "tests"].contains(&name)
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| {
        depth > 0
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && is_source(&entry.file_name().to_string_lossy())
    });
    let mut found = Vec::from_iter(entries.flat_map(|entry| plugins_in(&entry.path(), depth - 1)));
    found.sort();
    found
}

/// A part of a folder's name, which is the same for every version of an npm package.
fn package_name(from: &str) -> String {
    let name = from.strip_prefix(NPM_PREFIX).map(|package| package.trim_start_matches('@'));
    name.and_then(|name| name.split('@').next()).unwrap_or("local").replace('/', "+")
}

/// Removes an installed plugin, or all the plugins of an `npm:PACKAGE`, and returns their names. The data that a plugin has
/// stored in the state folder is kept.
pub fn remove(name: &str) -> Result<Vec<String>, StartError> {
    let home = home().unwrap_or_default();
    let entries = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let package_of = |plugin: &Path| {
        Some(fs::read_link(plugin).ok()?.strip_prefix(PACKAGES).ok()?.iter().next()?.to_owned())
    };
    let is_named = |plugin: &PathBuf| match name.starts_with(NPM_PREFIX) {
        true => package_of(plugin).is_some_and(|package| {
            package
                .to_string_lossy()
                .rsplit_once('-')
                .is_some_and(|(own, _)| own == package_name(name))
        }),
        false => is_name(name) && plugin.ends_with(name) && plugin.is_dir(),
    };
    let mut named = Vec::from_iter(entries(&home).filter(is_named));
    named.sort();
    if named.is_empty() {
        return Err(StartError::new(format!("no plugin {name} is installed"))
            .hint("a bundled one, or one that the config names by path, cannot be removed"));
    }
    let emptied = Vec::from_iter(named.iter().filter_map(|plugin| package_of(plugin)));
    named.iter().try_for_each(|plugin| {
        fs::remove_dir_all(plugin).map_err(StartError::cannot("remove", plugin))
    })?;
    for package in emptied {
        if entries(&home).all(|plugin| package_of(&plugin).as_ref() != Some(&package)) {
            let _ = fs::remove_dir_all(home.join(PACKAGES).join(package));
        }
    }
    Ok(named
        .iter()
        .map(|plugin| plugin.file_name().unwrap_or_default().display().to_string())
        .collect())
}
