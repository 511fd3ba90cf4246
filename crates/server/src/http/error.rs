//! [`ApiError`], the JSON reply to a failed request, and the status for each error of the gateway and
//! of chat.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use toolgate_chat::ChatError;
use toolgate_gateway::Refusal;
use toolgate_gateway::budget::Exhausted;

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
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            _ if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        Self { error: ErrorDetail { message: message.into(), r#type: kind, code: status.as_u16() } }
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

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::UnknownTool { .. }
            | Refusal::UnknownAgent(_)
            | Refusal::UnknownSandbox(_)
            | Refusal::CannotStream(_) => StatusCode::NOT_FOUND,
            Refusal::NoTools(_) => return Self::disabled(refusal.to_string()),
            Refusal::NotGranted(_) => StatusCode::FORBIDDEN,
            Refusal::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            Refusal::DidNotStart(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Refusal::InvalidArguments { .. } => StatusCode::BAD_REQUEST,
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
