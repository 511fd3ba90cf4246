//! The journal: every call, written before it runs, in one SQLite file that all of a user's
//! toolgate processes share. [`Journal`] writes it, and [`Log`] reads it.

mod clip;
mod database;
mod log;
mod upkeep;
mod writer;

use serde::Serialize;

pub use log::{Cursor, Filter, Log, Record};
pub(crate) use writer::{Journal, Row};

/// Where a call stands.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// For an approval.
    Waiting,
    Running,
    /// The tool answered. A command's own verdict is its exit code.
    Done,
    Failed,
    Denied,
    /// The request was invalid, or asked for what is not there.
    Refused,
    /// The caller went while it ran.
    Cancelled,
    /// toolgate died before the call ended. It may have had effects.
    Unfinished,
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Running)
    }
}
