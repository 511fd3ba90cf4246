//! Reads, writes, edits and removes files.
//!
//! `read` returns pages of a file. `edit` and `dry_run` compute new content with `replace`, which
//! uses `fuzzy` to find the old text and `nearest` to explain a miss. `legacy` refuses an edit that
//! could mix encodings, and `update` saves an edit while other programs may be writing. Every write
//! goes through `atomic`.

mod atomic;
mod dry_run;
mod edit;
mod fuzzy;
mod legacy;
mod nearest;
mod read;
mod replace;
mod update;
mod write;

use std::path::Path;
use std::{fs, io};

pub(crate) use atomic::{put_whole, temporary_name};
pub(crate) use dry_run::dry_run;
pub(crate) use edit::edit;
pub(crate) use read::{is_quick, open, read_bytes, read_lines};
pub(crate) use write::write;

/// Removes everything in `folder`, without following symlinks.
pub(crate) fn empty_folder(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let path = entry?.path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
    })
}
