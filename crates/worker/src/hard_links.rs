//! Gives the workspace its own copy of each file that it shares with a package cache of the user's.
//!
//! pnpm and uv install by making hard links. A write to such a file would also change the cache, and every other
//! project that uses it. So before a call that can write, [`HardLinks`] checks whether an installer has changed one
//! of those folders, and then replaces each linked file there with a copy.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// In the private home. It spares the next start a walk of folders that have not changed. The agent can write
/// it, but cannot foretell the change time that the user's next install will give a folder.
const RECORD: &str = ".cache/toolgate-copied";

pub(crate) struct HardLinks {
    root: PathBuf,
    patterns: Vec<String>,
    record: Option<PathBuf>,
    /// The folders as they were when they last had no links.
    checked: Mutex<Option<String>>,
}

impl HardLinks {
    pub(crate) fn new(root: &Path, patterns: &[String], home: Option<&OsStr>) -> Self {
        let record = home.map(|home| Path::new(home).join(RECORD));
        Self { root: root.into(), patterns: patterns.into(), record, checked: Mutex::default() }
    }

    /// Takes a few system calls, and never waits.
    pub(crate) fn may_exist(&self) -> bool {
        let now = describe(&self.folders());
        !now.is_empty() && self.checked.try_lock().is_none_or(|checked| *checked != Some(now))
    }

    pub(crate) fn replace_with_copies(&self) -> io::Result<()> {
        let (mut checked, folders) = (self.checked.lock(), self.folders());
        let record = self.record.as_ref().filter(|record| checked.is_none() && record.is_file());
        let known = record.and_then(|record| {
            io::read_to_string(io::Read::take(File::open(record).ok()?, 4096)).ok()
        });
        let mut now = describe(&folders);
        if known.as_ref().or(checked.as_ref()) != Some(&now) {
            let entries = folders.iter().flat_map(|folder| {
                ignore::WalkBuilder::new(folder).standard_filters(false).build()
            });
            for entry in entries
                .flatten()
                .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
            {
                copy_if_linked(entry.path()).map_err(|cause| {
                    io::Error::other(format!("{}: {cause}", entry.path().display()))
                })?;
            }
            now = describe(&folders);
            if let Some((record, around)) =
                self.record.as_ref().and_then(|record| Some((record, record.parent()?)))
            {
                // Removing it first keeps a FIFO there from being opened.
                let _ = (fs::create_dir_all(around), fs::remove_file(record));
                let _ = File::create_new(record)
                    .and_then(|mut file| io::Write::write_all(&mut file, now.as_bytes()));
            }
        }
        *checked = Some(now);
        Ok(())
    }

    fn folders(&self) -> Vec<PathBuf> {
        let expand = |pattern: &String| match pattern.split_once("/*/") {
            Some((before, after)) => {
                let entries = fs::read_dir(self.root.join(before)).into_iter().flatten().flatten();
                entries.map(|entry| entry.path().join(after)).collect()
            }
            None => vec![self.root.join(pattern)],
        };
        self.patterns.iter().flat_map(expand).collect()
    }
}

/// An installer adds or replaces an entry of such a folder, which gives the folder a new change time.
fn describe(folders: &[PathBuf]) -> String {
    let found = folders.iter().filter_map(|folder| folder.metadata().ok());
    found.map(|it| format!("{} {} {}\n", it.ino(), it.ctime(), it.ctime_nsec())).collect()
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
