//! Group commit for the journal. A commit costs several times as much as a row, so the [`Batcher`]
//! writes the changes that arrive together in one transaction. A caller gets its result only after that
//! commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use tokio::sync::{Notify, oneshot};

use crate::base::database::BUSY_LIMIT;

pub(super) type Change = Arc<dyn Fn(&Connection) -> rusqlite::Result<()> + Send + Sync>;
type Outcome = Result<(), Arc<rusqlite::Error>>;

pub(super) struct Batcher {
    pub(super) connection: Mutex<Connection>,
    pub(super) written: Notify,
    /// Each queued change is attempted once, in this order, even if its caller has stopped waiting.
    queue: Mutex<Vec<(Change, oneshot::Sender<Outcome>)>>,
}

impl Batcher {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection: connection.into(), written: Notify::new(), queue: Mutex::default() }
    }

    /// Tries again for as long as another process is writing.
    pub(super) async fn commit(&self, change: Change) -> Outcome {
        let start = Instant::now();
        loop {
            let outcome = self.enqueue(change.clone());
            // Yielding lets other tasks that are ready add their changes to this batch.
            tokio::task::yield_now().await;
            match self.flush(outcome) {
                Err(cause) if is_busy(&cause) && start.elapsed() < BUSY_LIMIT => {}
                outcome => return outcome,
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    pub(super) fn commit_now(&self, change: Change) -> Outcome {
        self.flush(self.enqueue(change))
    }

    fn enqueue(&self, change: Change) -> oneshot::Receiver<Outcome> {
        let (sender, outcome) = oneshot::channel();
        self.queue.lock().push((change, sender));
        outcome
    }

    /// Returns the outcome of a queued change. The first caller to get the lock writes the whole queue.
    fn flush(&self, mut outcome: oneshot::Receiver<Outcome>) -> Outcome {
        let connection = self.connection.lock();
        outcome.try_recv().unwrap_or_else(|_| {
            let (changes, senders): (Vec<_>, Vec<_>) = self.queue.lock().drain(..).unzip();
            let shared = apply(&connection, &changes).map_err(Arc::new);
            senders.into_iter().for_each(|sender| drop(sender.send(shared.clone())));
            self.written.notify_one();
            shared
        })
    }
}

fn apply(connection: &Connection, changes: &[Change]) -> rusqlite::Result<()> {
    if let [only] = changes {
        return only(connection);
    }
    let batch = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    changes.iter().try_for_each(|change| change(&batch))?;
    batch.commit()
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn batcher() -> Batcher {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE t (n CHECK (n > 0))").unwrap();
        Batcher::new(connection)
    }

    fn insert(number: i32) -> Change {
        Arc::new(move |to| to.execute("INSERT INTO t VALUES (?)", [number]).map(drop))
    }

    fn rows(batcher: &Batcher) -> Option<String> {
        let sql = "SELECT group_concat(n) FROM t";
        batcher.connection.lock().query_row(sql, [], |row| row.get(0)).unwrap()
    }

    #[tokio::test]
    async fn a_batch_that_fails_leaves_nothing_and_tells_every_caller() {
        let batcher = batcher();
        let (good, bad) = tokio::join!(batcher.commit(insert(1)), batcher.commit(insert(-1)));
        assert!(
            [good, bad].iter().all(|it| it.as_ref().unwrap_err().to_string().contains("CHECK"))
        );
        assert_eq!(rows(&batcher), None);
        let (one, two) = tokio::join!(batcher.commit(insert(1)), batcher.commit(insert(2)));
        assert_eq!((one, two, rows(&batcher)), (Ok(()), Ok(()), Some("1,2".into())));
    }

    #[tokio::test]
    async fn a_change_whose_caller_was_cancelled_comes_before_later_ones() {
        let batcher = batcher();
        assert_eq!(batcher.commit(insert(1)).now_or_never(), None);
        batcher.commit_now(insert(2)).unwrap();
        assert_eq!(rows(&batcher), Some("1,2".into()));
    }
}
