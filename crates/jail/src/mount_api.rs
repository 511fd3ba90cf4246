//! Helpers for the kernel's descriptor-based mount API.
//!
//! [`new_mount`], [`bind`] and [`copy_of`] each return a *detached* mount: a descriptor for a mount
//! that is not yet visible at any path. [`attach_to`] then puts the mount in place.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
};

use crate::sys;

pub(crate) const NOSUID_NODEV: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(crate) const READ_ONLY: MountAttrFlags = NOSUID_NODEV.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

pub(crate) fn new_mount(
    kind: &str,
    options: &[(&str, &str)],
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        mount::fsconfig_set_string(&context, key, value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// The folders are the lower, the upper and the work folder. Each is passed by its descriptor, so that no
/// link in its path is followed.
pub(crate) fn overlay(folders: [&Path; 3], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    // The kernel refuses a work folder that a volatile overlay has used, in case that overlay's changes are torn.
    let _ = std::fs::remove_dir_all(folders[2].join("work/incompat"));
    let context = mount::fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = |folder| openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    // Older kernels look the paths up only at the end, so the descriptors stay open until then.
    let handles = folders.into_iter().map(open).collect::<Result<Vec<_>, _>>()?;
    for (key, handle) in ["lowerdir", "upperdir", "workdir"].into_iter().zip(&handles) {
        mount::fsconfig_set_string(&context, key, format!("/proc/self/fd/{}", handle.as_raw_fd()))?;
    }
    // Only the real root may use the `trusted.` attributes, which are the default.
    mount::fsconfig_set_flag(&context, "userxattr")?;
    // Otherwise each unmount would write all of the host's file system to disk. The changes are only downloads
    // and build results.
    mount::fsconfig_set_flag(&context, "volatile")?;
    mount::fsconfig_create(&context)?;
    // The kernel makes these with no rights at all, so the user's `rm -r` or backup would fail on them.
    for made in ["work", "work/incompat", "work/incompat/volatile"] {
        let _ = rustix::fs::chmod(folders[2].join(made), Mode::RWXU);
    }
    let _ = rustix::fs::chmod(folders[2].join("work/incompat/volatile/dirty"), Mode::RUSR);
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// A detached copy of `path` and all that is mounted beneath it.
pub(crate) fn bind(path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let source = open_exactly(path)?;
    if FileType::from_raw_mode(fstat(&source)?.st_mode).is_symlink() {
        return Err(io::Error::other("it has been replaced by a link"));
    }
    let mount = copy_of(source)?;
    sys::restrict_mount(&mount, attributes, true)?;
    Ok(mount)
}

pub(crate) fn copy_of(place: impl AsFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(place, "", flags)?)
}

pub(crate) fn attach_to(mount: impl AsFd, place: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mount, "", place, "", flags)?)
}

/// Opens `path` without following any symlink, because the agent may have replaced a part of the
/// path with one.
pub(crate) fn open_exactly(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}
