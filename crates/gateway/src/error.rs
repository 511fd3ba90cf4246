use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use toolgate_protocol::handshake::Facility;

/// Why a runtime did not start: what failed, and what to do about it.
#[derive(Debug)]
pub struct StartError {
    pub message: String,
    pub hint: Option<String>,
    /// What the machine is missing, if that is the cause.
    pub lacks: Option<Facility>,
}

impl StartError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, lacks: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// For `map_err`: "cannot {verb} {path}: {cause}".
    pub(crate) fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::new(format!("cannot {verb} {}: {cause}", path.display()))
    }
}

impl Display for StartError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.message)?;
        self.hint.iter().try_for_each(|hint| write!(out, "\nhint: {hint}"))
    }
}

impl std::error::Error for StartError {}
