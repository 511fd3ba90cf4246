//! Stores each tree's snapshot, as one row for each folder's listing.
//!
//! Rewriting a long listing for one changed file would cost as much as the folder. So such a change is stored
//! as an *amendment*, in a row of its own, and is merged into the listing when the listing is read.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Amendments, Change, Entry, Listing, Node, Omission};

use super::{Copies, StoreError, range_beneath};

const MAX_LEFT_OUT: usize = 20;
/// A listing is written whole again once it has this many amendments.
const MAX_AMENDMENTS: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Snapshot {
    Latest,
    Marked,
}

/// What has become of one folder's listing.
pub(crate) enum Update {
    Replaced(Listing),
    Amended(Amendments),
    /// The listings of its subfolders go too.
    Removed,
}

impl Copies {
    /// Each folder's listing, still encoded.
    pub(crate) fn encoded(
        &self,
        tree: i64,
        snapshot: Snapshot,
    ) -> Result<Vec<(Relative, Vec<u8>)>, StoreError> {
        // While this statement runs, the amendments are read from the same state of the database.
        let sql = "SELECT path, listing, NOT is_mark AND EXISTS
                (SELECT 1 FROM amendments WHERE tree = ?1 AND path = folders.path)
            FROM folders WHERE tree = ?1 AND is_mark = ?2";
        let mut select = self.0.prepare_cached(sql)?;
        let rows = select.query_and_then((tree, snapshot == Snapshot::Marked), |row| {
            let (folder, listing) = (Relative(row.get(0)?), row.get(1)?);
            let listing =
                if row.get(2)? { amend(&self.0, tree, &folder, listing)? } else { listing };
            Ok((folder, listing))
        })?;
        rows.collect()
    }

    /// One folder's latest listing, still encoded.
    pub(crate) fn listing(
        &self,
        tree: i64,
        folder: &Relative,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        listing(&self.0, tree, folder)
    }

    /// Whether the tree's latest snapshot has a listing for `folder`.
    pub(crate) fn tracks(&self, tree: i64, folder: &Relative) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM folders WHERE tree = ? AND is_mark = 0 AND path = ?";
        Ok(self.0.prepare_cached(sql)?.exists((tree, &folder.0))?)
    }

    pub(crate) fn snapshot(
        &self,
        tree: i64,
        snapshot: Snapshot,
    ) -> Result<impl Iterator<Item = (Relative, Listing)> + use<>, StoreError> {
        let decode =
            |(folder, listing): (_, Vec<u8>)| Some((folder, message::read(&listing[..]).ok()?));
        Ok(self.encoded(tree, snapshot)?.into_iter().filter_map(decode))
    }

    pub(crate) fn update_snapshot(
        &mut self,
        tree: i64,
        updates: &[(Relative, Update)],
    ) -> Result<(), StoreError> {
        let batch = self.begin()?;
        for (folder, update) in updates {
            match update {
                Update::Replaced(listing) => replace(&batch, tree, folder, listing)?,
                Update::Amended(entries) => add_amendments(&batch, tree, folder, entries)?,
                Update::Removed => remove(&batch, tree, folder)?,
            }
        }
        Ok(batch.commit()?)
    }

    /// Gives `tree` the latest snapshot of `from`, unless `tree` has one. Its first scan then reads only the
    /// files that differ.
    pub(crate) fn seed(&mut self, tree: i64, from: i64) -> Result<(), StoreError> {
        if self.tracks(tree, &Relative::default())? {
            return Ok(());
        }
        let batch = self.begin()?;
        compact_all(&batch, from)?;
        let sql = "INSERT OR IGNORE INTO folders SELECT ?1, 0, path, left_out, listing FROM folders
            WHERE tree = ?2 AND is_mark = 0";
        batch.execute(sql, [tree, from])?;
        Ok(batch.commit()?)
    }

    /// The changes from the latest snapshot of `old` to that of `new`, in order of path. Only the listings that
    /// differ are decoded.
    pub(crate) fn differences(&self, old: i64, new: i64) -> Result<Vec<Change>, StoreError> {
        let sql =
            "SELECT path FROM folders AS one WHERE tree IN (?1, ?2) AND is_mark = 0 AND NOT EXISTS
                (SELECT 1 FROM folders WHERE tree = iif(one.tree = ?1, ?2, ?1) AND is_mark = 0
                    AND path = one.path AND listing = one.listing)
            UNION SELECT path FROM amendments WHERE tree IN (?1, ?2)";
        // One transaction, so that a scan which is stored meanwhile is seen whole or not at all.
        let _reading = self.0.unchecked_transaction()?;
        let (mut select, mut changes) = (self.0.prepare(sql)?, Vec::new());
        for folder in select.query_map([old, new], |row| row.get(0).map(Relative))? {
            let folder = folder?;
            let (old, mut new) = (self.entries(old, &folder)?, self.entries(new, &folder)?);
            for (name, before) in old {
                let after = new.remove(&name).map(|entry| entry.node);
                changes.push(Change { path: folder.join(&name), before: Some(before.node), after });
            }
            changes.extend(new.into_iter().map(|(name, after)| Change {
                path: folder.join(&name),
                before: None,
                after: Some(after.node),
            }));
        }
        changes.retain(|change| change.before != change.after);
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// What the tree's latest snapshot has at each of `paths`.
    pub(crate) fn nodes_at<'a>(
        &self,
        tree: i64,
        paths: impl IntoIterator<Item = &'a Relative>,
    ) -> Result<BTreeMap<Relative, Option<Node>>, StoreError> {
        let (mut listings, mut nodes) = (BTreeMap::new(), BTreeMap::new());
        for path in paths {
            let (folder, name) = path.split();
            if !listings.contains_key(&folder) {
                listings.insert(folder.clone(), self.entries(tree, &folder)?);
            }
            let entry = listings[&folder].get(serde_bytes::Bytes::new(name));
            nodes.insert(path.clone(), entry.map(|entry| entry.node.clone()));
        }
        Ok(nodes)
    }

    /// The first few paths that the last scan took no copy of, and then a count of the rest.
    pub(crate) fn left_out(&self, tree: i64) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT group_concat(left_out, '')
            FROM (SELECT left_out FROM folders WHERE tree = ? AND is_mark = 0 ORDER BY path)";
        let all: String =
            self.0.query_row(sql, [tree], |row| row.get::<_, Option<_>>(0))?.unwrap_or_default();
        let rest = all
            .lines()
            .count()
            .checked_sub(MAX_LEFT_OUT + 1)
            .map(|more| format!("{} more", more + 1));
        Ok(all.lines().take(MAX_LEFT_OUT).map(Into::into).chain(rest).collect())
    }

    /// The folders that the tree's latest snapshot leaves out as ignored.
    pub(crate) fn ignored_folders(&self, tree: i64) -> Result<Vec<Relative>, StoreError> {
        let sql =
            "SELECT path FROM folders WHERE tree = ? AND is_mark = 0 AND left_out IS NOT NULL";
        let (mut select, mut ignored) = (self.0.prepare(sql)?, Vec::new());
        for folder in select.query_map([tree], |row| row.get(0).map(Relative))? {
            let folder = folder?;
            let entries = self.entries(tree, &folder)?.into_iter();
            let own = entries.filter(|(_, entry)| entry.node.omission() == Some(Omission::Ignored));
            ignored.extend(own.map(|(name, _)| folder.join(&name)));
        }
        Ok(ignored)
    }

    /// One folder's latest listing, which is empty if the snapshot has no such folder.
    pub(crate) fn entries(&self, tree: i64, folder: &Relative) -> Result<Listing, StoreError> {
        let listing = self.listing(tree, folder)?.map(|listing| message::read(&listing[..]));
        Ok(listing.transpose()?.unwrap_or_default())
    }

    pub(crate) fn forget(&self, tree: i64) -> Result<(), StoreError> {
        for table in ["folders", "amendments", "ignore_rules"] {
            self.0.execute(&format!("DELETE FROM {table} WHERE tree = ?"), [tree])?;
        }
        Ok(())
    }
}

fn listing(
    connection: &Connection,
    tree: i64,
    folder: &Relative,
) -> Result<Option<Vec<u8>>, StoreError> {
    let sql = "SELECT listing FROM folders WHERE tree = ? AND is_mark = 0 AND path = ?";
    let stored = connection.prepare_cached(sql)?.query_row((tree, &folder.0), |row| row.get(0));
    stored.optional()?.map(|stored| amend(connection, tree, folder, stored)).transpose()
}

/// Applies the folder's amendments to its encoded listing.
fn amend(
    connection: &Connection,
    tree: i64,
    folder: &Relative,
    stored: Vec<u8>,
) -> Result<Vec<u8>, StoreError> {
    let mut listing: Listing = message::read(&stored[..])?;
    let mut select = connection
        .prepare_cached("SELECT name, entry FROM amendments WHERE tree = ? AND path = ?")?;
    for row in select.query_map((tree, &folder.0), |row| row.try_into())? {
        let (name, entry): (Vec<u8>, Vec<u8>) = row?;
        match message::read::<Option<Entry>>(&entry[..])? {
            Some(entry) => listing.insert(name.into(), entry),
            None => listing.remove(serde_bytes::Bytes::new(&name)),
        };
    }
    Ok(message::encode(&listing)?)
}

fn add_amendments(
    batch: &Connection,
    tree: i64,
    folder: &Relative,
    entries: &Amendments,
) -> Result<(), StoreError> {
    let mut insert = batch.prepare_cached("REPLACE INTO amendments VALUES (?, ?, ?, ?)")?;
    for (name, entry) in entries {
        insert.execute((tree, &folder.0, &name[..], message::encode(entry)?))?;
    }
    let count: u32 = (batch
        .prepare_cached("SELECT count(*) FROM amendments WHERE tree = ? AND path = ?")?)
    .query_row((tree, &folder.0), |row| row.get(0))?;
    if count < MAX_AMENDMENTS { Ok(()) } else { compact(batch, tree, folder) }
}

pub(super) fn compact_all(batch: &Connection, tree: i64) -> Result<(), StoreError> {
    let amended: Vec<Vec<u8>> = (batch
        .prepare("SELECT DISTINCT path FROM amendments WHERE tree = ?")?)
    .query_map([tree], |row| row.get(0))?
    .collect::<Result<_, _>>()?;
    amended.into_iter().try_for_each(|folder| compact(batch, tree, &Relative(folder)))
}

/// Merges the folder's amendments into its stored listing.
fn compact(batch: &Connection, tree: i64, folder: &Relative) -> Result<(), StoreError> {
    match listing(batch, tree, folder)? {
        Some(merged) => replace(batch, tree, folder, &message::read(&merged[..])?),
        None => remove(batch, tree, folder),
    }
}

fn replace(
    batch: &Connection,
    tree: i64,
    folder: &Relative,
    listing: &Listing,
) -> Result<(), StoreError> {
    let omissions = listing.iter().filter_map(|(name, it)| Some((name, it.node.omission()?)));
    // Entries past the limit are only counted, so each is stored as an empty line.
    let left_out = omissions.enumerate().map(|(index, (name, why))| match index {
        0..MAX_LEFT_OUT => format!("{} ({why})\n", folder.join(name)),
        _ => "\n".into(),
    });
    let left_out = Some(left_out.collect::<String>()).filter(|lines| !lines.is_empty());
    batch.prepare_cached("REPLACE INTO folders VALUES (?, 0, ?, ?, ?)")?.execute((
        tree,
        &folder.0,
        left_out,
        message::encode(listing)?,
    ))?;
    (batch.prepare_cached("DELETE FROM amendments WHERE tree = ? AND path = ?")?)
        .execute((tree, &folder.0))?;
    Ok(())
}

fn remove(batch: &Connection, tree: i64, folder: &Relative) -> Result<(), StoreError> {
    let own = (folder.0.clone(), [&folder.0[..], &[0]].concat());
    for (first, end) in [own, range_beneath(&folder.0)] {
        for rows in ["folders WHERE is_mark = 0 AND", "amendments WHERE"] {
            let sql = format!("DELETE FROM {rows} tree = ? AND path >= ? AND path < ?");
            batch.prepare_cached(&sql)?.execute((tree, &first, &end))?;
        }
    }
    Ok(())
}
