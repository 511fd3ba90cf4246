//! A call's row in the journal, from its first write to its last.
//!
//! A call's row is written before the call runs. A read is the exception: its only effect is its result, so its row can wait until
//! the result is ready, and then needs one write and not two.
//!
//! An [`Entry`] is finished with the call's [`Ending`]. If it is dropped before that, the caller has gone,
//! and the entry records a cancellation. Either way it then updates the metrics and logs one line.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolgate_protocol::tracking::CallNumber;

use super::Admission;
use crate::base::error::ToolError;
use crate::model::policy::{Decision, Verdict};
use crate::model::record::{CallRecord, Ending, Status};
use crate::store::journal::{ChangeSpan, Row};

/// If the row's final write fails, it is retried this many times, with this pause.
const RETRIES: u32 = 12;
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A read that takes longer than this is written after all, so that the log shows it running.
const LONG_READ: Duration = Duration::from_millis(50);

/// What the journal keeps of a call's output if the call is cancelled.
pub(super) type PartialOutput = Arc<Mutex<Option<String>>>;

pub(super) struct Entry {
    admission: Arc<Admission>,
    label: &'static str,
    agent: Option<String>,
    row: Row,
    pub(super) partial_output: PartialOutput,
    started: Option<Instant>,
    /// Whether the journal has the row's last state.
    is_stored: bool,
}

impl Entry {
    /// Writes nothing yet.
    pub(super) fn new(
        admission: &Arc<Admission>,
        record: &CallRecord,
        span: Option<ChangeSpan>,
        verdict: &Verdict,
        ending: Ending,
    ) -> Result<Self, ToolError> {
        let (decision, decided_by) = (verdict.decision, verdict.by.clone());

        let mut entry = Self {
            admission: admission.clone(),
            label: record.label,
            agent: record.agent.clone(),
            row: Row {
                id: record.id,
                place: Arc::default(),
                decision,
                decided_by,
                ending,
                duration: None,
                span,
            },
            partial_output: Arc::default(),
            started: None,
            is_stored: false,
        };
        match admission.journal.prepare(record, &entry.row) {
            Ok(()) => Ok(entry),
            Err(cause) => {
                entry.refuse();
                Err(admission.unrecorded(&cause))
            }
        }
    }

    /// The row's first write. If that fails, the call is refused.
    pub(super) async fn write_first(&mut self) -> Result<(), ToolError> {
        let written = write(&self.admission, &self.row).await;
        match written {
            Ok(()) => self.is_stored = !self.row.ending.status.is_open(),
            Err(_) => self.refuse(),
        }
        written
    }

    /// Writes a read that is still running after [`LONG_READ`]. Returns only if that write fails.
    pub(super) async fn write_when_due(&mut self) -> ToolError {
        if !self.row.is_written() {
            tokio::time::sleep(LONG_READ).await;
            if let Err(error) = self.write_first().await {
                return error;
            }
        }
        std::future::pending().await
    }

    fn refuse(&mut self) {
        self.decide(Decision::Deny, "toolgate");
        self.end(Ending::with_error(
            Status::Refused,
            &"the journal could not be written, so the caller got no result",
        ));
        // A read that has run is still worth its row, so dropping the entry tries again.
        self.is_stored = self.started.is_none();
    }

    pub(super) fn number(&self) -> CallNumber {
        self.row.number()
    }

    pub(super) fn decide(&mut self, decision: Decision, by: &str) {
        (self.row.decision, self.row.decided_by) = (decision, by.into());
    }

    /// Records that a waiting call has been allowed.
    pub(super) async fn approve(&mut self, by: &str) -> Result<(), ToolError> {
        self.decide(Decision::Allow, by);
        self.row.ending = Status::Running.into();
        write(&self.admission, &self.row).await
    }

    pub(super) fn start(&mut self) {
        self.started = Some(Instant::now());
        self.admission.metrics.running.inc();
    }

    /// An error means that the journal has no row for the call, whose result must then be withheld.
    pub(super) async fn finish(mut self, ending: Ending) -> Result<(), ToolError> {
        if let Some(rule) = ending.denied_by {
            self.decide(Decision::Deny, rule);
        }
        self.end(ending);
        if !self.row.is_written() {
            return self.write_first().await;
        }
        self.is_stored = write(&self.admission, &self.row).await.is_ok();
        Ok(())
    }

    fn end(&mut self, ending: Ending) {
        self.row.ending = ending;
        self.row.duration = self.started.map(|started| started.elapsed());
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // A read that has ended gives no result until it is written.
        let is_withheld = self.row.decision == Decision::Allow && !self.row.is_written();
        if self.row.decision == Decision::Ask {
            self.decide(Decision::Deny, "caller gone");
            self.end(Status::Denied.into());
        } else if self.row.ending.status.is_open() || is_withheld {
            let output = self.partial_output.lock().take();
            self.end(Ending { output, ..Status::Cancelled.into() });
        }

        let Self { admission, label: tool, agent, row, .. } = self;
        if !self.is_stored
            && admission.journal.try_write(row).is_err()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(retry_write(admission.clone(), row.clone()));
        }

        let Ending { status, exit_code, .. } = row.ending;
        admission.metrics.running.dec_by(self.started.is_some().into());
        admission.metrics.count(tool, status, row.duration);
        let (duration_ms, decided_by) =
            (row.duration.map(|d| d.as_secs_f64() * 1e3), &row.decided_by);
        tracing::info!(id = %row.id, tool, agent, %status, decided_by, exit_code, duration_ms, "call");
    }
}

async fn write(admission: &Admission, row: &Row) -> Result<(), ToolError> {
    admission.journal.write(row).await.map_err(|cause| admission.unrecorded(&cause))
}

async fn retry_write(admission: Arc<Admission>, row: Row) {
    for _ in 0..RETRIES {
        if write(&admission, &row).await.is_ok() {
            break;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
