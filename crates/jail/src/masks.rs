//! Mounts that cover part of a folder. Each is idempotent, and can only take access away.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags,
};
use toolgate_protocol::plan::{Mask, MaskMount, View, WORKSPACE_ALIAS};

use crate::mount_api::{READ_ONLY, attach_to, bind, copy_of, new_mount, open_exactly};
use crate::sys;

pub(crate) fn carry_out(order: &MaskMount, view: &View) -> Result<(), String> {
    let path = order.path();
    let twin = alias_of(path, view);
    let mut both = [Some(path), twin.as_deref()].into_iter().flatten();
    match order {
        MaskMount::Mask(_, Mask::Hidden) => both.try_for_each(hide),
        MaskMount::Mask(_, Mask::ReadOnly) => both.try_for_each(freeze),
        // A mount point in one view is fixed in all. Renames across a mount point fail, so the
        // view that commands start in is spared.
        MaskMount::Pin(_) => pin(twin.as_deref().unwrap_or(path)),
    }
    .map_err(|cause| format!("cannot protect {}: {cause}", path.display()))
}

/// Whether something else has carried out `order`. An engine cannot mount on a link.
pub fn holds(order: &MaskMount) -> bool {
    match (Place::find(order.path()), order) {
        (Err(_), _) => false,
        (Ok(None), _) => true,
        (Ok(Some(place)), _) if place.kind.is_symlink() => true,
        (Ok(Some(place)), MaskMount::Mask(_, Mask::Hidden)) => place.is_cover(),
        (Ok(Some(place)), MaskMount::Mask(..)) => place.is_mounted(StatVfsMountFlags::RDONLY),
        (Ok(Some(place)), MaskMount::Pin(_)) => place.is_mount,
    }
}

fn alias_of(path: &Path, view: &View) -> Option<PathBuf> {
    let rest = path.strip_prefix(view.aliased.as_ref()?).ok()?;
    Some(Path::new(WORKSPACE_ALIAS).join(rest))
}

/// Whether `path` leads to a mask that hides something.
pub fn is_hidden(path: &Path) -> bool {
    Place::follow(path).is_some_and(|place| place.is_cover())
}

pub fn is_mount_point(path: &Path) -> bool {
    Place::follow(path).is_some_and(|place| place.is_mount)
}

pub(crate) fn hide(path: &Path) -> io::Result<()> {
    let Some(place) = Place::find(path)? else { return Ok(()) };
    let cover = match place.kind {
        _ if place.is_cover() => return Ok(()),
        FileType::Directory => new_mount("tmpfs", &[("mode", "0")], READ_ONLY)?,
        // A device on a mount that allows none: it cannot be opened, and git will not mistake it
        // for an emptied file.
        _ => bind(Path::new("/dev/null"), READ_ONLY)?,
    };
    attach_to(cover, place.handle)
}

fn freeze(path: &Path) -> io::Result<()> {
    let Some(place) = Place::find(path)? else { return Ok(()) };
    if place.is_mounted(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    let copy = copy_of(&place.handle)?;
    sys::restrict_mount(&copy, READ_ONLY, true)?;
    attach_to(copy, place.handle)
}

pub(crate) fn pin(path: &Path) -> io::Result<()> {
    match Place::find(path)? {
        Some(place) if !place.is_mount => attach_to(copy_of(&place.handle)?, place.handle),
        _ => Ok(()),
    }
}

struct Place {
    handle: OwnedFd,
    kind: FileType,
    mode: u16,
    is_mount: bool,
}

impl Place {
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

    fn is_cover(&self) -> bool {
        let is_shut = match self.kind {
            FileType::CharacterDevice => self.is_mounted(StatVfsMountFlags::NODEV),
            _ => self.mode == 0 && self.is_mounted(StatVfsMountFlags::RDONLY),
        };
        is_shut && self.is_mount
    }

    fn is_mounted(&self, how: StatVfsMountFlags) -> bool {
        fs::fstatvfs(&self.handle).is_ok_and(|status| status.f_flag.contains(how))
    }
}
