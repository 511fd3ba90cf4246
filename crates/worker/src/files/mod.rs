//! Reads, writes, edits and removes files.
//!
//! `read` returns pages of a file. `edit` and `dry_run` compute new content with `replace`, which
//! uses `fuzzy` to find the old text and `nearest` to explain a miss. Every write goes through
//! `atomic`.

mod atomic;
mod dry_run;
mod edit;
mod fuzzy;
mod nearest;
mod read;
mod replace;

use std::path::Path;
use std::{fs, io};

use toolgate_protocol::call::{Failure, Write};

use crate::cancel::Cancel;
use crate::paths::Folder;
pub(crate) use atomic::{put_whole, temporary_name};
pub(crate) use dry_run::dry_run;
pub(crate) use edit::edit;
pub(crate) use read::{is_quick, open, read_bytes, read_lines};

pub(crate) fn write(request: Write, folder: &Folder, _: &Cancel) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    atomic::WriteLock::new(&target.path, atomic::Parents::Create)
        .and_then(|lock| lock.replace(&request.content))
        .map_err(|cause| target.failure("write", &cause))
}

/// Removes everything in `folder`, without following symlinks.
pub(crate) fn empty_folder(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let path = entry?.path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
    })
}
