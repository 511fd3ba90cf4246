//! What stays hidden inside the folders that a sandbox shows.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Mask, MaskRule, Mount, Purpose, Select};

use super::draft::Draft;
use super::git::Git;
use super::hide_flag;
use super::untrusted::{Route, is_within};
use crate::error::StartError;
use crate::settings::Settings;
use crate::state::{self, State};

/// Hidden at the workspace's root unless git tracks them.
pub(super) const ENV_FILES: [&str; 3] = ["/.env", "/.env.local", "/.env.*.local"];
/// Each may have to be hashed at start.
const MAX_SHOWN: usize = 16;

pub(super) fn add(
    draft: &mut Draft,
    settings: &Settings,
    git: &Git,
    state: &State,
) -> Result<(), StartError> {
    if let Some(workspace) = draft.workspace.clone() {
        hide_env_files(draft, workspace, git);
    }
    hide_flag::add(draft, &settings.hide)?;

    for path in own_files(draft, settings, state)? {
        let mut chosen =
            draft.mounts.iter().filter(|mount| is_chosen(mount)).filter_map(Mount::host_path);
        if let Some(folder) = chosen.find(|folder| folder.starts_with(&path)) {
            let folder = folder.display();
            let message = format!("{folder} holds toolgate's own state, config or keys");
            return Err(StartError::new(message).hint("a sandbox never shows those"));
        }
        hide_wherever_shown(draft, &path);
    }
    Ok(())
}

fn hide_env_files(draft: &mut Draft, workspace: PathBuf, git: &Git) {
    let requested = draft.mounts.iter().filter(|mount| mount.purpose == Purpose::Requested);
    let mounted = requested.filter(|mount| mount.at.parent() == Some(&workspace));
    let mounted = mounted.filter_map(|mount| mount.at.file_name().map(OsString::from));
    let present = fs::read_dir(&workspace).into_iter().flatten().flatten();
    let present = present.map(|entry| entry.file_name()).filter(is_env_file).take(MAX_SHOWN);
    // Some people call their venv `.env`.
    let is_venv = |path: &Path| !path.is_symlink() && path.join("pyvenv.cfg").is_file();
    let tracked = present
        .filter(|name| git.vouches_for(&workspace.join(name)) || is_venv(&workspace.join(name)));

    let except = mounted.filter(is_env_file).chain(tracked).collect();
    let select = Select::Globs { patterns: ENV_FILES.map(String::from).into(), except };
    draft.mask_rules.push(MaskRule { folder: workspace, select, mask: Mask::Hidden });
}

fn is_env_file(name: &OsString) -> bool {
    let name = name.as_encoded_bytes();
    name == b".env" || (name.starts_with(b".env.") && name.ends_with(b".local"))
}

pub(super) fn own_files(
    draft: &Draft,
    settings: &Settings,
    state: &State,
) -> Result<Vec<PathBuf>, StartError> {
    let config = state::config_folder();
    // Were it missing, the agent could be the one to create it.
    if let Some(config) = config.as_ref().filter(|config| is_within(config, &draft.writable)) {
        let _ = state::create_private(config);
    }
    let mut found = vec![state.root.clone()];
    for path in config.iter().chain(&settings.key_files) {
        let Ok(route) = std::path::absolute(path).and_then(|path| Route::of(&path)) else {
            continue;
        };
        // A mask covers what a link leads to, and the link itself could be pointed elsewhere.
        let mut links = route.links.iter().map(|(link, _)| link);
        let is_open =
            |link: &&PathBuf| is_within(link, &draft.writable) && !is_within(link, &found);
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

fn hide_wherever_shown(draft: &mut Draft, path: &Path) {
    for mount in &draft.mounts {
        let relative = mount.host_path().and_then(|source| path.strip_prefix(source).ok());
        if let Some(relative) = relative.filter(|relative| relative.iter().next().is_some()) {
            let select = Select::Paths(BTreeSet::from([relative.into()]));
            draft.mask_rules.push(MaskRule {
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
