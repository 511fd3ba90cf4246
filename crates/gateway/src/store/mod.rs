//! What toolgate keeps on disk about calls: the [`journal`] of every call, and [`copies`] of the files that
//! calls have changed. [`changes`] turns a list of changes into summaries and diffs.
//!
//! ```text
//! a worker's scan ─▶ Store ─┬▶ copies.db    file contents, and the last snapshot of each tree
//!                           └▶ journal.db   each change, and the calls that made it
//! ```
//!
//! A [`Store`] is one process's access to both databases for the work on changes. That work blocks, so it runs
//! on another thread. A scan is written in an order that a crash cannot harm: contents, then changes, then the
//! snapshot. The journal marks a call as *unsettled* until its changes are stored. After a crash, the next scan
//! of that tree is attributed to the unsettled calls.

pub(crate) mod activity;
pub mod changes;
pub(crate) mod copies;
pub(crate) mod drafts;
pub mod journal;
pub(crate) mod mcp_logins;
pub(crate) mod mcp_reviews;
mod prune;
pub(crate) mod sandboxes;
pub(crate) mod trust;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Piece;

use crate::base::identity::Identity;
use crate::base::state::State;
use crate::model::tree::Tree;
use copies::{Copies, StoreError, claim};
use journal::ChangeLog;
use prune::{Pressure, prune};

/// The delay lets the journal delete its expired calls first, and a short `toolgate run` exits before it
/// ends.
const FIRST_PRUNING: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Pruning frees an extra `1 / SLACK` of the cap, so that the next write does not have to prune again.
const SLACK: u64 = 8;

#[derive(Clone)]
pub(crate) struct Store {
    state: Arc<State>,
    /// Opened on first use.
    connections: Arc<Mutex<Option<StoreConnections>>>,
    /// The database of copies, as it was first opened.
    file: Arc<OnceLock<Identity>>,
}

pub(crate) struct StoreConnections {
    pub(crate) copies: Copies,
    pub(crate) change_log: ChangeLog,
    pub(crate) state: Arc<State>,
}

impl Store {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self { state, connections: Arc::default(), file: Arc::default() }
    }

    /// Fails if the copies have been deleted since they were opened. SQLite would go on writing to the
    /// deleted file, and all that it stored would be lost. The journal has a check of its own.
    pub(crate) fn check(&self) -> Result<(), StoreError> {
        let gone = self.file.get().filter(|file| !file.is_in_place());
        gone.map_or(Ok(()), |file| Err(StoreError::Gone(file.path.clone())))
    }

    /// Runs `work` on a blocking thread. The work starts at once, and finishes even if the result is not
    /// awaited.
    pub(crate) fn with<
        T: Send + 'static,
        F: FnOnce(&mut StoreConnections) -> Result<T, StoreError> + Send + 'static,
    >(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T, F> {
        let store = self.clone();
        let working = tokio::task::spawn_blocking(move || {
            store.check()?;
            let mut slot = store.connections.lock();
            let mut connections = slot.take().map_or_else(|| store.open(), Ok)?;
            let outcome = work(&mut connections);
            *slot = Some(connections);
            outcome
        });
        async { working.await.map_err(std::io::Error::from)? }
    }

    /// A store with separate connections, for long work that must not delay the storing of scans.
    pub(crate) fn with_own_connections(&self) -> Self {
        Self { connections: Arc::default(), ..self.clone() }
    }

    fn open(&self) -> Result<StoreConnections, StoreError> {
        let state = self.state.clone();
        let (copies, change_log) = (Copies::open(&state)?, ChangeLog::open(&state)?);
        self.file.get_or_init(|| Identity::of(Copies::path(&state)));
        Ok(StoreConnections { copies, change_log, state })
    }

    pub(crate) async fn maintain(self) {
        tokio::time::sleep(FIRST_PRUNING).await;
        loop {
            if Copies::path(&self.state).exists()
                && let Err(error) =
                    self.with_own_connections().with(|connections| connections.prune(None)).await
            {
                tracing::warn!(%error, "cannot tidy the copies of files");
            }
            tokio::time::sleep(PRUNE_INTERVAL).await;
        }
    }
}

impl StoreConnections {
    /// Of the other trees that show the same files and have a snapshot, the one that was used last.
    pub(crate) fn predecessor(&self, tree: &Tree) -> Result<Option<i64>, StoreError> {
        let siblings = self.change_log.siblings(tree)?;
        let mut claims = if siblings.is_empty() { Vec::new() } else { claim::all(&self.state)? };
        claims.sort_by_key(|claimed| claimed.used_us);
        for claimed in claims.iter().rev().filter(|claimed| siblings.contains(&claimed.tree)) {
            if self.copies.tracks(claimed.tree, &Relative::default())? {
                return Ok(Some(claimed.tree));
            }
        }
        Ok(None)
    }

    /// Stores `pieces`, and prunes first if they would take the store over `cap`. `since_us` is when
    /// their scan began: nothing that has been used since then is pruned.
    pub(crate) fn put_within(
        &mut self,
        cap: u64,
        pieces: &[Piece],
        since_us: i64,
    ) -> Result<(), StoreError> {
        let wanted: u64 = pieces.iter().map(|piece| piece.bytes.len() as u64).sum();
        let excess =
            |copies: &Copies| copies.size().map(|size| (size + wanted).saturating_sub(cap));
        if let excess @ 1.. = excess(&self.copies)? {
            self.prune(Some(Pressure { excess: excess + cap / SLACK, since_us }))?;
        }
        match excess(&self.copies)? {
            0 => self.copies.put(pieces).map(drop),
            _ => Err(StoreError::Full),
        }
    }

    fn prune(&mut self, pressure: Option<Pressure>) -> Result<(), StoreError> {
        prune(&mut self.copies, &self.change_log, &self.state, pressure)
    }
}
