//! [`Tree`] holds the snapshot of the tracked folder, and all else that one scan leaves for the next.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{Access, OFlags, access};
use rustix::io::Errno;
use serde_bytes::{ByteBuf, Bytes};
use toolgate_protocol::message;
use toolgate_protocol::plan::{Mask, MaskRule};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Entry, Hash, Listing, Node, Omission, Seen, Stored, Track};

use super::ignores::Ignores;
use super::links::Links;
use super::locked::Locked;
use super::watch::Watch;
use super::writers::Writers;
use super::{beneath, examine};
use crate::mask_rules::Rule;

pub(super) struct Tree {
    pub(super) root: PathBuf,
    pub(super) hidden: Vec<Rule>,
    pub(super) skipped: Vec<PathBuf>,
    pub(super) max_file_size: u64,
    pub(super) max_total_size: u64,
    pub(super) watch_from: usize,
    /// Whether the first scan can ask what a start with other settings has tracked.
    pub(super) has_predecessor: bool,
    pub(super) has_baseline: bool,
    /// Each upload of a seed holds a clone.
    pub(super) seeds: Arc<()>,
    /// The pieces that the first scan sends again.
    pub(super) damaged: HashSet<Hash>,
    /// Present if scans cover only the paths that the gateway has asked about.
    pub(super) demanded: Option<Demanded>,

    pub(super) folders: HashMap<Relative, Listing>,
    /// `folders`, encoded, while the tree is suspended.
    suspended: Vec<u8>,
    /// The number of entries in `folders`, and the size of their contents.
    pub(super) count: usize,
    pub(super) size: u64,
    /// The entries that are left out as [`Omission::Ignored`].
    pub(super) ignored: BTreeSet<Relative>,

    pub(super) ignores: Ignores,
    pub(super) links: Links,
    pub(super) locked: Locked,
    pub(super) writers: Writers,
    pub(super) watch: Option<Watch>,
    /// Why there is no watch, where one was wanted.
    pub(super) fallback: Option<String>,
}

#[derive(Default)]
pub(super) struct Demanded {
    pub(super) scanned: Vec<Relative>,
    pub(super) unscanned: Vec<Relative>,
}

impl Tree {
    pub(super) fn new(root: PathBuf, mask_rules: &[MaskRule], track: &Track) -> Self {
        let hiding = mask_rules.iter().filter(|rule| rule.mask == Mask::Hidden);
        let applying =
            hiding.filter(|rule| rule.folder.starts_with(&root) || root.starts_with(&rule.folder));
        Self {
            hidden: applying.flat_map(Rule::new).collect(),
            skipped: track.skipped.clone(),
            max_file_size: track.max_file_size,
            max_total_size: track.max_total_size,
            watch_from: track.watch_from,
            has_predecessor: track.has_predecessor,
            has_baseline: track.has_baseline,
            seeds: Arc::default(),
            damaged: track.damaged.iter().copied().collect(),
            demanded: track.is_on_demand.then(Demanded::default),
            folders: HashMap::new(),
            suspended: Vec::new(),
            count: 0,
            size: 0,
            ignored: BTreeSet::new(),
            ignores: Ignores::new(root.clone(), track.has_baseline),
            links: Links::default(),
            locked: Locked::default(),
            writers: Writers::default(),
            watch: None,
            fallback: None,
            root,
        }
    }

    pub(super) fn load(&mut self, stored: Stored) -> io::Result<()> {
        match stored {
            Stored::Rules(path, file) => self.ignores.load(&path, file),
            Stored::Folder(folder, encoded) => {
                let listing: Listing = message::read(&encoded[..])?;
                listing.iter().for_each(|(name, entry)| self.add_to_totals(&folder, name, entry));
                self.folders.insert(folder, listing);
            }
        }
        Ok(())
    }

    /// Frees most of the tree's memory, and its inotify instances. Call [`Self::resume`] before any other use. The next
    /// scan then covers everything.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        let mut encoded = Vec::new();
        self.folders.iter().try_for_each(|folder| message::write(&mut encoded, &folder))?;
        (self.suspended, self.folders, self.links) = (encoded, HashMap::new(), Links::default());
        (self.watch, self.fallback) = (None, None);
        Ok(())
    }

    pub(super) fn resume(&mut self) {
        let encoded = std::mem::take(&mut self.suspended);
        let mut rest = &encoded[..];
        self.folders
            .extend(std::iter::from_fn(|| message::read::<(Relative, Listing)>(&mut rest).ok()));
    }

    /// Makes the next scan cover `paths`.
    pub(super) fn demand(&mut self, paths: &[Relative]) {
        if let Some(demanded) = &mut self.demanded {
            demanded.unscanned.extend(paths.iter().filter(|path| path.is_plain()).cloned());
        }
    }

    /// Whether a new folder is part of a seed, and so is tracked whatever the rules say.
    pub(super) fn is_seeding(&self) -> bool {
        Arc::strong_count(&self.seeds) > 1 && !self.root.join(".git/index").exists()
    }

    /// Whether a scan would find nothing.
    pub(super) fn is_current(&mut self) -> bool {
        self.note_opened_files();
        self.writers.is_empty() && self.watch.as_ref().is_some_and(Watch::is_quiet)
    }

    pub(super) fn note_opened_files(&mut self) {
        self.writers.suspect(self.watch.iter_mut().flat_map(Watch::opened));
    }

    /// How many entries have no room, and the first of them.
    pub(super) fn shortfall(&self) -> Option<(usize, Relative)> {
        let paths = self.folders.iter().flat_map(|(folder, listing)| {
            let short =
                listing.iter().filter(|(_, it)| it.node.omission() == Some(Omission::NoRoom));
            short.map(|(name, _)| folder.join(name))
        });
        let paths: Vec<_> = paths.collect();
        Some((paths.len(), paths.into_iter().min()?))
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
        // A scan on demand has not looked for new entries in the folder.
        let is_unlisted = self.demanded.is_some() && node.as_ref().is_some_and(Node::is_folder);
        let open = || beneath::open(&self.root, path, OFlags::RDONLY | OFlags::DIRECTORY);
        let children = match is_unlisted.then(open) {
            Some(Ok(folder)) => examine::list(&folder).len(),
            _ => self.folders.get(path).map_or(0, Listing::len),
        };
        Seen { node, children, is_frozen }
    }

    /// Puts `entry` in the snapshot, or removes the name. Returns the old entry.
    pub(super) fn set(
        &mut self,
        folder: &Relative,
        name: ByteBuf,
        entry: Option<Entry>,
    ) -> Option<Entry> {
        let old = self.folders.get_mut(folder)?.remove(&name);
        old.iter().for_each(|old| self.take_from_totals(folder, &name, old));
        if let Some(entry) = entry {
            self.add_to_totals(folder, &name, &entry);
            self.folders.get_mut(folder)?.insert(name, entry);
        }
        old
    }

    /// Removes the listing of `folder`, but not the listings of its subfolders.
    pub(super) fn remove_listing(&mut self, folder: &Relative) -> Listing {
        let listing = self.folders.remove(folder).unwrap_or_default();
        listing.iter().for_each(|(name, entry)| self.take_from_totals(folder, name, entry));
        listing
    }

    fn add_to_totals(&mut self, folder: &Relative, name: &[u8], entry: &Entry) {
        (self.count, self.size) = (self.count + 1, self.size + size_of(entry));
        if entry.node.omission() == Some(Omission::Ignored) {
            self.ignored.insert(folder.join(name));
        }
    }

    fn take_from_totals(&mut self, folder: &Relative, name: &[u8], entry: &Entry) {
        (self.count, self.size) = (self.count - 1, self.size - size_of(entry));
        if entry.node.omission() == Some(Omission::Ignored) {
            self.ignored.remove(&folder.join(name));
        }
    }
}

pub(super) fn size_of(entry: &Entry) -> u64 {
    entry.node.content().map_or(0, |content| content.size)
}
