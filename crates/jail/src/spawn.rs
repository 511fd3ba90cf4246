//! Starts a program in a session of its own.
//!
//! [`Command`] uses `posix_spawn`. The standard library can start a session only by way of `fork`,
//! which would copy the worker's page tables for every command.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::Pid;

pub struct Command<'a> {
    /// Not looked up on `PATH`.
    pub program: &'a Path,
    pub argv: &'a [OsString],
    /// As `NAME=value`.
    pub env: &'a [CString],
    pub cwd: &'a Path,
    /// Stdin, stdout and stderr.
    pub stdio: [Stdio<'a>; 3],
}

#[derive(Clone, Copy)]
pub enum Stdio<'a> {
    Descriptor(BorrowedFd<'a>),
    /// Opened by the child. If it is a terminal, it becomes the child's controlling one.
    Device(&'a CStr),
}

impl Command<'_> {
    /// The caller must reap the child.
    pub fn spawn(&self) -> io::Result<Pid> {
        let program = c_string(self.program.as_os_str())?;
        let argv = self.argv.iter().map(|word| c_string(word)).collect::<io::Result<Vec<_>>>()?;
        let (argv, env) = (pointers(&argv), pointers(self.env));
        let actions = self.file_actions()?;
        let attributes = new_session()?;
        let mut pid = 0;
        // SAFETY: both lists end in null, and they and their strings outlive the call.
        check(unsafe {
            let (argv, env) = (argv.as_ptr(), env.as_ptr());
            libc::posix_spawn(&mut pid, program.as_ptr(), &*actions.0, &attributes, argv, env)
        })?;
        Pid::from_raw(pid).ok_or_else(|| io::Error::other("the child has no id"))
    }

    fn file_actions(&self) -> io::Result<FileActions> {
        let cwd = c_string(self.cwd.as_os_str())?;
        let mut actions = Box::new_uninit();
        // SAFETY: `init` comes first and fills `actions`. The other calls copy the paths.
        unsafe {
            check(libc::posix_spawn_file_actions_init(actions.as_mut_ptr()))?;
            let mut actions = FileActions(actions.assume_init());
            let list = &raw mut *actions.0;
            for (target, source) in (0..).zip(self.stdio) {
                check(match source {
                    Stdio::Descriptor(fd) => {
                        libc::posix_spawn_file_actions_adddup2(list, fd.as_raw_fd(), target)
                    }
                    Stdio::Device(path) => {
                        let path = path.as_ptr();
                        libc::posix_spawn_file_actions_addopen(list, target, path, libc::O_RDWR, 0)
                    }
                })?;
            }
            check(libc::posix_spawn_file_actions_addchdir_np(list, cwd.as_ptr()))?;
            Ok(actions)
        }
    }
}

struct FileActions(Box<libc::posix_spawn_file_actions_t>);

impl Drop for FileActions {
    fn drop(&mut self) {
        // SAFETY: it was initialised, and is not used again.
        unsafe { libc::posix_spawn_file_actions_destroy(&mut *self.0) };
    }
}

/// Attributes that start a new session and reset every signal. Rust ignores SIGPIPE and `nohup`
/// ignores SIGHUP, and the child would otherwise inherit both settings.
fn new_session() -> io::Result<libc::posix_spawnattr_t> {
    let flags = i32::from(libc::POSIX_SPAWN_SETSID)
        | libc::POSIX_SPAWN_SETSIGDEF
        | libc::POSIX_SPAWN_SETSIGMASK;
    let (mut attributes, mut signals) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each is initialised before it is read. On Linux, attributes are plain data.
    unsafe {
        check(libc::posix_spawnattr_init(attributes.as_mut_ptr()))?;
        libc::sigfillset(signals.as_mut_ptr());
        check(libc::posix_spawnattr_setsigdefault(attributes.as_mut_ptr(), signals.as_ptr()))?;
        libc::sigemptyset(signals.as_mut_ptr());
        check(libc::posix_spawnattr_setsigmask(attributes.as_mut_ptr(), signals.as_ptr()))?;
        check(libc::posix_spawnattr_setflags(attributes.as_mut_ptr(), flags as libc::c_short))?;
        Ok(attributes.assume_init())
    }
}

fn c_string(text: &OsStr) -> io::Result<CString> {
    CString::new(text.as_bytes())
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, "it contains a NUL character"))
}

fn pointers(strings: &[CString]) -> Vec<*mut libc::c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

fn check(errno: i32) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}
