//! Safe wrappers for the system calls that rustix has no safe form of.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The child's id in the parent, and `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: `enter` runs before any thread, so the child inherits no lock that another holds.
    let child = unsafe { libc::fork() };
    check(child)?;
    Ok(Pid::from_raw(child))
}

pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what Rust owns.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

pub(crate) fn close_inherited_descriptors() {
    // SAFETY: `enter` calls this first, when nothing in this process owns a descriptor past stderr.
    // The call fails only before Linux 5.9, where none of our isolation works either.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Adds `attributes` to the mount behind `mount`, and with `recursive` to those beneath it.
pub(crate) fn restrict_mount(
    mount: impl AsFd,
    attributes: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    set_attributes(mount, request, recursive)
}

/// Makes `mount` and the mounts beneath it show file owners as `namespace` maps them. Also stops
/// the host's later mounts from propagating into them.
pub(crate) fn map_ids(mount: BorrowedFd, namespace: BorrowedFd) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: MountAttrFlags::MOUNT_ATTR_IDMAP.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: namespace.as_raw_fd() as u64,
    };
    set_attributes(mount, request, true)
}

fn set_attributes(mount: impl AsFd, request: libc::mount_attr, recursive: bool) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_fd().as_raw_fd(), size_of_val(&request));
    // SAFETY: the path and the request outlive the call, and `size` is the request's.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &request, size)
    })
}

/// Whether any process has `file` open for writing. The kernel refuses a read lease in that case,
/// whatever namespace the process is in. `file` itself must be open for reading only.
///
/// `None` if the kernel does not tell, as for another user's file or on a network file system.
pub fn has_writers(file: BorrowedFd) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    // NFS, CIFS and SMB2 also refuse a lease whenever the server has not granted one.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];
    if NETWORK_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32)) {
        return None;
    }
    let control = |command, value: libc::c_int| {
        // SAFETY: each command below takes an integer, and touches no memory.
        check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // A writer that opens the file during the lease causes a signal, and the default one kills.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

pub(crate) fn bring_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    // SAFETY: SIOCSIFFLAGS reads the name and the flags of an `ifreq`, and both are set.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
}

/// Gives the heap's free pages back to the kernel, which glibc by itself does only for those at the top.
pub fn trim_heap() {
    // SAFETY: the function takes no pointer, and locks the heap itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// In a static program, has the C library look names up only with the services that are built into it.
///
/// Otherwise it loads the modules that `/etc/nsswitch.conf` names, which crash unless they come from the very version that was linked.
pub fn use_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        for (database, services) in [
            (c"hosts", c"files dns"),
            (c"services", c"files"),
            (c"passwd", c"files"),
            (c"group", c"files"),
        ] {
            // SAFETY: both strings end in NUL, and the function copies what it keeps.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}

/// Makes each later `free` give back the top of its thread's heap, which [`trim_heap`] cannot reach.
pub fn shrink_heaps_eagerly() {
    // SAFETY: the function takes no pointer, and locks the heap itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}
