//! Between a decision and its effect: the call is recorded, approved if it must be, and only then
//! given a [`Ticket`], which records how it ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::approval_mode::Extent;
use crate::approvals::{Approvals, Question, STANDING};
use crate::call::ToolError;
use crate::changes::{Store, Tracking};
use crate::error::StartError;
use crate::intent::Intent;
use crate::journal::{Journal, Row, Status};
use crate::lease::Lease;
use crate::metrics::Metrics;
use crate::policy::{Decision, Verdict};
use crate::secrets::Redactor;
use crate::settings::{GatewayConfig, Settings};
use crate::state::State;

/// For the end of a call that could not be written at once.
const RETRIES: u32 = 12;
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Admission {
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) metrics: Metrics,
    /// Held for as long as any call may still be written.
    pub(crate) lease: Lease,
}

#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) status: Status,
    pub(crate) exit_code: Option<i32>,
    pub(crate) error: Option<String>,
    pub(crate) output: Option<String>,
}

/// Leave to run. If it is dropped unfinished, the caller has gone.
pub(crate) struct Ticket {
    admission: Arc<Admission>,
    label: &'static str,
    agent: Option<String>,
    row: Row,
    started: Option<Instant>,
    is_settled: bool,
}

impl From<Status> for Ending {
    fn from(status: Status) -> Self {
        Self { status, exit_code: None, error: None, output: None }
    }
}

impl Ending {
    pub(crate) fn with_error(status: Status, error: &impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..status.into() }
    }

    pub(crate) fn of<T, E: ToString>(outcome: &Result<T, E>) -> Self {
        outcome
            .as_ref()
            .map_or_else(|e| Self::with_error(Status::Failed, e), |_| Status::Done.into())
    }
}

impl Admission {
    /// On another thread, so that it overlaps the start of the runtimes.
    pub(crate) async fn open(
        setup: &GatewayConfig,
        state: &Arc<State>,
    ) -> Result<Self, StartError> {
        let (setup, state) = (setup.clone(), state.clone());
        let store = Store::new(state.clone());
        if setup.agents().any(|agent| matches!(agent.tracking, Tracking::On(_))) {
            // Only to have it open by the time that the runtimes are up.
            drop(store.with(|_| Ok(())));
        }
        let opening = tokio::task::spawn_blocking(move || {
            let all = || std::iter::once(&setup.main).chain(&setup.others);
            let (lease, redactor) = (Lease::new(&state)?, Redactor::new(setup.all_secrets()));
            let workspaces = all().map(Settings::logged_workspace).collect();
            let journal =
                Journal::open(&state, lease.id.clone(), redactor, workspaces, setup.retention)?;
            let approvals = Arc::new(Approvals::new(setup.approval_limit));
            Ok(Self { journal, store, approvals, metrics: Metrics::new(), lease })
        });
        opening.await.expect("it does not panic")
    }

    /// A rule's verdict, in the light of who watches and of what they have allowed for good.
    pub(crate) fn settle(&self, intent: &Intent, verdict: Verdict) -> Verdict {
        let verdict = intent.approval_mode.amend(verdict, intent.extent);
        if verdict.decision != Decision::Ask || !self.approvals.is_standing(&intent.scope(&verdict))
        {
            return verdict;
        }
        let reason = format!("{}, and the operator has allowed it from now on", verdict.reason);
        Verdict { decision: Decision::Allow, by: STANDING.into(), reason }
    }

    pub(crate) async fn admit(
        self: &Arc<Self>,
        intent: Intent,
        verdict: Verdict,
    ) -> Result<Ticket, ToolError> {
        let verdict = self.settle(&intent, verdict);
        let scope = (verdict.decision == Decision::Ask).then(|| intent.scope(&verdict));
        let Verdict { decision, by, reason } = verdict;
        let denied = |why: &str| ToolError::new(format!("{} is denied: {why}", intent.tool));
        let ending = match decision {
            Decision::Allow => Status::Running.into(),
            Decision::Ask => Status::Waiting.into(),
            Decision::Deny => Ending::with_error(Status::Denied, &denied(&reason)),
        };
        let mut ticket = self.enter(&intent, decision, by, ending).await?;
        match scope {
            None if decision == Decision::Deny => return Err(denied(&reason)),
            None => {}
            Some(scope) => {
                let ruling =
                    self.approvals.ask(self.question(&intent, reason), scope, &intent).await;
                if let Some(denial) = ruling.denial.as_deref().map(denied) {
                    ticket.revoke(&ruling.by, &denial).await;
                    return Err(denial);
                }
                ticket.row.decided_by = ruling.by;
                (ticket.row.decision, ticket.row.ending) =
                    (Decision::Allow, Status::Running.into());
                self.journal.update(&ticket.row).await.map_err(|cause| self.unrecorded(&cause))?;
            }
        }
        ticket.started = Some(Instant::now());
        self.metrics.running.inc();
        Ok(ticket)
    }

    pub(crate) async fn refuse(self: &Arc<Self>, intent: &Intent, why: &impl ToString) {
        let ending = Ending::with_error(Status::Refused, why);
        let _ = self.enter(intent, Decision::Deny, "toolgate".into(), ending).await;
    }

    async fn enter(
        self: &Arc<Self>,
        intent: &Intent,
        decision: Decision,
        decided_by: String,
        ending: Ending,
    ) -> Result<Ticket, ToolError> {
        let (id, place, window) = (intent.id, Arc::default(), intent.window.clone());
        let row = Row { id, place, decision, decided_by, ending, duration: None, window };
        let (admission, label, agent) = (self.clone(), intent.label, intent.agent.clone());
        // Before the row is written, so that it is closed if the caller goes meanwhile.
        let mut ticket = Ticket { admission, label, agent, row, started: None, is_settled: false };
        let entered = self.journal.enter(intent, &ticket.row).await;
        if entered.is_err() {
            (ticket.row.decision, ticket.row.decided_by) = (Decision::Deny, "toolgate".into());
            ticket.end(Status::Refused.into());
        }
        ticket.is_settled = !ticket.row.ending.status.is_open();
        entered.map(|()| ticket).map_err(|cause| self.unrecorded(&cause))
    }

    fn question(&self, intent: &Intent, reason: String) -> Question {
        let Intent { id, parent, tool, params, agent, caller, runtime, cwd, workspace, .. } =
            intent.clone();
        if !intent.is_attended() {
            tracing::warn!(%id, tool, agent, "a call waits: answer it with `toolgate approvals`");
        }
        let expires_at = format!("{:.3}", Timestamp::now() + self.approvals.limit());
        Question {
            id,
            parent,
            tool,
            params,
            agent,
            caller,
            runtime,
            cwd,
            workspace,
            conversation: intent.conversation.clone(),
            stays_inside: intent.extent == Extent::Inside,
            reason,
            expires_at,
        }
    }

    fn unrecorded(&self, cause: &impl std::fmt::Display) -> ToolError {
        self.metrics.journal_errors.inc();
        tracing::error!(%cause, "cannot write the journal");
        ToolError::new(format!("the call did not run: the journal cannot be written: {cause}"))
    }

    /// Returns whether it was written.
    async fn conclude(&self, row: &Row) -> bool {
        self.journal.update(row).await.map_err(|cause| self.unrecorded(&cause)).is_ok()
    }

    async fn insist(self: Arc<Self>, row: Row) {
        for _ in 0..RETRIES {
            if self.conclude(&row).await {
                break;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

impl Ticket {
    pub(crate) fn number(&self) -> i64 {
        self.row.number()
    }

    /// What the log has if the call is cancelled.
    pub(crate) fn output(&mut self) -> &mut Option<String> {
        &mut self.row.ending.output
    }

    pub(crate) async fn finish(mut self, ending: Ending) {
        self.end(ending);
        self.is_settled = self.admission.conclude(&self.row).await;
    }

    /// For what turns out to be forbidden only once it is under way.
    pub(crate) async fn revoke(mut self, by: &str, why: &impl ToString) {
        (self.row.decision, self.row.decided_by) = (Decision::Deny, by.into());
        self.finish(Ending::with_error(Status::Denied, why)).await;
    }

    fn end(&mut self, ending: Ending) {
        self.row.ending = ending;
        self.row.duration = self.started.map(|started| started.elapsed());
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.row.decision == Decision::Ask {
            (self.row.decision, self.row.decided_by) = (Decision::Deny, "caller gone".into());
            self.end(Status::Denied.into());
        } else if self.row.ending.status.is_open() {
            let output = self.output().take();
            self.end(Ending { output, ..Status::Cancelled.into() });
        }
        let Self { admission, label: tool, agent, row, .. } = self;
        if !self.is_settled && admission.journal.try_update(row).is_err() {
            let later = admission.clone().insist(row.clone());
            drop(tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(later)));
        }

        let Ending { status, exit_code, .. } = row.ending;
        admission.metrics.running.dec_by(self.started.is_some().into());
        admission.metrics.count(tool, status, row.duration);
        let (duration_ms, decided_by) =
            (row.duration.map(|d| d.as_secs_f64() * 1e3), &row.decided_by);
        tracing::info!(id = %row.id, tool, agent, %status, decided_by, exit_code, duration_ms, "call");
    }
}
