//! Renders changes as diffs: a [`Diff`] for people to read, or a patch for `git apply`.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use schemars::JsonSchema;
use serde::Serialize;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node};

use super::hunks::Hunks;
use super::summary::{fold, renames};
use crate::base::text;
use crate::hostfs::git::index::blob_hash;
use crate::store::copies::{Copies, Snapshot, StoreError};

const MAX_SHOWN_FILE: u64 = 4 << 20;
const MAX_SHOWN: usize = 16 << 20;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// One file's change, to read.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Diff {
    pub path: String,
    /// What the hunks do not say.
    pub note: Option<String>,
    /// In the unified format, from the first `@@`.
    pub hunks: String,
}

impl Diff {
    /// A diff for each change, except for renamed files and git's own files, which only the summary
    /// lists.
    pub(crate) fn all(changes: &[Change], copies: &Copies) -> Vec<Self> {
        let renames = renames(changes);
        let moved: HashSet<_> = renames.iter().flat_map(|(&to, from)| [to, &from.path.0]).collect();
        let is_shown =
            |change: &&Change| !change.path.is_in_git() && !moved.contains(&change.path.0[..]);
        let mut room = MAX_SHOWN;
        changes
            .iter()
            .filter(is_shown)
            .filter_map(|change| Self::of(change, copies, &mut room))
            .collect()
    }

    pub fn of_texts(path: String, before: &str, after: &str) -> Self {
        Self {
            path,
            note: None,
            hunks: String::from_utf8_lossy(&Hunks::new(before.as_bytes(), after.as_bytes()).text())
                .into(),
        }
    }

    pub(crate) fn of(
        change @ Change { path, before, after }: &Change,
        copies: &Copies,
        room: &mut usize,
    ) -> Option<Self> {
        let noted = |note: String| {
            Some(Self { path: path.to_string(), note: Some(note), hunks: String::new() })
        };
        let mode = match (before, after) {
            (
                Some(Node::File { mode: old, .. } | Node::Folder { mode: old }),
                Some(Node::File { mode: new, .. } | Node::Folder { mode: new }),
            ) if old != new => Some(format!("mode {old:o} became {new:o}")),
            _ => None,
        };
        if change.nodes().all(Node::is_folder)
            || change.nodes().any(|node| node.omission().is_some())
        {
            return mode.and_then(noted);
        }
        let [old_size, new_size] = [before, after]
            .map(|node| node.as_ref().and_then(Node::content).map_or(0, |content| content.size));
        if old_size.max(new_size) > MAX_SHOWN_FILE || *room == 0 {
            return noted(format!("too much to show: {old_size} bytes became {new_size}"));
        }
        let (old, new) =
            match bytes(before, copies).and_then(|old| Ok((old, bytes(after, copies)?))) {
                Ok(both) => both,
                Err(cause) => return noted(cause.to_string()),
            };
        let Some((old, new)) = readable(&old).zip(readable(&new)) else {
            return noted(format!("binary: {old_size} bytes became {new_size}"));
        };
        let link =
            change.nodes().any(|node| matches!(node, Node::Link { .. })).then(|| "a link".into());
        let diff = Self { note: mode.or(link), ..Self::of_texts(path.to_string(), &old, &new) };
        *room = room.saturating_sub(diff.hunks.len());
        Some(diff)
    }
}

/// The changes from a tree's baseline to its latest snapshot.
pub(crate) fn between(copies: &Copies, tree: i64) -> Result<Vec<Change>, StoreError> {
    let nodes = |snapshot| {
        let folders = copies.snapshot(tree, snapshot)?;
        Ok::<_, StoreError>(folders.flat_map(|(folder, listing)| {
            listing.into_iter().map(move |(name, entry)| (folder.join(&name), Some(entry.node)))
        }))
    };
    let marked =
        nodes(Snapshot::Marked)?.map(|(path, before)| Change { path, before, after: None });
    let latest = nodes(Snapshot::Latest)?.map(|(path, after)| Change { path, before: None, after });
    Ok(fold(marked.chain(latest)))
}

/// The patch for one change. It is empty for what git does not track, such as a folder.
pub(crate) fn for_git_apply(
    Change { path, before, after }: &Change,
    copies: &Copies,
) -> Result<Vec<u8>, StoreError> {
    let side = |node: &Option<Node>| -> Result<Option<(u32, Vec<u8>)>, StoreError> {
        let mode = match node {
            Some(Node::File { mode, .. }) if mode & 0o100 != 0 => 0o100755,
            Some(Node::File { .. }) => 0o100644,
            Some(Node::Link { .. }) => 0o120000,
            _ => return Ok(None),
        };
        Ok(Some((mode, bytes(node, copies)?)))
    };
    match (side(before)?, side(after)?) {
        (old, new) if old == new => Ok(Vec::new()),
        // Git has no patch that turns a file into a link.
        (Some(old), Some(new)) if old.0 >> 12 != new.0 >> 12 => {
            Ok([section(path, Some(old), None)?, section(path, None, Some(new))?].concat())
        }
        (old, new) => Ok(section(path, old, new)?),
    }
}

fn section(
    path: &Relative,
    old: Option<(u32, Vec<u8>)>,
    new: Option<(u32, Vec<u8>)>,
) -> std::io::Result<Vec<u8>> {
    let (mut out, a, b) = (Vec::new(), quoted("a", path), quoted("b", path));
    writeln!(out, "diff --git {a} {b}")?;
    match (&old, &new) {
        (None, Some((mode, _))) => writeln!(out, "new file mode {mode:o}")?,
        (Some((mode, _)), None) => writeln!(out, "deleted file mode {mode:o}")?,
        (Some((old, _)), Some((new, _))) if old != new => {
            writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
        }
        _ => {}
    }
    let [before, after] =
        [&old, &new].map(|side| side.as_ref().map_or(&[][..], |(_, bytes)| bytes));
    let [from, to] = [&old, &new].map(|side| {
        let hash = side.as_ref().map_or([0; 20], |(_, bytes)| blob_hash(bytes));
        hash.map(|byte| format!("{byte:02x}")).concat()
    });
    let kept = old
        .as_ref()
        .zip(new.as_ref())
        .filter(|(old, new)| old.0 == new.0)
        .map(|(old, _)| format!(" {:o}", old.0));
    if from != to {
        writeln!(out, "index {from}..{to}{}", kept.unwrap_or_default())?;
    }
    if before == after {
        return Ok(out);
    }
    // Text that is not UTF-8 is also written as binary, because a client may assume that the patch is
    // UTF-8.
    if [before, after].iter().any(|bytes| bytes.contains(&0) || str::from_utf8(bytes).is_err()) {
        writeln!(out, "GIT binary patch")?;
        return [after, before].iter().try_for_each(|bytes| literal(bytes, &mut out)).map(|()| out);
    }
    let name =
        |side: &Option<_>, name: String| if side.is_some() { name } else { "/dev/null".into() };
    writeln!(out, "--- {}\n+++ {}", name(&old, a), name(&new, b))?;
    out.extend(Hunks::new(before, after).text());
    Ok(out)
}

/// Deflated, then in base 85: each line has a letter for its size, and up to 52 bytes.
fn literal(bytes: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
    writeln!(out, "literal {}", bytes.len())?;
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(bytes)?;
    for line in deflater.finish()?.chunks(52) {
        out.push(BASE85[9 + line.len()]);
        for group in line.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend(
                [4, 3, 2, 1, 0].map(|place| BASE85[(number / 85u32.pow(place) % 85) as usize]),
            );
        }
        out.push(b'\n');
    }
    writeln!(out)
}

fn quoted(side: &str, path: &Relative) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let mut name = String::new();
    for byte in &path.0 {
        let _ = if is_plain(byte) || *byte == b' ' {
            write!(name, "{}", char::from(*byte))
        } else {
            write!(name, "\\{byte:03o}")
        };
    }
    if path.0.iter().all(is_plain) {
        format!("{side}/{name}")
    } else {
        format!("\"{side}/{name}\"")
    }
}

fn bytes(node: &Option<Node>, copies: &Copies) -> Result<Vec<u8>, StoreError> {
    match node {
        Some(Node::File { content, .. }) => copies.read(content),
        Some(Node::Link { target }) => Ok(target.to_vec()),
        _ => Ok(Vec::new()),
    }
}

fn readable(bytes: &[u8]) -> Option<String> {
    let text = text::decode(bytes).unwrap_or_else(|| encoding_rs::WINDOWS_1252.decode(bytes).0);
    (!text.contains('\0')).then(|| text.into())
}
