//! Stores each tree's snapshot, as one row for each folder's listing.
//!
//! Rewriting a long listing for one changed file would cost as much as the folder. So such a change is stored
//! as an *amendment*, in a row of its own, and is merged into the listing when the listing is read.

use rusqlite::{Connection, OptionalExtension};
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Amendments, Entry, Listing};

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

    pub(crate) fn mark(&mut self, tree: i64) -> Result<(), StoreError> {
        let batch = self.begin()?;
        let amended: Vec<Vec<u8>> = (batch
            .prepare("SELECT DISTINCT path FROM amendments WHERE tree = ?")?)
        .query_map([tree], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
        amended.into_iter().try_for_each(|folder| compact(&batch, tree, &Relative(folder)))?;
        batch.execute("DELETE FROM folders WHERE tree = ? AND is_mark", [tree])?;
        batch.execute(
            "INSERT INTO folders SELECT tree, 1, path, NULL, listing FROM folders WHERE tree = ?",
            [tree],
        )?;
        Ok(batch.commit()?)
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
