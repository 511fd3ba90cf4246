//! API keys.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::{Choice, ConstantTimeEq};
use toolgate_gateway::StartError;

use crate::body;
use crate::error::ApiError;

pub(crate) struct Keys(Vec<String>);

impl Keys {
    /// Asking for keys and giving none is an error: an unset variable must not open the door.
    pub(crate) fn load(listed: &[String], file: Option<&Path>) -> Result<Self, StartError> {
        let mut keys = Vec::new();
        for key in listed {
            keys.push(validate(key).map_err(|why| StartError::new(format!("--api-key: {why}")))?);
        }
        if let Some(file) = file {
            let failed = |why| StartError::new(format!("--api-key-file {}: {why}", file.display()));
            keys.extend(read(file).map_err(failed)?);
        }
        Ok(Self(keys))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn admit(&self, headers: &HeaderMap) -> bool {
        let value = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let authorization = value(header::AUTHORIZATION.as_str()).map(|value| {
            let bearer =
                value.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
            bearer.map_or(value, |(_, key)| key.trim())
        });
        let is_known = |offered: &str| {
            let matches = self.0.iter().map(|key| key.as_bytes().ct_eq(offered.as_bytes()));
            bool::from(matches.fold(Choice::from(0), |any, this| any | this))
        };
        self.is_empty() || authorization.into_iter().chain(value("x-api-key")).any(is_known)
    }
}

pub(crate) async fn check(State(keys): State<Arc<Keys>>, request: Request, next: Next) -> Response {
    if keys.admit(request.headers()) {
        return next.run(request).await;
    }
    let message = "invalid API key: send it as `Authorization: Bearer KEY` or `X-Api-Key: KEY`";
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
}

fn read(file: &Path) -> Result<Vec<String>, String> {
    let bytes = std::fs::read(file).map_err(|cause| cause.to_string())?;
    let text = body::decode(&bytes).ok_or("it is neither UTF-8 nor UTF-16 with a BOM")?;
    let mut keys = Vec::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let key = words.collect::<Vec<_>>().join(" ");
        if !key.is_empty() {
            keys.push(validate(&key).map_err(|why| format!("line {}: {why}", index + 1))?);
        }
    }
    if keys.is_empty() { Err("it holds no key".into()) } else { Ok(keys) }
}

/// The key itself stays out of the message.
fn validate(key: &str) -> Result<String, &'static str> {
    match key.trim() {
        "" => Err("a key is empty"),
        key if key.chars().all(|c| c.is_ascii_graphic()) => Ok(key.to_owned()),
        _ => Err("a key may hold only visible ASCII characters, and no spaces"),
    }
}
