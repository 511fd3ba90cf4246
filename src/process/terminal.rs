//! Reads the user's answers from the terminal, and connects the terminal to a program in the runtime.
//!
//! The program gets a terminal of its own, and only bytes cross between the two. The program never
//! holds the user's terminal, so it cannot type into the user's shell.

use std::io::{self, IsTerminal};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};
use toolgate_protocol::call::{Terminal, WindowSize};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The terminal to request from the runtime. `None` in a pipeline or in the background.
pub(crate) fn wanted() -> Option<Terminal> {
    let is_interactive =
        io::stdin().is_terminal() && io::stdout().is_terminal() && !is_background();
    is_interactive.then(|| Terminal { size: size(), takes_stderr: io::stderr().is_terminal() })
}

/// Whether touching the terminal on stdin would stop this process.
pub(crate) fn is_background() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

/// Whether a user can type an answer on stdin.
pub(crate) fn can_answer() -> bool {
    io::stdin().is_terminal() && !is_background()
}

/// Discards typed-ahead input, so that it is not taken as the answer to the next question.
pub(crate) fn discard_input() {
    let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
}

/// Returns an empty line at the end of input, and `None` once `is_wanted` is false. It polls, since a
/// blocking read could not be cancelled.
pub(crate) async fn read_line(is_wanted: impl Fn() -> bool) -> Option<String> {
    let mut line = [0; 4096];
    while !has_input(Some(&Timespec::default())) {
        if !is_wanted() {
            return None;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let size = rustix::io::read(io::stdin(), &mut line).unwrap_or(0);
    Some(String::from_utf8_lossy(&line[..size]).into())
}

/// Reads what the user types. Unlike a read of tokio's stdin, one that is cancelled takes no later keys.
pub(crate) async fn read_keys(keys: &mut [u8]) -> io::Result<usize> {
    while !tokio::task::spawn_blocking(|| has_input(None)).await? {}
    Ok(rustix::io::read(io::stdin(), &mut *keys)?)
}

fn has_input(within: Option<&Timespec>) -> bool {
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], within).is_ok_and(|ready| ready > 0)
}

pub(crate) fn size() -> WindowSize {
    let size = termios::tcgetwinsize(io::stdout());
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    WindowSize { rows, columns }
}

/// Restores the terminal's settings when dropped. In raw mode every key, Ctrl-C included, is passed on.
pub(crate) struct RawMode(Termios);

impl RawMode {
    /// Saves the current settings without entering raw mode, since a signal may end the line editor
    /// while the editor has the terminal in raw mode.
    pub(crate) fn remember() -> Option<Self> {
        termios::tcgetattr(io::stdin()).ok().filter(|_| !is_background()).map(Self)
    }

    pub(crate) fn enter() -> io::Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(original))
    }

    /// Puts the saved settings back for as long as `work` takes.
    pub(crate) fn leave_during(&self, work: impl FnOnce()) {
        let _raw = termios::tcgetattr(io::stdin()).map(Self);
        drop(Self(self.0.clone()));
        work();
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
