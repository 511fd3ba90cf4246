//! Shows root a folder as any other user would see it.
//!
//! An id-mapped mount makes root's files nobody's, so their modes keep root out with no scan and no
//! mask. It takes the machine's real root and a file system that supports it. Where it cannot be
//! had, the worker masks those files one by one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::process::{WaitOptions, waitpid};
use rustix::thread::UnshareFlags;
use toolgate_protocol::plan::{Select, View};

use crate::mount_api::{READ_ONLY, bind};
use crate::sys;

/// A namespace must map some id. This one owns nothing.
const ONLY_NOBODY: &str = "65534 65534 1";

/// A mount for each guarded folder where this works. It must be made before the namespaces are.
pub(crate) fn disown(view: &View) -> Vec<(PathBuf, OwnedFd)> {
    let mask_rules =
        view.mask_rules.iter().filter(|guard| matches!(guard.select, Select::NotWorldReadable));
    mask_rules.filter_map(|guard| Some((guard.folder.clone(), map(&guard.folder).ok()?))).collect()
}

fn map(folder: &Path) -> io::Result<OwnedFd> {
    let mount = bind(folder, READ_ONLY)?;
    sys::map_ids(mount.as_fd(), namespace_without_root()?.as_fd())?;
    Ok(mount)
}

/// Only a process can make a user namespace, but a descriptor keeps it alive afterwards.
fn namespace_without_root() -> io::Result<File> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    let Some(helper) = sys::fork()? else {
        drop(ours);
        let _ = sys::unshare(UnshareFlags::NEWUSER)
            .and_then(|()| theirs.write_all(&[0]))
            .and_then(|()| theirs.read(&mut [0]));
        std::process::exit(0);
    };
    drop(theirs);
    let namespace = ours.read_exact(&mut [0]).and_then(|()| {
        fs::write(format!("/proc/{helper}/uid_map"), ONLY_NOBODY)?;
        fs::write(format!("/proc/{helper}/gid_map"), ONLY_NOBODY)?;
        File::open(format!("/proc/{helper}/ns/user"))
    });
    drop(ours);
    waitpid(Some(helper), WaitOptions::empty())?;
    namespace
}
