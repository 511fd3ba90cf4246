//! Keeps the ignore rules that the user wrote apart from those that an agent may have written.
//!
//! For each file of rules, a [`Record`] holds the text that was last seen and the *trusted* text. An edit
//! by the user is applied to both, and any other edit only to the first. Records go by the file's full path,
//! so they hold for every tree that shows the file, whatever its flags are.
//!
//! The records of one place are bounded in number and size. An edit that does not fit leaves the trusted text
//! as it is, and makes the record *stale*. If not even an empty record fits, the place gets one *overflow
//! record*, which stands for a stale record of every file in it that has none.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{RULE_FILES, RuleFile};

use super::{Copies, StoreError};
use crate::model::tree::Tree;

const MAX_RECORDS: u64 = 4000;
/// For one place's records together. A small store allows less.
const MAX_SIZE: u64 = 64 << 20;

#[derive(Clone, Default)]
struct Record {
    seen: String,
    trusted: String,
    /// The lines that an agent may have added or removed. They also come and go when the user switches
    /// branches, which says nothing about what the user wants.
    edited: BTreeSet<LineHash>,
    /// Whether an edit went unrecorded. The next text may then hold an agent's lines, whoever saves it.
    is_stale: bool,
}

type LineHash = [u8; 8];

/// A file of rules, as one tree names it.
pub(crate) struct RulePath {
    /// The same for every tree that shows the file.
    pub(crate) key: Vec<u8>,
    /// Whether the file is above the tree's folder, where no scan sees who changes it.
    pub(crate) is_outer: bool,
}

impl RulePath {
    pub(crate) fn new(tree: &Tree, path: &Relative) -> io::Result<Self> {
        let levels = path.parts().take_while(|&part| part == b"..").count();
        let rest = Relative(path.0.get(3 * levels..).unwrap_or_default().into());
        let is_named = |name: &&str| match levels {
            0 => rest.is_plain() && rest.as_path().ends_with(name),
            _ => rest.0 == name.as_bytes(),
        };
        // The place of a tree that ends with its runtime is no path, and no other tree shares its files.
        let key = match Path::new(&tree.place).ancestors().nth(levels) {
            _ if !RULE_FILES.iter().any(is_named) => {
                return Err(io::Error::other("the worker sent an invalid path"));
            }
            Some(folder) if tree.folder.is_some() => folder.join(rest.as_path()),
            _ => Path::new(&tree.place).join(path.as_path()),
        };
        Ok(Self { key: key.as_os_str().as_bytes().into(), is_outer: levels > 0 })
    }
}

impl Copies {
    /// The files of rules inside the tree's folder.
    pub(crate) fn rules(&self, tree: &Tree) -> Result<Vec<(Relative, RuleFile)>, StoreError> {
        let (first, end) = place_range(tree);
        let sql = "SELECT path, seen, trusted FROM ignore_rules WHERE path >= ? AND path < ?";
        let mut select = self.0.prepare(sql)?;
        let rows = select.query_map((&first, end), |row| {
            let path = Relative(row.get::<_, Vec<u8>>(0)?.split_off(first.len()));
            Ok((path, RuleFile { seen: row.get(1)?, trusted: row.get(2)? }))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Records that the file now holds `text`. Returns the file's trusted text, and whether the edit counts
    /// as the user's.
    pub(crate) fn edit_rules(
        &mut self,
        tree: &Tree,
        path: &RulePath,
        text: String,
        is_by_user: bool,
    ) -> Result<(String, bool), StoreError> {
        let batch = self.begin()?;
        let sql = "SELECT seen, trusted, edited, is_stale FROM ignore_rules WHERE path = ?";
        let read = |row: &rusqlite::Row| {
            let edited = row.get::<_, Vec<u8>>(2)?.as_chunks().0.iter().copied().collect();
            Ok(Record { seen: row.get(0)?, trusted: row.get(1)?, edited, is_stale: row.get(3)? })
        };
        let (is_new, old) = match batch.query_row(sql, [&path.key], read).optional()? {
            Some(record) if path.is_outer || (record.seen == text && !record.is_stale) => {
                return Ok((record.trusted, is_by_user));
            }
            Some(record) => (false, record),
            None => (true, Record::empty(has_overflowed(&batch, &path.key)?)),
        };
        let (mut new, is_by_user) = (old.clone(), is_by_user && !old.is_stale);
        new.edit(text, is_by_user);

        let (first, end) = place_range(tree);
        let sql = "SELECT count(*), coalesce(sum(length(path) + octet_length(seen)
                + octet_length(trusted) + length(edited)), 0)
            FROM ignore_rules WHERE path >= ? AND path < ? AND path != ?";
        let (count, size): (i64, i64) =
            batch.query_row(sql, (&first, end, &path.key), |row| row.try_into())?;
        let max_size = (tree.bounds.workspace() / 4).min(MAX_SIZE);
        let fits = |record: &Record, quarters: u64| {
            (!is_new || (count as u64) < MAX_RECORDS * quarters / 4)
                && (size as usize + path.key.len() + record.size()) as u64
                    <= max_size * quarters / 4
        };
        // An agent's edits leave room for stale records, and both leave room for the user's edits.
        let has_room = path.is_outer
            || (!is_new && new.size() <= old.size())
            || fits(&new, if is_by_user { 4 } else { 2 });
        let (key, record) = match has_room {
            true => (&path.key, new),
            false if !is_new || fits(&old, 3) => (&path.key, Record { is_stale: true, ..old }),
            false => (&first, Record::empty(true)),
        };
        let Record { seen, trusted, edited, is_stale } = record;
        let (owner, edited) = ((!tree.is_lasting).then_some(tree.id), Vec::from_iter(edited));
        batch.execute(
            "REPLACE INTO ignore_rules VALUES (?, ?, ?, ?, ?, ?)",
            (key, owner, seen, &trusted, edited.as_flattened(), is_stale),
        )?;
        batch.commit()?;
        Ok((trusted, is_by_user && has_room))
    }

    /// Deletes the record of a file whose folder is gone, unless the user wrote some of its rules.
    pub(crate) fn forget_rules(&self, path: &RulePath) -> Result<(), StoreError> {
        self.0.execute("DELETE FROM ignore_rules WHERE path = ? AND trusted = ''", [&path.key])?;
        Ok(())
    }
}

/// The bounds of the keys in the tree's folder. The first is the key of the overflow record.
fn place_range(tree: &Tree) -> (Vec<u8>, Vec<u8>) {
    super::range_beneath(tree.place.trim_end_matches('/').as_bytes())
}

/// Whether any folder around the file has an overflow record.
fn has_overflowed(connection: &Connection, key: &[u8]) -> rusqlite::Result<bool> {
    let mut select = connection.prepare_cached("SELECT 1 FROM ignore_rules WHERE path = ?")?;
    (0..key.len())
        .filter(|&at| key[at] == b'/')
        .try_fold(false, |found, at| Ok(found || select.exists([&key[..=at]])?))
}

impl Record {
    fn empty(is_stale: bool) -> Self {
        Self { is_stale, ..Self::default() }
    }

    fn size(&self) -> usize {
        self.seen.len() + self.trusted.len() + self.edited.len() * size_of::<LineHash>()
    }

    fn edit(&mut self, text: String, is_by_user: bool) {
        let [old, new] = [&self.seen, &text].map(|text| text.lines().collect::<HashSet<_>>());
        if !is_by_user {
            self.edited.extend(old.symmetric_difference(&new).map(|line| hash(line)));
        } else if self.edited.is_empty() && self.seen == self.trusted {
            self.trusted.clone_from(&text);
        } else {
            let is_users = |line: &str| !self.edited.contains(&hash(line));
            let is_removed = |line: &str| old.contains(line) && !new.contains(line);
            let kept = self.trusted.lines().filter(|line| !(is_removed(line) && is_users(line)));
            let added = text.lines().filter(|line| !old.contains(line) && is_users(line));
            self.trusted = kept.chain(added).flat_map(|line| [line, "\n"]).collect();
        }
        (self.seen, self.is_stale) = (text, false);
    }
}

fn hash(line: &str) -> LineHash {
    *blake3::hash(line.as_bytes()).as_bytes().first_chunk().expect("it has 32 bytes")
}
