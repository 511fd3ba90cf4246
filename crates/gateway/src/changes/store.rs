//! One process's way to the copies and to the journal's changes. All of it blocks, so it runs on a thread.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_bytes::ByteBuf;

use super::copies::{Copies, StoreError};
use super::prune::{Pressure, prune};
use crate::journal::Ledger;
use crate::state::State;

/// Lets the journal forget first, and spares a short `toolgate run` the work.
const FIRST_PRUNING: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Pruning frees this part of the cap beyond what is needed, so that it is not needed again at once.
const SLACK: u64 = 8;

#[derive(Clone)]
pub(crate) struct Store {
    state: Arc<State>,
    /// Opened on first use.
    shelves: Arc<Mutex<Option<Shelves>>>,
}

pub(crate) struct Shelves {
    pub(crate) copies: Copies,
    pub(crate) ledger: Ledger,
    pub(super) state: Arc<State>,
}

impl Store {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self { state, shelves: Arc::default() }
    }

    /// Starts at once, and finishes even if it is not awaited.
    pub(crate) fn with<
        T: Send + 'static,
        F: FnOnce(&mut Shelves) -> Result<T, StoreError> + Send + 'static,
    >(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, StoreError>> + use<T, F> {
        let Self { state, shelves } = self.clone();
        let working = tokio::task::spawn_blocking(move || {
            let mut slot = shelves.lock();
            let mut shelves = slot.take().map_or_else(|| Shelves::open(state), Ok)?;
            let outcome = work(&mut shelves);
            *slot = Some(shelves);
            outcome
        });
        async { working.await.map_err(std::io::Error::from)? }
    }

    /// For long work, which must hold up no snapshot.
    pub(crate) fn apart(&self) -> Self {
        Self::new(self.state.clone())
    }

    pub(crate) async fn keep_up(self) {
        tokio::time::sleep(FIRST_PRUNING).await;
        loop {
            if Copies::path(&self.state).exists()
                && let Err(error) = self.apart().with(|shelves| shelves.prune(None)).await
            {
                tracing::warn!(%error, "cannot tidy the copies of files");
            }
            tokio::time::sleep(PRUNE_INTERVAL).await;
        }
    }
}

impl Shelves {
    fn open(state: Arc<State>) -> Result<Self, StoreError> {
        Ok(Self { copies: Copies::open(&state)?, ledger: Ledger::open(&state)?, state })
    }

    /// `since_us` is when their snapshot began.
    pub(super) fn put_within(
        &mut self,
        cap: u64,
        pieces: &[ByteBuf],
        since_us: i64,
    ) -> Result<(), StoreError> {
        let wanted: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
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
        prune(&mut self.copies, &self.ledger, &self.state, pressure)
    }
}
