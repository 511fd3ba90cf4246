//! Creates and removes a [`Placeholder`] in a workspace. No link on the way is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, mkdirat, openat, openat2, unlinkat};
use toolgate_protocol::plan::Placeholder;

use super::{git, untrusted, workspace};

pub(crate) fn create(Placeholder { path, content }: &Placeholder) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    let Some(text) = content else { return Ok(mkdirat(folder, name, Mode::from_raw_mode(0o777))?) };
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(openat(folder, name, flags, Mode::from_raw_mode(0o666))?).write_all(text.as_bytes())
}

/// Whether what is at the path holds no more than the placeholder would.
pub(crate) fn is_in_place(Placeholder { path, content }: &Placeholder) -> bool {
    match content {
        Some(text) => {
            untrusted::read(path, text.len() as u64).is_some_and(|found| found == text.as_bytes())
        }
        None => path.is_dir() && workspace::names(path).next().is_none(),
    }
}

/// Leaves a placeholder in which the user has since put something, or that has been added to git.
pub(crate) fn remove(placeholder: &Placeholder) -> io::Result<()> {
    let (folder, name) = open_parent(&placeholder.path)?;
    match placeholder.content {
        None => Ok(unlinkat(folder, name, AtFlags::REMOVEDIR)?),
        Some(_) if is_in_place(placeholder) && !git::is_in_index(&placeholder.path) => {
            Ok(unlinkat(folder, name, AtFlags::empty())?)
        }
        Some(_) => Ok(()),
    }
}

fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((openat2(CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?, name))
}
