//! Sees to it that a command which passes a limit ends, and that the runtime lives on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::Pid;
use toolgate_jail::{Cgroup, process_tree};
use toolgate_protocol::call::Resource;

const RESOURCES: [Resource; 2] = [Resource::Memory, Resource::Processes];
const PATROL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Limits(Option<Arc<Watched>>);

struct Watched {
    cgroup: Cgroup,
    /// The refused forks that a command has answered for.
    settled: AtomicU64,
}

/// How often each limit had been met when a command began.
pub(super) struct Reading([u64; 2]);

impl Limits {
    pub(super) fn new(cgroup: Option<Cgroup>) -> Self {
        Self(cgroup.map(|cgroup| Arc::new(Watched { cgroup, settled: AtomicU64::new(0) })))
    }

    /// The kernel kills for memory, but only refuses a fork. A command that keeps trying would
    /// leave no room for any other.
    pub(super) fn start_patrol(&self) {
        let Some(watched) = self.0.clone() else { return };
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(PATROL_INTERVAL).await;
                if watched.has_unsettled_refusals() {
                    process_tree::kill_largest_session();
                    // Those that came while it was being killed were its own as well.
                    watched.has_unsettled_refusals();
                }
            }
        });
    }

    pub(super) fn with_high_oom_score<T>(&self, spawn: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(watched) => watched.cgroup.with_high_oom_score(spawn),
            None => spawn(),
        }
    }

    pub(super) fn reading(&self) -> Reading {
        let count = |resource| self.0.as_ref().map_or(0, |w| w.cgroup.times_exceeded(resource));
        Reading(RESOURCES.map(count))
    }

    /// The limit met since `start` by a command that has now ended with `code`.
    pub(super) fn blame(&self, start: &Reading, code: i32, leader: Pid) -> Option<Resource> {
        let (watched, now) = (self.0.as_ref()?, self.reading());
        let (resource, _) = RESOURCES.into_iter().zip(0..).find(|&(_, n)| now.0[n] > start.0[n])?;
        // It gave up by itself, so the patrol must not go on to blame another.
        if resource == Resource::Processes && code != 0 && watched.has_unsettled_refusals() {
            process_tree::kill_session(leader);
        }
        Some(resource)
    }
}

impl Watched {
    /// Also counts them as settled.
    fn has_unsettled_refusals(&self) -> bool {
        let refusals = self.cgroup.times_exceeded(Resource::Processes);
        self.settled.swap(refusals, Ordering::Relaxed) < refusals
    }
}
