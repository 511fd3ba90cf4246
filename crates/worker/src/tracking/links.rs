//! [`Links`] finds the other names of a file that has hard links.
//!
//! An inotify event names only the link that was written through, and making a link raises no event
//! for the old name. So the name of every file is kept by its inode number.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_bytes::ByteBuf;
use toolgate_protocol::relative::Relative;

/// A folder, and a name in it.
pub(super) type Name = (Arc<Relative>, ByteBuf);

/// Names of deleted files stay, because checking a name that is out of date does no harm.
#[derive(Default)]
pub(super) struct Links {
    latest: HashMap<u64, Name>,
    /// The earlier names of inodes that have several.
    others: HashMap<u64, HashSet<Name>>,
    count: usize,
}

pub(super) struct Link {
    pub(super) inode: u64,
    pub(super) name: Name,
    pub(super) is_shared: bool,
}

impl Links {
    pub(super) fn add(&mut self, Link { inode, name, is_shared }: Link) {
        let is_new = match self.latest.insert(inode, name) {
            Some(earlier) => is_shared && self.others.entry(inode).or_default().insert(earlier),
            None => true,
        };
        self.count += usize::from(is_new);
    }

    pub(super) fn names(&self, inode: u64) -> impl Iterator<Item = &Name> {
        self.others.get(&inode).into_iter().flatten().chain(self.latest.get(&inode))
    }

    /// Whether most names are out of date, in a snapshot with this many entries.
    pub(super) fn is_bloated(&self, entries: usize) -> bool {
        self.count > 2 * entries + 10_000
    }
}
