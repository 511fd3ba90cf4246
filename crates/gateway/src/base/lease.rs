//! A folder for one runtime or gateway, whose lock tells other toolgate processes that its owner is alive.
//!
//! The lease's id also names the runtime's container, pod and cgroup. So whatever `kill -9` leaves
//! behind can be recognised, and is removed at a later start.

use std::fs::{self, DirEntry, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::error::StartError;
use super::state::State;

/// A file in the lease that lists its cgroups, one a line.
const CGROUPS: &str = "cgroups";

/// Dropping it removes the folder.
pub(crate) struct Lease {
    pub(crate) id: String,
    pub(crate) path: PathBuf,
    _lock: File,
}

impl Lease {
    pub(crate) fn new(state: &State) -> Result<Self, StartError> {
        static SWEEP: Once = Once::new();
        let leases = state.folder("leases")?;
        SWEEP.call_once(|| abandoned(state).iter().for_each(|folder| remove(folder)));

        let id = format!("{:016x}", fastrand::u64(..));
        let (unnamed, path) = (leases.join(format!(".{id}")), leases.join(&id));
        // The folder gets its final name only once it is locked, so that no sweep sees it as abandoned.
        let lock = fs::create_dir(&unnamed).and_then(|()| File::open(&unnamed)).and_then(|lock| {
            lock.lock()?;
            fs::rename(&unnamed, &path).map(|()| lock)
        });
        Ok(Self { _lock: lock.map_err(StartError::cannot("create", &path))?, id, path })
    }

    /// The name for things outside the state folder.
    pub(crate) fn name(&self) -> String {
        format!("toolgate-{}", self.id)
    }

    /// Notes cgroups to remove with the lease. Call it before creating them, in case toolgate is killed.
    pub(crate) fn record_cgroups(&self, folders: &[PathBuf]) -> io::Result<()> {
        let lines: String =
            folders.iter().map(|folder| format!("{}\n", folder.display())).collect();
        fs::write(self.path.join(CGROUPS), lines)
    }

    /// A lease that exists but cannot be opened, as when descriptors have run out, counts as held.
    pub(crate) fn is_held(state: &State, id: &str) -> bool {
        match File::open(state.root.join("leases").join(id)) {
            Ok(lock) => lock.try_lock_shared().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

pub(crate) fn abandoned(state: &State) -> Vec<PathBuf> {
    let is_abandoned = |entry: &DirEntry| {
        let id = entry.file_name().to_string_lossy().into_owned();
        u64::from_str_radix(&id, 16).is_ok()
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !Lease::is_held(state, &id)
    };
    let entries = fs::read_dir(state.root.join("leases")).into_iter().flatten().flatten();
    entries.filter(is_abandoned).map(|entry| entry.path()).collect()
}

/// Removes a lease's cgroups and its folder. Files that belong to another user may remain.
pub(crate) fn remove(folder: &Path) {
    for cgroup in fs::read_to_string(folder.join(CGROUPS)).unwrap_or_default().lines() {
        let _ = fs::remove_dir(cgroup);
    }
    remove_tree(folder);
}

/// Removes a file, or a folder with all that is in it. Files that belong to another user may remain.
pub(crate) fn remove_tree(path: &Path) {
    // Some tools, such as Go, leave folders that their owner may not write.
    if fs::remove_file(path).is_err() && fs::remove_dir_all(path).is_err() && !path.is_symlink() {
        let _ = make_writable(path);
        let _ = fs::remove_dir_all(path);
    }
}

fn make_writable(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    let entries = fs::read_dir(folder)?.flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let _ = make_writable(&entry.path());
    }
    Ok(())
}
