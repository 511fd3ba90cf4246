//! The journal: every call, in one SQLite file that all of a user's toolgate
//! processes share.
//!
//! [`Journal`] writes the calls, [`ChangeLog`] writes what they changed, and [`Log`] reads both.

mod batch;
mod change_log;
mod clip;
mod history;
mod log;
mod maintenance;
pub(super) mod node;
mod sessions;
mod span;
mod summary;
mod writer;

use std::path::PathBuf;

use rusqlite::Connection;
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::database::{self, Schema};
use crate::base::error::StartError;
use crate::base::state::State;
pub(crate) use change_log::{ChangeLog, Scan};
pub(crate) use history::{ChangingCall, Period};
pub use log::{Cursor, Filter, Log, Record};
pub(crate) use maintenance::DEFAULT_RETENTION;
pub use sessions::Session;
pub(crate) use span::ChangeSpan;
pub use summary::summary;
pub(crate) use writer::{Journal, Row};

pub use crate::model::record::Status;

static SCHEMA: Schema = Schema {
    name: "journal",
    migrations: &[
        include_str!("format-1.sql"),
        include_str!("format-2.sql"),
        include_str!("format-3.sql"),
    ],
    if_damaged: "no call runs without it. If it is damaged, move its folder away",
};

fn path(state: &State) -> Result<PathBuf, StartError> {
    Ok(state.folder("journal")?.join("journal.db"))
}

fn open(state: &State) -> Result<Connection, StartError> {
    database::open(&SCHEMA, &path(state)?)
}

/// Which other calls may have made a call's changes. What the user saves while a call runs is among its
/// changes in every case.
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
            Self::Exact => {
                "no other call ran meanwhile, but a file that you saved while it ran is listed too"
            }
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
