//! Wire types for what programs do with a separate sandbox: exact file transfers, and measuring what it uses.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::relative::Relative;

/// A file's bytes, as they are, in `Event::Stdout`s.
#[derive(Debug, Serialize, Deserialize)]
pub struct GetFile {
    pub path: String,
}

/// Later messages on the stream are the file's bytes, as `ByteBuf`s. An empty one marks the end, so that an upload
/// which was broken off replaces nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct PutFile {
    pub path: String,
}

/// Says of each path whether `git add -A` would pass over it as a new file.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindIgnored {
    pub paths: Vec<Relative>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Measure;

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub processes: u64,
    /// The sum of those processes' resident sets.
    pub memory_bytes: u64,
    /// Of all commands since the worker started.
    pub cpu_seconds: f64,
    pub disk_bytes: u64,
}

/// The folders whose size counts as a sandbox's use of the disk.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DiskPlan {
    /// Besides the working directory.
    pub folders: Vec<PathBuf>,
    /// In bytes. Present if the worker itself must hold the limit.
    pub limit: Option<u64>,
}
