//! Compares one folder with its listing in the snapshot, and sends the file content that is new.
//!
//! An [`Examiner`] takes a [`Visit`], which says what to check, and returns [`Findings`]. The
//! [`Tree`] applies the findings afterwards, so several folders can be examined in parallel.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, Access, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde_bytes::ByteBuf;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{
    Content, Entry, MAX_ENTRIES, Node, Omission, PIECE_SIZE, Report, Stamp,
};

use super::ignores::{self, Ignores};
use super::tree::{Tree, size_of};
use super::{Reporter, beneath};

/// Deeper folders are left out, so that every full path stays within the kernel's limit.
const MAX_PATH_SIZE: usize = 3000;
/// The limit on entries in one folder, so that its listing fits in one message.
const MAX_CHILDREN: usize = 100_000;
/// The assumed resolution of file times: `TICK` if a time has a fraction of a second, and
/// `COARSE_TICK` if it has none.
const TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Visit {
    /// The entries that an inotify event has named. They are read even if their stamps are
    /// unchanged.
    pub(super) names: BTreeSet<ByteBuf>,
    /// Whether to check only `names`, and skip the folder's other entries.
    pub(super) is_partial: bool,
    /// Whether differences only update the snapshot, and are not reported as changes.
    pub(super) is_quiet: bool,
    /// Whether the ignore rules have changed. Rules that a call itself changes do not count, so a
    /// call cannot exclude a folder that was already tracked.
    pub(super) has_new_rules: bool,
}

#[derive(Default)]
pub(super) struct Findings {
    /// The entries that differ from the snapshot, with `None` for an entry that is gone.
    pub(super) entries: Vec<(ByteBuf, Option<Entry>)>,
    pub(super) subfolders: Vec<(Relative, Visit)>,
    pub(super) has_hard_links: bool,
}

pub(super) struct Examiner<'a, 'b> {
    tree: &'a Tree,
    reporter: &'a Reporter<'b>,
    ignores: &'a Ignores,
    now: Duration,
}

/// One entry of a folder: its `stat` now, and its entry in the snapshot.
struct Item<'a> {
    parent: &'a OwnedFd,
    path: Relative,
    stat: Stat,
    old: Option<&'a Entry>,
}

impl<'a, 'b> Examiner<'a, 'b> {
    pub(super) fn new(tree: &'a Tree, reporter: &'a Reporter<'b>, ignores: &'a Ignores) -> Self {
        Self { tree, reporter, ignores, now: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    pub(super) fn visit(&self, folder: &Relative, visit: &Visit) -> io::Result<Findings> {
        let (known, mut found) = (&self.tree.folders[folder], Findings::default());
        if let Some(watch) = self.tree.watch.as_ref().filter(|_| !visit.is_partial) {
            // Watch the folder before listing it, so that a change in between is not missed.
            watch.add(&self.tree.root, folder);
        }
        let parent = match beneath::folder(&self.tree.root, folder, |_, _| Ok(())) {
            Ok(parent) => parent,
            Err(Errno::NOENT) if folder.0.is_empty() => {
                found.entries.extend(known.keys().map(|name| (name.clone(), None)));
                return Ok(found);
            }
            // An inaccessible folder keeps its listing in the snapshot. A folder that was removed
            // gets an inotify event of its own.
            Err(_) => return Ok(found),
        };
        let names_rules =
            visit.is_quiet && visit.names.iter().any(|name| name == ignores::FILE.as_bytes());
        let mut names: Vec<_> = visit.names.iter().cloned().collect();
        if !visit.is_partial || names_rules {
            let Ok(listed) = list(&parent) else { return Ok(found) };
            names.extend(
                listed.into_iter().filter(|name| !known.contains_key(name)).take(MAX_CHILDREN),
            );
            names.extend(known.keys().cloned());
            names.sort();
            names.dedup();
        }

        let (mut folders, mut room) = (Vec::new(), MAX_CHILDREN.saturating_sub(known.len()));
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
            room -= usize::from(old.is_none());
            let stamp = stamp(&stat, self.now);
            if stamp.status.is_some()
                && old.is_some_and(|old| old.stamp == stamp)
                && !visit.names.contains(&name)
            {
                continue;
            }
            let item = Item { parent: &parent, path: folder.join(&name), stat, old };
            if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
                folders.push(item);
                continue;
            }
            let entry = Entry { node: self.leaf(&item, stamp)?, stamp };
            found.has_hard_links |=
                stat.st_nlink > 1 && old.is_none_or(|old| old.node != entry.node);
            self.note(&item, entry, &mut found);
        }

        let rules_differ = found.entries.iter().any(|(name, _)| name == ignores::FILE.as_bytes());
        let has_new_rules = visit.has_new_rules || (visit.is_quiet && rules_differ);
        let device = fs::fstat(&parent)?.st_dev;
        for item in folders {
            let node = match self.why_not_enter(&item, device, has_new_rules) {
                Some(why) => Node::LeftOut { why, version: 0 },
                None => {
                    let was_left_out = item
                        .old
                        .is_some_and(|old| old.node.omission() == Some(Omission::Unreadable));
                    let is_quiet = visit.is_quiet || was_left_out;
                    found.subfolders.push((
                        item.path.clone(),
                        Visit { is_quiet, has_new_rules, ..Visit::default() },
                    ));
                    Node::Folder { mode: item.mode() }
                }
            };
            self.note(&item, Entry { node, stamp: Stamp::default() }, &mut found);
        }
        Ok(found)
    }

    fn note(&self, item: &Item, entry: Entry, found: &mut Findings) {
        if item.old != Some(&entry) {
            self.tree.count.fetch_add(1, Relaxed);
            self.tree.size.fetch_add(size_of(&entry), Relaxed);
            found.entries.push((item.name().to_vec().into(), Some(entry)));
        }
    }

    fn why_not_enter(&self, item: &Item, device: u64, has_new_rules: bool) -> Option<Omission> {
        let is_foreign = item.stat.st_dev != device;
        if let Some(why) = self.why_not_open(item, is_foreign) {
            return Some(why);
        }
        let is_ignored = || self.ignores.covers(&self.tree.root, &item.path);
        let can_list = || {
            fs::accessat(
                item.parent,
                item.name(),
                Access::READ_OK | Access::EXEC_OK,
                AtFlags::empty(),
            )
            .is_ok()
        };
        match item.old.map(|old| &old.node) {
            _ if is_foreign => Some(Omission::Mounted),
            Some(Node::Folder { .. }) => {
                (has_new_rules && is_ignored()).then_some(Omission::Ignored)
            }
            Some(&Node::LeftOut {
                why: why @ (Omission::Ignored | Omission::NoRoom),
                version: 0,
            }) if !has_new_rules => Some(why),
            _ if is_ignored() => Some(Omission::Ignored),
            _ if item.path.0.len() > MAX_PATH_SIZE => Some(Omission::TooDeep),
            _ if self.tree.count.load(Relaxed) >= MAX_ENTRIES => Some(Omission::NoRoom),
            _ => (!can_list()).then_some(Omission::Unreadable),
        }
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

    fn leaf(&self, item: &Item, stamp: Stamp) -> io::Result<Node> {
        let kind = FileType::from_raw_mode(item.stat.st_mode);
        let without_copy = |why| Node::LeftOut { why, version: stamp.content };
        let (size, tree) = (item.stat.st_size as u64, self.tree);
        let growth = size.saturating_sub(item.old.map_or(0, size_of));
        Ok(match (kind, self.why_not_open(item, size == 0 && item.stat.st_mode & 0o222 == 0)) {
            (_, Some(why)) => Node::LeftOut { why, version: 0 },
            (FileType::Symlink, _) => fs::readlinkat(item.parent, item.name(), Vec::new())
                .map_or(without_copy(Omission::Unreadable), |target| Node::Link {
                    target: target.into_bytes().into(),
                }),
            (FileType::RegularFile, _) if size > tree.max_file_size => {
                without_copy(Omission::TooLarge)
            }
            (FileType::RegularFile, _)
                if growth > 0 && tree.size.load(Relaxed) + growth > tree.max_total_size =>
            {
                without_copy(Omission::NoRoom)
            }
            (FileType::RegularFile, _) => {
                // After `chmod 0`, the content is still known.
                let same = item.old.filter(|old| old.stamp.content == stamp.content);
                let content = self.copy(item)?.or_else(|| same?.node.content().cloned());
                content.map_or(without_copy(Omission::Unreadable), |content| Node::File {
                    mode: item.mode(),
                    content,
                })
            }
            _ => Node::LeftOut { why: Omission::Special, version: 0 },
        })
    }

    /// Reads a file, and sends its new pieces to the gateway. Returns `None` if the file cannot be
    /// read. An error means that sending failed.
    fn copy(&self, item: &Item) -> io::Result<Option<Content>> {
        let flags =
            OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let Ok(file) = fs::openat(item.parent, item.name(), flags, Mode::empty()).map(File::from)
        else {
            return Ok(None);
        };
        let known =
            item.old.and_then(|old| old.node.content()).map_or(&[][..], |content| &content.pieces);
        let (mut content, size) = (Content::default(), item.stat.st_size as u64);
        // If the file grows meanwhile, the next scan finds the rest.
        while content.size < size {
            let wanted = (size - content.size).min(PIECE_SIZE as u64);
            let mut piece = Vec::with_capacity(wanted as usize);
            let Ok(read) = (&file).take(wanted).read_to_end(&mut piece) else { return Ok(None) };
            if read == 0 {
                break;
            }
            let hash = blake3::hash(&piece).into();
            if !known.contains(&hash) {
                self.reporter.send(&Report::Piece(piece.into()))?;
            }
            content.size += read as u64;
            content.pieces.push(hash);
        }
        Ok(Some(content))
    }
}

impl Item<'_> {
    fn name(&self) -> &[u8] {
        self.path.split().1
    }

    fn mode(&self) -> u32 {
        self.stat.st_mode & 0o7777
    }
}

fn list(folder: &OwnedFd) -> rustix::io::Result<Vec<ByteBuf>> {
    let opened = fs::openat(
        folder,
        ".",
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    let names = Dir::new(opened)?
        .map(|entry| entry.map(|entry| ByteBuf::from(entry.file_name().to_bytes())));
    names
        .filter(|name| !name.as_ref().is_ok_and(|name| matches!(&name[..], b"." | b"..")))
        .collect()
}

pub(super) fn stamp(stat: &Stat, now: Duration) -> Stamp {
    let changed = Duration::new(stat.st_ctime as u64, stat.st_ctime_nsec as u32);
    let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK } else { TICK };
    Stamp {
        content: hash((stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec)),
        status: (now.abs_diff(changed) > tick).then(|| hash((changed, stat.st_mode))),
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
