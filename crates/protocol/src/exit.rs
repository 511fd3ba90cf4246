//! How a command ended. Both foreground calls and background processes report an [`Exit`].

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Exit {
    /// As shells report it: 128 and the number, for a signal.
    pub code: i32,
    pub timed_out: bool,
    /// A limit that the runtime met while the command ran.
    pub exceeded: Option<Resource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Memory,
    Processes,
}
