//! The gateway's two kinds of error. A [`StartError`] is written for the user, and may have a hint. A
//! [`ToolError`] is written for the model that made the call.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use toolgate_protocol::handshake::Facility;

/// Why a runtime did not start: what failed, and what to do about it.
#[derive(Debug, Clone)]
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

/// The tool failed or was denied. The words are for a model.
#[derive(Debug, thiserror::Error, Serialize, JsonSchema)]
#[error("{error}")]
pub struct ToolError {
    error: String,
}

impl From<StartError> for ToolError {
    fn from(error: StartError) -> Self {
        Self::new(error.to_string())
    }
}

impl ToolError {
    pub(crate) fn new(error: impl Into<String>) -> Self {
        Self { error: error.into() }
    }

    pub(crate) fn unexpected_reply() -> Self {
        Self::new("the worker sent what it was not asked for")
    }
}

/// A hint for a name that is none of `known`.
pub(crate) fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let typed = format!("{typed:.100}").to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase());
    match known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(nearest) > 0.8 => format!("did you mean \"{nearest}\"?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there are none; `toolgate init` writes a config to start from".into(),
    }
}
