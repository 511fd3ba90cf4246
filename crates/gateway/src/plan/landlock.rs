//! Plans the Landlock tier, for machines that forbid user namespaces.
//!
//! Nothing can be mounted or masked there. Landlock allows a folder with everything in it, or not at
//! all.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, Isolation, Mount, Purpose, Restriction, Source};

use super::builder::PlanBuilder;
use super::git::Layout;
use super::{Planned, caches, hiding, system, toolchains};
use crate::base::error::StartError;
use crate::base::paths::is_within;
use crate::model::settings::Settings;

pub(super) fn plan(
    mut builder: PlanBuilder,
    settings: &Settings,
    lease: &Path,
) -> Result<Planned, StartError> {
    let cannot = |what: String| StartError::new(format!("the runtime landlock cannot {what}"));
    if settings.mounts.iter().any(|mount| mount.destination.is_some()) {
        return Err(cannot("show a mount at another place".into()).hint("leave out DEST"));
    }
    builder.own_folder = lease.into();
    // The sandbox's home is not reused, because it has mount points where this home has links.
    let [empty, home, temporary] = match &settings.child.sandbox {
        Some(sandbox) => builder.sandbox_folders(sandbox),
        None => [
            builder.leased_folder(lease, "workspace"),
            builder.persistent_home("landlock-home", settings),
            builder.leased_folder(lease, "tmp"),
        ],
    };
    builder.private_home = home;
    if builder.workspace.is_none() {
        builder.cwd = empty;
    }

    if let Some(draft) = &settings.draft {
        builder.cwd = draft.files.clone();
    }

    let git = builder.find_writable(settings)?;
    builder.set("HOME", builder.private_home.clone());
    if settings.restriction < Restriction::ConfinedReads {
        let query = git.query(&builder);
        system::add_shared(&mut builder);
        for folder in [builder.private_home.clone(), temporary.clone()] {
            builder.add_private(folder.clone(), Source::Host(folder));
        }
        builder.set("TMPDIR", temporary);
        toolchains::add(&mut builder);
        caches::add_read_only(&mut builder, settings);
        system::keep_path_in_bash(&mut builder);
        git.add(&mut builder, query, settings, Layout::Unmounted);
        git.add_rest_of_work_tree(&mut builder, settings);
    }
    builder.add_workspace_and_mounts(Source::Host(builder.cwd.clone()));
    builder.write_texts(lease);
    builder.mask_rules.clear();
    builder.warnings.clear();

    let own_folder = settings.child.sandbox.as_ref().map_or(lease, |sandbox| &sandbox.folder);
    let is_own = |path: &Path| path.starts_with(lease) || path.starts_with(own_folder);
    let shown = builder.mounts.iter().filter_map(|mount| mount.host_path().map(Path::to_owned));
    let shown: Vec<_> =
        shown.filter(|path| !is_own(path) && *path != builder.private_home).collect();
    for own in hiding::own_files(&mut builder, settings)? {
        if shown.iter().any(|folder| own.starts_with(folder) || folder.starts_with(&own)) {
            return Err(cannot(format!("hide {}", own.display()))
                .hint("keep it outside the folders that are shown"));
        }
    }
    let read_only = builder
        .mounts
        .iter()
        .filter(|m| m.purpose == Purpose::Requested && m.access == Access::Read);
    if let Some(path) =
        read_only.filter_map(Mount::host_path).find(|path| is_within(path, &builder.writable))
    {
        return Err(cannot(format!("make {} read-only inside a writable folder", path.display())));
    }

    // Without capabilities, root can still read what root owns.
    let etc = builder
        .mounts
        .iter()
        .position(|m| m.purpose == Purpose::System && m.at == Path::new("/etc"));
    if let Some(etc) = etc.filter(|_| builder.machine.is_root())
        && let Some(parts) = public_parts(Path::new("/etc"))
    {
        let parts = parts.into_iter().filter(|part| part.to_str().is_some());
        builder
            .mounts
            .splice(etc..=etc, parts.map(|part| Mount::host(part, Access::Read, Purpose::System)));
    }
    Ok(builder.finish(settings, Isolation::Landlock))
}

/// The parts of `path` that all users may read, or `None` if that is the whole of it.
fn public_parts(path: &Path) -> Option<Vec<PathBuf>> {
    let Ok(found) = path.symlink_metadata() else { return Some(Vec::new()) };
    if found.permissions().mode() & 0o004 == 0 {
        return Some(Vec::new());
    }
    let (mut parts, mut is_whole) = (Vec::new(), true);
    // Links are skipped: a link needs no Landlock rule, and a rule on it would apply to its target.
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        let inner = public_parts(&entry.path());
        is_whole &= inner.is_none();
        parts.extend(inner.unwrap_or_else(|| vec![entry.path()]));
    }
    (!is_whole).then_some(parts)
}
