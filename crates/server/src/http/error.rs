//! [`ApiError`], the JSON reply to a failed request, and the status for each error of the gateway and
//! of chat.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use toolgate_chat::ChatError;
use toolgate_gateway::budget::Exhausted;
use toolgate_gateway::{ErrorKind, Refusal, ToolError};

/// The body of every reply that is not 200.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct ApiError {
    error: ErrorDetail,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ErrorDetail {
    message: String,
    r#type: &'static str,
    /// The HTTP status.
    code: u16,
    /// The cause, for programs.
    kind: &'static str,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let r#type = match status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let kind = match status {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::FORBIDDEN => "denied",
            StatusCode::NOT_FOUND => "not_found",
            StatusCode::CONFLICT => "conflict",
            StatusCode::PAYLOAD_TOO_LARGE => "too_large",
            StatusCode::TOO_MANY_REQUESTS => "too_many",
            _ if status.is_server_error() => "failed",
            _ => "invalid_request",
        };
        Self { error: ErrorDetail { message: message.into(), r#type, code: status.as_u16(), kind } }
    }

    /// For a route whose failures all have one `status`, unless the sandbox has ended.
    pub(crate) fn with_status(status: StatusCode, error: ToolError) -> Self {
        match error.kind {
            Some(ErrorKind::SandboxLost | ErrorKind::Expired) => error.into(),
            Some(kind) => Self::new(status, error.to_string()).of_kind(kind.into()),
            None if status == StatusCode::NOT_FOUND => {
                Self::new(status, error.to_string()).of_kind("failed")
            }
            None => Self::new(status, error.to_string()),
        }
    }

    fn of_kind(mut self, kind: &'static str) -> Self {
        self.error.kind = kind;
        self
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn disabled(message: impl Into<String>) -> Self {
        let mut reply = Self::new(StatusCode::FORBIDDEN, message);
        reply.error.r#type = "feature_disabled";
        reply
    }

    pub(crate) fn message(&self) -> &str {
        &self.error.message
    }
}

impl From<ToolError> for ApiError {
    fn from(error: ToolError) -> Self {
        let Some(kind) = error.kind else {
            return Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
        };
        let status = match kind {
            ErrorKind::NotFound | ErrorKind::Expired => StatusCode::NOT_FOUND,
            ErrorKind::IsADirectory
            | ErrorKind::NotADirectory
            | ErrorKind::UnknownUser
            | ErrorKind::UnsupportedUser => StatusCode::BAD_REQUEST,
            ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::SandboxLost => StatusCode::GONE,
        };
        Self::new(status, error.to_string()).of_kind(kind.into())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let unknown = |kind| Self::new(StatusCode::NOT_FOUND, refusal.to_string()).of_kind(kind);
        let status = match refusal {
            Refusal::UnknownSandbox(_) => return unknown("sandbox_not_found"),
            Refusal::UnknownSnapshot(_) => return unknown("snapshot_not_found"),
            Refusal::UnknownExecution(_) => return unknown("exec_not_found"),
            Refusal::Failed(error) => return error.into(),
            Refusal::InUse => StatusCode::CONFLICT,
            Refusal::UnknownTool { .. } | Refusal::UnknownAgent(_) | Refusal::CannotStream(_) => {
                StatusCode::NOT_FOUND
            }
            Refusal::NoTools(_) => return Self::disabled(refusal.to_string()),
            Refusal::NotGranted(_) => StatusCode::FORBIDDEN,
            Refusal::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            Refusal::DidNotStart(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Refusal::InvalidArguments { .. } | Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
        };
        Self::new(status, refusal.to_string())
    }
}

impl From<Exhausted> for ApiError {
    fn from(full: Exhausted) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, full.to_string())
    }
}

impl From<ChatError> for ApiError {
    fn from(error: ChatError) -> Self {
        let status = match error {
            ChatError::Unknown(_) => StatusCode::NOT_FOUND,
            ChatError::Busy(_) => StatusCode::CONFLICT,
            ChatError::Invalid(_) => StatusCode::BAD_REQUEST,
            ChatError::Store(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.error.code).unwrap_or(StatusCode::BAD_REQUEST);
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, advice, Json(self)).into_response()
    }
}
