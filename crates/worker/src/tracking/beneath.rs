//! Opens folders one name at a time, so that no link can lead out of the tracked one.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Result;
use toolgate_protocol::relative::Relative;

const AS_PLACE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// `on_the_way` gets each folder beneath the root, with its depth, before anything in it is opened.
pub(super) fn folder(
    root: &Path,
    path: &Relative,
    mut on_the_way: impl FnMut(&OwnedFd, usize) -> Result<()>,
) -> Result<OwnedFd> {
    path.parts().enumerate().try_fold(
        open(root, AS_PLACE, Mode::empty())?,
        |around, (index, name)| {
            let inner = openat(around, name, AS_PLACE | OFlags::NOFOLLOW, Mode::empty())?;
            on_the_way(&inner, index + 1).map(|()| inner)
        },
    )
}
