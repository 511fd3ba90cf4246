//! How a command ended. Both foreground calls and background processes report an [`Exit`].

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Exit {
    /// The exit code as shells report it: 128 plus the signal's number, if a signal ended the
    /// command.
    pub code: i32,
    pub timed_out: bool,
    /// A resource limit that the runtime reached while the command ran.
    pub exceeded: Option<Resource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Memory,
    Processes,
    Disk,
}
