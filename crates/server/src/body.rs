//! What a request carries. A body is bounded, and JSON whatever its `Content-Type` says.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use toolgate_gateway::text::decode;

use crate::error::ApiError;

pub(crate) const MAX_SIZE: usize = 32 << 20;
/// A client that is still sending sees a reset and not our answer, so this much is thrown away first.
const MAX_DISCARDED: usize = 256 << 20;

pub(crate) async fn read(body: Body, headers: &HeaderMap) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        let message = format!("the request body is larger than {} MiB", MAX_SIZE >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let waits_for_leave = headers.contains_key(header::EXPECT);
    if body.size_hint().lower() > if waits_for_leave { MAX_SIZE } else { MAX_DISCARDED } as u64 {
        return Err(too_large());
    }

    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    while size <= MAX_DISCARDED
        && let Some(chunk) = chunks.next().await
    {
        let chunk =
            chunk.map_err(|cause| ApiError::bad_request(format!("broken body: {cause}")))?;
        size += chunk.len();
        if size <= MAX_SIZE {
            bytes.extend_from_slice(&chunk);
        }
    }
    if size > MAX_SIZE { Err(too_large()) } else { Ok(bytes) }
}

/// A body that is left unread may end the connection, and a client that is not told would send its
/// next request into the void.
pub(crate) async fn close_if_unread(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let is_read = Arc::new(AtomicBool::new(false));
    let witness = is_read.clone();
    // Trailers are asked for once the body has ended.
    let at_the_end = poll_fn(move |_| {
        witness.store(true, Ordering::Relaxed);
        Poll::Ready(None)
    });
    let mut response =
        next.run(request.map(|body| Body::new(body.with_trailers(at_the_end)))).await;
    if !is_read.load(Ordering::Relaxed) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let text = decode(bytes).ok_or_else(|| ApiError::bad_request("the body is not UTF-8"))?;
    let invalid = |problem: String| ApiError::bad_request(format!("{problem:.400}"));
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        invalid(match error.inner().is_data() {
            true => format!("invalid request: {error}"),
            false => format!("the body is not valid JSON: {}", error.inner()),
        })
    })?;
    parser.end().map_err(|error| invalid(format!("the body is not valid JSON: {error}")))?;
    Ok(value)
}

pub(crate) fn parse_or_default<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, ApiError> {
    if bytes.is_empty() { Ok(T::default()) } else { parse(bytes) }
}

/// The `{id}` in a route.
pub(crate) struct Id(pub(crate) String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let found = Path::from_request_parts(parts, state).await;
        found.map(|Path(id)| Self(id)).map_err(|cause| ApiError::bad_request(cause.body_text()))
    }
}
