//! The crate's [`Error`], which names the set-up step that failed. [`Doing::doing`] adds that name
//! to an I/O error, and the worker sends the result to the gateway as [`Unready`].

use std::fmt::Display;
use std::io;

use toolgate_protocol::handshake::{Facility, Unready};

/// The step of set-up that failed, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Error {
    step: String,
    cause: io::Error,
    lacks: Option<Facility>,
}

impl Error {
    /// Records that the step failed because the machine lacks `facility`, not because the plan is
    /// wrong.
    pub(crate) fn for_lack_of(self, facility: Facility) -> Self {
        Self { lacks: Some(facility), ..self }
    }
}

impl From<Error> for Unready {
    fn from(error: Error) -> Self {
        Self { lacks: error.lacks, message: error.to_string(), unmet: Vec::new() }
    }
}

pub(crate) trait Doing<T> {
    /// Names the step, in words that follow "cannot".
    fn doing(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error { step: step.to_string(), cause: cause.into(), lacks: None })
    }
}
