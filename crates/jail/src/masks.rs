//! Mounts masks, and checks whether they are in place.
//!
//! A mask is a mount over one file or folder, which hides it or makes it read-only. Applying a
//! [`MaskMount`] twice is harmless, and can only take access away. A [`Target`] is the file or
//! folder that a mask covers.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, StatVfsMountFlags, StatxAttributes, StatxFlags,
};
use toolgate_protocol::plan::{BLANK_MODE, Mask, MaskMount, View, WORKSPACE_ALIAS};

use crate::mount_api::{READ_ONLY, attach_to, bind, copy_of, new_mount, open_exactly};
use crate::sys;

const UNREADABLE_FILE: &str = "/dev/.unreadable";
const BLANK_FILE: &str = "/dev/.blank";

pub(crate) fn apply(mount: &MaskMount, view: &View) -> Result<(), String> {
    let path = mount.path();
    let alias = alias_of(path, view);
    let mut both = [Some(path), alias.as_deref()].into_iter().flatten();
    match mount {
        MaskMount::Mask(_, Mask::Hidden) => both.try_for_each(hide),
        MaskMount::Blank(_) => both.try_for_each(|path| cover(path, BLANK_FILE)),
        MaskMount::Mask(_, Mask::ReadOnly) => {
            let inside = view.unmasked.iter().filter_map(|inner| inner.strip_prefix(path).ok());
            both.try_for_each(|path| make_read_only(path, inside.clone()))
        }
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
        (Ok(Some(target)), MaskMount::Mask(_, Mask::Hidden) | MaskMount::Blank(_)) => {
            target.is_hiding_mask()
        }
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

/// Whether `path` is an empty folder under a read-only mask, which is all that a placeholder is.
pub fn is_placeholder(path: &Path) -> bool {
    Target::follow(path)
        .is_some_and(|target| target.is_mount && target.is_mounted(StatVfsMountFlags::RDONLY))
        && path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

pub fn is_mount_point(path: &Path) -> bool {
    Target::follow(path).is_some_and(|target| target.is_mount)
}

/// Creates the files that hiding masks are bound from. They are the sandbox's own, so a program that
/// watches a mask gets no events from the host.
pub(crate) fn create_sources() -> io::Result<()> {
    for (path, mode) in [(UNREADABLE_FILE, 0), (BLANK_FILE, BLANK_MODE)] {
        File::create_new(path)?.set_permissions(Permissions::from_mode(mode))?;
    }
    Ok(())
}

pub(crate) fn hide(path: &Path) -> io::Result<()> {
    cover(path, UNREADABLE_FILE)
}

/// Covers a file with the file `source`, and a folder with an unreadable folder.
fn cover(path: &Path, source: &str) -> io::Result<()> {
    let Some(target) = Target::find(path)? else { return Ok(()) };
    let mask = match target.kind {
        _ if target.is_hiding_mask() => return Ok(()),
        FileType::Directory => new_mount("tmpfs", &[("mode", "0")], READ_ONLY)?,
        _ => bind(Path::new(source), READ_ONLY)?,
    };
    attach_to(mask, target.handle)
}

/// `exceptions` are relative to `path`, and keep the access that they have now.
fn make_read_only<'a>(path: &Path, exceptions: impl Iterator<Item = &'a Path>) -> io::Result<()> {
    let Some(target) = Target::find(path)? else { return Ok(()) };
    if target.is_mounted(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    let mut kept = Vec::new();
    for inner in exceptions.map(|exception| path.join(exception)) {
        if let Ok(Some(found)) = Target::find(&inner) {
            kept.push((inner, copy_of(found.handle)?));
        }
    }
    let copy = copy_of(&target.handle)?;
    sys::restrict_mount(&copy, READ_ONLY, true)?;
    attach_to(copy, target.handle)?;
    kept.into_iter().try_for_each(|(inner, mount)| attach_to(mount, open_exactly(&inner)?))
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
    mode: u32,
    size: u64,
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
            mode: u32::from(status.stx_mode) & 0o7777,
            size: status.stx_size,
            is_mount: status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        })
    }

    fn is_hiding_mask(&self) -> bool {
        let is_blank = self.kind.is_file() && self.mode == BLANK_MODE && self.size == 0;
        (self.mode & 0o777 == 0 || is_blank)
            && self.is_mount
            && self.is_mounted(StatVfsMountFlags::RDONLY)
    }

    fn is_mounted(&self, how: StatVfsMountFlags) -> bool {
        fs::fstatvfs(&self.handle).is_ok_and(|status| status.f_flag.contains(how))
    }
}
