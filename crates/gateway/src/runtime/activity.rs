//! Marks the periods in which a runtime's agent can be writing to the host, for `plan::trust`.
//!
//! A period begins before the first operation that can write. It ends once no such operation has run for a
//! moment and no process is left. So what the user does while the agent is idle is known to be the user's.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use toolgate_protocol::call::HasProcesses;

use super::Runtime;
use super::worker::Worker;
use crate::store::activity::ActivityLog;

const QUIET_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Activity {
    state: Mutex<State>,
    /// Each operation that can write holds a clone.
    writing: Arc<()>,
}

#[derive(Default)]
struct State {
    /// Opened for the first period.
    log: Option<ActivityLog>,
    is_in_period: bool,
    operations: u64,
}

impl Runtime {
    /// The period lasts at least until the result is dropped.
    pub(super) fn begin_writing(self: &Arc<Self>) -> io::Result<Arc<()>> {
        let mut state = self.activity.state.lock();
        state.operations += 1;
        if !state.is_in_period && !self.planned.written.is_empty() {
            let open = || ActivityLog::open(&self.state.root, &self.planned.written);
            let log = state.log.take().map_or_else(open, Ok)?;
            state.log.insert(log).begin()?;
            state.is_in_period = true;
            tokio::spawn(end_when_quiet(Arc::downgrade(self)));
        }
        Ok(self.activity.writing.clone())
    }
}

impl Activity {
    /// Call this only once no command of the runtime is alive.
    pub(super) fn end(&self) {
        let mut state = self.state.lock();
        // If this fails, the period stays open, which errs on the safe side.
        if std::mem::take(&mut state.is_in_period) {
            let _ = state.log.as_ref().map(ActivityLog::end);
        }
    }

    /// Whether no command can be alive.
    pub(super) fn is_quiet(&self) -> bool {
        !self.state.lock().is_in_period
    }

    /// The number of operations so far, unless one is running.
    fn count_if_quiet(&self) -> Option<u64> {
        (Arc::strong_count(&self.writing) == 1).then(|| self.state.lock().operations)
    }
}

async fn end_when_quiet(runtime: Weak<Runtime>) -> Option<()> {
    loop {
        let before = runtime.upgrade()?.activity.count_if_quiet();
        tokio::time::sleep(QUIET_TIME).await;
        let runtime = runtime.upgrade()?;
        let is_quiet = || before.is_some() && runtime.activity.count_if_quiet() == before;
        let worker: Arc<Worker> = runtime.worker.lock().await.clone()?;
        if is_quiet() && worker.ask(HasProcesses).await == Some(false) && is_quiet() {
            runtime.activity.end();
            return Some(());
        }
    }
}
