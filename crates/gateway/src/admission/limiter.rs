//! Bounds how much runs at once in one runtime, or on one MCP server.
//!
//! A [`CallLimiter`] has a fixed number of [`CallSlot`]s. A frontend's call reserves one for its whole life,
//! and is refused if none comes free soon, so overload never builds an endless queue. An operation that
//! belongs to no such call waits for a slot instead. Work that frees slots, such as killing a process, has
//! slots of its own, because it is needed most when all the others are taken.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::base::error::ToolError;
use crate::model::call::Refusal;

const MAX_CALLS_AT_ONCE: usize = 256;
const MAX_CONTROLS_AT_ONCE: usize = 64;
/// Long enough for a burst of quick calls to pass.
const RESERVE_WAIT: Duration = Duration::from_secs(2);

/// Clones share the same slots, and compare equal.
#[derive(Clone)]
pub(crate) struct CallLimiter {
    /// The slots that this clone hands out.
    slots: Arc<Semaphore>,
    control_slots: Arc<Semaphore>,
    /// Why it was closed, if not for a shutdown.
    reason: Arc<OnceLock<ToolError>>,
}

/// Dropping it frees the slot.
pub(crate) struct CallSlot {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Default for CallLimiter {
    fn default() -> Self {
        Self {
            slots: Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)),
            control_slots: Arc::new(Semaphore::new(MAX_CONTROLS_AT_ONCE)),
            reason: Arc::default(),
        }
    }
}

impl PartialEq for CallLimiter {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.control_slots, &other.control_slots)
    }
}

impl CallLimiter {
    /// The same limiter, for brief work that ends other calls or finds out what to end.
    pub(crate) fn for_control(&self) -> Self {
        Self { slots: self.control_slots.clone(), ..self.clone() }
    }

    pub(super) async fn reserve(&self) -> Result<CallSlot, Refusal> {
        tokio::time::timeout(RESERVE_WAIT, self.wait()).await.map_err(|_| {
            let is_control = Arc::ptr_eq(&self.slots, &self.control_slots);
            let limit = if is_control { MAX_CONTROLS_AT_ONCE } else { MAX_CALLS_AT_ONCE };
            Refusal::TooMany(format!("{limit} calls are running there already; try again"))
        })
    }

    /// Returns at once if the limiter is closed, so that the limiter's owner can report the shutdown.
    pub(crate) async fn wait(&self) -> CallSlot {
        CallSlot { _permit: self.slots.clone().acquire_owned().await.ok() }
    }

    pub(crate) fn close(&self) {
        self.slots.close();
        self.control_slots.close();
    }

    /// Sets the error for the calls that closing will break off.
    pub(crate) fn set_reason(&self, reason: ToolError) {
        let _ = self.reason.set(reason);
    }

    pub(crate) fn reason(&self) -> ToolError {
        self.reason.get().cloned().unwrap_or_else(|| ToolError::new("the runtime is shutting down"))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.slots.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_limiter_refuses_a_call_and_holds_back_other_work() {
        let limiter = CallLimiter::default();
        let mut slots = join_all((0..MAX_CALLS_AT_ONCE).map(|_| limiter.reserve())).await;
        assert!(slots.iter().all(Result::is_ok));

        let start = tokio::time::Instant::now();
        assert!(matches!(limiter.reserve().await, Err(Refusal::TooMany(_))));
        assert_eq!(start.elapsed(), RESERVE_WAIT);
        assert!(tokio::time::timeout(100 * RESERVE_WAIT, limiter.wait()).await.is_err());

        let control = limiter.for_control();
        let controls = join_all((0..MAX_CONTROLS_AT_ONCE).map(|_| control.reserve())).await;
        assert!(controls.iter().all(Result::is_ok) && control == limiter);
        assert!(matches!(control.reserve().await, Err(Refusal::TooMany(_))));

        slots.pop();
        let _last = limiter.reserve().await.unwrap();
        limiter.close();
        assert!(limiter.reserve().await.is_ok(), "a shutdown is not reported as overload");
    }
}
