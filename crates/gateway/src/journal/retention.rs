//! Forgets old calls. Each workspace's retention is in the journal itself, so a process with
//! another config never deletes what this one was told to keep.

use std::time::Duration;

use jiff::Timestamp;

use super::writer::{Journal, WriteError, micros, patiently};

const DEFAULT: Duration = Duration::from_secs(90 * 24 * 3600);
const INTERVAL: Duration = Duration::from_secs(3600);
/// Small, since calls wait meanwhile.
const BATCH: u32 = 200;
const PAUSE: Duration = Duration::from_millis(10);

impl Journal {
    pub(crate) async fn keep_pruned(&self) -> ! {
        loop {
            let pruned = patiently(|| self.prune()).await;
            if let Err(error) = &pruned {
                tracing::warn!(%error, "cannot prune the journal");
            }
            let has_more = pruned.is_ok_and(|count| count == BATCH as usize);
            tokio::time::sleep(if has_more { PAUSE } else { INTERVAL }).await;
        }
    }

    /// CROSS JOIN fixes the order of the loops, so that the index is used.
    fn prune(&self) -> Result<usize, WriteError> {
        let sql = "DELETE FROM calls WHERE seq IN (
            SELECT seq FROM workspaces CROSS JOIN calls ON workspace = workspaces.id
            WHERE retention_us IS NOT 0 AND time_us < ?1 - coalesce(retention_us, ?2) LIMIT ?3)";
        let now = Timestamp::now().as_microsecond();
        self.write(|connection| connection.execute(sql, (now, micros(DEFAULT), BATCH)))
    }
}
