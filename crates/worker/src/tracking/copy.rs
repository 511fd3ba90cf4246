//! Chooses which of a scan's new and changed files fit in the workspace's limit, and sends their
//! content to the gateway.
//!
//! A scan first collects every such file as an [`Unread`]. So [`allot`] can put small files and those
//! that git tracks first, wherever in the workspace they are.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};

use rustix::io::Errno;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{
    Content, Entry, Hash, Node, Omission, PIECE_SIZE, Piece, Question, Report, Stamp,
};

use super::tree::{Tree, size_of};
use super::{Reporter, beneath};
use crate::parallel::in_parallel;

const SMALL: u64 = 64 << 10;
/// A separate sandbox's scan asks before it sends this many files.
const ASKS_FROM: usize = 256;
const HASHES_IN_QUESTION: usize = 8192;

/// A regular file that a scan must read.
pub(super) struct Unread {
    pub(super) path: Relative,
    pub(super) size: u64,
    pub(super) mode: u32,
    pub(super) stamp: Stamp,
    /// The file's inode number, if it has several names.
    pub(super) shared_inode: Option<u64>,
    /// Whether a difference only updates the snapshot, and is not reported as a change.
    pub(super) is_quiet: bool,
    pub(super) has_room: bool,
}

/// The order in which files get room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    SmallInGit,
    Small,
    InGit,
    Other,
}

impl Rank {
    /// How much of `limit` files of this rank may fill. A copy is never dropped for another's sake,
    /// so the rest is reserved for better files that arrive later.
    fn share_of(self, limit: u64) -> u64 {
        match self {
            Self::SmallInGit | Self::Small => limit,
            Self::InGit => limit - limit / 32,
            Self::Other => limit - limit / 16,
        }
    }
}

/// Clears [`Unread::has_room`] for the files that do not fit.
pub(super) fn allot(tree: &Tree, files: &mut [Unread]) {
    let growth =
        |file: &Unread| file.size.saturating_sub(tree.entry(&file.path).map_or(0, size_of));
    let wanted = files.iter().map(growth).fold(tree.size, u64::saturating_add);
    if wanted <= Rank::Other.share_of(tree.max_total_size) {
        return;
    }
    let rank = |file: &Unread, growth: u64| {
        let is_in_git = file.path.is_in_git() || tree.ignores.is_tracked_by_git(&file.path);
        match (growth <= SMALL, is_in_git) {
            (true, true) => Rank::SmallInGit,
            (true, false) => Rank::Small,
            (false, true) => Rank::InGit,
            (false, false) => Rank::Other,
        }
    };
    let mut ranked: Vec<_> =
        files.iter_mut().map(|file| (rank(file, growth(file)), growth(file), file)).collect();
    ranked.sort_by(|a, b| (a.0, a.1, &a.2.path).cmp(&(b.0, b.1, &b.2.path)));
    let mut used = tree.size;
    for (rank, growth, file) in ranked {
        file.has_room =
            growth == 0 || used.saturating_add(growth) <= rank.share_of(tree.max_total_size);
        used += if file.has_room { growth } else { 0 };
    }
}

/// Returns each file with its new entry, or with `None` if the file has gone. An error means that sending failed.
pub(super) fn copy_all<'a>(
    tree: &Tree,
    files: &'a [Unread],
    reporter: &Reporter,
) -> io::Result<Vec<(&'a Unread, Option<Entry>)>> {
    if !tree.has_baseline || files.len() < ASKS_FROM {
        return in_parallel(files, |file| copy(tree, file, Some(reporter)));
    }
    // Sandboxes are mostly seeded with files that an earlier one had, and hashing costs less than sending.
    let mut hashed = in_parallel(files, |file| copy(tree, file, None))?;
    let hashes = Vec::from_iter(hashed.iter().flat_map(|(_, entry)| pieces_of(entry)).copied());
    let mut missing = HashSet::new();
    for hashes in hashes.chunks(HASHES_IN_QUESTION) {
        missing.extend(reporter.ask::<Vec<Hash>>(Question::Missing(hashes.into()))?);
    }
    let is_missing = |(_, entry): &mut (_, Option<Entry>)| {
        pieces_of(entry).iter().any(|hash| missing.contains(hash))
    };
    let unsent = Vec::from_iter(hashed.extract_if(.., is_missing).map(|(file, _)| file));
    let sent = in_parallel(&unsent, |file| copy(tree, file, Some(reporter)))?;
    hashed.extend(sent.into_iter().map(|(&file, entry)| (file, entry)));
    Ok(hashed)
}

fn pieces_of(entry: &Option<Entry>) -> &[Hash] {
    entry.as_ref().and_then(|entry| entry.node.content()).map_or(&[], |content| &content.pieces)
}

/// With no `reporter`, the file is only hashed.
fn copy(tree: &Tree, file: &Unread, reporter: Option<&Reporter>) -> io::Result<Option<Entry>> {
    let Unread { ref path, size, mode, stamp, has_room, .. } = *file;
    let without_copy = |why| Node::LeftOut { why, version: stamp.content };
    if !has_room {
        return Ok(Some(Entry { node: without_copy(Omission::NoRoom), stamp }));
    }
    let old = tree.entry(path);
    let known = old.and_then(|old| old.node.content());
    let content = match beneath::file(&tree.root, path) {
        Ok(opened) => {
            let known = known.map_or(&[][..], |content| &content.pieces);
            send(&opened, size, known, &tree.damaged, reporter)?
        }
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
        Err(_) => None,
    };
    // After `chmod 0`, the content is still known.
    let is_same = old.is_some_and(|old| old.stamp.content == stamp.content);
    let node = (content.or_else(|| known.filter(|_| is_same).cloned()))
        .map_or(without_copy(Omission::Unreadable), |content| Node::File { mode, content });
    Ok(Some(Entry { node, stamp }))
}

/// Reads a file, and sends the pieces that the gateway lacks. Returns `None` if the file cannot be
/// read.
fn send(
    file: &File,
    size: u64,
    known: &[Hash],
    damaged: &HashSet<Hash>,
    reporter: Option<&Reporter>,
) -> io::Result<Option<Content>> {
    let pieces = Vec::with_capacity(size.div_ceil(PIECE_SIZE as u64) as usize);
    let mut content = Content { size: 0, pieces };
    // If the file grows meanwhile, the next scan finds the rest.
    while content.size < size {
        let wanted = (size - content.size).min(PIECE_SIZE as u64);
        let mut bytes = Vec::with_capacity(wanted as usize);
        let Ok(read) = file.take(wanted).read_to_end(&mut bytes) else { return Ok(None) };
        if read == 0 {
            break;
        }
        let hash = blake3::hash(&bytes).into();
        if let Some(reporter) =
            reporter.filter(|_| !known.contains(&hash) || damaged.contains(&hash))
        {
            let replaces = known.get(content.pieces.len()).copied();
            reporter.send(&Report::Piece(Piece { bytes: bytes.into(), replaces }))?;
        }
        content.size += read as u64;
        content.pieces.push(hash);
    }
    Ok(Some(content))
}
