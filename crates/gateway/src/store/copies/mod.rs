//! The content-addressed store of file contents, in one SQLite file that all of a user's toolgate
//! processes share. It is apart from the journal, so that no call waits to be recorded while a workspace
//! is copied.
//!
//! [`Copies`] keeps contents as pieces, by their hashes. For each tree it also keeps the latest
//! [`Snapshot`], and may keep a marked one, from which a sandbox's diff starts.

pub(crate) mod claim;

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};
use toolgate_protocol::message;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Content, Hash, Listing, Node, PIECE_SIZE};

use crate::base::database::{self, Schema};
use crate::base::error::{StartError, ToolError};
use crate::base::state::State;
use crate::hostfs::git::index::same_staging;

static SCHEMA: Schema = Schema {
    name: "store of copies",
    migrations: &[include_str!("format-1.sql")],
    if_damaged: "if it is damaged, move its folder away, or pass --no-undo",
};
const BUSY_LIMIT: Duration = Duration::from_secs(60);
const MAX_WAL_SIZE: u64 = 256 << 10;
const MAX_LEFT_OUT: usize = 20;
/// For comparing two of git's indexes, in memory.
const MAX_INDEX_SIZE: usize = 64 << 20;

pub(crate) struct Copies(pub(crate) Connection);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Snapshot {
    Latest,
    Marked,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Start(#[from] StartError),
    #[error("the store is full of what is in use; raise undo.maxStoreSize")]
    Full,
    #[error("its copy has been pruned")]
    Pruned,
}

impl From<StoreError> for ToolError {
    fn from(error: StoreError) -> Self {
        Self::new(error.to_string())
    }
}

impl Copies {
    pub(crate) fn path(state: &State) -> PathBuf {
        state.root.join("copies/copies.db")
    }

    pub(crate) fn open(state: &State) -> Result<Self, StoreError> {
        state.folder("copies")?;
        let connection = database::open(&SCHEMA, &Self::path(state))?;
        connection.busy_timeout(BUSY_LIMIT)?;
        Ok(Self(connection))
    }

    /// Stores pieces. Their hashes are computed here, so a worker cannot store false content under a
    /// hash.
    pub(crate) fn put(&mut self, pieces: &[impl AsRef<[u8]>]) -> Result<Vec<Hash>, StoreError> {
        let hashes: Vec<Hash> =
            pieces.iter().map(|piece| blake3::hash(piece.as_ref()).into()).collect();
        let (batch, now) = (self.begin()?, Timestamp::now().as_microsecond());
        for (hash, piece) in hashes.iter().zip(pieces.iter().map(AsRef::as_ref)) {
            if batch
                .prepare_cached("UPDATE pieces SET seen_us = ? WHERE hash = ?")?
                .execute((now, hash))?
                == 0
            {
                let body = batch
                    .prepare_cached("INSERT INTO bodies (bytes) VALUES (?)")?
                    .insert([piece])?;
                batch.prepare_cached("INSERT INTO pieces VALUES (?, ?, ?, ?)")?.execute((
                    hash,
                    body,
                    piece.len() as i64,
                    now,
                ))?;
            }
        }
        batch.commit()?;
        Ok(hashes)
    }

    pub(crate) fn put_whole(&mut self, bytes: &[u8]) -> Result<Content, StoreError> {
        let pieces = self.put(&bytes.chunks(PIECE_SIZE).collect::<Vec<_>>())?;
        Ok(Content { size: bytes.len() as u64, pieces })
    }

    pub(crate) fn piece(&self, hash: &Hash) -> Result<Vec<u8>, StoreError> {
        let sql = "SELECT bytes FROM pieces JOIN bodies ON id = body WHERE hash = ?";
        self.0
            .prepare_cached(sql)?
            .query_row([hash], |row| row.get(0))
            .optional()?
            .ok_or(StoreError::Pruned)
    }

    /// Reads a file's content. The worker supplied the list of pieces, so reading stops with an error
    /// once they exceed the declared size.
    pub(crate) fn read(&self, content: &Content) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        for hash in &content.pieces {
            bytes.extend(self.piece(hash)?);
            if bytes.len() as u64 > content.size {
                return Err(std::io::Error::other("its copy has the wrong size").into());
            }
        }
        Ok(bytes)
    }

    /// Whether this change only updates the cached `stat` data in git's index, as even `git status`
    /// does.
    pub(crate) fn is_index_refresh(&self, Change { path, before, after }: &Change) -> bool {
        let is_small = |content: &&Content| content.pieces.len() <= MAX_INDEX_SIZE / PIECE_SIZE;
        let read = |node: &Option<Node>| self.read(node.as_ref()?.content().filter(is_small)?).ok();
        path.is_in_git()
            && path.split().1 == b"index"
            && read(before)
                .zip(read(after))
                .is_some_and(|(before, after)| same_staging(&before, &after))
    }

    /// Each folder's listing, still encoded.
    pub(crate) fn encoded(
        &self,
        tree: i64,
        snapshot: Snapshot,
    ) -> Result<Vec<(Relative, Vec<u8>)>, StoreError> {
        let mut select = self
            .0
            .prepare_cached("SELECT path, listing FROM folders WHERE tree = ? AND is_mark = ?")?;
        let rows = select.query_map((tree, snapshot == Snapshot::Marked), |row| {
            Ok((Relative(row.get(0)?), row.get(1)?))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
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
        folders: &[(Relative, Option<Listing>)],
    ) -> Result<(), StoreError> {
        let batch = self.begin()?;
        for (folder, listing) in folders {
            let Some(listing) = listing else {
                batch
                    .prepare_cached(
                        "DELETE FROM folders WHERE tree = ? AND is_mark = 0 AND path = ?",
                    )?
                    .execute((tree, &folder.0))?;
                continue;
            };
            let omissions =
                listing.iter().filter_map(|(name, it)| Some((name, it.node.omission()?)));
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
        }
        Ok(batch.commit()?)
    }

    pub(crate) fn mark(&mut self, tree: i64) -> Result<(), StoreError> {
        let batch = self.begin()?;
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
        Ok(self.0.execute("DELETE FROM folders WHERE tree = ?", [tree]).map(drop)?)
    }

    /// Truncates the write-ahead log if it is long, because the next process to open the store would
    /// have to read all of it.
    pub(crate) fn checkpoint(&self, state: &State) {
        if Self::path(state)
            .with_extension("db-wal")
            .metadata()
            .is_ok_and(|log| log.len() > MAX_WAL_SIZE)
        {
            let _ = self.0.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }

    pub(crate) fn size(&self) -> Result<u64, StoreError> {
        let pages = |name| {
            self.0.pragma_query_value(None, name, |row| row.get(0).map(|n: u32| u64::from(n)))
        };
        Ok((pages("page_count")? - pages("freelist_count")?) * pages("page_size")?)
    }

    pub(crate) fn begin(&mut self) -> rusqlite::Result<Transaction<'_>> {
        self.0.transaction_with_behavior(TransactionBehavior::Immediate)
    }
}
