//! The process's one memory budget, which covers request bodies, parsed values, replies and plugin messages.
//!
//! Each request has a [`Reservation`], which it grows before it allocates. If the budget is full, the request
//! waits, and is refused after [`WAIT_LIMIT`]. Three rules keep some clients from blocking the others:
//!
//! - A small reservation is always granted, so ordinary calls never wait.
//! - A medium reservation may use some headroom that large reservations cannot touch.
//! - One request at a time may overdraw the budget. That request never waits, so requests that each hold a
//!   part of what they need cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::error::ToolError;

/// How many copies of a text a call holds at once, as it reads, parses, checks and encodes the text.
pub const COPIES: usize = 4;

const CAPACITY: usize = 256 << 20;
const HEADROOM: usize = 32 << 20;
const SMALL: usize = 512 << 10;
const MEDIUM: usize = 4 << 20;
const WAIT_LIMIT: Duration = Duration::from_secs(30);
/// Freed memory is kept this long, since the next request of a burst would only ask for it again.
const TRIM_DELAY: Duration = Duration::from_secs(1);

/// Memory belongs to the process, so all its agents and runtimes share one budget.
static BUDGET: Budget = Budget::new();

struct Budget {
    usage: Mutex<Usage>,
    freed: Notify,
    needs_trim: Notify,
}

struct Usage {
    reserved: usize,
    /// The address of the [`Share`] that last overdrew the budget, for as long as that share lives.
    overdrawn_by: Option<usize>,
}

/// One request's part of the budget. Clones refer to the same part, which is freed when the last is dropped.
#[derive(Clone)]
pub struct Reservation(Arc<Share>);

struct Share {
    budget: &'static Budget,
    /// Changed only while the budget's usage is locked.
    size: AtomicUsize,
    may_overdraw: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("toolgate's memory budget of {} MiB is used up; try again, or with less data", CAPACITY >> 20)]
pub struct Exhausted;

impl Budget {
    const fn new() -> Self {
        let usage = Mutex::new(Usage { reserved: 0, overdrawn_by: None });
        Self { usage, freed: Notify::const_new(), needs_trim: Notify::const_new() }
    }

    fn reservation(&'static self, may_overdraw: bool) -> Reservation {
        Reservation(Arc::new(Share { budget: self, size: AtomicUsize::new(0), may_overdraw }))
    }
}

/// An empty reservation, for a frontend's request.
impl Default for Reservation {
    fn default() -> Self {
        BUDGET.reservation(true)
    }
}

impl Reservation {
    /// An empty reservation, for a plugin call. It cannot overdraw the budget, so a command that fills the
    /// budget with plugin calls still leaves room for one request of any size.
    pub(crate) fn without_overdraft() -> Self {
        BUDGET.reservation(false)
    }

    pub fn size(&self) -> usize {
        self.0.size.load(Ordering::Relaxed)
    }

    /// Whether the reservation is so small that it would be granted by a full budget.
    pub fn is_small(&self) -> bool {
        self.size() <= SMALL
    }

    /// Adds `more` bytes, if there is room now.
    pub fn try_grow(&self, more: usize) -> Result<(), Exhausted> {
        let mut usage = self.0.budget.usage.lock();
        let limit = match self.size() + more {
            ..=SMALL => usize::MAX,
            size if size <= MEDIUM => CAPACITY + HEADROOM,
            _ => CAPACITY,
        };
        if more > 0 && usage.reserved + more > limit {
            let is_taken = usage.reserved > CAPACITY
                && usage.overdrawn_by.is_some_and(|other| other != self.0.address());
            if is_taken || !self.0.may_overdraw {
                return Err(Exhausted);
            }
            usage.overdrawn_by = Some(self.0.address());
        }
        usage.reserved += more;
        self.0.size.fetch_add(more, Ordering::Relaxed);
        Ok(())
    }

    /// Adds `more` bytes, and waits up to [`WAIT_LIMIT`] for room.
    pub async fn grow(&self, more: usize) -> Result<(), Exhausted> {
        if self.try_grow(more).is_ok() {
            return Ok(());
        }
        tokio::time::timeout(WAIT_LIMIT, self.wait_to_grow(more)).await.map_err(|_| Exhausted)
    }

    /// Like [`Self::grow`], for a caller that has a time limit of its own.
    pub(crate) async fn wait_to_grow(&self, more: usize) {
        loop {
            // This is created before the attempt, so that it sees memory that is freed in between.
            let freed = self.0.budget.freed.notified();
            if self.try_grow(more).is_ok() {
                return;
            }
            freed.await;
        }
    }

    /// Records what the request really holds now, whether or not the budget has room for that.
    pub fn resize(&self, size: usize) {
        self.0.resize(size);
    }
}

impl Share {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn resize(&self, size: usize) {
        let mut usage = self.budget.usage.lock();
        let old = self.size.swap(size, Ordering::Relaxed);
        usage.reserved = usage.reserved - old + size;
        if size == 0 && usage.overdrawn_by == Some(self.address()) {
            usage.overdrawn_by = None;
        }
        drop(usage);
        if size < old {
            self.budget.freed.notify_waiters();
        }
        if size < old && old > SMALL {
            self.budget.needs_trim.notify_one();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if *self.size.get_mut() > 0 {
            self.resize(0);
        }
    }
}

impl From<Exhausted> for ToolError {
    fn from(full: Exhausted) -> Self {
        Self::new(full.to_string())
    }
}

/// Returns freed memory to the kernel soon after each large request. Never completes.
pub(crate) async fn return_freed_memory() {
    loop {
        BUDGET.needs_trim.notified().await;
        tokio::time::sleep(TRIM_DELAY).await;
        trim_heap();
    }
}

/// By itself glibc shrinks its heap only from the top, so one live block keeps all the free ones below it.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no safe crate wraps this function")]
fn trim_heap() {
    // SAFETY: this is glibc's signature. The function takes no pointer, and locks the heap itself.
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(target_env = "gnu"))]
fn trim_heap() {}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    fn holding(budget: &'static Budget, size: usize) -> Reservation {
        let reservation = budget.reservation(true);
        reservation.try_grow(size).unwrap();
        reservation
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_budget_refuses_a_large_reservation_after_a_wait_and_grants_smaller_ones() {
        static BUDGET: Budget = Budget::new();
        let (_most, overdraft) = (holding(&BUDGET, CAPACITY), holding(&BUDGET, 2 * MEDIUM));
        let start = Instant::now();
        assert!(BUDGET.reservation(true).grow(MEDIUM + 1).await.is_err());
        assert_eq!(start.elapsed(), WAIT_LIMIT);

        let _headroom: Vec<_> = (2..HEADROOM / MEDIUM).map(|_| holding(&BUDGET, MEDIUM)).collect();
        assert!(BUDGET.reservation(true).try_grow(SMALL + 1).is_err());
        assert!(BUDGET.reservation(true).try_grow(SMALL).is_ok());

        drop(overdraft);
        assert!(BUDGET.reservation(false).try_grow(CAPACITY).is_err());
        assert!(BUDGET.reservation(true).try_grow(CAPACITY).is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn reservations_that_grow_side_by_side_all_finish_within_the_budget_and_one_overdraft() {
        static BUDGET: Budget = Budget::new();
        let request = async || {
            let reservation = BUDGET.reservation(true);
            for _ in 0..128 {
                reservation.grow(1 << 20).await.unwrap();
                assert!(BUDGET.usage.lock().reserved <= CAPACITY + HEADROOM + (128 << 20));
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        join_all((0..100).map(|_| request())).await;
        assert_eq!(BUDGET.usage.lock().reserved, 0);
    }
}
