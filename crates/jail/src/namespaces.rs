//! Moves the process into a new user namespace, and uses the capabilities that it gets there to
//! create new mount, PID, network, IPC, UTS and cgroup namespaces.

use std::fs;

use rustix::process::{chdir, getegid, geteuid};
use rustix::thread::UnshareFlags;
use toolgate_protocol::handshake::Facility;

use crate::error::{Doing, Error};
use crate::sys;

pub(crate) fn create() -> Result<(), Error> {
    unshare_all().map_err(|error| error.for_lack_of(Facility::Namespaces))
}

fn unshare_all() -> Result<(), Error> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // `pivot_root` changes a process's working directory only if that directory is the old root.
    chdir("/").doing("enter /")?;
    sys::unshare(
        UnshareFlags::NEWUSER
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWPID
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWCGROUP,
    )
    .doing("create namespaces")?;

    // The user keeps their ids, so new files are theirs on the host.
    fs::write("/proc/self/setgroups", "deny").doing("give up setgroups")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1")).doing("map the user")?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1")).doing("map the group")?;
    // As in a container, any port may be bound. This fails where `/proc/sys` is read-only, and only low ports suffer.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    sys::bring_up_loopback().doing("bring up the private loopback")
}
