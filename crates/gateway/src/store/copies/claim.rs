//! Which trees are in use. Each has a file, which its trackers hold a lock on, and whose time says
//! when one last started. That keeps a start from writing to the store.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use jiff::Timestamp;

use super::StoreError;
use crate::base::state::State;
use crate::model::tree::Tree;

const IN_USE: i64 = i64::MAX;
const FOLDER: &str = "copies/trees";

/// While it is held, the pieces of the tree's picture stay.
pub(crate) fn claim(tree: &Tree, state: &State) -> Result<File, StoreError> {
    let file = File::create(state.folder(FOLDER)?.join(tree.id.to_string()))?;
    file.lock_shared()?;
    // One that ends with its runtime is of no use after that.
    file.set_modified(if tree.is_lasting { SystemTime::now() } else { SystemTime::UNIX_EPOCH })?;
    Ok(file)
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
