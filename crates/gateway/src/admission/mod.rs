//! Stands between a decision and its effect: a call runs only after it is in the journal and, if a rule says
//! so, approved.
//!
//! Every call takes the path in [`call`]: a `PendingCall` is executed, and its effect gets an `AdmittedCall`.
//! [`Admission`] holds what all calls share, which is the journal, the [`approvals`] and the [`metrics`]. The
//! [`limiter`] bounds how many calls run in one place. [`commands`] remembers which calls have started
//! commands, so that a connection or a plugin call can be recorded under its parent.

pub mod approvals;
pub(crate) mod call;
pub(crate) mod commands;
mod entry;
pub(crate) mod limiter;
mod metrics;
pub(crate) mod steps;

use std::sync::Arc;

use crate::base::error::{StartError, ToolError};
use crate::base::lease::Lease;
use crate::base::secrets::Redactor;
use crate::base::state::State;
use crate::model::gateway_config::GatewayConfig;
use crate::model::tree::Tracking;
use crate::store::Store;
use crate::store::journal::Journal;
use approvals::Approvals;
use metrics::Metrics;

pub(crate) struct Admission {
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) metrics: Metrics,
    /// Held for as long as any call may still be written to the journal.
    pub(crate) lease: Lease,
}

impl Admission {
    /// Opens the journal on another thread, so that the work overlaps with starting the runtimes.
    pub(crate) async fn open(
        config: &GatewayConfig,
        state: &Arc<State>,
    ) -> Result<Self, StartError> {
        let (config, state) = (config.clone(), state.clone());
        let store = Store::new(state.clone());
        if config.agents().any(|agent| matches!(agent.tracking, Tracking::On(_))) {
            // This empty job opens the store early, so that it is ready when the runtimes are.
            drop(store.with(|_| Ok(())));
        }
        let opening = tokio::task::spawn_blocking(move || {
            let all = || std::iter::once(&config.main).chain(&config.others);
            let (lease, redactor) = (Lease::new(&state)?, Redactor::new(config.all_secrets()));
            let workspaces = all().map(|agent| agent.logged_workspace()).collect();
            let journal =
                Journal::open(&state, lease.id.clone(), redactor, workspaces, config.retention)?;
            let approvals = Arc::new(Approvals::new(config.approval_limit));
            Ok(Self { journal, store, approvals, metrics: Metrics::new(), lease })
        });
        opening.await.expect("it does not panic")
    }

    /// Counts a failed write to the journal, and returns the error for the caller.
    fn unrecorded(&self, cause: &dyn std::fmt::Display) -> ToolError {
        self.metrics.journal_errors.inc();
        tracing::error!(%cause, "cannot write the journal");
        ToolError::new(format!("the call did not run: the journal cannot be written: {cause}"))
    }
}
