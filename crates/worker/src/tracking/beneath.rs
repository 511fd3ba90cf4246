//! Opens a path beneath the tracked folder without following symlinks.
//!
//! A symlink that stays inside the tracked folder is refused too, because a scan or an undo would
//! otherwise act on another path than the one that it records.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::io::{Errno, Result};
use toolgate_protocol::relative::Relative;

pub(super) const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Takes one system call however deep `path` is, if the kernel has `openat2`.
pub(super) fn open(root: &Path, path: &Relative, flags: OFlags) -> Result<OwnedFd> {
    let (whole, flags) = (root.join(path.as_path()), flags | OFlags::CLOEXEC);
    match openat2(CWD, whole, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // Older container engines answer an unknown system call with EPERM.
        Err(Errno::NOSYS | Errno::PERM | Errno::NAMETOOLONG) => match path.split() {
            (_, b"") => fs::open(root, flags, Mode::empty()),
            (parent, name) => {
                let parent = folder(root, &parent, |_, _| Ok(()))?;
                openat(parent, name, flags | OFlags::NOFOLLOW, Mode::empty())
            }
        },
        opened => opened,
    }
}

/// Opens a file for reading. It does not block if a FIFO has taken the file's place.
pub(super) fn file(root: &Path, path: &Relative) -> Result<File> {
    open(root, path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from)
}

/// Opens a subfolder, without the kernel walking down from the root again.
pub(super) fn subfolder(parent: &OwnedFd, name: &[u8]) -> Result<OwnedFd> {
    openat(parent, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())
}

/// Opens `folder` again, for listing. Going through `.` checks the permission to search it as well.
pub(super) fn readable(folder: OwnedFd) -> Result<OwnedFd> {
    openat(folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// Opens a folder one component at a time. `on_the_way` gets each folder beneath the root, with its
/// depth, before anything in it is opened.
pub(super) fn folder(
    root: &Path,
    path: &Relative,
    mut on_the_way: impl FnMut(&OwnedFd, usize) -> Result<()>,
) -> Result<OwnedFd> {
    path.parts().enumerate().try_fold(
        fs::open(root, PATH_ONLY, Mode::empty())?,
        |parent, (index, name)| {
            let inner = subfolder(&parent, name)?;
            on_the_way(&inner, index + 1).map(|()| inner)
        },
    )
}
