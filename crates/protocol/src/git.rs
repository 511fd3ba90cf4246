//! The questions that undo asks a worker about a git repository, and the two formats of git's that both
//! sides read.
//!
//! The worker answers by reading git's files, because a runtime may have no git. A `folder` is a git folder,
//! relative to the tracked folder. In a linked worktree, `.git` stands for the git folder that the
//! worktrees share. An object id is in lower-case hex.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::relative::Relative;

/// A pack index of version 2 has this header, then 256 running counts, and then its sorted ids.
const PACK_INDEX_HEADER: &[u8; 8] = b"\xFFtOc\0\0\0\x02";

/// Asks where the tracked folder's repository is.
#[derive(Debug, Serialize, Deserialize)]
pub struct LocateRepository;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// The git folder is tracked like any other folder, or there is no repository.
    Inside,
    /// The tracked folder is a linked worktree. Its HEAD, index and branch are tracked.
    Linked,
    /// Nothing of the repository is tracked.
    Outside,
}

/// Answers with one of `ids` that the repository lacks, if there is any.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindMissingObject {
    pub folder: Relative,
    pub ids: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadRefs {
    pub folder: Relative,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Refs {
    pub packed: PackedRefs,
    /// How long ago `packed-refs` was written. It is no time of day, since the two clocks may differ.
    pub packed_age: Option<Duration>,
    pub loose_branches: BTreeSet<Relative>,
    /// The branch of each worktree, by the worktree's git folder. If the tracked folder is a linked
    /// worktree, that worktree is left out.
    pub checked_out: BTreeMap<Relative, Relative>,
    /// Whether the tracked folder is a linked worktree with an unfinished rebase, whose state is not tracked.
    pub has_untracked_rebase: bool,
}

/// The object id of each ref, by its full name.
pub type PackedRefs = BTreeMap<Relative, String>;

pub fn parse_packed_refs(bytes: &[u8]) -> PackedRefs {
    let entry = |line: &[u8]| {
        let id = object_id(line.split(|&byte| byte == b' ').next()?)?;
        Some((Relative(line.get(id.len() + 1..)?.into()), id))
    };
    bytes.split(|&byte| byte == b'\n').filter_map(entry).collect()
}

/// The ref that a HEAD file names, unless HEAD is detached.
pub fn symbolic_target(head: &[u8]) -> Option<Relative> {
    Some(Relative(head.strip_prefix(b"ref:")?.trim_ascii().into()))
}

/// `word`, if it is a SHA-1 or SHA-256 id. Git writes zeros for no object.
pub fn object_id(word: &[u8]) -> Option<String> {
    let is_id = matches!(word.len(), 40 | 64)
        && word.iter().all(u8::is_ascii_hexdigit)
        && word.iter().any(|&digit| digit != b'0');
    is_id.then(|| String::from_utf8_lossy(word).to_ascii_lowercase())
}

/// Whether a pack index lists `id`. `read_at` fills a buffer from an offset in the index. A damaged
/// index lists nothing.
pub fn pack_index_lists(id: &str, read_at: impl Fn(&mut [u8], u64) -> Option<()>) -> bool {
    let search = || {
        let byte = |at| u8::from_str_radix(id.get(at..at + 2)?, 16).ok();
        let wanted: Vec<u8> = (0..id.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        let mut header = [0; 8];
        read_at(&mut header, 0).filter(|()| header == *PACK_INDEX_HEADER)?;
        let count_up_to = |first_byte: u8| {
            let mut count = [0; 4];
            read_at(&mut count, 8 + 4 * u64::from(first_byte))?;
            Some(u64::from(u32::from_be_bytes(count)))
        };
        let first_byte = *wanted.first()?;
        let mut low = first_byte.checked_sub(1).map_or(Some(0), count_up_to)?;
        let (mut high, mut found) = (count_up_to(first_byte)?, vec![0; wanted.len()]);
        while low < high {
            let middle = low.midpoint(high);
            read_at(&mut found, 8 + 4 * 256 + middle * wanted.len() as u64)?;
            match found.cmp(&wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return Some(()),
            }
        }
        None
    };
    search().is_some()
}
