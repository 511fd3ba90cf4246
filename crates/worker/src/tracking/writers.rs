//! Finds the tracked files that some process holds open for writing.
//!
//! A write through `mmap` raises no inotify event until the file is closed, and often leaves the
//! file's times alone. So [`Writers`] has each scan check such files for as long as they stay open.
//! The *suspects* are the files that inotify has seen opened but not closed, and those that had just
//! been modified when the worker started.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Entry;

use super::beneath;
use crate::stamp::stamp;

/// A file that was modified this recently is a suspect, where inotify cannot say who has opened it.
pub(super) const RECENT: Duration = Duration::from_secs(600);
const MAX_RECENT: usize = 32;
const MAX_FILES: usize = 256;
/// How much each scan reads of files that may not have changed. Other open files are read only when
/// their times change.
const MAX_REREAD: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Writers {
    suspects: BTreeSet<Relative>,
    /// The files whose stamps cannot be trusted, and that each scan reads.
    reread: BTreeSet<Relative>,
}

impl Writers {
    pub(super) fn is_empty(&self) -> bool {
        self.suspects.is_empty()
    }

    pub(super) fn suspect(&mut self, paths: impl IntoIterator<Item = Relative>) {
        self.suspects.extend(paths);
    }

    /// `files` has each file's modification time.
    pub(super) fn suspect_newest(&mut self, mut files: Vec<(Duration, Relative)>) {
        files.sort_unstable_by_key(|&(modified, _)| modified);
        self.suspect(files.into_iter().rev().take(MAX_RECENT).map(|(_, path)| path));
    }

    pub(super) fn rereads(&self, path: &Relative) -> bool {
        self.reread.contains(path)
    }

    /// Drops the suspects that nobody is writing. Returns the files that this scan must read.
    pub(super) fn check<'a>(
        &mut self,
        root: &Path,
        entry: impl Fn(&Relative) -> Option<&'a Entry>,
    ) -> Vec<Relative> {
        let probe = |path: Relative| {
            let known = entry(&path).filter(|entry| entry.node.content().is_some())?;
            let file = beneath::file(root, &path)
                .ok()
                .filter(|it| toolgate_jail::has_writers(it.as_fd()) == Some(true))?;
            let stat = rustix::fs::fstat(file).ok()?;
            let has_changed = stamp(&stat, Duration::ZERO).content != known.stamp.content;
            Some((stat.st_size as u64, has_changed, path))
        };
        let mut open: Vec<_> =
            std::mem::take(&mut self.suspects).into_iter().filter_map(probe).collect();
        open.sort();
        self.reread.clear();
        let (mut total, mut wanted) = (0u64, Vec::new());
        for (size, has_changed, path) in open.into_iter().take(MAX_FILES) {
            total = total.saturating_add(size);
            if total <= MAX_REREAD {
                self.reread.insert(path.clone());
            }
            if total <= MAX_REREAD || has_changed {
                wanted.push(path.clone());
            }
            self.suspects.insert(path);
        }
        wanted
    }
}
