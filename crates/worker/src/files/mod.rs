//! Reading, writing, editing and removing files.

mod atomic;
mod edit;
mod fuzzy;
mod nearest;
mod read;
mod rehearse;
mod replace;

use std::path::Path;
use std::{fs, io};

use toolgate_protocol::call::{Failure, Write};

use crate::cancel::Cancel;
use crate::paths::Folder;
pub(crate) use atomic::{draft_name, put_whole};
pub(crate) use edit::edit;
pub(crate) use read::{is_quick, open, read_bytes, read_lines};
pub(crate) use rehearse::rehearse;

pub(crate) fn write(request: Write, folder: &Folder, _: &Cancel) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    atomic::Claim::new(&target.path, atomic::Parents::Create)
        .and_then(|claim| claim.replace(&request.content))
        .map_err(|cause| target.failure("write", &cause))
}

/// Follows no link in it.
pub(crate) fn empty_folder(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| {
        let path = entry?.path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
    })
}
