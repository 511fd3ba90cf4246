//! Keeps the separate sandboxes that persist, and the snapshots of sandboxes.
//!
//! Each has a folder with its [`SandboxRecord`] and, for a runtime of this machine, its files. A [`RecordFolder`] is such
//! a folder, locked. A sandbox's lock says which toolgate serves it. A snapshot's lock keeps the snapshot from being
//! removed while it is copied.
//!
//! Deleting begins by storing the record as expired. So [`leftovers`] finds what a crash has left half deleted, just as it
//! finds what has run out of time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::base::error::StartError;
use crate::base::state::{self, State};
use crate::model::sandbox::{SandboxRecord, is_valid_id};

const RECORD: &str = "record.json";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Sandbox,
    Snapshot,
}

pub(crate) struct RecordFolder {
    pub(crate) path: PathBuf,
    lock: File,
}

impl Kind {
    fn folder(self, state: &State) -> PathBuf {
        state.root.join(if self == Self::Sandbox { "sandboxes" } else { "snapshots" })
    }

    /// The record, whether or not it has expired.
    pub(crate) fn read(self, state: &State, id: &str) -> Option<SandboxRecord> {
        read(&self.folder(state).join(Some(id).filter(|id| is_valid_id(id))?))
    }

    /// The records that have not expired.
    pub(crate) fn list(self, state: &State) -> Vec<SandboxRecord> {
        let records = self.folders(state).filter_map(|folder| read(&folder));
        records.filter(|record| !record.has_expired()).collect()
    }

    pub(crate) fn count(self, state: &State) -> usize {
        self.folders(state).count()
    }

    fn folders(self, state: &State) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(self.folder(state)).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

impl RecordFolder {
    pub(crate) fn create(
        state: &State,
        kind: Kind,
        record: &SandboxRecord,
    ) -> Result<Self, StartError> {
        let path = state.folder(kind.folder(state).join(&record.id))?;
        let lock = File::open(&path).and_then(|lock| lock.lock().map(|()| lock));
        let folder = Self { lock: lock.map_err(StartError::cannot("lock", &path))?, path };
        folder.save(record).map(|()| folder)
    }

    /// `None` if another toolgate has the sandbox, or if the snapshot is being made or removed.
    pub(crate) fn open(state: &State, kind: Kind, id: &str) -> Result<Option<Self>, StartError> {
        let path = kind.folder(state).join(id);
        let lock = File::open(&path).map_err(StartError::cannot("open", &path))?;
        match if kind == Kind::Sandbox { lock.try_lock() } else { lock.try_lock_shared() } {
            Ok(()) => Ok(Some(Self { path, lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(StartError::cannot("lock", &path)(cause)),
        }
    }

    pub(crate) fn save(&self, record: &SandboxRecord) -> Result<(), StartError> {
        state::put(&self.path.join(RECORD), record.to_json().as_bytes(), 0o600)
    }

    /// Blocks until nobody else is copying the snapshot.
    pub(crate) fn wait_for_readers(&self) -> io::Result<()> {
        self.lock.lock()
    }

    /// Deletes the record last, so that a crash meanwhile leaves the rest to be found.
    pub(crate) fn remove(self) {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name() != RECORD) {
            crate::base::lease::remove_tree(&entry.path());
        }
        crate::base::lease::remove_tree(&self.path);
    }
}

/// Whether a sandbox or a snapshot has a folder with this name.
pub(crate) fn exists(state: &State, name: &str) -> bool {
    [Kind::Sandbox, Kind::Snapshot].iter().any(|kind| kind.folder(state).join(name).exists())
}

/// The expired sandboxes and snapshots that no toolgate is using.
pub(crate) fn leftovers(state: &State) -> Vec<(RecordFolder, SandboxRecord)> {
    let take = |path: PathBuf| {
        read(&path).filter(SandboxRecord::has_expired)?;
        let lock = File::open(&path).ok().filter(|lock| lock.try_lock().is_ok())?;
        // Its time may have been extended before the lock was free.
        let record = read(&path).filter(SandboxRecord::has_expired)?;
        Some((RecordFolder { path, lock }, record))
    };
    let folders = [Kind::Sandbox, Kind::Snapshot].into_iter().flat_map(|kind| kind.folders(state));
    folders.filter_map(take).collect()
}

fn read(folder: &Path) -> Option<SandboxRecord> {
    SandboxRecord::parse(&fs::read(folder.join(RECORD)).ok()?)
}
