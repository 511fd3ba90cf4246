//! The gateway's two kinds of error. A [`StartError`] is written for the user, and may have a hint. A
//! [`ToolError`] is written for the model that made the call.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use toolgate_protocol::call::ErrorKind;
use toolgate_protocol::handshake::Facility;

/// Why a runtime did not start: what failed, and what to do about it.
#[derive(Debug, Clone)]
pub struct StartError {
    pub message: String,
    pub hint: Option<String>,
    /// What the machine is missing, if that is the cause.
    pub lacks: Option<Facility>,
    /// Whether a separate sandbox's files are gone, so that it can never start again.
    pub is_lost: bool,
}

impl StartError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, lacks: None, is_lost: false }
    }

    pub(crate) fn lost(what: &str) -> Self {
        Self {
            is_lost: true,
            ..Self::new(format!("the sandbox is lost: its {what} is gone, and its files with it"))
        }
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
#[derive(Debug, Clone, thiserror::Error, Serialize, JsonSchema)]
#[error("{error}")]
pub struct ToolError {
    error: String,
    /// `sandbox_lost` or `expired`, if a separate sandbox has ended.
    #[serde(skip_serializing_if = "is_left_to_the_text", serialize_with = "by_name")]
    #[schemars(with = "Option<String>")]
    pub kind: Option<ErrorKind>,
}

/// A model reads the text. Only what ends the episode is news to the program around the model.
fn is_left_to_the_text(kind: &Option<ErrorKind>) -> bool {
    !matches!(kind, Some(ErrorKind::SandboxLost | ErrorKind::Expired))
}

fn by_name<S: Serializer>(kind: &Option<ErrorKind>, out: S) -> Result<S::Ok, S::Error> {
    kind.map(<&str>::from).serialize(out)
}

impl From<StartError> for ToolError {
    fn from(error: StartError) -> Self {
        Self::of_kind(error.is_lost.then_some(ErrorKind::SandboxLost), error.to_string())
    }
}

impl ToolError {
    pub(crate) fn new(error: impl Into<String>) -> Self {
        Self::of_kind(None, error)
    }

    pub(crate) fn of_kind(kind: impl Into<Option<ErrorKind>>, error: impl Into<String>) -> Self {
        Self { error: error.into(), kind: kind.into() }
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
