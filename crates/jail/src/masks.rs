//! Mounts masks, and checks whether they are in place.
//!
//! A mask is a mount over one file or folder, which hides it or makes it read-only. Applying a
//! [`MaskMount`] twice is harmless, and can only take access away. A [`Target`] is the file or
//! folder that a mask covers.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags,
};
use toolgate_protocol::plan::{Mask, MaskMount, View, WORKSPACE_ALIAS};

use crate::mount_api::{READ_ONLY, attach_to, bind, copy_of, new_mount, open_exactly};
use crate::sys;

pub(crate) fn apply(mount: &MaskMount, view: &View) -> Result<(), String> {
    let path = mount.path();
    let alias = alias_of(path, view);
    let mut both = [Some(path), alias.as_deref()].into_iter().flatten();
    match mount {
        MaskMount::Mask(_, Mask::Hidden) => both.try_for_each(hide),
        MaskMount::Mask(_, Mask::ReadOnly) => both.try_for_each(make_read_only),
        // A folder that is a mount point under one path cannot be renamed under any path. A rename
        // across a mount point fails, so the pin goes on the alias, and not on the path where
        // commands start.
        MaskMount::Pin(_) => pin(alias.as_deref().unwrap_or(path)),
    }
    .map_err(|cause| format!("cannot protect {}: {cause}", path.display()))
}

/// Whether `mount` is already in place, or is not needed. A symlink counts as masked, because a
/// container engine cannot mount on one.
pub fn is_applied(mount: &MaskMount) -> bool {
    match (Target::find(mount.path()), mount) {
        (Err(_), _) => false,
        (Ok(None), _) => true,
        (Ok(Some(target)), _) if target.kind.is_symlink() => true,
        (Ok(Some(target)), MaskMount::Mask(_, Mask::Hidden)) => target.is_hiding_mask(),
        (Ok(Some(target)), MaskMount::Mask(..)) => target.is_mounted(StatVfsMountFlags::RDONLY),
        (Ok(Some(target)), MaskMount::Pin(_)) => target.is_mount,
    }
}

fn alias_of(path: &Path, view: &View) -> Option<PathBuf> {
    let rest = path.strip_prefix(view.aliased.as_ref()?).ok()?;
    Some(Path::new(WORKSPACE_ALIAS).join(rest))
}

/// Whether `path` leads to a mask that hides something.
pub fn is_hidden(path: &Path) -> bool {
    Target::follow(path).is_some_and(|target| target.is_hiding_mask())
}

pub fn is_mount_point(path: &Path) -> bool {
    Target::follow(path).is_some_and(|target| target.is_mount)
}

pub(crate) fn hide(path: &Path) -> io::Result<()> {
    let Some(target) = Target::find(path)? else { return Ok(()) };
    let mask = match target.kind {
        _ if target.is_hiding_mask() => return Ok(()),
        FileType::Directory => new_mount("tmpfs", &[("mode", "0")], READ_ONLY)?,
        // `/dev/null` on a `nodev` mount cannot be opened, and git does not mistake it for a file
        // that was emptied.
        _ => bind(Path::new("/dev/null"), READ_ONLY)?,
    };
    attach_to(mask, target.handle)
}

fn make_read_only(path: &Path) -> io::Result<()> {
    let Some(target) = Target::find(path)? else { return Ok(()) };
    if target.is_mounted(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    let copy = copy_of(&target.handle)?;
    sys::restrict_mount(&copy, READ_ONLY, true)?;
    attach_to(copy, target.handle)
}

pub(crate) fn pin(path: &Path) -> io::Result<()> {
    match Target::find(path)? {
        Some(target) if !target.is_mount => attach_to(copy_of(&target.handle)?, target.handle),
        _ => Ok(()),
    }
}

struct Target {
    handle: OwnedFd,
    kind: FileType,
    mode: u16,
    is_mount: bool,
}

impl Target {
    /// `None` if there is nothing to protect any more.
    fn find(path: &Path) -> io::Result<Option<Self>> {
        match open_exactly(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => Self::new(opened?).map(Some),
        }
    }

    fn follow(path: &Path) -> Option<Self> {
        Self::new(fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?).ok()
    }

    fn new(handle: OwnedFd) -> io::Result<Self> {
        let status = fs::statx(&handle, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
        Ok(Self {
            handle,
            kind: FileType::from_raw_mode(status.stx_mode.into()),
            mode: status.stx_mode & 0o777,
            is_mount: status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        })
    }

    fn is_hiding_mask(&self) -> bool {
        let is_inaccessible = match self.kind {
            FileType::CharacterDevice => self.is_mounted(StatVfsMountFlags::NODEV),
            _ => self.mode == 0 && self.is_mounted(StatVfsMountFlags::RDONLY),
        };
        is_inaccessible && self.is_mount
    }

    fn is_mounted(&self, how: StatVfsMountFlags) -> bool {
        fs::fstatvfs(&self.handle).is_ok_and(|status| status.f_flag.contains(how))
    }
}
