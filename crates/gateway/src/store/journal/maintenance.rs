//! Checkpoints the journal and deletes expired calls. That work is slow, so it has its own thread and
//! connection, and no call waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::Connection;

use super::SCHEMA;
use super::writer::{Journal, micros};
use crate::base::database;

pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(90 * 24 * 3600);
/// A call that has not ended is kept at least this long, since it may still be running.
const OPEN_GRACE: Duration = Duration::from_secs(24 * 3600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// The most calls to delete at once. It is small, because writers wait during the deletion.
const BATCH: u32 = 2000;
/// The wait before each round. It lets writes accumulate, and a short `toolgate run` exits before the
/// first.
const PAUSE: Duration = Duration::from_millis(200);
/// Under constant load, a checkpoint on another connection never catches up with the writer, so the
/// write-ahead log never restarts. The writer must then run a checkpoint itself.
const WRITERS_CHECKPOINT: &str = "PRAGMA wal_autocheckpoint = 2000";

impl Journal {
    pub(crate) async fn maintain(&self) {
        tokio::time::sleep(PAUSE).await;
        let Ok(connection) = database::open(&SCHEMA, &self.path) else { return };
        let connection = Arc::new(Mutex::new(connection));
        let _ = self.batcher.connection.lock().execute_batch(WRITERS_CHECKPOINT);
        let mut next_pruning = Instant::now();
        loop {
            let (connection, is_due) = (connection.clone(), next_pruning <= Instant::now());
            let round = tokio::task::spawn_blocking(move || {
                let connection = connection.lock();
                let pruned = if is_due { prune(&connection)? } else { 0 };
                connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)").map(|()| pruned)
            });
            let Ok(pruned) = round.await else { return };
            if let Err(error) = &pruned {
                tracing::warn!(%error, "cannot tidy the journal");
            }
            if pruned != Ok(BATCH as usize) {
                next_pruning = if is_due { Instant::now() + PRUNE_INTERVAL } else { next_pruning };
                let _ =
                    tokio::time::timeout_at(next_pruning.into(), self.batcher.written.notified())
                        .await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// Each workspace's retention is in the journal, so one project's config deletes nothing of
/// another's. CROSS JOIN fixes the order of the loops, so that the index is used.
fn prune(connection: &Connection) -> rusqlite::Result<usize> {
    let sql = "DELETE FROM calls WHERE seq IN (
        SELECT seq FROM workspaces CROSS JOIN calls ON workspace = workspaces.id
        WHERE retention_us IS NOT 0 AND time_us < ?1 - coalesce(retention_us, ?2)
        AND (status NOT IN ('waiting', 'running') OR time_us < ?1 - ?3) LIMIT ?4)";
    let now = Timestamp::now().as_microsecond();
    connection.execute(sql, (now, micros(DEFAULT_RETENTION), micros(OPEN_GRACE), BATCH))
}
