//! Says why a server did not start, or did not answer, in words that are safe to give the agent.

use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::auth::AuthError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use super::process::Exit;
use crate::services::web;

pub(super) struct Failure {
    /// Completes a sentence that starts with the server's title.
    pub(super) why: String,
    /// The end of the server's stderr, which is for the operator only.
    pub(super) stderr: String,
    /// Present if the server wants a login. It holds the server's `WWW-Authenticate` header, which may be empty.
    pub(super) challenge: Option<String>,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, stderr: String::new(), challenge: None }
    }
}

impl Failure {
    pub(super) fn of_start(error: &ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
                Self::of_start(fallback)
            }
            ClientInitializeError::TransportError { error, .. } => Self::of_transport(error),
            other => web::causes(other).into(),
        }
    }

    /// Describes the failure without the URL, which may hold a key.
    pub(super) fn of_transport(
        DynamicTransportError { error, .. }: &DynamicTransportError,
    ) -> Self {
        let wants_login = |why: &str, header: &str| Self {
            challenge: Some(header.into()),
            ..why.to_owned().into()
        };
        let of_status = |status: u16, text: String| match status {
            401 => wants_login(&text, ""),
            _ => text.into(),
        };
        match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
            Some(StreamableHttpError::AuthRequired(refusal)) => {
                wants_login("it answered 401 Unauthorized", &refusal.www_authenticate_header)
            }
            Some(StreamableHttpError::InsufficientScope(refusal)) => wants_login(
                "it wants more scopes than the login has",
                &refusal.www_authenticate_header,
            ),
            Some(StreamableHttpError::Auth(AuthError::AuthorizationRequired)) => {
                wants_login("the login has expired", "")
            }
            Some(StreamableHttpError::HttpStatus(refusal)) => {
                of_status(refusal.status, web::causes(&**error))
            }
            Some(StreamableHttpError::Client(cause)) => {
                match (cause.status(), web::chain(cause).skip(1).last()) {
                    (Some(status), _) => {
                        of_status(status.as_u16(), format!("it answered {status}"))
                    }
                    (_, cause) => cause
                        .map_or_else(|| "the request failed".into(), ToString::to_string)
                        .into(),
                }
            }
            _ => web::causes(&**error).into(),
        }
    }

    /// An exit code says more than the broken pipe that it led to.
    pub(super) fn with_exit(self, Exit { code, notes, stderr }: Exit) -> Self {
        let why = code.map_or(self.why, |code| format!("it exited with code {code}"));
        Self { why: notes.iter().fold(why, |why, note| format!("{why}; {note}")), stderr, ..self }
    }

    pub(super) fn reworded(self, reword: impl FnOnce(&str) -> String) -> Self {
        Self { why: reword(&self.why), ..self }
    }
}
