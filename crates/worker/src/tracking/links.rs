//! [`Links`] finds the other names of a file that has hard links.
//!
//! An inotify event names only the link that was written through, and making a link raises no event
//! for the old name. So the name of every file is kept by its inode number.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_bytes::ByteBuf;
use toolgate_protocol::relative::Relative;

/// Names of deleted files stay, because checking a name that is out of date does no harm.
#[derive(Default)]
pub(super) struct Links {
    /// Each inode's folder, and where its name starts in `names`.
    latest: HashMap<u64, (Arc<Relative>, usize)>,
    /// Each ends with a NUL. One buffer takes far less memory than an allocation for each name.
    names: Vec<u8>,
    /// The earlier paths of inodes that have several.
    others: HashMap<u64, HashSet<Relative>>,
    count: usize,
}

pub(super) struct Link {
    pub(super) inode: u64,
    pub(super) folder: Arc<Relative>,
    pub(super) name: ByteBuf,
    pub(super) is_shared: bool,
}

impl Links {
    pub(super) fn add(&mut self, Link { inode, folder, name, is_shared }: Link) {
        if let Some(earlier) = self.latest_path(inode) {
            if earlier == folder.join(&name) {
                return;
            }
            if is_shared {
                self.others.entry(inode).or_default().insert(earlier);
            }
        }
        self.latest.insert(inode, (folder, self.names.len()));
        self.names.extend(name.iter().chain([&0]));
        self.count += 1;
    }

    pub(super) fn names(&self, inode: u64) -> impl Iterator<Item = Relative> {
        self.others.get(&inode).into_iter().flatten().cloned().chain(self.latest_path(inode))
    }

    /// Whether most names are out of date, in a snapshot with this many entries.
    pub(super) fn is_bloated(&self, entries: usize) -> bool {
        self.count > 2 * entries + 10_000
    }

    fn latest_path(&self, inode: u64) -> Option<Relative> {
        let (folder, start) = self.latest.get(&inode)?;
        Some(folder.join(self.names[*start..].split(|&byte| byte == 0).next()?))
    }
}
