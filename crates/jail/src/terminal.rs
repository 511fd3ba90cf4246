//! Opens pseudo-terminals for commands that need one.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::pty::{self, OpenptFlags};

/// A new pseudo-terminal: the worker's end, and the path of the end that a program opens.
pub struct Pty {
    pub master: OwnedFd,
    pub slave: CString,
}

impl Pty {
    pub fn open() -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        Ok(Self { slave: pty::ptsname(&master, Vec::new())?, master })
    }

    pub(crate) fn path(&self) -> &Path {
        OsStr::from_bytes(self.slave.as_bytes()).as_ref()
    }
}
