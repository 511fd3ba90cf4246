//! Ends a command that exceeds a resource limit, so that the runtime stays usable.
//!
//! [`Limits`] reads the cgroup's [`Counters`] before and after each command, to tell which limit
//! the command reached. It also polls for refused forks, and kills the session that most likely
//! caused them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::process::Pid;
use toolgate_jail::{Cgroup, process_tree};
use toolgate_protocol::call::Resource;

const RESOURCES: [Resource; 2] = [Resource::Memory, Resource::Processes];
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Limits(Option<Arc<Watched>>);

struct Watched {
    cgroup: Cgroup,
    /// How many refused forks have already been attributed to a command.
    attributed: AtomicU64,
}

/// How often each limit had been reached at one moment, such as the start of a command.
pub(super) struct Counters([u64; 2]);

impl Limits {
    pub(super) fn new(cgroup: Option<Cgroup>) -> Self {
        Self(cgroup.map(|cgroup| Arc::new(Watched { cgroup, attributed: AtomicU64::new(0) })))
    }

    /// At the memory limit the kernel kills a process, but at the process limit it only refuses the
    /// fork. A command that keeps forking would leave no room for any other command, so this task
    /// kills it.
    pub(super) fn start_polling(&self) {
        let Some(watched) = self.0.clone() else { return };
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                if watched.take_new_refusals() {
                    process_tree::kill_largest_session();
                    // Forks that were refused during the kill came from the same session, so
                    // discard them.
                    watched.take_new_refusals();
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

    pub(super) fn counters(&self) -> Counters {
        let count = |resource| self.0.as_ref().map_or(0, |w| w.cgroup.times_exceeded(resource));
        Counters(RESOURCES.map(count))
    }

    /// The limit that was reached since `start`, for a command that has now ended with `code`.
    pub(super) fn exceeded_since(
        &self,
        start: &Counters,
        code: i32,
        leader: Pid,
    ) -> Option<Resource> {
        let (watched, now) = (self.0.as_ref()?, self.counters());
        let (resource, _) = RESOURCES.into_iter().zip(0..).find(|&(_, n)| now.0[n] > start.0[n])?;
        // The command failed by itself. Attribute the refused forks to it, so that the polling task
        // does not kill another session for them.
        if resource == Resource::Processes && code != 0 && watched.take_new_refusals() {
            process_tree::kill_session(leader);
        }
        Some(resource)
    }
}

impl Watched {
    /// Whether more forks have been refused since the last time this was called.
    fn take_new_refusals(&self) -> bool {
        let refusals = self.cgroup.times_exceeded(Resource::Processes);
        self.attributed.swap(refusals, Ordering::Relaxed) < refusals
    }
}
