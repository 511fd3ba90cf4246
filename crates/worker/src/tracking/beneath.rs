//! Opens a folder beneath the tracked folder, one path component at a time, without following
//! symlinks.
//!
//! A symlink that stays inside the tracked folder is refused too, because a scan or an undo would
//! otherwise act on another path than the one that it records.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Result;
use toolgate_protocol::relative::Relative;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// `on_the_way` gets each folder beneath the root, with its depth, before anything in it is opened.
pub(super) fn folder(
    root: &Path,
    path: &Relative,
    mut on_the_way: impl FnMut(&OwnedFd, usize) -> Result<()>,
) -> Result<OwnedFd> {
    path.parts().enumerate().try_fold(
        open(root, PATH_ONLY, Mode::empty())?,
        |parent, (index, name)| {
            let inner = openat(parent, name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?;
            on_the_way(&inner, index + 1).map(|()| inner)
        },
    )
}
