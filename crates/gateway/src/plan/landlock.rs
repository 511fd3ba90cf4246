//! The plan for machines that forbid user namespaces. Nothing can be mounted there: a folder is
//! either open, with all that is in it, or shut.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, Isolation, Mount, Purpose, Restriction, Source};

use super::draft::Draft;
use super::untrusted::is_within;
use super::{Planned, hiding, system, toolchains};
use crate::error::StartError;
use crate::lease::Lease;
use crate::settings::{Settings, WorkspaceSpec};
use crate::state::State;

pub(super) fn plan(
    mut draft: Draft,
    settings: &Settings,
    state: &State,
    lease: &Lease,
) -> Result<Planned, StartError> {
    let cannot = |what: String| StartError::new(format!("the runtime landlock cannot {what}"));
    if settings.mounts.iter().any(|mount| mount.destination.is_some()) {
        return Err(cannot("show a mount at another place".into()).hint("leave out DEST"));
    }
    draft.own_folder = lease.path.clone();
    // Apart from the sandbox's home, which has mount points where this one has links.
    draft.private_home = match settings.workspace {
        WorkspaceSpec::Disposable => lease.folder("home")?,
        _ => draft.lasting_home("landlock-home", settings, state)?,
    };
    if draft.workspace.is_none() {
        draft.cwd = lease.folder("workspace")?;
    }

    let git = draft.survey(settings)?;
    draft.set("HOME", draft.private_home.clone());
    if settings.restriction < Restriction::ConfinedReads {
        let (identity, temporary) = (git.ask_for_identity(&draft), lease.folder("tmp")?);
        system::add_shared(&mut draft);
        for folder in [draft.private_home.clone(), temporary.clone()] {
            draft.add_private(folder.clone(), Source::Host(folder));
        }
        draft.set("TMPDIR", temporary);
        toolchains::add(&mut draft, &settings.network);
        git.add(&mut draft, identity, settings);
        git.add_rest_of_work_tree(&mut draft);
    }
    draft.add_chosen(Source::Host(draft.cwd.clone()));
    draft.write_texts(lease)?;
    draft.mask_rules.clear();
    draft.warnings.clear();

    let shown = draft.mounts.iter().filter_map(|mount| mount.host_path().map(Path::to_owned));
    let shown: Vec<_> = shown
        .filter(|path| !path.starts_with(&lease.path) && *path != draft.private_home)
        .collect();
    for own in hiding::own_files(&draft, settings, state)? {
        if shown.iter().any(|folder| own.starts_with(folder) || folder.starts_with(&own)) {
            return Err(cannot(format!("hide {}", own.display()))
                .hint("keep it outside the folders that are shown"));
        }
    }
    let read_only =
        draft.mounts.iter().filter(|m| m.purpose == Purpose::Requested && m.access == Access::Read);
    if let Some(path) =
        read_only.filter_map(Mount::host_path).find(|path| is_within(path, &draft.writable))
    {
        return Err(cannot(format!("make {} read-only inside a writable folder", path.display())));
    }

    // Without capabilities, root can still read what root owns.
    let etc =
        draft.mounts.iter().position(|m| m.purpose == Purpose::System && m.at == Path::new("/etc"));
    if let Some(etc) = etc.filter(|_| rustix::process::geteuid().is_root())
        && let Some(parts) = public_parts(Path::new("/etc"))
    {
        let parts = parts.into_iter().filter(|part| part.to_str().is_some());
        draft
            .mounts
            .splice(etc..=etc, parts.map(|part| Mount::host(part, Access::Read, Purpose::System)));
    }
    Ok(draft.finish(settings, Isolation::Landlock))
}

/// The parts of `path` that all users may read, or `None` if that is the whole of it.
fn public_parts(path: &Path) -> Option<Vec<PathBuf>> {
    let Ok(found) = path.symlink_metadata() else { return Some(Vec::new()) };
    if found.permissions().mode() & 0o004 == 0 {
        return Some(Vec::new());
    }
    let (mut parts, mut is_whole) = (Vec::new(), true);
    // A link needs no right of its own, and one given to it would go to its target.
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
        let inner = public_parts(&entry.path());
        is_whole &= inner.is_none();
        parts.extend(inner.unwrap_or_else(|| vec![entry.path()]));
    }
    (!is_whole).then_some(parts)
}
