//! Id-mapped mounts that give root only the access that any other user has to a folder.
//!
//! In such a mount, root's files appear to belong to `nobody`. Their modes then keep root out, with
//! no scan and no masks. Making the mount requires the machine's real root user and a file system
//! that supports id mapping. Where that fails, the worker masks the files one by one.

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

/// A user namespace must map at least one id. This id owns no files.
const ONLY_NOBODY: &str = "65534 65534 1";

/// Makes an id-mapped mount for the folder of each `NotWorldReadable` rule, where that is possible.
/// This must run before the worker enters its own namespaces.
pub(crate) fn mounts_for(view: &View) -> Vec<(PathBuf, OwnedFd)> {
    let mask_rules =
        view.mask_rules.iter().filter(|rule| matches!(rule.select, Select::NotWorldReadable));
    mask_rules.filter_map(|rule| Some((rule.folder.clone(), map(&rule.folder).ok()?))).collect()
}

fn map(folder: &Path) -> io::Result<OwnedFd> {
    let mount = bind(folder, READ_ONLY)?;
    sys::map_ids(mount.as_fd(), namespace_without_root()?.as_fd())?;
    Ok(mount)
}

/// A user namespace can only be created with a process in it, so this forks a helper. The returned
/// descriptor keeps the namespace alive after the helper exits.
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
