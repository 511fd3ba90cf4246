//! Shows the user's package caches through overlays, so that the sandbox can use them and cannot change them.
//!
//! Two overlays must not share their changes while both are mounted. So each sandbox locks a *slot*, which is a
//! numbered folder for its changes. A sandbox that runs alone always gets the first.
//!
//! An overlay takes the kernel about a millisecond to mount. So the caches in the user's home share one overlay of
//! that home, and the sandbox gets a bind mount of each cache's folder in it. The rest of that overlay is unmounted
//! with the old root.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags;
use toolgate_protocol::plan::{CacheFolders, Mount, Source};

use crate::mount_api::{NOSUID_NODEV, attach_to, bind, new_mount, open_exactly, overlay};

pub(crate) struct Caches<'a> {
    slot: PathBuf,
    home: Option<&'a Path>,
    /// Where the overlay of the home is mounted. The kernel refuses that overlay if the home holds other mounts.
    shared: Option<PathBuf>,
}

impl<'a> Caches<'a> {
    pub(crate) fn open(folders: &'a CacheFolders, mounts: &[Mount]) -> io::Result<Self> {
        let slot = lock_slot(&folders.changes)?;
        let mut caches = Self { slot, home: folders.home.as_deref(), shared: None };
        caches.shared = caches.overlay_home(mounts);
        Ok(caches)
    }

    /// A cache is a convenience, so where no overlay can be mounted, the sandbox gets just its own files.
    pub(crate) fn mount(
        &self,
        name: &str,
        lower: Option<&Path>,
        attributes: MountAttrFlags,
    ) -> io::Result<OwnedFd> {
        let in_home = lower.and_then(|lower| self.in_home(lower));
        if let Some((shared, path)) = self.shared.as_ref().zip(in_home) {
            // Its changes cannot have a second overlay.
            return bind(&shared.join(path), attributes)
                .or_else(|_| new_mount("tmpfs", &[], attributes));
        }
        let own = self.slot.join(name);
        let upper =
            in_home.map_or_else(|| own.join("upper"), |path| self.home_changes().join(path));
        fs::create_dir_all(&upper)?;
        let Some(lower) = lower else { return bind(&upper, attributes) };
        create_and_overlay(lower, &upper, &own, attributes).or_else(|_| {
            // Some file systems cannot hold an overlay's changes, such as NFS and a container's own overlay.
            let on_disk = bind(&upper, attributes)?;
            attach_to(new_mount("tmpfs", &[], NOSUID_NODEV)?, open_exactly(&own)?)?;
            create_and_overlay(lower, &own.join("upper"), &own, attributes).or(Ok(on_disk))
        })
    }

    fn overlay_home(&self, mounts: &[Mount]) -> Option<PathBuf> {
        let in_home = Vec::from_iter(mounts.iter().filter_map(|mount| match &mount.source {
            Source::Cache { lower, .. } => self.in_home(lower.as_ref()?),
            _ => None,
        }));
        let home = self.home.filter(|_| in_home.len() > 1)?;
        // The kernel could not copy up a folder on the way to a cache if that folder has another owner or group.
        for path in in_home {
            fs::create_dir_all(self.home_changes().join(path)).ok()?;
        }
        let at = self.slot.join("home");
        let mount = create_and_overlay(home, &self.home_changes(), &at, NOSUID_NODEV).ok()?;
        attach_to(mount, open_exactly(&at).ok()?).ok()?;
        Some(at)
    }

    fn in_home<'b>(&self, cache: &'b Path) -> Option<&'b Path> {
        cache.strip_prefix(self.home?).ok()
    }

    /// The changes to a cache in the home are kept here whether or not it shares an overlay.
    fn home_changes(&self) -> PathBuf {
        self.slot.join("home/upper")
    }
}

/// The lock lasts until the process exits.
fn lock_slot(around: &Path) -> io::Result<PathBuf> {
    for number in 0.. {
        let folder = around.join(format!("{number}"));
        fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        if !matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            std::mem::forget(lock);
            return Ok(folder);
        }
    }
    unreachable!("some slot is free")
}

/// The overlay's work folder is created in `own`.
fn create_and_overlay(
    lower: &Path,
    upper: &Path,
    own: &Path,
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let work = own.join("work");
    [&work, upper].into_iter().try_for_each(fs::create_dir_all)?;
    overlay([lower, upper, &work], attributes)
}
