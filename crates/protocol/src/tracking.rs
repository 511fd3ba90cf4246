//! Change tracking. The worker keeps a picture of its folder, and the gateway keeps the copies.
//!
//! One stream lasts as long as the worker. After [`Track`], the gateway sends the last picture that it
//! has, `Some` of each folder and its encoded [`Listing`], and then `None`. From then on the worker sends a
//! snapshot whenever it has looked and found something: any [`Report`]s, then [`Report::End`], which the
//! gateway answers with a `Result<(), String>` once all is stored. Either side ends the stream on a failure.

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
    /// It has no copy. A file's `version` tells that it has changed.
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
    /// Or toolgate's own state.
    Mounted,
    #[strum(serialize = "not a regular file")]
    Special,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub node: Node,
    pub stamp: Stamp,
}

/// What `stat` said of a file, hashed. While it says the same, the file is not read again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub content: u64,
    /// `None` if it had changed so recently that another change could leave the same time.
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
    /// With fewer entries than this, it scans for each call and takes none of the user's inotify instances.
    pub watch_from: usize,
    /// Whether an earlier worker's calls are to answer for what the first look finds.
    pub is_recovering: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Piece(ByteBuf),
    /// `None` if it is gone.
    Folder(Relative, Option<Listing>),
    /// Sent only where someone may be to blame.
    Change(Change),
    End(ScanSummary),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ScanSummary {
    /// Those that ran since the last look. With none, the changes are a background process's or the user's.
    pub calls: Vec<CallNumber>,
    /// One of them that will not answer, and has now been seen to its end.
    pub abandoned: Option<CallNumber>,
    /// Why it gets no events, and scans for each call.
    pub fallback: Option<String>,
}

/// Takes a snapshot, and says what is at these paths.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inspect {
    pub paths: Vec<Relative>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen {
    pub node: Option<Node>,
    pub children: usize,
    /// Whether it is on a read-only mount.
    pub is_frozen: bool,
}

/// Does nothing, as a tracked call, while something outside the runtime works. It sends an empty text once
/// it has begun, and ends when its input does.
#[derive(Debug, Serialize, Deserialize)]
pub struct Watch;

/// So many [`Change`]s follow on the stream, in order of path, and then as `ByteBuf`s the pieces of each
/// one's [`Change::new_content`]. None is made unless every path is as its `before` says.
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

    /// What has to be written, if more than a mode.
    pub fn new_content(&self) -> Option<&Content> {
        let before = self.before.as_ref().and_then(Node::content);
        self.after.as_ref()?.content().filter(|&after| Some(after) != before)
    }
}
