//! Overload gets a refusal, and not a queue without end.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::admission::{Ending, Ticket};
use crate::call::{Refusal, ToolError};
use crate::gateway::Gateway;
use crate::intent::Intent;
use crate::journal::Status;
use crate::policy::{Decision, Verdict};

pub(crate) const MAX_CALLS_AT_ONCE: usize = 256;
/// Long enough for a burst of quick calls to pass.
const PATIENCE: Duration = Duration::from_secs(2);

/// For the calls in one runtime, or of one MCP server.
#[derive(Clone)]
pub(crate) struct Seats(Arc<Semaphore>);

/// A call holds it for as long as it runs.
pub(crate) struct Seat {
    seats: Seats,
    permit: Option<OwnedSemaphorePermit>,
}

impl Default for Seats {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)))
    }
}

impl Gateway {
    /// A call that waits for the operator must crowd nothing out, so it sits down only later.
    pub(crate) async fn reserve(
        &self,
        seats: &Seats,
        intent: &Intent,
        verdict: &Verdict,
    ) -> Result<Seat, Refusal> {
        let mut seat = Seat { seats: seats.clone(), permit: None };
        if self.admission.settle(intent, verdict.clone()).decision == Decision::Allow {
            self.unless_refused(intent, seat.take().await).await?;
        }
        Ok(seat)
    }
}

impl Seat {
    /// For a call that has been admitted.
    pub(crate) async fn occupy(&mut self, ticket: Ticket) -> Result<Ticket, ToolError> {
        let Err(refusal) = self.take().await else { return Ok(ticket) };
        ticket.finish(Ending::with_error(Status::Refused, &refusal)).await;
        Err(ToolError::new(refusal.to_string()))
    }

    async fn take(&mut self) -> Result<(), Refusal> {
        if self.permit.is_none() {
            let permit = tokio::time::timeout(PATIENCE, self.seats.0.clone().acquire_owned()).await;
            let full = || format!("{MAX_CALLS_AT_ONCE} calls are running there already; try again");
            self.permit =
                Some(permit.ok().and_then(Result::ok).ok_or_else(|| Refusal::TooMany(full()))?);
        }
        Ok(())
    }
}
