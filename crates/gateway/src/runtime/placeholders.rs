//! Keeps a plan's placeholders in the user's folders for as long as any runtime needs them.
//!
//! Removing a placeholder would take the mask off it in every runtime. So each runtime holds a shared lock
//! on a *list*, a file in `placeholders/` that names what to remove from one folder, and the last runtime to
//! end does the removing. If toolgate is killed, the next start in any workspace does it.
//!
//! A list has one JSON array on each line: the format's number, and a [`Placeholder`].

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use toolgate_protocol::plan::Placeholder;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Content};

use crate::base::error::StartError;
use crate::base::state::{self, State};
use crate::hostfs::{placeholder, workspace};
use crate::model::frozen::{self, IfMissing};
use crate::plan::Planned;

const FOLDER: &str = "placeholders";
const FORMAT: u32 = 1;

/// Dropping this leaves the placeholders to the next start, since a command may still be alive.
#[derive(Default)]
pub(super) struct Placeholders(Vec<(PathBuf, File)>);

impl Placeholders {
    /// A placeholder that cannot be created is skipped. Usually its folder is missing or read-only.
    pub(super) fn create(planned: &Planned, state: &State) -> Result<Self, StartError> {
        static SWEEP: Once = Once::new();
        SWEEP.call_once(|| {
            let lists = fs::read_dir(state.root.join(FOLDER)).into_iter().flatten().flatten();
            Self(
                lists
                    .filter_map(|list| Some((list.path(), File::open(list.path()).ok()?)))
                    .collect(),
            )
            .remove();
        });

        // A git folder has a list of its own, since the workspaces of several worktrees share it.
        let (mut lists, mut rest) = (Self::default(), planned.placeholders.clone());
        for folder in planned.git_folders.first().into_iter().chain(&planned.host.workspace) {
            let own: Vec<_> =
                rest.extract_if(.., |placeholder| placeholder.path.starts_with(folder)).collect();
            if !own.is_empty() {
                let path = state.folder(FOLDER)?.join(state::name_for(folder));
                let list = join(&path, &own).map_err(StartError::cannot("write", &path))?;
                own.iter().for_each(|one| drop(placeholder::create(one)));
                lists.0.push((path, list));
            }
        }
        Ok(lists)
    }

    /// Call this only once no command of the runtime is alive.
    pub(super) fn remove(self) {
        for (path, list) in self.0 {
            // Unlocking first lets one of two runtimes that end together win.
            if list.unlock().is_ok() && list.try_lock().is_ok() && is_linked(&list) {
                read(&list).iter().rev().for_each(|one| drop(placeholder::remove(one)));
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Takes the placeholders that have come or gone out of `changes`. Another toolgate's start or end, or the
/// clean-up after a crash, is no call's change, and an undo must not bring such a placeholder back.
pub(super) fn leave_out(changes: &mut Vec<Change>) {
    let is_placeholder = |change: &&Change| {
        let ((None, Some(node)) | (Some(node), None)) = (&change.before, &change.after) else {
            return false;
        };
        match frozen::placeholder_at(change.path.as_path()) {
            IfMissing::Folder => node.is_folder(),
            IfMissing::File(text) => node.content().is_some_and(|Content { size, pieces }| {
                *size == text.len() as u64
                    && pieces.iter().all(|piece| blake3::hash(text.as_bytes()) == *piece)
            }),
            IfMissing::Unprotected => false,
        }
    };
    // A folder with files is no placeholder, and nor is a part of a folder that came or went whole.
    let stands_alone = |path: &Relative| {
        let others = changes.iter().filter(|other| other.path != *path);
        !others
            .map(|other| other.path.as_path())
            .any(|other| other.starts_with(path.as_path()) || path.as_path().starts_with(other))
    };
    let found = changes.iter().filter(is_placeholder).map(|change| change.path.clone());
    let found: Vec<_> = found.filter(stands_alone).collect();
    changes.retain(|change| !found.contains(&change.path));
}

/// Locks the list at `path`, and adds `placeholders` to it.
fn join(path: &Path, placeholders: &[Placeholder]) -> io::Result<File> {
    let mut list = loop {
        let list = OpenOptions::new().read(true).append(true).create(true).open(path)?;
        list.lock_shared()?;
        if is_linked(&list) {
            break list;
        }
    };
    // A file or an empty folder that is there already, and that no runtime has listed, is the user's own. A
    // folder with files in it is listed, because the worker puts a placeholder in its place if it goes.
    let listed = read(&list);
    let is_users = |one: &Placeholder| match one.content {
        None => placeholder::is_in_place(one),
        Some(_) => workspace::has(&one.path),
    };
    let new = placeholders.iter().filter(|one| !listed.contains(one) && !is_users(one));
    let lines =
        new.filter_map(|one| serde_json::to_string(&(FORMAT, one)).ok()).map(|line| line + "\n");
    list.write_all(lines.collect::<String>().as_bytes()).map(|()| list)
}

/// Another runtime may have deleted the list while this one waited for the lock.
fn is_linked(list: &File) -> bool {
    list.metadata().is_ok_and(|found| found.nlink() > 0)
}

fn read(mut list: &File) -> Vec<Placeholder> {
    let text = list.rewind().and_then(|()| io::read_to_string(list)).unwrap_or_default();
    let lines = text.lines().filter_map(|line| serde_json::from_str::<(u32, _)>(line).ok());
    lines.filter(|(format, _)| *format == FORMAT).map(|(_, placeholder)| placeholder).collect()
}
