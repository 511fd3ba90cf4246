//! Compares one folder with its listing in the snapshot.
//!
//! An [`Examiner`] takes a [`Visit`], which says what to check, and returns [`Findings`]. It reads
//! no file's content. The scan applies the findings afterwards, so several folders can be examined in
//! parallel.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, Access, AtFlags, FileType, RawDir, Stat};
use rustix::io::Errno;
use rustix::process::geteuid;
use serde_bytes::{ByteBuf, Bytes};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{
    Amendments, Entry, Listing, MAX_ENTRIES, Node, Omission, Question, Stamp,
};

use super::copy::Unread;
use super::ignores::{self, Scope, Verdict};
use super::links::Link;
use super::scan::Context;
use super::tree::Tree;
use super::{beneath, writers};
use crate::stamp::stamp;

/// Deeper folders are left out, so that every full path stays within the kernel's limit.
const MAX_PATH_SIZE: usize = 3000;
/// The limit on entries in one folder, so that its listing fits in one message.
const MAX_CHILDREN: usize = 100_000;

#[derive(Default)]
pub(super) struct Visit {
    /// The entries that are checked even if their stamps are unchanged.
    pub(super) names: BTreeSet<ByteBuf>,
    /// Whether to check only `names`, and skip the folder's other entries.
    pub(super) is_partial: bool,
    /// Whether differences only update the snapshot, and are not reported as changes.
    pub(super) is_quiet: bool,
    /// Whether the subfolders that are already in the snapshot are judged by the ignore rules again.
    pub(super) has_new_rules: bool,
    /// The ignore rules that the folder inherits, if the parent's visit has worked them out.
    pub(super) scope: Option<Scope>,
    /// The folder's parent, if that is still open.
    pub(super) parent: Option<Arc<OwnedFd>>,
}

#[derive(Default)]
pub(super) struct Findings {
    /// The entries that differ from the snapshot, except for those in `unread`.
    pub(super) entries: Amendments,
    pub(super) unread: Vec<Unread>,
    pub(super) subfolders: Vec<(Relative, Visit)>,
    pub(super) links: Vec<Link>,
    /// The files that may still be open for writing, each with its modification time.
    pub(super) recent: Vec<(Duration, Relative)>,
    /// The folder itself, open.
    pub(super) handle: Option<OwnedFd>,
}

pub(super) struct Examiner<'a, 'b> {
    tree: &'a Tree,
    context: Context<'a, 'b>,
    now: Duration,
    /// How many entries the snapshot will have.
    count: AtomicUsize,
}

/// One entry of a folder: its `stat` now, and its entry in the snapshot.
struct Item<'a> {
    parent: &'a OwnedFd,
    path: Relative,
    stat: Stat,
    old: Option<&'a Entry>,
}

impl<'a, 'b> Examiner<'a, 'b> {
    /// `pending` counts the new files that the scan has found, but not yet added to `tree`.
    pub(super) fn new(tree: &'a Tree, context: Context<'a, 'b>, pending: usize) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { tree, context, now, count: (tree.count + pending).into() }
    }

    pub(super) fn visit(&self, folder: &Relative, visit: &Visit) -> io::Result<Findings> {
        let (known, mut found) = (&self.tree.folders[folder], Findings::default());
        let parent = match self.open(folder, visit) {
            Ok(parent) => parent,
            Err(Errno::NOENT) if folder.0.is_empty() => {
                found.entries.extend(known.keys().map(|name| (name.clone(), None)));
                return Ok(found);
            }
            // An inaccessible folder keeps its listing in the snapshot. A folder that was removed
            // gets an inotify event of its own.
            Err(_) => return Ok(found),
        };
        let mut names = match visit.is_partial {
            true => visit.names.iter().cloned().collect(),
            false => all_names(&parent, known, visit),
        };
        // A separate sandbox's diff follows the rules as they are now, whoever wrote them.
        let obeys_rules = visit.is_quiet || self.tree.has_baseline;
        let rules_differ = self.refresh_rules(folder, &parent, &names, visit)? && obeys_rules;
        if rules_differ && visit.is_partial {
            names = all_names(&parent, known, visit);
        }

        let (mut folders, mut room) = (Vec::new(), MAX_CHILDREN.saturating_sub(known.len()));
        let shared = Arc::new(folder.clone());
        for name in names {
            let old = known.get(&name);
            let stat = match fs::statat(&parent, &name[..], AtFlags::SYMLINK_NOFOLLOW) {
                Ok(_) if old.is_none() && room == 0 => continue,
                Ok(stat) => stat,
                Err(cause) => {
                    found
                        .entries
                        .extend(old.filter(|_| cause == Errno::NOENT).map(|_| (name, None)));
                    continue;
                }
            };
            if old.is_none() {
                room -= 1;
                self.count.fetch_add(1, Relaxed);
            }
            let item = || Item { parent: &parent, path: folder.join(&name), stat, old };
            if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
                folders.push(item());
                continue;
            }
            let stamp = stamp(&stat, self.now);
            let is_changed =
                visit.names.contains(&name) || old.is_none_or(|old| self.must_read(old, stamp));
            if is_changed {
                self.leaf(item(), stamp, visit, &mut found);
            }
            let modified = Duration::new(stat.st_mtime as u64, stat.st_mtime_nsec as u32);
            let is_unwatched = self.context.is_first || (is_changed && self.tree.watch.is_none());
            if is_unwatched && self.now.abs_diff(modified) < writers::RECENT {
                found.recent.push((modified, folder.join(&name)));
            }
            if self.tree.watch.is_some() {
                let (inode, is_shared) = (stat.st_ino, stat.st_nlink > 1);
                found.links.push(Link { inode, folder: shared.clone(), name, is_shared });
            }
        }

        if !folders.is_empty() {
            let device = fs::fstat(&parent)?.st_dev;
            let has_new_rules = visit.has_new_rules || rules_differ;
            let scope = LazyCell::new(|| self.tree.ignores.scope(folder, visit.scope.as_ref()));
            for item in folders {
                let was = item.old.map(|old| &old.node);
                let is_settled = was.is_some_and(is_settled_folder) && !has_new_rules;
                let verdict = (!is_settled).then(|| self.tree.ignores.judge(&scope, &item.path));
                let why = self.why_not_enter(&item, device, verdict, visit.is_quiet)?;
                let is_wanted = self.tree.demanded.is_none()
                    || has_new_rules
                    || !was.is_some_and(Node::is_folder);
                if why.is_none() && is_wanted {
                    let inner = Visit {
                        is_quiet: visit.is_quiet
                            || was.and_then(Node::omission) == Some(Omission::Unreadable),
                        has_new_rules,
                        scope: verdict.map(|verdict| scope.beneath(verdict)),
                        ..Visit::default()
                    };
                    found.subfolders.push((item.path.clone(), inner));
                }
                let entered = Node::Folder { mode: item.mode() };
                let node = why.map_or(entered, |why| Node::LeftOut { why, version: 0 });
                item.note(Entry { node, stamp: Stamp::default() }, &mut found);
            }
        }
        Ok(Findings { handle: Some(parent), ..found })
    }

    fn open(&self, folder: &Relative, visit: &Visit) -> rustix::io::Result<OwnedFd> {
        let Tree { root, locked, watch, has_predecessor, .. } = self.tree;
        // A folder that the user has locked is left alone.
        let may_unlock = !visit.is_quiet || *has_predecessor;
        let is_news = || visit.is_partial || !locked.is_untouched(root, folder);
        let found = match &visit.parent {
            Some(parent) => beneath::subfolder(parent, folder.split().1),
            None => beneath::open(root, folder, beneath::PATH_ONLY),
        };
        let opened = match found.and_then(beneath::readable) {
            Err(Errno::ACCESS) if may_unlock && is_news() => locked.unlock(root, folder),
            opened => opened,
        };
        if let Some(watch) = watch.as_ref().filter(|_| !visit.is_partial) {
            // Watch the folder before listing it, so that a change in between is not missed.
            watch.add(root, folder, opened.as_ref().ok());
        }
        opened
    }

    /// Reads the folder's ignore rules if `names` may include them. Returns whether they have changed.
    fn refresh_rules(
        &self,
        folder: &Relative,
        parent: &OwnedFd,
        names: &[ByteBuf],
        visit: &Visit,
    ) -> io::Result<bool> {
        let Tree { ignores, watch, folders, .. } = self.tree;
        let is_named = |wanted: &[u8]| names.binary_search_by(|name| name[..].cmp(wanted)).is_ok();
        if !is_named(ignores::FILE)
            && !is_named(b".git")
            && (visit.is_partial || !ignores.has_rules_in(folder))
        {
            return Ok(false);
        }
        let has_changed = ignores.refresh(folder, watch.as_ref(), self.context)?;
        // The stored rules are already new if another runtime in this workspace saw the change first.
        let old = folders[folder].get(Bytes::new(ignores::FILE)).map(|old| old.stamp.content);
        let now = fs::statat(parent, ignores::FILE, AtFlags::SYMLINK_NOFOLLOW);
        Ok(has_changed || old != now.ok().map(|stat| stamp(&stat, self.now).content))
    }

    fn must_read(&self, old: &Entry, stamp: Stamp) -> bool {
        let lacks_copy = || match &old.node {
            Node::File { content, .. } => {
                content.pieces.iter().any(|hash| self.tree.damaged.contains(hash))
            }
            other => other.omission() == Some(Omission::NoRoom),
        };
        stamp.status.is_none() || old.stamp != stamp || (self.context.is_first && lacks_copy())
    }

    /// `verdict` is `None` for a folder that stays tracked, or stays left out, whatever the rules say.
    fn why_not_enter(
        &self,
        item: &Item,
        device: u64,
        verdict: Option<Verdict>,
        is_quiet: bool,
    ) -> io::Result<Option<Omission>> {
        let is_foreign = item.stat.st_dev != device;
        if let Some(why) = self.why_not_open(item, is_foreign) {
            return Ok(Some(why));
        }
        let was = item.old.map(|old| &old.node);
        // An agent can take a folder's files out of git's index, or lock the folder. Neither may
        // untrack the folder for a start with other settings.
        let is_inherited = || match self.tree.has_predecessor {
            true => self.context.reporter.ask(Question::IsInPredecessor(item.path.clone())),
            false => Ok(false),
        };
        let is_in_baseline = || match self.tree.has_baseline {
            true => self.context.reporter.ask(Question::IsInBaseline(item.path.clone())),
            false => Ok(false),
        };
        let is_ignored = match verdict {
            _ if is_foreign => return Ok(Some(Omission::Mounted)),
            None => return Ok(was.and_then(Node::omission)),
            Some(Verdict::Kept) => false,
            Some(_) if self.tree.ignores.is_tracked_by_git(&item.path) => false,
            Some(_) if was.is_none() && self.tree.is_seeding() => false,
            Some(_) if is_in_baseline()? => false,
            Some(Verdict::Ignored) => !is_inherited()?,
            // An agent's rule holds only for a folder that a call makes where none was tracked.
            Some(Verdict::IgnoredByAgent) if is_quiet => {
                was.and_then(Node::omission) == Some(Omission::Ignored)
            }
            Some(Verdict::IgnoredByAgent) => {
                !self.context.reporter.ask::<bool>(Question::WasTracked(item.path.clone()))?
            }
        };
        let access = Access::READ_OK | Access::EXEC_OK;
        let can_list = || fs::accessat(item.parent, item.name(), access, AtFlags::empty()).is_ok();
        Ok(match () {
            () if is_ignored => Some(Omission::Ignored),
            () if was.is_some_and(Node::is_folder) => None,
            () if item.path.0.len() > MAX_PATH_SIZE => Some(Omission::TooDeep),
            () if self.count.load(Relaxed) > MAX_ENTRIES => Some(Omission::NoRoom),
            () if can_list() || (item.stat.st_uid == geteuid().as_raw() && is_inherited()?) => None,
            () => Some(Omission::Unreadable),
        })
    }

    /// Checks the mask rules as well as the masks, because the kernel drops a mask when the host
    /// replaces the file under it.
    fn why_not_open(&self, item: &Item, may_be_mask: bool) -> Option<Omission> {
        let path = self.tree.root.join(item.path.as_path());
        if self.tree.hidden.iter().any(|rule| rule.names(&path))
            || (may_be_mask && toolgate_jail::is_hidden(&path))
        {
            return Some(Omission::Hidden);
        }
        self.tree.skipped.contains(&path).then_some(Omission::Mounted)
    }

    fn leaf(&self, item: Item, mut stamp: Stamp, visit: &Visit, found: &mut Findings) {
        let kind = FileType::from_raw_mode(item.stat.st_mode);
        let without_copy = |why| Node::LeftOut { why, version: stamp.content };
        let size = item.stat.st_size as u64;
        let may_be_mask = size == 0 && item.stat.st_mode & 0o222 == 0;
        let node = match (kind, self.why_not_open(&item, may_be_mask)) {
            (_, Some(why)) => Node::LeftOut { why, version: 0 },
            (FileType::Symlink, _) => fs::readlinkat(item.parent, item.name(), Vec::new())
                .map_or(without_copy(Omission::Unreadable), |target| Node::Link {
                    target: target.into_bytes().into(),
                }),
            (FileType::RegularFile, _) if size > self.tree.max_file_size => {
                without_copy(Omission::TooLarge)
            }
            (FileType::RegularFile, _) => {
                // Getting a copy at last is no change to the file.
                let had_no_room =
                    item.old.is_some_and(|old| old.node == without_copy(Omission::NoRoom));
                stamp.status.take_if(|_| self.tree.writers.rereads(&item.path));
                return found.unread.push(Unread {
                    size,
                    mode: item.mode(),
                    stamp,
                    shared_inode: (item.stat.st_nlink > 1).then_some(item.stat.st_ino),
                    is_quiet: visit.is_quiet || had_no_room,
                    has_room: true,
                    path: item.path,
                });
            }
            _ => Node::LeftOut { why: Omission::Special, version: 0 },
        };
        item.note(Entry { node, stamp }, found);
    }
}

impl Item<'_> {
    fn name(&self) -> &[u8] {
        self.path.split().1
    }

    fn mode(&self) -> u32 {
        self.stat.st_mode & 0o7777
    }

    fn note(&self, entry: Entry, found: &mut Findings) {
        if self.old != Some(&entry) {
            found.entries.push((self.name().to_vec().into(), Some(entry)));
        }
    }
}

/// Whether this is a folder that only new ignore rules can bring into the snapshot, or take out.
fn is_settled_folder(node: &Node) -> bool {
    matches!(
        node,
        Node::Folder { .. }
            | Node::LeftOut { why: Omission::Ignored | Omission::NoRoom, version: 0 }
    )
}

/// The names on disk, in the snapshot and in the visit, sorted.
fn all_names(folder: &OwnedFd, known: &Listing, visit: &Visit) -> Vec<ByteBuf> {
    let mut names = list(folder);
    names.retain(|name| !known.contains_key(name));
    names.truncate(MAX_CHILDREN);
    names.extend(known.keys().chain(&visit.names).cloned());
    names.sort();
    names.dedup();
    names
}

/// The names in a newly opened folder, as far as they can be read.
pub(super) fn list(folder: &OwnedFd) -> Vec<ByteBuf> {
    let (mut buffer, mut names) = ([MaybeUninit::uninit(); 16 << 10], Vec::new());
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name().to_bytes();
        names.extend((!matches!(name, b"." | b"..")).then(|| ByteBuf::from(name)));
    }
    names
}
