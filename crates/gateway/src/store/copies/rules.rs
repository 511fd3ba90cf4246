//! Keeps the ignore rules that the user wrote apart from those that an agent may have written.
//!
//! For each file of rules, a [`Record`] holds the text that was last seen and the *trusted* text. An edit
//! by the user is applied to both, and any other edit only to the first. Records go by the file's full path,
//! so they hold for every tree that shows the file, whatever its flags are.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::OptionalExtension;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{RULE_FILES, RuleFile};

use super::{Copies, StoreError};
use crate::model::tree::Tree;

#[derive(Default)]
struct Record {
    seen: String,
    trusted: String,
    /// The lines that an agent may have added or removed. They also come and go when the user switches
    /// branches, which says nothing about what the user wants.
    edited: BTreeSet<LineHash>,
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
        let (first, end) = super::range_beneath(tree.place.trim_end_matches('/').as_bytes());
        let sql = "SELECT path, seen, trusted FROM ignore_rules WHERE path >= ? AND path < ?";
        let mut select = self.0.prepare(sql)?;
        let rows = select.query_map((&first, end), |row| {
            let path = Relative(row.get::<_, Vec<u8>>(0)?.split_off(first.len()));
            Ok((path, RuleFile { seen: row.get(1)?, trusted: row.get(2)? }))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Records that the file now holds `text`. Returns the file's trusted text.
    pub(crate) fn edit_rules(
        &mut self,
        tree: &Tree,
        path: &RulePath,
        text: String,
        is_by_user: bool,
    ) -> Result<String, StoreError> {
        let batch = self.begin()?;
        let sql = "SELECT seen, trusted, edited FROM ignore_rules WHERE path = ?";
        let read = |row: &rusqlite::Row| {
            let edited = row.get::<_, Vec<u8>>(2)?.as_chunks().0.iter().copied().collect();
            Ok(Record { seen: row.get(0)?, trusted: row.get(1)?, edited })
        };
        let mut record = match batch.query_row(sql, [&path.key], read).optional()? {
            Some(record) if path.is_outer || record.seen == text => return Ok(record.trusted),
            found => found.unwrap_or_default(),
        };
        record.edit(text, is_by_user);
        let Record { seen, trusted, edited } = record;
        let (owner, edited) = ((!tree.is_lasting).then_some(tree.id), Vec::from_iter(edited));
        batch.execute(
            "REPLACE INTO ignore_rules VALUES (?, ?, ?, ?, ?)",
            (&path.key, owner, seen, &trusted, edited.as_flattened()),
        )?;
        batch.commit()?;
        Ok(trusted)
    }
}

impl Record {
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
        self.seen = text;
    }
}

fn hash(line: &str) -> LineHash {
    *blake3::hash(line.as_bytes()).as_bytes().first_chunk().expect("it has 32 bytes")
}
