//! A call's row in the journal, from its first write to its last.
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
    pub(super) async fn write(
        admission: &Arc<Admission>,
        record: &CallRecord,
        span: Option<ChangeSpan>,
        verdict: &Verdict,
        ending: Ending,
    ) -> Result<Self, ToolError> {
        let (decision, decided_by) = (verdict.decision, verdict.by.clone());
        // The entry exists before the write, so that the row is closed if the caller goes during the write.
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
        let written = admission.journal.enter(record, &entry.row).await;
        if written.is_err() {
            entry.decide(Decision::Deny, "toolgate");
            entry.end(Status::Refused.into());
        }
        entry.is_stored = !entry.row.ending.status.is_open();
        written.map(|()| entry).map_err(|cause| admission.unrecorded(&cause))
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
        update(&self.admission, &self.row).await
    }

    pub(super) fn start(&mut self) {
        self.started = Some(Instant::now());
        self.admission.metrics.running.inc();
    }

    pub(super) async fn finish(mut self, ending: Ending) {
        if let Some(rule) = ending.denied_by {
            self.decide(Decision::Deny, rule);
        }
        self.end(ending);
        self.is_stored = update(&self.admission, &self.row).await.is_ok();
    }

    fn end(&mut self, ending: Ending) {
        self.row.ending = ending;
        self.row.duration = self.started.map(|started| started.elapsed());
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.row.decision == Decision::Ask {
            self.decide(Decision::Deny, "caller gone");
            self.end(Status::Denied.into());
        } else if self.row.ending.status.is_open() {
            let output = self.partial_output.lock().take();
            self.end(Ending { output, ..Status::Cancelled.into() });
        }

        let Self { admission, label: tool, agent, row, .. } = self;
        if !self.is_stored
            && admission.journal.try_update(row).is_err()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(retry_update(admission.clone(), row.clone()));
        }

        let Ending { status, exit_code, .. } = row.ending;
        admission.metrics.running.dec_by(self.started.is_some().into());
        admission.metrics.count(tool, status, row.duration);
        let (duration_ms, decided_by) =
            (row.duration.map(|d| d.as_secs_f64() * 1e3), &row.decided_by);
        tracing::info!(id = %row.id, tool, agent, %status, decided_by, exit_code, duration_ms, "call");
    }
}

async fn update(admission: &Admission, row: &Row) -> Result<(), ToolError> {
    admission.journal.update(row).await.map_err(|cause| admission.unrecorded(&cause))
}

async fn retry_update(admission: Arc<Admission>, row: Row) {
    for _ in 0..RETRIES {
        if update(&admission, &row).await.is_ok() {
            break;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
