//! [`Identity`] notices when a file or folder that toolgate has open is no longer the one at its path.
//!
//! An open database or a mounted folder keeps working after it is deleted or moved, so nothing else would
//! fail.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) struct Identity {
    pub(crate) path: PathBuf,
    /// The device and the inode. The kernel does not reuse the inode while the file is open.
    file: Option<(u64, u64)>,
}

impl Identity {
    pub(crate) fn of(path: PathBuf) -> Self {
        Self { file: file_at(&path), path }
    }

    pub(crate) fn is_in_place(&self) -> bool {
        file_at(&self.path) == self.file
    }
}

fn file_at(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}
