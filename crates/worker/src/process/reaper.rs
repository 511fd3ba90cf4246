//! Collects the exit status of every child.
//!
//! The worker inherits orphans, so it cannot wait for each child by id. One [`Reaper`] task waits
//! for all of them, and passes each exit code to the matching [`Child`].

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{self, Pid, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use toolgate_jail::process_tree;

#[derive(Clone, Default)]
pub(super) struct Reaper(Arc<Mutex<HashMap<Pid, oneshot::Sender<i32>>>>);

/// The leader of a session. If it is dropped while it runs, the whole session is killed.
pub(super) struct Child {
    pub(super) pid: Pid,
    exit: oneshot::Receiver<i32>,
}

impl Reaper {
    pub(super) fn start(&self) -> io::Result<()> {
        let mut exits = signal(SignalKind::child())?;
        let reaper = self.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                let mut waiting = reaper.0.lock();
                while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
                    waiting.remove(&pid).map(|waiter| waiter.send(process_tree::exit_code(status)));
                }
            }
        });
        Ok(())
    }

    /// Holds the lock while `spawn` runs, so that the child cannot be reaped before it is
    /// registered.
    pub(super) fn adopt(&self, spawn: impl FnOnce() -> io::Result<Pid>) -> io::Result<Child> {
        let mut waiting = self.0.lock();
        let pid = spawn()?;
        let (waiter, exit) = oneshot::channel();
        waiting.insert(pid, waiter);
        Ok(Child { pid, exit })
    }
}

impl Child {
    /// The exit code. Safe to cancel, but not to call again once it has answered.
    pub(super) async fn wait(&mut self) -> i32 {
        (&mut self.exit).await.expect("the reaper outlives every call")
    }

    /// Kills the session after `limit`. Returns the exit code, and whether the time ran out.
    pub(super) async fn wait_within(&mut self, limit: Duration) -> (i32, bool) {
        if let Ok(code) = tokio::time::timeout(limit, self.wait()).await {
            return (code, false);
        }
        self.kill();
        (self.wait().await, true)
    }

    /// Kills the session. Does nothing once the leader has exited, because processes that the
    /// leader left in the background are meant to keep running.
    pub(super) fn kill(&self) {
        if self.exit.is_empty() && !self.exit.is_terminated() {
            process_tree::kill_session(self.pid);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
