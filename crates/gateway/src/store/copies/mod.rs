//! The content-addressed store of file contents, in one SQLite file that all of a user's toolgate
//! processes share. It is apart from the journal, so that no call waits to be recorded while a workspace
//! is copied.
//!
//! [`Copies`] keeps contents as [`pieces`], by their hashes. For each tree it also keeps the latest
//! [`Snapshot`], and may keep a marked one, from which a sandbox's diff starts. It keeps the ignore [`rules`]
//! that decide what those snapshots leave out.

mod baselines;
pub(crate) mod claim;
mod drafts;
pub(super) mod pieces;
pub(crate) mod rules;
mod snapshots;

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};
use toolgate_protocol::tracking::{Change, Content, Node, PIECE_SIZE};

use crate::base::database::{self, Schema};
use crate::base::error::{StartError, ToolError};
use crate::base::state::State;
use crate::hostfs::git::index::same_staging;
pub(crate) use drafts::Version;
pub(crate) use snapshots::{Snapshot, Update};

static SCHEMA: Schema = Schema {
    name: "store of copies",
    migrations: &[
        include_str!("format-1.sql"),
        include_str!("format-2.sql"),
        include_str!("format-3.sql"),
    ],
    if_damaged: "if it is damaged, move its folder away, or pass --no-undo",
};
const BUSY_LIMIT: Duration = Duration::from_secs(60);
const MAX_WAL_SIZE: u64 = 256 << 10;
/// For comparing two of git's indexes, in memory.
const MAX_INDEX_SIZE: usize = 64 << 20;

pub(crate) struct Copies(pub(crate) Connection);

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Start(#[from] StartError),
    #[error("the store is full of what is in use; raise undo.maxStoreSize, or discard a draft")]
    Full,
    #[error("its copy has been pruned")]
    Pruned,
    #[error("its copy is damaged: the stored bytes do not match their hash")]
    Damaged,
    #[error("{} was deleted or replaced while toolgate was running", .0.display())]
    Gone(PathBuf),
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

/// The bounds of the paths beneath `folder`, in the order of bytes. The second is exclusive.
fn range_beneath(folder: &[u8]) -> (Vec<u8>, Vec<u8>) {
    ([folder, b"/"].concat(), [folder, &[b'/' + 1]].concat())
}
