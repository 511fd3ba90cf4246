//! Gives the workspace its own copy of each file that it shares with a package cache of the user's.
//!
//! pnpm and uv install by making hard links. A write to such a file would also change the cache, and every other
//! project that uses it. So before a call that can write, [`HardLinks`] checks whether an installer has changed one
//! of those folders, and then replaces each linked file there with a copy.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

/// In the private home. It spares the next start a walk of folders that have not changed. The agent can write
/// it, but cannot foretell the change time that the user's next install will give a folder.
const RECORD: &str = ".cache/toolgate-copied";

/// The first walk's own copies change a folder, and so may an installer that is still at work.
const MAX_WALKS: usize = 3;

pub(crate) struct HardLinks {
    root: PathBuf,
    patterns: Vec<String>,
    /// The workspace, and each of its direct subfolders that had such a folder at the first call.
    projects: OnceLock<Vec<PathBuf>>,
    record: Option<PathBuf>,
    /// The folders as they were when they last had no links.
    checked: Mutex<Option<String>>,
}

/// A folder such as `.venv`.
struct Install {
    top: PathBuf,
    /// Of the folder in it where an installer adds or replaces an entry, which gives that a new change time.
    state: String,
}

impl HardLinks {
    pub(crate) fn new(root: &Path, patterns: &[String], home: Option<&OsStr>) -> Self {
        let record = home.map(|home| Path::new(home).join(RECORD));
        Self {
            root: root.into(),
            patterns: patterns.into(),
            projects: OnceLock::new(),
            record,
            checked: Mutex::default(),
        }
    }

    /// Takes a few system calls, and never waits.
    pub(crate) fn may_exist(&self) -> bool {
        let now = describe(&self.installs());
        !now.is_empty() && self.checked.try_lock().is_none_or(|checked| *checked != Some(now))
    }

    pub(crate) fn replace_with_copies(&self) -> io::Result<()> {
        let mut checked = self.checked.lock();
        let mut walked = checked.clone().or_else(|| self.read_record());
        for walks in 0..MAX_WALKS {
            let installs = self.installs();
            let now = describe(&installs);
            if walked.as_ref() == Some(&now) {
                if walks > 0 {
                    self.write_record(&now);
                }
                *checked = walked;
                return Ok(());
            }
            installs.iter().try_for_each(|install| copy_all_linked(&install.top))?;
            walked = Some(now);
        }
        // An installer is still at work, so the next call walks again.
        Ok(())
    }

    fn read_record(&self) -> Option<String> {
        let record = self.record.as_ref().filter(|record| record.is_file())?;
        io::read_to_string(File::open(record).ok()?.take(4096)).ok()
    }

    fn write_record(&self, state: &str) -> Option<()> {
        let record = self.record.as_ref()?;
        // Removing it first keeps a FIFO there from being opened.
        let _ = (fs::create_dir_all(record.parent()?), fs::remove_file(record));
        File::create_new(record).ok()?.write_all(state.as_bytes()).ok()
    }

    fn installs(&self) -> Vec<Install> {
        if self.patterns.is_empty() {
            return Vec::new();
        }
        let projects = self.projects.get_or_init(|| {
            let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let folders = folders
                .map(|entry| entry.path())
                .filter(|folder| !self.installs_in(folder).is_empty());
            let mut all = Vec::from_iter(folders.chain([self.root.clone()]));
            all.sort();
            all
        });
        projects.iter().flat_map(|project| self.installs_in(project)).collect()
    }

    fn installs_in(&self, project: &Path) -> Vec<Install> {
        let mut all = Vec::new();
        for pattern in &self.patterns {
            let watched = match pattern.split_once("/*/") {
                Some((before, after)) => {
                    let entries =
                        fs::read_dir(project.join(before)).into_iter().flatten().flatten();
                    entries.map(|entry| entry.path().join(after)).collect()
                }
                None => vec![project.join(pattern)],
            };
            all.extend(watched.iter().filter_map(|folder| folder.metadata().ok()).map(|found| {
                Install {
                    top: project.join(pattern.split('/').next().unwrap_or_default()),
                    state: format!("{} {} {}\n", found.ino(), found.ctime(), found.ctime_nsec()),
                }
            }));
        }
        all
    }
}

fn describe(installs: &[Install]) -> String {
    installs.iter().map(|install| &*install.state).collect()
}

fn copy_all_linked(top: &Path) -> io::Result<()> {
    let entries = ignore::WalkBuilder::new(top).standard_filters(false).build().flatten();
    entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())).try_for_each(
        |file| {
            copy_if_linked(file.path())
                .map_err(|cause| io::Error::other(format!("{}: {cause}", file.path().display())))
        },
    )
}

fn copy_if_linked(path: &Path) -> io::Result<()> {
    let Some(found) = path.symlink_metadata().ok().filter(|found| found.nlink() > 1) else {
        return Ok(());
    };
    let temporary = path.with_file_name(".toolgate-copy");
    let _ = fs::remove_file(&temporary);
    let copy = || {
        let mut file = File::create_new(&temporary)?;
        io::copy(&mut File::open(path)?, &mut file)?;
        file.set_permissions(found.permissions())?;
        // Python would compile a module again if its time changed.
        file.set_times(FileTimes::new().set_modified(found.modified()?))?;
        fs::rename(&temporary, path)
    };
    copy().or_else(|cause| {
        let _ = fs::remove_file(&temporary);
        // The agent cannot write a file that is on a read-only mount or that another user owns.
        let is_safe = cause.kind() == io::ErrorKind::ReadOnlyFilesystem
            || (found.uid() != rustix::process::geteuid().as_raw()
                && File::options().append(true).open(path).is_err());
        if is_safe { Ok(()) } else { Err(cause) }
    })
}
