//! The journal: every call, written before it runs, in one SQLite file that all of a user's
//! toolgate processes share. [`Journal`] writes it, and [`Log`] reads it.

mod batch;
mod clip;
mod history;
mod ledger;
mod log;
mod node;
mod summary;
mod upkeep;
mod writer;

use std::path::PathBuf;

use rusqlite::Connection;
use schemars::JsonSchema;
use serde::Serialize;

use crate::database::{self, Schema};
use crate::error::StartError;
use crate::state::State;
pub(crate) use history::Changer;
pub(crate) use ledger::{Ledger, Snapshot};
pub use log::{Cursor, Filter, Log, Record};
pub use summary::summary;
pub(crate) use upkeep::DEFAULT_RETENTION;
pub(crate) use writer::{Journal, Row};

/// Two entries that are no tools.
pub(crate) const UNDO: &str = "undo";
pub(crate) const BACKGROUND: &str = "background";

static SCHEMA: Schema = Schema {
    name: "journal",
    migrations: &[include_str!("format-1.sql"), include_str!("format-2.sql")],
    if_damaged: "no call runs without it. If it is damaged, move its folder away",
};

fn path(state: &State) -> Result<PathBuf, StartError> {
    Ok(state.folder("journal")?.join("journal.db"))
}

fn open(state: &State) -> Result<Connection, StartError> {
    database::open(&SCHEMA, &path(state)?)
}

/// Where a call stands.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    JsonSchema,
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

/// How sure it is that a call's changes are its own, from the most to the least.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    JsonSchema,
    strum::EnumString,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Attribution {
    Exact,
    Overlapping,
    Late,
    Pending,
}

impl Attribution {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Exact => "no other call ran meanwhile",
            Self::Overlapping => {
                "another call ran at the same time, and their changes cannot be told apart"
            }
            Self::Late => {
                "its changes were found only at a later start, and may include edits made until then"
            }
            Self::Pending => "not all of its changes have been looked at yet",
        }
    }
}
