//! Passes a launcher's signals on to the gateway.
//!
//! Forwarding needs a thread, and starting one would be a large part of a short call's time. So
//! [`Relay`] lets signals queue up, and starts the thread only when the call has lasted
//! [`THREAD_DELAY`] or the main thread is about to block.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use toolgate_protocol::launcher::FromLauncher;

use super::connection::Outbox;

pub(super) const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
const THREAD_DELAY: Duration = Duration::from_millis(20);

pub(super) struct Relay {
    /// `None` once the forwarding thread has started.
    queued: Option<(Signals, Outbox)>,
    deadline: Instant,
}

impl Relay {
    pub(super) fn new(outbox: Outbox) -> io::Result<Self> {
        Ok(Self {
            queued: Some((Signals::new(PASSED_ON)?, outbox)),
            deadline: Instant::now() + THREAD_DELAY,
        })
    }

    pub(super) fn before_reading(&mut self, source: impl AsFd) {
        self.start_unless(|left| is_ready(source, PollFlags::IN, left));
    }

    pub(super) fn before_writing(&mut self, sink: impl AsFd, size: usize) {
        self.start_unless(|left| {
            size <= rustix::pipe::PIPE_BUF && is_ready(sink, PollFlags::OUT, left)
        });
    }

    fn start_unless(&mut self, is_prompt: impl FnOnce(Duration) -> bool) {
        let left = self.deadline.checked_duration_since(Instant::now());
        if let Some((mut signals, outbox)) = self.queued.take_if(|_| !left.is_some_and(is_prompt)) {
            std::thread::spawn(move || {
                signals.forever().try_for_each(|number| outbox.send(&FromLauncher::Signal(number)))
            });
        }
    }
}

fn is_ready(file: impl AsFd, events: PollFlags, limit: Duration) -> bool {
    poll(&mut [PollFd::new(&file, events)], limit.try_into().ok().as_ref()) == Ok(1)
}
