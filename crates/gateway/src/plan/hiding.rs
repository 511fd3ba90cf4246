//! Decides what stays hidden inside the folders that a sandbox shows: `.env` files, what `--hide`
//! names, and toolgate's own state, config and keys.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Mask, MaskRule, Mount, Purpose, Select};

use super::builder::PlanBuilder;
use super::git::Git;
use super::trust::Trust;
use super::{Preparation, hide_flag};
use crate::base::error::StartError;
use crate::base::paths::is_within;
use crate::hostfs;
use crate::hostfs::git::TrackedFiles;
use crate::hostfs::untrusted::Route;
use crate::model::settings::Settings;
use crate::model::trust::Claim;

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
        hide_env_files(builder, workspace.clone(), git);
        hide_untracked(builder, workspace, &settings.env_files, git);
    }
    hide_flag::add(builder, &settings.hide, git)?;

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
    for path in existing_spare_key_files(settings) {
        if !builder.mounts.iter().any(|mount| mount.host_path() == Some(&path)) {
            hide_wherever_shown(builder, &path);
        }
    }
    Ok(())
}

fn hide_env_files(builder: &mut PlanBuilder, workspace: PathBuf, git: &Git) {
    let requested = builder.mounts.iter().filter(|mount| mount.purpose == Purpose::Requested);
    let mounted = requested.filter(|mount| mount.at.parent() == Some(&workspace));
    let mounted = mounted.filter_map(|mount| mount.at.file_name().map(OsString::from));
    let mut except: BTreeSet<_> = mounted.filter(is_env_file).collect();
    let mut tracked = BTreeSet::new();

    builder.trust.examine(&Claim::Venv { name: String::new() });
    builder.trust.examine(&Claim::TrackedEnvFile { name: String::new() });
    let present = hostfs::workspace::names(&workspace).filter(is_env_file);
    for (count, name) in present.filter_map(|name| name.into_string().ok()).enumerate() {
        let (path, trust) = (workspace.join(&name), &mut builder.trust);
        // Some people call their venv `.env`.
        if hostfs::workspace::is_venv(&path) {
            let is_suspect = trust.is_agents(&path.join("pyvenv.cfg"));
            let is_shown = trust.allows(Claim::Venv { name: name.clone() }, is_suspect);
            except.extend(is_shown.then(|| format!("{name}/").into()));
        } else if let Some(files) = git.tracked.as_ref().filter(|files| files.is_listed(&path)) {
            tracked.insert(OsString::from(&name));
            let is_shown = count < MAX_SHOWN && is_tracked_by_user(&name, &path, files, trust);
            except.extend(is_shown.then(|| name.into()));
        }
    }
    let select = Select::Globs {
        patterns: ENV_FILES.map(String::from).into(),
        except,
        tracked: Some(tracked),
    };
    builder.mask_rules.push(MaskRule { folder: workspace, select, mask: Mask::Hidden });
}

fn hide_untracked(
    builder: &mut PlanBuilder,
    workspace: PathBuf,
    files: &[(PathBuf, String)],
    git: &Git,
) {
    let is_shown = |path: &Path| {
        builder.mounts.iter().any(|mount| mount.purpose == Purpose::Requested && mount.at == path)
            || git.tracked.as_ref().is_some_and(|files| files.is_provably_tracked(path))
    };
    let hidden = Vec::from_iter(files.iter().filter(|(path, _)| !is_shown(&workspace.join(path))));
    if !hidden.is_empty() {
        let is_listed = |path: &&PathBuf| {
            git.tracked.as_ref().is_some_and(|files| files.is_listed(&workspace.join(path)))
        };
        let tracked =
            Some(hidden.iter().map(|(path, _)| path).filter(is_listed).map(Into::into).collect());
        let patterns = hidden.iter().map(|(_, glob)| format!("/{glob}")).collect();
        let select = Select::Globs { patterns, except: BTreeSet::new(), tracked };
        builder.mask_rules.push(MaskRule { folder: workspace, select, mask: Mask::Hidden });
    }
}

/// The agent can put any name in git's index. But it cannot know the hash of a hidden file's content, and
/// it cannot have changed the index before the first start.
fn is_tracked_by_user(name: &str, path: &Path, files: &TrackedFiles, trust: &mut Trust) -> bool {
    let claim = Claim::TrackedEnvFile { name: name.into() };
    if files.has_content_of(path) || (trust.is_first_start() && files.is_provably_tracked(path)) {
        trust.accept(claim);
        return true;
    }
    trust.allows(claim, true)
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

pub(super) fn existing_spare_key_files(settings: &Settings) -> impl Iterator<Item = PathBuf> {
    settings
        .spare_key_files
        .iter()
        .flat_map(|path| path.canonicalize())
        .filter(|path| path.is_file())
}
