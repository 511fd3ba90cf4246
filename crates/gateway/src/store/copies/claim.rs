//! Records which trees are in use, so that pruning keeps their snapshots.
//!
//! Each tree has a file. The tree's trackers hold a shared lock on the file, and its modification time
//! says when a tracker last started. With a file, a start does not have to write to the database.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use jiff::Timestamp;

use super::StoreError;
use crate::base::state::State;

const IN_USE: i64 = i64::MAX;
const FOLDER: &str = "copies/trees";

/// Marks `tree` as in use. The pieces of its snapshot are not pruned while the returned file is open.
pub(crate) fn claim(tree: i64, is_lasting: bool, state: &State) -> Result<File, StoreError> {
    let file = File::create(state.folder(FOLDER)?.join(tree.to_string()))?;
    file.lock_shared()?;
    // A tree that ends with its runtime gets the oldest time, so that it is pruned once the lock is
    // released.
    file.set_modified(if is_lasting { SystemTime::now() } else { SystemTime::UNIX_EPOCH })?;
    Ok(file)
}

/// For a tree that has been forgotten, and that nothing will use again.
pub(crate) fn remove(tree: i64, state: &State) {
    let _ = fs::remove_file(state.root.join(FOLDER).join(tree.to_string()));
}

pub(crate) struct Claimed {
    pub(crate) tree: i64,
    pub(crate) used_us: i64,
    pub(crate) path: PathBuf,
}

pub(crate) fn all(state: &State) -> Result<Vec<Claimed>, StoreError> {
    let read = |path: PathBuf| {
        let file = File::open(&path).ok()?;
        let last = Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok()?;
        let used_us = if file.try_lock().is_ok() { last.as_microsecond() } else { IN_USE };
        Some(Claimed { tree: path.file_name()?.to_str()?.parse().ok()?, used_us, path })
    };
    Ok(fs::read_dir(state.folder(FOLDER)?)?
        .flatten()
        .filter_map(|entry| read(entry.path()))
        .collect())
}
