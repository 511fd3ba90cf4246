//! Wire types for copying the tracked folder, to make a draft or to fork a separate sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::relative::Relative;

/// The ignored folders that may be overlaid. Any other could hold the user's data, which must not change
/// under the agent.
pub const DEPENDENCIES: [&str; 4] = ["node_modules", ".venv", "venv", "target"];

/// Scans, and then copies the tracked folder into the empty folder `to`.
///
/// Each `Event::Text` holds the number of bytes copied so far. Then comes an `Event::Stdout` for each folder
/// of the copy's snapshot, with the encoded pair of its path and its `Listing`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Export {
    pub to: PathBuf,
    /// Whether a large folder of dependencies may be left empty, to be shown through an overlay.
    pub may_overlay: bool,
    /// Whether the copy is for a separate sandbox, and so leaves out nothing that a draft would.
    pub is_exact: bool,
    /// Further folders to copy, each with the empty folder to copy it into. They have no snapshot.
    pub others: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Exported {
    /// Whether the snapshot may differ from the copy, as when a file changed while it was copied.
    pub needs_scan: bool,
    /// Whether the copy has a git folder.
    pub has_repository: bool,
    pub overlaid: Vec<Overlaid>,
    /// The first few of the entries that could not be read, and so are missing.
    pub unreadable: Vec<Relative>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overlaid {
    pub folder: Relative,
    /// The `.env*` files in the folder, relative to it.
    pub env_files: Vec<Relative>,
}

/// Deletes the worker's folder, if the plan says that the folder is temporary.
#[derive(Debug, Serialize, Deserialize)]
pub struct RemoveFolder;
