//! The facts about a workspace that give its agent more access.
//!
//! An earlier agent may have written anything in the workspace, so what planning finds there is only a
//! [`Claim`]. A claim takes effect if no agent can have made it, or once the user has trusted it.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The trust record stores these as JSON, so a variant or field is never renamed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Claim {
    /// The workspace belongs to the repository with this git folder.
    Repository { git_folder: PathBuf },
    /// The workspace's venv runs on the Python that is installed here.
    Python { prefix: PathBuf },
    /// Git tracks this `.env` file, so it holds no secret.
    TrackedEnvFile { name: String },
    /// This `.env` is a venv.
    Venv { name: String },
    /// The repository has this remote.
    Remote { url: String },
    /// The programs in this folder on `PATH` are the user's. `changed` is when an agent last changed one,
    /// in nanoseconds since 1970, so that trusting them does not cover later changes.
    Programs { folder: PathBuf, changed: i64 },
}

/// Says what the claim would allow.
impl fmt::Display for Claim {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Repository { git_folder } => {
                write!(out, "writing to the repository {}", git_folder.display())
            }
            Self::Python { prefix } => write!(out, "reading the Python in {}", prefix.display()),
            Self::TrackedEnvFile { name } => write!(out, "reading {name}, which git's index lists"),
            Self::Venv { name } => write!(out, "reading {name}, which looks like a venv"),
            Self::Remote { url } => write!(out, "the git plugin's use of the remote {url}"),
            Self::Programs { folder, .. } => {
                write!(out, "using the programs in {}, on the host too", folder.display())
            }
        }
    }
}
