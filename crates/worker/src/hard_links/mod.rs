//! Gives the workspace its own copy of each file that it shares with a package cache of the user's.
//!
//! pnpm and uv install by making hard links. A write to such a file would also change the cache, and every other
//! project that uses it. So before a call that can write, [`HardLinks`] asks the [`Finder`] for the workspace's
//! installs, and replaces each linked file with a copy in those that an installer has changed.

mod installs;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use toolgate_protocol::plan::InstallSearch;

use installs::{Finder, Install};

/// In the private home. It spares the next start a walk of folders that have not changed. The agent can write
/// it, but cannot foretell the change time that the user's next install will give a folder.
const RECORD: &str = ".cache/toolgate-copied";
const MAX_RECORD_SIZE: u64 = 1 << 20;

/// The first walk's own copies change a folder, and so may an installer that is still at work.
const MAX_WALKS: usize = 3;

pub(crate) struct HardLinks {
    record: Option<PathBuf>,
    /// `None` if the workspace can have no such links.
    state: Option<Mutex<State>>,
}

struct State {
    finder: Finder,
    /// The versions in which installs had no links.
    checked: Option<BTreeSet<String>>,
}

impl HardLinks {
    pub(crate) fn new(root: &Path, search: Option<InstallSearch>, home: Option<&OsStr>) -> Self {
        let state = search.map(|search| State { finder: Finder::new(root, search), checked: None });
        Self { record: home.map(|home| Path::new(home).join(RECORD)), state: state.map(Mutex::new) }
    }

    /// Takes a few system calls, and never waits.
    pub(crate) fn may_exist(&self) -> bool {
        let Some(state) = &self.state else { return false };
        state.try_lock().is_none_or(|state| {
            let is_checked = |Install { version, .. }| {
                state.checked.as_ref().is_some_and(|checked| checked.contains(&version))
            };
            !state.finder.is_current() || !state.finder.installs().all(is_checked)
        })
    }

    pub(crate) fn replace_with_copies(&self) -> io::Result<()> {
        let Some(mut state) = self.state.as_ref().map(Mutex::lock) else { return Ok(()) };
        let State { finder, checked } = &mut *state;
        finder.update();
        let checked = checked.get_or_insert_with(|| self.read_record().unwrap_or_default());
        let mut walked = checked.clone();
        for walks in 0..MAX_WALKS {
            let installs = Vec::from_iter(finder.installs());
            let changed = installs.iter().filter(|install| !walked.contains(&install.version));
            let is_done = changed.clone().next().is_none();
            changed.flat_map(Install::contents).try_for_each(|path| copy_all_linked(&path))?;
            walked = installs.into_iter().map(|install| install.version).collect();
            if is_done {
                if walks > 0 {
                    self.write_record(&walked);
                }
                *checked = walked;
                break;
            }
        }
        // If an installer is still at work, nothing is recorded, and the next call walks again.
        Ok(())
    }

    fn read_record(&self) -> Option<BTreeSet<String>> {
        let record = self.record.as_ref().filter(|record| record.is_file())?;
        let text = io::read_to_string(File::open(record).ok()?.take(MAX_RECORD_SIZE)).ok()?;
        Some(text.lines().map(Into::into).collect())
    }

    fn write_record(&self, versions: &BTreeSet<String>) -> Option<()> {
        let record = self.record.as_ref()?;
        // Removing it first keeps a FIFO there from being opened.
        let _ = (fs::create_dir_all(record.parent()?), fs::remove_file(record));
        let text = String::from_iter(versions.iter().map(|version| format!("{version}\n")));
        File::create_new(record).ok()?.write_all(text.as_bytes()).ok()
    }
}

fn copy_all_linked(top: &Path) -> io::Result<()> {
    let mut walk = ignore::WalkBuilder::new(top);
    // A local clone's objects are hard links too, and git never changes one.
    walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
    let entries = walk.build().flatten();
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
