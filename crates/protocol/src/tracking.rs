//! Wire types for change tracking.
//!
//! A *snapshot* is the stored state of the tracked folder: a [`Listing`] of [`Entry`]s for each
//! folder in it. The worker holds the current snapshot in memory. The gateway stores the snapshot
//! and the files' contents. A *scan* compares the disk with the snapshot, and reports what differs.
//!
//! One stream lasts as long as the worker. After [`Track`], the gateway sends `Some` of each thing
//! that it has [`Stored`], and then `None`. From then on, whenever a scan finds something, the worker
//! sends [`Report`]s that end with [`Report::End`]. The gateway answers with a `Result<(), String>`
//! once it has stored them all. It answers a [`Question`] at once, also with a `Result`. Either side
//! ends the stream on a failure.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::relative::Relative;

/// A file is kept in pieces of this size, so that appending to a large one stores little.
pub const PIECE_SIZE: usize = 1 << 20;
pub const MAX_ENTRIES: usize = 500_000;
/// The files that hold a folder's ignore rules, weakest first.
pub const RULE_FILES: [&str; 2] = [".git/info/exclude", ".gitignore"];

/// A piece's BLAKE3.
pub type Hash = [u8; 32];
/// A call's place in the journal.
pub type CallNumber = i64;
pub type Listing = BTreeMap<ByteBuf, Entry>;
/// Entries that replace those of a [`Listing`], with `None` for an entry that is gone.
pub type Amendments = Vec<(ByteBuf, Option<Entry>)>;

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

#[derive(Debug, Default, Serialize, Deserialize)]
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
    /// Whether scans cover only the paths that [`Inspect`] has named. The gateway then sends no
    /// listing until the worker asks for it.
    pub is_on_demand: bool,
    /// Whether there is no snapshot yet, but the folder has one from a start with other settings. That
    /// snapshot is the *predecessor*.
    pub has_predecessor: bool,
    /// Whether the folder is a separate sandbox's. A folder of the snapshot that its diff starts from, which is its
    /// *baseline*, is never left out as ignored.
    pub has_baseline: bool,
    /// Pieces whose stored copies are damaged. The worker sends them again if a file still has them.
    pub damaged: Vec<Hash>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Stored {
    /// A folder and its encoded [`Listing`].
    Folder(Relative, ByteBuf),
    Rules(Relative, RuleFile),
}

/// What is known of one of the [`RULE_FILES`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuleFile {
    /// The text that a scan last found.
    pub seen: String,
    /// That text without the edits that an agent may have made.
    pub trusted: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Piece(Piece),
    /// A folder's new listing, or `None` if the folder is gone, with all that was in it.
    Folder(Relative, Option<Listing>),
    /// A few changes to a long listing. None of them adds or removes an [`Omission`].
    Amended(Relative, Amendments),
    /// Sent only if a call or a background process may have made the change.
    Change(Change),
    Question(Question),
    End(ScanSummary),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Piece {
    pub bytes: ByteBuf,
    /// The piece that was at this place in the file. If the file has grown, the new piece starts
    /// with the bytes of that piece.
    pub replaces: Option<Hash>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// The answer is the folder's encoded [`Listing`], as an `Option<ByteBuf>`.
    Listing(Relative),
    /// The answer is the file's new [`RuleFile::trusted`].
    Rules(RuleChange),
    /// The answer is a `bool`: whether a call has removed a tracked folder at this path.
    WasTracked(Relative),
    /// The answer is a `bool`: whether the predecessor tracks this folder, under rules that the user
    /// has not changed since.
    IsInPredecessor(Relative),
    /// The answer is a `bool`: whether the baseline has this folder.
    IsInBaseline(Relative),
    /// The answer is a `Vec<Hash>`: those of these pieces that the gateway lacks. It keeps the others as if they had been sent.
    Missing(Vec<Hash>),
    /// The folder of this file of rules is gone. The answer is `true`, once the gateway has taken note.
    RulesGone(Relative),
}

/// One of the [`RULE_FILES`] no longer has the text that was last seen.
#[derive(Debug, Serialize, Deserialize)]
pub struct RuleChange {
    /// For a file above the tracked folder, this starts with `../`.
    pub path: Relative,
    pub text: String,
    /// The file's `ctime`, if the file exists.
    pub changed_us: Option<i64>,
    /// Whether a call or a background process of this runtime may have made the change.
    pub is_attributed: bool,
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
    /// In the first scan: how many entries are left out for [`Omission::NoRoom`], and one of them.
    pub shortfall: Option<(usize, Relative)>,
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

impl From<Vec<u8>> for Piece {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), replaces: None }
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
