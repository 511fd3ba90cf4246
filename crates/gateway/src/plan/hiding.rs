//! Decides what stays hidden inside the folders that a sandbox shows: `.env` files, what `--hide`
//! names, and toolgate's own state, config and keys.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Mask, MaskRule, Mount, Purpose, Select};

use super::builder::PlanBuilder;
use super::git::Git;
use super::{Preparation, hide_flag};
use crate::base::error::StartError;
use crate::base::paths::is_within;
use crate::hostfs;
use crate::hostfs::untrusted::Route;
use crate::model::settings::Settings;

/// Hidden at the workspace's root unless git tracks them.
pub(super) const ENV_FILES: [&str; 3] = ["/.env", "/.env.local", "/.env.*.local"];
/// The most `.env` files that are checked against git, since each may have to be hashed at start.
const MAX_SHOWN: usize = 16;

pub(super) fn add(
    builder: &mut PlanBuilder,
    settings: &Settings,
    git: &Git,
) -> Result<(), StartError> {
    if let Some(workspace) = builder.workspace.clone() {
        hide_env_files(builder, workspace, git);
    }
    hide_flag::add(builder, &settings.hide)?;

    for path in own_files(builder, settings)? {
        let mut chosen =
            builder.mounts.iter().filter(|mount| is_chosen(mount)).filter_map(Mount::host_path);
        if let Some(folder) = chosen.find(|folder| folder.starts_with(&path)) {
            let folder = folder.display();
            let message = format!("{folder} holds toolgate's own state, config or keys");
            return Err(StartError::new(message).hint("a sandbox never shows those"));
        }
        hide_wherever_shown(builder, &path);
    }
    Ok(())
}

fn hide_env_files(builder: &mut PlanBuilder, workspace: PathBuf, git: &Git) {
    let requested = builder.mounts.iter().filter(|mount| mount.purpose == Purpose::Requested);
    let mounted = requested.filter(|mount| mount.at.parent() == Some(&workspace));
    let mounted = mounted.filter_map(|mount| mount.at.file_name().map(OsString::from));
    let present = hostfs::workspace::names(&workspace).filter(is_env_file).take(MAX_SHOWN);
    // Some people call their venv `.env`.
    let is_shown = |path: &Path| git.is_provably_tracked(path) || hostfs::workspace::is_venv(path);
    let tracked = present.filter(|name| is_shown(&workspace.join(name)));
    let except = mounted.filter(is_env_file).chain(tracked).collect();
    let select = Select::Globs { patterns: ENV_FILES.map(String::from).into(), except };
    builder.mask_rules.push(MaskRule { folder: workspace, select, mask: Mask::Hidden });
}

fn is_env_file(name: &OsString) -> bool {
    let name = name.as_encoded_bytes();
    name == b".env" || (name.starts_with(b".env.") && name.ends_with(b".local"))
}

/// The paths of toolgate's state, config and keys.
pub(super) fn own_files(
    builder: &mut PlanBuilder,
    settings: &Settings,
) -> Result<Vec<PathBuf>, StartError> {
    let machine = builder.machine;
    let config = match &machine.config_folder {
        // If the folder stayed missing, the agent could be the one to create it.
        Some(config) if is_within(config, &builder.writable) => {
            builder.preparations.push(Preparation::ConfigFolder(config.clone()));
            Route::once_created(config).ok()
        }
        config => config.as_ref().and_then(|config| Route::of(config).ok()),
    };
    let key_files =
        settings.key_files.iter().flat_map(|path| std::path::absolute(machine.folder.join(path)));
    let mut found = vec![machine.state_root.clone()];
    for route in config.into_iter().chain(key_files.flat_map(|path| Route::of(&path))) {
        // A mask covers only a link's target, so the agent could still point the link somewhere else.
        let mut links = route.links.iter().map(|(link, _)| link);
        let is_open =
            |link: &&PathBuf| is_within(link, &builder.writable) && !is_within(link, &found);
        if let Some(link) = links.find(is_open) {
            let message = format!(
                "{} leads to toolgate's config or keys, and is a link that the agent can change",
                link.display()
            );
            return Err(StartError::new(message).hint(format!("name {}", route.end.display())));
        }
        found.push(route.end);
    }
    Ok(found)
}

fn hide_wherever_shown(builder: &mut PlanBuilder, path: &Path) {
    for mount in &builder.mounts {
        let relative = mount.host_path().and_then(|source| path.strip_prefix(source).ok());
        if let Some(relative) = relative.filter(|relative| relative.iter().next().is_some()) {
            let select = Select::Paths(BTreeSet::from([relative.into()]));
            builder.mask_rules.push(MaskRule {
                folder: mount.at.clone(),
                select,
                mask: Mask::Hidden,
            });
        }
    }
}

fn is_chosen(mount: &Mount) -> bool {
    matches!(mount.purpose, Purpose::Workspace | Purpose::Requested)
}
