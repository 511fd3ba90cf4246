//! [`ChatError`], the ways in which an operation on a conversation can fail.

use toolgate_gateway::ToolError;

#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error("no conversation here has the id {0:.40}")]
    Unknown(String),
    #[error("{0}")]
    Busy(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("the conversations cannot be read or written: {0}")]
    Store(String),
}

impl From<ToolError> for ChatError {
    fn from(error: ToolError) -> Self {
        Self::Invalid(error.to_string())
    }
}
