//! [`Pace`], the time limit for a client that sends a body or reads a reply.
//!
//! A limit on silence alone would let a client hold memory for ever, by moving one byte now and then. So
//! waiting for the client uses up an allowance of time, and only bytes earn that time back.

use std::time::Duration;

use tokio::time::Instant;

pub(crate) const STALL_LIMIT: Duration = Duration::from_secs(20);
/// In bytes a second.
const MIN_RATE: f64 = 16384.0;

pub(super) struct Pace {
    allowance: Duration,
    waiting_since: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { allowance: STALL_LIMIT, waiting_since: None }
    }
}

impl Pace {
    /// Notes that the server waits for the client, and returns when the server should give up.
    pub(super) fn wait(&mut self) -> Instant {
        *self.waiting_since.get_or_insert_with(Instant::now) + self.allowance
    }

    /// `None` unless the server is waiting.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting_since.map(|since| since + self.allowance)
    }

    /// Ends the wait, because `size` bytes have moved.
    pub(super) fn advance(&mut self, size: usize) {
        let waited = self.waiting_since.take().map(|since| since.elapsed()).unwrap_or_default();
        let earned = Duration::from_secs_f64(size as f64 / MIN_RATE);
        self.allowance = (self.allowance.saturating_sub(waited) + earned).min(STALL_LIMIT);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trickle_runs_out_of_time_and_a_slow_link_does_not() {
    let seconds_survived = async |rate: usize| {
        let mut pace = Pace::default();
        for second in 0..1000 {
            let deadline = pace.wait();
            tokio::time::sleep(Duration::from_secs(1)).await;
            if Instant::now() > deadline {
                return second;
            }
            pace.advance(rate);
        }
        1000
    };
    assert_eq!(seconds_survived(1).await, 20);
    assert_eq!(seconds_survived(16 << 10).await, 1000);
}
