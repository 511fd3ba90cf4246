//! Counters for Prometheus. No label holds anything that a caller chose.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::model::record::Status;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    registry: Registry,
    calls: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    pub(crate) running: Gauge,
    pub(crate) waiting: Gauge,
    pub(crate) sandboxes: Gauge,
    pub(crate) journal_errors: Counter,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.00025, 4.0, 11));
        let mut new = Self {
            registry: Registry::with_prefix("toolgate"),
            calls: Family::default(),
            durations: Family::new_with_constructor(buckets),
            running: Gauge::default(),
            waiting: Gauge::default(),
            sandboxes: Gauge::default(),
            journal_errors: Counter::default(),
        };
        let all = &mut new.registry;
        all.register("calls", "Calls that have ended", new.calls.clone());
        all.register("call_duration_seconds", "How long calls ran", new.durations.clone());
        all.register("calls_running", "Calls that run now", new.running.clone());
        all.register("approvals_waiting", "Calls that wait for an answer", new.waiting.clone());
        all.register("sandboxes", "Sandboxes from POST /sandboxes", new.sandboxes.clone());
        all.register("journal_errors", "Failed writes to the journal", new.journal_errors.clone());
        new
    }

    pub(crate) fn count(&self, tool: &'static str, status: Status, ran_for: Option<Duration>) {
        self.calls.get_or_create(&[("tool", tool), ("status", status.into())]).inc();
        if let Some(duration) = ran_for {
            self.durations.get_or_create(&[("tool", tool)]).observe(duration.as_secs_f64());
        }
    }

    /// In the OpenMetrics text format.
    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a String takes all that is written");
        text
    }
}
