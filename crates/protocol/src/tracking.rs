//! Wire types for change tracking.
//!
//! A *snapshot* is the stored state of the tracked folder: a [`Listing`] of [`Entry`]s for each
//! folder in it. The worker holds the current snapshot in memory. The gateway stores the snapshot
//! and the files' contents. A *scan* compares the disk with the snapshot, and reports what differs.
//!
//! One stream lasts as long as the worker. After [`Track`], the gateway sends its latest snapshot:
//! `Some` of each folder with its encoded [`Listing`], and then `None`. From then on, whenever a
//! scan finds something, the worker sends [`Report`]s that end with [`Report::End`]. The gateway
//! answers with a `Result<(), String>` once it has stored them all. Either side ends the stream on
//! a failure.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::relative::Relative;

/// A file is kept in pieces of this size, so that appending to a large one stores little.
pub const PIECE_SIZE: usize = 1 << 20;
pub const MAX_ENTRIES: usize = 500_000;

/// A piece's BLAKE3.
pub type Hash = [u8; 32];
/// A call's place in the journal.
pub type CallNumber = i64;
pub type Listing = BTreeMap<ByteBuf, Entry>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Node {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        content: Content,
    },
    Link {
        target: ByteBuf,
    },
    /// An entry whose content is not stored. For a file, `version` changes when the file does.
    LeftOut {
        why: Omission,
        version: u64,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    pub pieces: Vec<Hash>,
}

/// The names are stored in the journal.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Omission {
    #[strum(serialize = "ignored folder")]
    Ignored,
    Hidden,
    #[strum(serialize = "too large")]
    TooLarge,
    #[strum(serialize = "too deep")]
    TooDeep,
    #[strum(serialize = "past the workspace's limit")]
    NoRoom,
    Unreadable,
    /// A mount point, or toolgate's own state folder.
    Mounted,
    #[strum(serialize = "not a regular file")]
    Special,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub node: Node,
    pub stamp: Stamp,
}

/// Hashes of a file's `stat` fields. A scan does not read the file again while they stay the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub content: u64,
    /// `None` if the file had changed so recently that another change could get the same timestamp.
    pub status: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: Relative,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Track {
    pub max_file_size: u64,
    pub max_total_size: u64,
    pub skipped: Vec<PathBuf>,
    /// The number of entries from which the worker uses inotify. With fewer entries, the worker
    /// scans everything for each call, and uses none of the user's inotify instances.
    pub watch_from: usize,
    /// Whether the changes that the first scan finds are attributed to the calls of an earlier
    /// worker.
    pub is_recovering: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Piece(ByteBuf),
    /// A folder's new listing, or `None` if the folder is gone.
    Folder(Relative, Option<Listing>),
    /// Sent only if a call or a background process may have made the change.
    Change(Change),
    End(ScanSummary),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScanSummary {
    /// The calls that ran since the previous scan. If there are none, the changes were made by a
    /// background process or by the user.
    pub calls: Vec<CallNumber>,
    /// One of those calls that was cancelled, and so will send no answer. This scan is that call's
    /// last.
    pub abandoned: Option<CallNumber>,
    /// Why the worker cannot use inotify, and scans everything for each call.
    pub fallback: Option<String>,
}

/// Scans for changes, and then says what is at these paths.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inspect {
    pub paths: Vec<Relative>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen {
    pub node: Option<Node>,
    pub children: usize,
    /// Whether the path is on a read-only mount.
    pub is_frozen: bool,
}

/// A tracked call that does nothing itself. It stays open while something outside the runtime
/// changes files, so that those changes are attributed to it. The worker sends an empty text once
/// tracking has begun, and the call ends when its input ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch;

/// Applies an undo. `count` [`Change`]s follow on the stream, in order of path. Then come the
/// pieces of each change's [`Change::new_content`], as `ByteBuf`s. No change is made unless every
/// path still matches its `before`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Restore {
    pub count: usize,
}

impl Node {
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }

    pub fn omission(&self) -> Option<Omission> {
        match self {
            Self::LeftOut { why, .. } => Some(*why),
            _ => None,
        }
    }
}

impl Change {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.before.iter().chain(&self.after)
    }

    /// The content to write. `None` if the result is not a file, or if only the file's mode
    /// changes.
    pub fn new_content(&self) -> Option<&Content> {
        let before = self.before.as_ref().and_then(Node::content);
        self.after.as_ref()?.content().filter(|&after| Some(after) != before)
    }
}
