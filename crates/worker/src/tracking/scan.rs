//! Brings a [`Tree`] up to date, and reports the differences.
//!
//! [`update`] queues a [`Visit`] for each folder that the inotify [`Watch`] names, or for every folder
//! if there is no watch. One *pass* then works through the queue: an [`Examiner`] performs each visit,
//! and the files that differ are copied at the end. Further passes cover the changes for which inotify
//! has no event.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use serde_bytes::{ByteBuf, Bytes};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Entry, Listing, Node, Question, Report, Stored};

use super::copy::{self, Unread};
use super::examine::{Examiner, Findings, Visit};
use super::links::Links;
use super::tree::{Demanded, Tree};
use super::watch::Watch;
use super::{Reporter, ignores};
use crate::parallel::in_parallel;

/// Up to this many folders at one depth stay open for the visits to their subfolders. Otherwise a deep
/// tree would take quadratic time.
const MAX_OPEN_PARENTS: usize = 16;
/// A listing is sent whole, unless it has at least this many entries for each that has changed.
const AMENDED_FROM: usize = 128;

/// What holds throughout one scan.
#[derive(Clone, Copy)]
pub(super) struct Context<'a, 'b> {
    pub(super) reporter: &'a Reporter<'b>,
    /// Whether a call or a background process may have made the changes.
    pub(super) is_attributed: bool,
    /// Whether this is the worker's first scan.
    pub(super) is_first: bool,
}

struct Scan<'a, 'b> {
    tree: &'a mut Tree,
    context: Context<'a, 'b>,
    /// The folders whose listings have changed. Each has the names that changed, or `None` if the
    /// whole listing must be sent.
    touched: BTreeMap<Relative, Option<BTreeSet<ByteBuf>>>,
    /// The inode numbers and paths of the changed files that have several names.
    linked: Vec<(u64, Relative)>,
}

/// The folders to visit, by depth, so that a folder's own entry is updated before its contents are.
#[derive(Default)]
struct Queue(BTreeMap<usize, BTreeMap<Relative, Visit>>);

/// Scans, and reports new content and listings. With `is_attributed`, also reports each [`Change`].
pub(super) fn update(
    tree: &mut Tree,
    reporter: &Reporter,
    is_attributed: bool,
    is_first: bool,
) -> io::Result<()> {
    let context = Context { reporter, is_attributed, is_first };
    let mut scan = Scan { tree, context, touched: BTreeMap::new(), linked: Vec::new() };
    // With no earlier snapshot, nothing can be reported as a change.
    let is_quiet = !scan.load_listing(&Relative::default())? || !is_attributed;
    scan.tree.ignores.refresh_outer(context)?;
    let may_track_more = scan.tree.ignores.may_track_more();

    let queue = scan.first_queue(is_quiet);
    scan.pass(queue)?;
    let open = scan.open_files();
    scan.pass(Queue::of(open, is_quiet))?;
    let links = scan.other_links();
    scan.pass(Queue::of(links, is_quiet))?;
    if scan.tree.ignores.may_track_more() | may_track_more {
        let queue = scan.ignored_but_in_git();
        scan.pass(queue)?;
    }
    scan.finish()
}

impl Scan<'_, '_> {
    fn first_queue(&mut self, is_quiet: bool) -> Queue {
        let tree = &mut *self.tree;
        if let Some(Demanded { scanned, unscanned }) = &mut tree.demanded {
            // A large undo names its paths in batches, and each batch is scanned once.
            let from = if unscanned.is_empty() || !is_quiet { 0 } else { scanned.len() };
            scanned.append(unscanned);
            return Queue::with_ancestors(&scanned[from..], is_quiet);
        }
        let changes = tree.watch.as_mut().and_then(Watch::changes);
        if let Some(paths) = changes.filter(|_| !tree.links.is_bloated(tree.count)) {
            return Queue::of(paths, is_quiet);
        }
        if tree.watch.is_none() && tree.fallback.is_none() && tree.count >= tree.watch_from {
            (tree.watch, tree.fallback) = Watch::new(&tree.root)
                .map_or_else(|why| (None, Some(why)), |watch| (Some(watch), None));
        }
        tree.links = Links::default();
        // The baseline may have changed since the stored snapshot was made.
        let has_new_rules = tree.has_baseline && self.context.is_first;
        let everything = Visit { is_quiet, has_new_rules, ..Visit::default() };
        Queue([(0, [(Relative::default(), everything)].into())].into())
    }

    /// The files that a process may have changed through `mmap`.
    fn open_files(&mut self) -> Vec<Relative> {
        self.tree.note_opened_files();
        let mut writers = std::mem::take(&mut self.tree.writers);
        let paths = writers.check(&self.tree.root, |path| self.tree.entry(path));
        self.tree.writers = writers;
        paths
    }

    /// The other names of the files that have changed.
    fn other_links(&mut self) -> Vec<Relative> {
        let (inodes, done): (HashSet<_>, HashSet<_>) = self.linked.drain(..).unzip();
        let names = inodes.into_iter().flat_map(|inode| self.tree.links.names(inode));
        names.filter(|path| !done.contains(path)).collect()
    }

    /// The ignored folders in which git has begun to track files. Adding those folders to the
    /// snapshot is no change to the workspace.
    fn ignored_but_in_git(&self) -> Queue {
        let Tree { ignored, ignores, demanded, .. } = &*self.tree;
        let paths = ignored.iter().filter(|it| demanded.is_none() && ignores.is_tracked_by_git(it));
        let mut queue = Queue::of(paths.cloned(), true);
        for visit in queue.0.values_mut().flat_map(BTreeMap::values_mut) {
            visit.has_new_rules = true;
        }
        queue
    }

    fn pass(&mut self, queue: Queue) -> io::Result<()> {
        let outcome = self.examine(queue).and_then(|unread| self.copy(unread));
        self.tree.locked.relock(&self.tree.root);
        outcome
    }

    /// Applies all differences except for the files that must be read, and returns those files.
    fn examine(&mut self, mut queue: Queue) -> io::Result<Vec<Unread>> {
        let (mut all_unread, mut all_recent, mut pending) = (Vec::new(), Vec::new(), 0);
        let mut parents = BTreeMap::new();
        while let Some((depth, level)) = queue.0.pop_first() {
            let mut visits = Vec::new();
            for (folder, mut visit) in level {
                if depth == 0 || self.tree.entry(&folder).is_some_and(|it| it.node.is_folder()) {
                    if !self.load_listing(&folder)? {
                        (visit.is_quiet, visit.is_partial) = (true, false);
                    }
                    visit.parent = parents.get(&folder.split().0).cloned();
                    visits.push((folder, visit));
                }
            }
            // A large folder that came last would leave the other threads idle.
            visits.sort_by_cached_key(|(folder, _)| Reverse(self.tree.folders[folder].len()));
            let examiner = Examiner::new(self.tree, self.context, pending);
            let found = in_parallel(&visits, |(folder, visit)| {
                let mut findings = examiner.visit(folder, visit)?;
                findings.handle.take_if(|_| visits.len() > MAX_OPEN_PARENTS);
                Ok(findings)
            })?;
            parents.clear();
            for ((folder, visit), findings) in found {
                let Findings { entries, unread, subfolders, links, recent, handle } = findings;
                parents.extend(handle.map(|handle| (folder.clone(), Arc::new(handle))));
                for (name, entry) in entries {
                    self.replace(folder, name, entry, visit.is_quiet)?;
                }
                for (path, mut inner) in subfolders {
                    let next = queue.0.entry(depth + 1).or_default();
                    inner.names = next.remove(&path).map(|named| named.names).unwrap_or_default();
                    next.insert(path, inner);
                }
                links.into_iter().for_each(|link| self.tree.links.add(link));
                pending += unread.iter().filter(|it| self.tree.entry(&it.path).is_none()).count();
                all_unread.extend(unread);
                all_recent.extend(recent);
            }
        }
        self.tree.writers.suspect_newest(all_recent);
        Ok(all_unread)
    }

    fn copy(&mut self, mut unread: Vec<Unread>) -> io::Result<()> {
        let (tree, reporter) = (&*self.tree, self.context.reporter);
        copy::allot(tree, &mut unread);
        for (file, entry) in copy::copy_all(tree, &unread, reporter)? {
            let old = self.tree.entry(&file.path);
            if old == entry.as_ref() {
                continue;
            }
            if old.map(|old| &old.node) != entry.as_ref().map(|entry| &entry.node) {
                self.linked.extend(file.shared_inode.map(|inode| (inode, file.path.clone())));
            }
            let (folder, name) = file.path.split();
            self.replace(&folder, name.to_vec().into(), entry, file.is_quiet)?;
        }
        Ok(())
    }

    /// Makes sure that the tree has a listing for `folder`. Returns false if none was stored.
    fn load_listing(&mut self, folder: &Relative) -> io::Result<bool> {
        if self.tree.folders.contains_key(folder) {
            return Ok(true);
        }
        if self.tree.demanded.is_some()
            && let Some(listing) = self.context.reporter.ask(Question::Listing(folder.clone()))?
        {
            return self.tree.load(Stored::Folder(folder.clone(), listing)).map(|()| true);
        }
        self.tree.folders.insert(folder.clone(), Listing::new());
        self.touched.insert(folder.clone(), None);
        Ok(false)
    }

    fn replace(
        &mut self,
        folder: &Relative,
        name: ByteBuf,
        entry: Option<Entry>,
        is_quiet: bool,
    ) -> io::Result<()> {
        let (path, after) = (folder.join(&name), entry.as_ref().map(|entry| entry.node.clone()));
        let before = self.tree.set(folder, name.clone(), entry).map(|old| old.node);
        let omission = |node: &Option<Node>| node.as_ref().and_then(Node::omission);
        match self.touched.entry(folder.clone()).or_insert_with(|| Some(BTreeSet::new())) {
            Some(names) if omission(&before) == omission(&after) => drop(names.insert(name)),
            names => *names = None,
        }

        let mut changes = vec![Change { path, before, after }];
        while let Some(change) = changes.pop() {
            let Change { path, before, after } = &change;
            let is_folder = |node: &Option<Node>| node.as_ref().is_some_and(Node::is_folder);
            if is_folder(before) != is_folder(after) {
                changes.extend(self.tree.remove_listing(path).into_iter().map(|(name, old)| {
                    Change { path: path.join(&name), before: Some(old.node), after: None }
                }));
                if is_folder(after) {
                    self.tree.folders.insert(path.clone(), Listing::new());
                }
                self.touched.insert(path.clone(), None);
            }
            if !is_quiet && before != after {
                self.context.reporter.send(&Report::Change(change))?;
            }
        }
        Ok(())
    }

    /// Reports the listings that have changed.
    fn finish(self) -> io::Result<()> {
        let Self { tree, context, touched, .. } = self;
        tree.damaged.clear();
        tree.has_predecessor = false;
        // Drop a watch that has failed, which frees its inotify watches for the user's other
        // programs.
        if let Some(failed) = tree.watch.take_if(|watch| watch.failure.get().is_some()) {
            tree.fallback = failed.failure.into_inner();
        }
        touched.into_iter().try_for_each(|(folder, names)| {
            context.reporter.send(&match (tree.folders.get(&folder), names) {
                (Some(listing), Some(names)) if names.len() * AMENDED_FROM <= listing.len() => {
                    let amend = |name| (ByteBuf::clone(name), listing.get(name).cloned());
                    Report::Amended(folder, names.iter().map(amend).collect())
                }
                (listing, _) => Report::Folder(folder, listing.cloned()),
            })
        })
    }
}

impl Queue {
    /// Checks just these paths, and all that is in those that are folders.
    fn of(paths: impl IntoIterator<Item = Relative>, is_quiet: bool) -> Self {
        let mut queue = Self::default();
        for path in paths {
            if let Some(folder) = ignores::folder_ruled_by(&path) {
                queue.add(&folder.join(ignores::FILE), is_quiet);
            }
            queue.add(&path, is_quiet);
        }
        queue
    }

    /// Checks these paths and the folders on the way to them, with the ignore rules of each folder.
    fn with_ancestors(paths: &[Relative], is_quiet: bool) -> Self {
        let mut queue = Self::default();
        for path in paths {
            for step in [path.clone()].into_iter().chain(path.ancestors()) {
                if !queue.add(&step, is_quiet) {
                    break;
                }
            }
        }
        for visit in queue.0.values_mut().flat_map(BTreeMap::values_mut) {
            visit.names.insert(ignores::FILE.to_vec().into());
        }
        queue
    }

    /// Returns false if `path` was already in the queue.
    fn add(&mut self, path: &Relative, is_quiet: bool) -> bool {
        let (folder, name) = path.split();
        let level = self.0.entry(memchr::memchr_iter(b'/', &path.0).count()).or_default();
        let partial = || Visit { is_quiet, is_partial: true, ..Visit::default() };
        let names = &mut level.entry(folder).or_insert_with(partial).names;
        !names.contains(Bytes::new(name)) && names.insert(name.to_vec().into())
    }
}
