//! Lets a parent intercept a child's renames, and perform some of them itself.
//!
//! [`spawn_watched`] starts the child under a seccomp filter that reports each rename, and
//! [`Renames::serve`] answers the reports. This is not a protection. It exists so that git can save
//! its config when that file is a read-only mount.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

/// The rename system calls, each with the positions of its two path arguments.
const CALLS: &[(i64, [usize; 2])] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, [0, 1]),
    (libc::SYS_renameat, [1, 3]),
    (libc::SYS_renameat2, [1, 3]),
];

pub struct Renames(OwnedFd);

/// Starts `command`. Gives no [`Renames`] if renames cannot be intercepted, for example because an
/// ancestor process already intercepts them.
pub fn spawn_watched(command: &mut Command) -> io::Result<(Child, Option<Renames>)> {
    // A filter binds only the thread that installs it, and that thread's children.
    let start = || {
        let renames = install().ok();
        Ok((command.spawn()?, renames))
    };
    std::thread::scope(|scope| scope.spawn(start).join().expect("it does not panic"))
}

fn install() -> io::Result<Renames> {
    let op = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &(number, _) in CALLS {
        filter.push(op(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, number as u32));
        filter.push(op(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_USER_NOTIF));
    }
    filter.push(op(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: `program` and its instructions outlive the call, which copies them.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the kernel has just made this descriptor for us.
        listener => Ok(Renames(unsafe { OwnedFd::from_raw_fd(listener as i32) })),
    }
}

impl Renames {
    /// Calls `take_over` for each rename. It returns `Some(true)` if it has done the rename,
    /// `Some(false)` to refuse the rename, and `None` to leave the rename to the kernel.
    pub fn serve(self, mut take_over: impl FnMut(&Path, &Path) -> Option<bool>) {
        loop {
            // SAFETY: it is plain data, which the kernel wants zeroed.
            let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request's own type is passed, and outlives the call.
            if unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
            } < 0
            {
                // The caller was interrupted, or is gone.
                std::thread::sleep(std::time::Duration::from_millis(1));
                continue;
            }
            let (error, flags) = match paths(&call).and_then(|[from, to]| take_over(&from, &to)) {
                None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                Some(true) => (0, 0),
                Some(false) => (-libc::EPERM, 0),
            };
            let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
            // SAFETY: as above.
            unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer)
            };
        }
    }
}

fn paths(call: &libc::seccomp_notif) -> Option<[PathBuf; 2]> {
    let (_, places) = CALLS.iter().find(|(number, _)| *number == i64::from(call.data.nr))?;
    let memory = File::open(format!("/proc/{}/mem", call.pid)).ok()?;
    let [from, to] = places.map(|place| {
        let mut bytes = [0; libc::PATH_MAX as usize];
        memory.read_at(&mut bytes, call.data.args[place]).ok()?;
        Some(PathBuf::from(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes())))
    });
    Some([from?, to?])
}
