//! The facts about this process and this machine that a plan depends on.
//!
//! The planner reads them from a [`Machine`] and never from the process, so a test can plan for any user,
//! home and environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};

use crate::base::{paths, state};
use crate::store::activity;

pub(crate) struct Machine {
    pub(super) variables: BTreeMap<OsString, OsString>,
    /// Where relative paths start.
    pub(super) folder: PathBuf,
    pub(super) home: Option<PathBuf>,
    pub(super) user: u32,
    pub(super) group: u32,
    pub(super) config_folder: Option<PathBuf>,
    pub(super) state_root: PathBuf,
    /// Where the worker's program is installed.
    pub(super) worker: PathBuf,
    /// A random number, to name what must differ from runtime to runtime.
    pub(super) nonce: u64,
    /// In nanoseconds since 1970.
    pub(super) now: i64,
}

impl Machine {
    pub(crate) fn current(state_root: PathBuf, worker: PathBuf) -> Self {
        Self {
            variables: std::env::vars_os().collect(),
            // If the current folder has been deleted, only a relative path should fail.
            folder: std::env::current_dir().unwrap_or_else(|_| ".".into()),
            home: paths::home(),
            user: geteuid().as_raw(),
            group: getegid().as_raw(),
            config_folder: state::config_folder(),
            state_root,
            worker,
            nonce: fastrand::u64(..),
            now: activity::file_time(),
        }
    }

    pub(super) fn variable(&self, name: &str) -> Option<OsString> {
        self.variables.get(std::ffi::OsStr::new(name)).cloned()
    }

    pub(super) fn is_root(&self) -> bool {
        self.user == 0
    }

    /// Expands a leading `~`.
    pub(super) fn in_home(&self, path: &Path) -> PathBuf {
        paths::expand_home(path, self.home.as_deref())
    }

    /// Makes a path that the user typed absolute, without following its links.
    pub(super) fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        if path.as_os_str().is_empty() {
            return Err(io::ErrorKind::NotFound.into());
        }
        std::path::absolute(self.folder.join(self.in_home(path)))
    }

    pub(super) fn holds_home(&self, folder: &Path) -> bool {
        paths::holds_home(folder, self.home.as_deref())
    }
}
