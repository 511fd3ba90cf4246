//! Shows the user's package caches through overlays, so that the sandbox can use them and cannot change them.
//!
//! Two overlays must not share their changes while both are mounted. So each sandbox locks a [`Slot`], which is a
//! numbered folder for its changes. A sandbox that runs alone always gets the first.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags;

use crate::mount_api::{NOSUID_NODEV, attach_to, bind, new_mount, open_exactly, overlay};

pub(crate) struct Slot(PathBuf);

impl Slot {
    /// The lock lasts until the process exits.
    pub(crate) fn take(around: &Path) -> io::Result<Self> {
        for number in 0.. {
            let folder = around.join(format!("{number}"));
            fs::create_dir_all(&folder)?;
            let lock = File::open(&folder)?;
            if !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                std::mem::forget(lock);
                return Ok(Self(folder));
            }
        }
        unreachable!("some slot is free")
    }

    /// A cache is a convenience, so where no overlay can be mounted, the sandbox gets just its own files.
    pub(crate) fn mount(
        &self,
        name: &str,
        lower: Option<&Path>,
        attributes: MountAttrFlags,
    ) -> io::Result<OwnedFd> {
        let (upper, work) = (self.0.join(name).join("upper"), self.0.join(name).join("work"));
        let create = || [&upper, &work].into_iter().try_for_each(fs::create_dir_all);
        create()?;
        let Some(lower) = lower else { return bind(&upper, attributes) };
        overlay([lower, &upper, &work], attributes).or_else(|_| {
            // Some file systems cannot hold an overlay's changes, such as NFS and a container's own overlay.
            let (on_disk, memory) =
                (bind(&upper, attributes)?, new_mount("tmpfs", &[], NOSUID_NODEV)?);
            attach_to(memory, open_exactly(&self.0.join(name))?)?;
            create().and_then(|()| overlay([lower, &upper, &work], attributes)).or(Ok(on_disk))
        })
    }
}
