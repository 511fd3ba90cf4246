//! Gives the workspace its own copy of each file that it shares with a package cache of the user's.
//!
//! pnpm, uv, Bun and conda install by making hard links. A write to such a file would also change the cache, and every
//! other project that uses it. So before a call that can write, [`HardLinks`] asks the [`Finder`] for the installs that
//! the agent can write, and replaces each linked file with a copy in those that an installer has changed. It does the
//! same from time to time while commands run, because one command can last for hours.

mod installs;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, FileTimes};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use toolgate_jail::has_writers;
use toolgate_jail::process_tree::has_descendants;

use installs::{Finder, Install};

/// In the private home. It spares the next start a walk of folders that have not changed. The agent can write
/// it, but cannot foretell the change time that the user's next install will give a folder.
const RECORD: &str = ".cache/toolgate-copied";
const MAX_RECORD_SIZE: u64 = 1 << 20;

/// The first walk's own copies change a folder, and so may an installer that is still at work.
const MAX_WALKS: usize = 3;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_WAITS: u32 = 4;

pub(crate) struct HardLinks {
    record: Option<PathBuf>,
    periodic_check: Once,
    /// `None` if the workspace can have no such links.
    state: Option<Mutex<State>>,
}

struct State {
    finder: Finder,
    /// The versions in which installs had no links.
    checked: Option<BTreeSet<String>>,
}

impl HardLinks {
    pub(crate) fn new(roots: &[PathBuf], home: Option<&OsStr>) -> Self {
        let state = || State { finder: Finder::new(roots.into()), checked: None }.into();
        Self {
            record: home.map(|home| Path::new(home).join(RECORD)),
            periodic_check: Once::new(),
            state: (!roots.is_empty()).then(state),
        }
    }

    /// Call this before each call that can write.
    pub(crate) async fn replace(self: &Arc<Self>) -> io::Result<()> {
        if !self.may_exist() {
            return Ok(());
        }
        self.periodic_check.call_once(|| drop(tokio::spawn(self.clone().check_periodically())));
        let links = self.clone();
        spawn_blocking(move || links.replace_with_copies()).await?
    }

    async fn check_periodically(self: Arc<Self>) {
        let (mut earlier, mut waits) = (BTreeSet::new(), 0);
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if !has_descendants() || !self.may_exist() {
                continue;
            }
            let links = self.clone();
            let checking = spawn_blocking(move || {
                let versions = links.versions();
                // An installer that is still at work is left alone, but a command must not be able to put the copies off.
                // A failure is reported by the next call.
                let is_due = versions == earlier || waits == MAX_WAITS;
                if is_due {
                    let _ = links.replace_with_copies();
                }
                (versions, if is_due { 0 } else { waits + 1 })
            });
            (earlier, waits) = checking.await.unwrap_or_default();
        }
    }

    fn versions(&self) -> BTreeSet<String> {
        let Some(mut state) = self.state.as_ref().map(Mutex::lock) else { return BTreeSet::new() };
        state.finder.update();
        state.finder.installs().map(|install| install.version).collect()
    }

    /// Takes a few system calls, and never waits.
    fn may_exist(&self) -> bool {
        let Some(state) = &self.state else { return false };
        state.try_lock().is_none_or(|state| {
            let is_checked = |Install { version, .. }| {
                state.checked.as_ref().is_some_and(|checked| checked.contains(&version))
            };
            !state.finder.is_current() || !state.finder.installs().all(is_checked)
        })
    }

    fn replace_with_copies(&self) -> io::Result<()> {
        let Some(mut state) = self.state.as_ref().map(Mutex::lock) else { return Ok(()) };
        let State { finder, checked } = &mut *state;
        finder.update();
        let checked = checked.get_or_insert_with(|| self.read_record().unwrap_or_default());
        let (mut walked, mut is_whole) = (checked.clone(), true);
        for walks in 0..MAX_WALKS {
            let installs = Vec::from_iter(finder.installs());
            let changed = installs.iter().filter(|install| !walked.contains(&install.version));
            let is_done = changed.clone().next().is_none();
            for path in changed.flat_map(Install::contents) {
                is_whole &= copy_all_linked(&path)?;
            }
            walked = installs.into_iter().map(|install| install.version).collect();
            if is_done && is_whole {
                if walks > 0 {
                    self.write_record(&walked);
                }
                *checked = walked;
                break;
            }
        }
        // If an installer is still at work, or a linked file is open, nothing is recorded, and the next call walks again.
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

/// Returns whether no link is left.
fn copy_all_linked(top: &Path) -> io::Result<bool> {
    let mut walk = ignore::WalkBuilder::new(top);
    // A local clone's objects are hard links too, and git never changes one.
    walk.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
    let mut files =
        walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    files.try_fold(true, |is_whole, file| {
        let path = file.path();
        let Some(found) = path.symlink_metadata().ok().filter(|found| found.nlink() > 1) else {
            return Ok(is_whole);
        };
        // A copy would not stop a process that has the file open, and would lose what that process writes.
        if File::open(path).is_ok_and(|file| has_writers(file.as_fd()) == Some(true)) {
            return Ok(false);
        }
        replace_with_copy(path, &found)
            .map_err(|cause| io::Error::other(format!("{}: {cause}", path.display())))?;
        Ok(is_whole)
    })
}

fn replace_with_copy(path: &Path, found: &fs::Metadata) -> io::Result<()> {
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
