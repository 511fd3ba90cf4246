//! Tracks the git state of a linked worktree, which lies outside the tracked folder.
//!
//! A [`Worktree`] reports changes to the worktree's HEAD, index and merge state, and to the branch that
//! HEAD names before or after the change. Git checks a branch out in only one worktree, so what the user
//! does in another worktree is never reported.
//!
//! The changes have paths under `.git/`, as they would in the main worktree. No real file has such a path,
//! because `.git` is a file here. A branch appears as a file even if git has packed it. The state is kept
//! only in memory, so the changes of a call that a crash cuts off are not found.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use toolgate_protocol::git::symbolic_target;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Content, Node, PIECE_SIZE, Report, Seen};

use super::{Reporter, beneath};
use crate::repository::{self, Link};

const PREFIX: &[u8] = b".git/";
const OWN_FILES: [&str; 8] = [
    "HEAD",
    "index",
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "REVERT_HEAD",
];

/// Contents, by their paths in the shared git folder.
type Files = BTreeMap<Relative, Vec<u8>>;
/// A file's inode, size, and time of last change.
type Stamp = (u64, u64, i64, i64);

pub(super) struct Worktree {
    link: Link,
    max_file_size: u64,
    /// The worktree's own files, and every branch, since a call may check out any branch. `None` before
    /// the first scan, and after a scan that could not read them.
    files: Option<Files>,
    stamps: Vec<(Relative, Stamp)>,
}

impl Worktree {
    pub(super) fn find(root: &Path, max_file_size: u64) -> Option<Self> {
        Link::of(root).map(|link| Self { link, max_file_size, files: None, stamps: Vec::new() })
    }

    pub(super) fn is_current(&self) -> bool {
        self.stamps == self.stamps_now()
    }

    /// Scans. With `is_attributed`, reports each [`Change`].
    pub(super) fn update(&mut self, reporter: &Reporter, is_attributed: bool) -> io::Result<()> {
        let stamps = self.stamps_now();
        if stamps == self.stamps {
            return Ok(());
        }
        self.stamps = stamps;
        let (old, new) = (self.files.take(), self.read_files().ok());
        let Some(new) = new else { return Ok(()) };
        let is_attributed = is_attributed && old.is_some();
        let old = old.unwrap_or_default();

        let head = self.link.own.join(b"HEAD");
        let branches = [&old, &new].map(|files| symbolic_target(files.get(&head)?));
        let paths: BTreeSet<_> = self.own_files().chain(branches.into_iter().flatten()).collect();
        for path in paths.into_iter().filter(|path| old.get(path) != new.get(path)) {
            let (before, after) = (old.get(&path).filter(|_| is_attributed), new.get(&path));
            // No stored snapshot keeps these contents from being pruned, so the old ones are sent again.
            for piece in before.into_iter().chain(after).flat_map(|it| it.chunks(PIECE_SIZE)) {
                reporter.send(&Report::Piece(piece.to_vec().into()))?;
            }
            if is_attributed {
                let [before, after] = [before, after].map(|bytes| bytes.map(|bytes| node(bytes)));
                let path = Relative([PREFIX, &path.0].concat());
                reporter.send(&Report::Change(Change { path, before, after }))?;
            }
        }
        self.files = Some(new);
        Ok(())
    }

    /// Whether `path` stands for a file in the shared git folder.
    pub(super) fn has(path: &Relative) -> bool {
        path.0.starts_with(PREFIX)
    }

    /// `None` if the path is not one of this worktree's.
    pub(super) fn inspect(&self, path: &Relative) -> Option<Seen> {
        let path = inner(path)?;
        let node = self.files.as_ref().and_then(|files| files.get(&path)).map(|bytes| node(bytes));
        Some(Seen { node, children: 0, is_frozen: false })
    }

    /// Replaces or removes a file as git does, under the lock file that git honours.
    pub(super) fn put(&self, path: &Relative, content: Option<&[u8]>) -> io::Result<()> {
        let is_tracked = |path: &Relative| {
            path.0.starts_with(b"refs/heads/") || self.own_files().any(|own| own == *path)
        };
        let path = inner(path).filter(is_tracked).ok_or(io::ErrorKind::InvalidInput)?;
        let (folder, name) = path.split();
        let (parent, lock_name) = (self.create_folder(&folder)?, [name, b".lock"].concat());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut lock = match fs::openat(&parent, &lock_name, flags, Mode::from_raw_mode(0o666)) {
            Err(Errno::EXIST) => return Err(io::Error::other("git has it locked")),
            opened => File::from(opened?),
        };
        let mut replace = || {
            if self.read_files()?.get(&path) != self.files.as_ref().and_then(|old| old.get(&path)) {
                return Err(io::Error::other("it has just changed again"));
            }
            let Some(content) = content else {
                fs::unlinkat(&parent, name, AtFlags::empty())?;
                self.remove_reflog(&path);
                return Ok(fs::unlinkat(&parent, &lock_name, AtFlags::empty())?);
            };
            if let Ok(old) = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
                let _ = fchown(&lock, Some(old.st_uid), Some(old.st_gid));
                fs::fchmod(&lock, Mode::from_raw_mode(old.st_mode & 0o666))?;
            }
            lock.write_all(content)?;
            lock.sync_data()?;
            Ok(fs::renameat(&parent, &lock_name, &parent, name)?)
        };
        replace().inspect_err(|_| {
            let _ = fs::unlinkat(&parent, &lock_name, AtFlags::empty());
        })
    }

    fn remove_reflog(&self, path: &Relative) {
        let log = Relative(b"logs".into()).join(&path.0);
        let (folder, name) = log.split();
        let _ = beneath::folder(&self.link.common, &folder, |_, _| Ok(()))
            .and_then(|folder| fs::unlinkat(folder, name, AtFlags::empty()));
    }

    /// Git removes a folder of branches once the folder is empty.
    fn create_folder(&self, path: &Relative) -> io::Result<OwnedFd> {
        let open = |path: &Relative| beneath::folder(&self.link.common, path, |_, _| Ok(()));
        let mut reached = Relative::default();
        for name in path.parts() {
            let _ = fs::mkdirat(open(&reached)?, name, Mode::from_raw_mode(0o777));
            reached = reached.join(name);
        }
        Ok(open(path)?)
    }

    fn own_files(&self) -> impl Iterator<Item = Relative> {
        OWN_FILES.iter().map(|name| self.link.own.join(name.as_bytes()))
    }

    fn stamps_now(&self) -> Vec<(Relative, Stamp)> {
        let stamp = |path: Relative| {
            let found = self.link.common.join(path.as_path()).metadata().ok()?;
            Some((path, (found.ino(), found.len(), found.ctime(), found.ctime_nsec())))
        };
        let shared = repository::loose_branches(&self.link.common).into_iter();
        let paths = self.own_files().chain(shared).chain([Relative(b"packed-refs".into())]);
        paths.filter_map(stamp).collect()
    }

    fn read_files(&self) -> io::Result<Files> {
        let (common, mut files) = (&self.link.common, Files::new());
        for path in self.own_files().chain(repository::loose_branches(common)) {
            let content = repository::read_up_to(&common.join(path.as_path()), self.max_file_size)?;
            files.extend(content.map(|content| (path, content)));
        }
        // Git packs a branch before it removes the branch's file, so this order misses no branch.
        let packed = repository::packed_refs(common)?.into_iter();
        for (name, id) in packed.filter(|(name, _)| name.0.starts_with(b"refs/heads/")) {
            files.entry(name).or_insert_with(|| format!("{id}\n").into());
        }
        Ok(files)
    }
}

fn inner(path: &Relative) -> Option<Relative> {
    path.0.strip_prefix(PREFIX).map(|rest| Relative(rest.into()))
}

/// The mode is not tracked, because a packed branch has none.
fn node(bytes: &[u8]) -> Node {
    let pieces = bytes.chunks(PIECE_SIZE).map(|piece| blake3::hash(piece).into()).collect();
    Node::File { mode: 0o644, content: Content { size: bytes.len() as u64, pieces } }
}
