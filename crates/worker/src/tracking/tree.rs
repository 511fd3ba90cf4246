//! [`Tree`] holds the snapshot of the tracked folder, and brings it up to date.
//!
//! [`Tree::update`] queues a [`Visit`] for each folder that the inotify [`Watch`] names, or for
//! every folder if there is no watch. An [`Examiner`] performs each visit, and the tree applies and
//! reports the [`Findings`].

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde_bytes::{ByteBuf, Bytes};
use toolgate_protocol::plan::{Mask, MaskRule};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Entry, Listing, Node, Report, Seen, Track};

use super::Reporter;
use super::examine::{Examiner, Findings, Visit};
use super::watch::Watch;
use crate::mask_rules::Rule;

/// Threads are worth starting once this many folders at one depth need a visit.
const PARALLEL_FROM: usize = 16;
const MAX_THREADS: usize = 8;

pub(super) struct Tree {
    pub(super) root: PathBuf,
    pub(super) hidden: Vec<Rule>,
    pub(super) skipped: Vec<PathBuf>,
    pub(super) max_file_size: u64,
    pub(super) max_total_size: u64,
    pub(super) folders: HashMap<Relative, Listing>,
    pub(super) count: AtomicUsize,
    pub(super) size: AtomicU64,
    pub(super) watch: Option<Watch>,
    watch_from: usize,
    /// Why there is no watch, where one was wanted.
    fallback: Option<String>,
}

/// The folders to visit, by depth, so that a folder's own entry is updated before its contents are.
type VisitQueue = BTreeMap<usize, BTreeMap<Relative, Visit>>;

impl Tree {
    pub(super) fn new(root: PathBuf, mask_rules: &[MaskRule], track: &Track) -> Self {
        let hiding = mask_rules.iter().filter(|rule| rule.mask == Mask::Hidden);
        let applying =
            hiding.filter(|rule| rule.folder.starts_with(&root) || root.starts_with(&rule.folder));
        let (folders, count, size, watch, fallback) = Default::default();
        let Track { max_file_size, max_total_size, watch_from, .. } = *track;
        Self {
            hidden: applying.flat_map(Rule::new).collect(),
            skipped: track.skipped.clone(),
            root,
            max_file_size,
            max_total_size,
            folders,
            count,
            size,
            watch,
            watch_from,
            fallback,
        }
    }

    pub(super) fn load_listing(&mut self, folder: Relative, listing: Listing) {
        *self.count.get_mut() += listing.len();
        *self.size.get_mut() += listing.values().map(size_of).sum::<u64>();
        self.folders.insert(folder, listing);
    }

    pub(super) fn is_current(&self) -> bool {
        self.watch.as_ref().is_some_and(Watch::is_quiet)
    }

    pub(super) fn fallback(&self) -> Option<String> {
        self.fallback.clone()
    }

    pub(super) fn entry(&self, path: &Relative) -> Option<&Entry> {
        let (folder, name) = path.split();
        self.folders.get(&folder)?.get(Bytes::new(name))
    }

    pub(super) fn inspect(&self, path: &Relative) -> Seen {
        let node = self.entry(path).map(|entry| entry.node.clone());
        // `access` would follow a link.
        let own =
            matches!(node, Some(Node::File { .. } | Node::Folder { .. })).then(|| path.clone());
        let nearest =
            own.or_else(|| path.ancestors().find(|parent| self.folders.contains_key(parent)));
        let nearest = self.root.join(nearest.unwrap_or_default().as_path());
        let is_frozen = access(nearest, Access::WRITE_OK) == Err(Errno::ROFS);
        Seen { node, children: self.folders.get(path).map_or(0, Listing::len), is_frozen }
    }

    /// Scans, and reports new content and listings. With `is_attributed`, also reports each
    /// [`Change`].
    pub(super) fn update(&mut self, reporter: &Reporter, is_attributed: bool) -> io::Result<()> {
        let mut touched = BTreeSet::new();
        let everything = |is_quiet| {
            VisitQueue::from([(
                0,
                [(Relative::default(), Visit { is_quiet, ..Visit::default() })].into(),
            )])
        };
        // With no earlier snapshot, nothing can be reported as a change.
        let is_quiet = !is_attributed || self.folders.is_empty();
        if self.folders.is_empty() {
            self.folders.insert(Relative::default(), Listing::new());
            touched.insert(Relative::default());
        }
        match self.watch.as_mut().and_then(Watch::changes) {
            Some(changes) => {
                let mut queue = VisitQueue::new();
                for (folder, name) in changes {
                    let level = queue.entry(folder.parts().count()).or_default();
                    let visit = level.entry(folder).or_insert(Visit {
                        is_quiet,
                        is_partial: true,
                        ..Visit::default()
                    });
                    visit.names.insert(name.into());
                }
                // An event names only one of a file's hard links.
                if self.visit_all(queue, reporter, &mut touched)? {
                    self.visit_all(everything(is_quiet), reporter, &mut touched)?;
                }
            }
            None => {
                if self.watch.is_none()
                    && self.fallback.is_none()
                    && *self.count.get_mut() >= self.watch_from
                {
                    (self.watch, self.fallback) = Watch::new(&self.root)
                        .map_or_else(|why| (None, Some(why)), |watch| (Some(watch), None));
                }
                self.visit_all(everything(is_quiet), reporter, &mut touched)?;
            }
        }
        // Drop a watch that has failed, which frees its inotify watches for the user's other
        // programs.
        if let Some(failed) = self.watch.take_if(|watch| watch.failure.get().is_some()) {
            self.fallback = failed.failure.into_inner();
        }
        touched.into_iter().try_for_each(|folder| {
            let listing = self.folders.get(&folder).cloned();
            reporter.send(&Report::Folder(folder, listing))
        })
    }

    /// Returns whether a file with several names has changed.
    fn visit_all(
        &mut self,
        mut queue: VisitQueue,
        reporter: &Reporter,
        touched: &mut BTreeSet<Relative>,
    ) -> io::Result<bool> {
        let (ignores, mut has_links) = (Default::default(), false);
        while let Some((depth, level)) = queue.pop_first() {
            let visits: Vec<_> =
                level.iter().filter(|(folder, _)| self.folders.contains_key(folder)).collect();
            let examiner = Examiner::new(self, reporter, &ignores);
            let found = in_parallel(&visits, |(folder, visit)| {
                Ok((*folder, *visit, examiner.visit(folder, visit)?))
            })?;
            for (folder, visit, Findings { entries, subfolders, has_hard_links }) in found {
                has_links |= has_hard_links;
                for (name, entry) in entries {
                    self.replace(
                        folder,
                        name,
                        entry,
                        Some(reporter).filter(|_| !visit.is_quiet),
                        touched,
                    )?;
                }
                for (path, mut inner) in subfolders {
                    let next = queue.entry(depth + 1).or_default();
                    inner.names = next.remove(&path).map(|named| named.names).unwrap_or_default();
                    next.insert(path, inner);
                }
            }
        }
        Ok(has_links)
    }

    fn replace(
        &mut self,
        folder: &Relative,
        name: ByteBuf,
        entry: Option<Entry>,
        reporter: Option<&Reporter>,
        touched: &mut BTreeSet<Relative>,
    ) -> io::Result<()> {
        let (path, after) = (folder.join(&name), entry.as_ref().map(|entry| entry.node.clone()));
        if !touched.contains(folder) {
            touched.insert(folder.clone());
        }
        let listing = self.folders.entry(folder.clone()).or_default();
        let old = match entry {
            Some(entry) => listing.insert(name, entry),
            None => listing.remove(&name),
        };
        if after.as_ref().is_some_and(Node::is_folder) && !self.folders.contains_key(&path) {
            self.folders.insert(path.clone(), Listing::new());
            touched.insert(path.clone());
        }
        let mut replaced = vec![(path, old, after)];
        while let Some((path, old, after)) = replaced.pop() {
            // The examiner has already added the new entry to these totals.
            *self.size.get_mut() -= old.as_ref().map_or(0, size_of);
            *self.count.get_mut() -= usize::from(old.is_some());
            if !after.as_ref().is_some_and(Node::is_folder)
                && let Some(listing) = self.folders.remove(&path)
            {
                replaced.extend(
                    listing.into_iter().map(|(name, old)| (path.join(&name), Some(old), None)),
                );
                touched.insert(path.clone());
            }
            let before = old.map(|old| old.node);
            if let Some(reporter) = reporter.filter(|_| before != after) {
                reporter.send(&Report::Change(Change { path, before, after }))?;
            }
        }
        Ok(())
    }
}

pub(super) fn size_of(entry: &Entry) -> u64 {
    entry.node.content().map_or(0, |content| content.size)
}

/// Returns the results in no particular order. If a process limit prevents new threads, this thread
/// does all the work.
fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> io::Result<U> + Sync,
) -> io::Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let share = || -> io::Result<Vec<U>> {
        std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).map(&work).collect()
    };
    if items.len() < PARALLEL_FROM {
        return share();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads)
            .flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, share))
            .collect();
        let mut all = share()?;
        for helper in helpers {
            all.extend(helper.join().map_err(|_| io::Error::other("a scan crashed"))??);
        }
        Ok(all)
    })
}
