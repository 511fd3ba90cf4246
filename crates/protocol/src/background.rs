//! Programs that outlive the call that starts them. The worker keeps their output until it is read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::exit::Exit;

/// Does something to the process of this number, then waits, and returns its new output.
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
    /// Whether a pattern was waited for in vain.
    pub missed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListProcesses;

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub process: u32,
    /// Its start, if it is long.
    pub command: String,
    pub exit_code: Option<i32>,
}
