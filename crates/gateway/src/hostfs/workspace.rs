//! The questions that planning asks about a workspace's files, apart from those about git.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::untrusted;

/// Whether there is anything at `path`. The answer may choose a warning or a mask, but never a mount.
pub(crate) fn has(path: &Path) -> bool {
    path.exists()
}

/// The names at the top of `folder`.
pub(crate) fn names(folder: &Path) -> impl Iterator<Item = OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name())
}

pub(crate) fn is_venv(path: &Path) -> bool {
    !path.is_symlink() && path.join("pyvenv.cfg").is_file()
}

/// The folder that a venv says its Python is in.
pub(crate) fn python_home(venv: &Path) -> Option<PathBuf> {
    let config = untrusted::read_text(&venv.join("pyvenv.cfg"))?;
    let mut settings = config.lines().filter_map(|line| line.split_once('='));
    settings.find(|(key, _)| key.trim() == "home").map(|(_, folder)| folder.trim().into())
}
