//! Bounds how much runs at once in one runtime, or on one MCP server.
//!
//! A [`CallLimiter`] has a fixed number of [`CallSlot`]s. A frontend's call reserves one for its whole life,
//! and is refused if none comes free soon, so overload never builds an endless queue. An operation that
//! belongs to no such call waits for a slot instead.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::call::Refusal;

const MAX_CALLS_AT_ONCE: usize = 256;
/// Long enough for a burst of quick calls to pass.
const RESERVE_WAIT: Duration = Duration::from_secs(2);

/// Clones share the same slots, and compare equal.
#[derive(Clone)]
pub(crate) struct CallLimiter(Arc<Semaphore>);

/// Dropping it frees the slot.
pub(crate) struct CallSlot {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Default for CallLimiter {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)))
    }
}

impl PartialEq for CallLimiter {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl CallLimiter {
    pub(super) async fn reserve(&self) -> Result<CallSlot, Refusal> {
        tokio::time::timeout(RESERVE_WAIT, self.wait()).await.map_err(|_| {
            Refusal::TooMany(format!(
                "{MAX_CALLS_AT_ONCE} calls are running there already; try again"
            ))
        })
    }

    /// Returns at once if the limiter is closed, so that the limiter's owner can report the shutdown.
    pub(crate) async fn wait(&self) -> CallSlot {
        CallSlot { _permit: self.0.clone().acquire_owned().await.ok() }
    }

    pub(crate) fn close(&self) {
        self.0.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed()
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

        slots.pop();
        let _last = limiter.reserve().await.unwrap();
        limiter.close();
        assert!(limiter.reserve().await.is_ok(), "a shutdown is not reported as overload");
    }
}
