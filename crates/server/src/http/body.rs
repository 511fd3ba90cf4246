//! Reads and parses request bodies. A body's size is bounded, and a body is parsed as JSON whatever
//! its `Content-Type` says.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::Response;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use toolgate_gateway::text::decode;

use super::ApiError;

pub(crate) const MAX_SIZE: usize = 32 << 20;
/// A client that is still sending would see a connection reset instead of the 413. So a body that is
/// too large is first read and discarded, up to this size.
const MAX_DISCARDED: usize = 256 << 20;

pub(crate) async fn read(body: Body, headers: &HeaderMap) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        let message = format!("the request body is larger than {} MiB", MAX_SIZE >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let expects_continue = headers.contains_key(header::EXPECT);
    if body.size_hint().lower() > if expects_continue { MAX_SIZE } else { MAX_DISCARDED } as u64 {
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

/// Adds `Connection: close` to the response if `respond` leaves the body unread. The server may then
/// close the connection, and a client that is not told would lose its next request.
pub(crate) async fn close_if_unread(
    request: Request,
    respond: impl AsyncFnOnce(Request) -> Response,
) -> Response {
    if request.body().is_end_stream() {
        return respond(request).await;
    }
    let is_read = Arc::new(AtomicBool::new(false));
    let flag = is_read.clone();
    // Trailers are polled only after the body has ended, so this future detects the end.
    let at_the_end = poll_fn(move |_| {
        flag.store(true, Ordering::Relaxed);
        Poll::Ready(None)
    });
    let mut response = respond(request.map(|body| Body::new(body.with_trailers(at_the_end)))).await;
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
