//! API keys.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use toolgate_gateway::{Owner, StartError, text};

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

    /// Each key is a caller of its own. With no keys, everyone is the same caller.
    fn admit(&self, headers: &HeaderMap) -> Option<Owner> {
        let value = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let authorization = value(header::AUTHORIZATION.as_str()).map(|value| {
            let bearer =
                value.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
            bearer.map_or(value, |(_, key)| key.trim())
        });
        let holder = |offered: &str| {
            let matches =
                self.0.iter().map(|key| bool::from(key.as_bytes().ct_eq(offered.as_bytes())));
            matches.collect::<Vec<_>>().into_iter().position(|is_match| is_match).map(Owner)
        };
        let mut offered = authorization.into_iter().chain(value("x-api-key"));
        if self.is_empty() { Some(Owner::default()) } else { offered.find_map(holder) }
    }
}

pub(crate) async fn check(
    State(keys): State<Arc<Keys>>,
    mut request: Request,
    next: Next,
) -> Response {
    if let Some(owner) = keys.admit(request.headers()) {
        request.extensions_mut().insert(owner);
        return next.run(request).await;
    }
    let message = "invalid API key: send it as `Authorization: Bearer KEY` or `X-Api-Key: KEY`";
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
}

fn read(file: &Path) -> Result<Vec<String>, String> {
    let bytes = std::fs::read(file).map_err(|cause| cause.to_string())?;
    let text = text::decode(&bytes).ok_or("it is neither UTF-8 nor UTF-16 with a BOM")?;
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
        key if key.contains([',', '"', '\'']) => Err("a key may hold no comma or quote"),
        key if key.chars().all(|c| c.is_ascii_graphic()) => Ok(key.to_owned()),
        _ => Err("a key may hold only visible ASCII characters, and no spaces"),
    }
}
