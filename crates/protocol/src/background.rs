//! Background processes: programs that outlive the call that starts them.
//!
//! A [`ManageProcess`] request performs one [`ProcessAction`], waits as [`Until`] says, and is
//! answered with [`Progress`]. The worker buffers a process's output until a request reads it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::exit::Exit;

/// Performs `act` on the process with this number, then waits, and returns the process's new
/// output.
#[derive(Debug, Serialize, Deserialize)]
pub struct ManageProcess {
    pub process: u32,
    pub act: ProcessAction,
    pub until: Until,
    pub limit: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ProcessAction {
    Start { call: String, command: String, terminal: bool },
    Read,
    Write { input: String, eof: bool },
    Kill,
}

/// What ends a wait early, besides the program's exit.
#[derive(Debug, Serialize, Deserialize)]
pub enum Until {
    Pattern(String),
    /// There has been output, and it has paused.
    Pause,
    Exit,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub output: String,
    pub exit: Option<Exit>,
    /// Whether the wait was for a pattern, and ended before the pattern appeared.
    pub missed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListProcesses;

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub process: u32,
    /// The command line, cut short if it is long.
    pub command: String,
    pub exit_code: Option<i32>,
}
