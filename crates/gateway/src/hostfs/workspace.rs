//! The questions that planning asks about a workspace's files, apart from those about git.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::untrusted::{self, Route};

/// Whether there is anything at `path`. The answer may choose a warning or a mask, but never a mount.
pub(crate) fn has(path: &Path) -> bool {
    path.exists()
}

pub(crate) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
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

/// When the inode at `path` last changed, in nanoseconds since 1970. Unlike the modification time, this
/// cannot be set.
pub(crate) fn changed_at(path: &Path) -> Option<i64> {
    let found = path.symlink_metadata().ok()?;
    Some(found.ctime() * 1_000_000_000 + found.ctime_nsec())
}

/// What is in `folder`, nearest first, without following a link.
pub(crate) fn walk(folder: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> + use<> {
    let mut folders = VecDeque::from_iter(is_plain_folder(folder).then(|| folder.to_owned()));
    let mut entries = Vec::<fs::DirEntry>::new().into_iter();
    std::iter::from_fn(move || {
        loop {
            let Some(entry) = entries.next() else {
                let listed = fs::read_dir(folders.pop_front()?).into_iter().flatten().flatten();
                entries = Vec::from_iter(listed).into_iter();
                continue;
            };
            if let Ok(found) = entry.metadata() {
                folders.extend(found.is_dir().then(|| entry.path()));
                return Some((entry.path(), found));
            }
        }
    })
}

/// Whether `path` is a folder, with no link on the way to it.
pub(crate) fn is_plain_folder(path: &Path) -> bool {
    is_folder(path) && Route::of(path).is_ok_and(|route| route.links.is_empty())
}

/// When the inode at `path` was created, in the same unit, if the file system knows.
pub(crate) fn created_at(path: &Path) -> Option<i64> {
    let created = path.symlink_metadata().ok()?.created().ok()?;
    created.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

/// Each link at the top of `folder`, with the path that the link leads to.
pub(crate) fn links(folder: &Path) -> impl Iterator<Item = (OsString, PathBuf)> {
    let links = names(folder).filter(|name| folder.join(name).is_symlink());
    links.filter_map(|name| {
        Route::once_created(&folder.join(&name)).ok().map(|route| (name, route.end))
    })
}
