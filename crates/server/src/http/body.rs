//! Reads and parses request bodies. A body's size, memory and time are bounded, and a body is parsed as
//! JSON whatever its `Content-Type` says.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::timeout_at;
use toolgate_gateway::budget::{COPIES, Reservation};
use toolgate_gateway::json::{Allowance, TooManyValues};
use toolgate_gateway::text::{decode, start_of};

use super::ApiError;
use super::pace::Pace;
pub(crate) use super::pace::STALL_LIMIT;

pub(crate) const MAX_SIZE: usize = 32 << 20;

/// Grows `memory` as the bytes arrive, so that a client holds no more of the budget than it has sent.
pub(crate) async fn read(body: Body, memory: &Reservation) -> Result<Vec<u8>, ApiError> {
    let too_large = || {
        let message = format!("the request body is larger than {} MiB", MAX_SIZE >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let too_slow = |_| {
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request body stopped, or came too slowly")
    };
    if body.size_hint().lower() > MAX_SIZE as u64 {
        return Err(too_large());
    }

    let (mut chunks, mut bytes, mut pace) = (body.into_data_stream(), Vec::new(), Pace::default());
    while let Some(chunk) = timeout_at(pace.wait(), chunks.next()).await.map_err(too_slow)? {
        let chunk =
            chunk.map_err(|cause| ApiError::bad_request(format!("broken body: {cause}")))?;
        pace.advance(chunk.len());
        if bytes.len() + chunk.len() > MAX_SIZE {
            return Err(too_large());
        }
        memory.grow(COPIES * chunk.len()).await?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// For a body of any size that is passed on as it arrives.
pub(crate) fn chunks(body: Body) -> BoxStream<'static, Result<Vec<u8>, String>> {
    body.into_data_stream()
        .map(|chunk| chunk.map(Vec::from).map_err(|cause| cause.to_string()))
        .boxed()
}

/// Grows `memory` to cover the values that parsing `json` will make, or refuses a text with too many.
pub(crate) async fn reserve_values(json: &[u8], memory: &Reservation) -> Result<(), ApiError> {
    let mut allowance = Allowance::default();
    // A body in UTF-16 is counted as `parse` will see it.
    let spent = allowance.spend(decode(json).as_deref().map_or(json, str::as_bytes));
    spent.map_err(|why| match why {
        TooManyValues::InAll => ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why.to_string()),
        TooManyValues::Nested => ApiError::bad_request(why.to_string()),
    })?;
    Ok(memory.grow(allowance.parsed_size()).await?)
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
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        ApiError::bad_request(match error.inner().is_data() {
            true => format!("invalid request: {}", start_of(&error, 400)),
            false => format!("the body is not valid JSON: {}", error.inner()),
        })
    })?;
    parser
        .end()
        .map_err(|error| ApiError::bad_request(format!("the body is not valid JSON: {error}")))?;
    Ok(value)
}

pub(crate) fn parse_or_default<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, ApiError> {
    if bytes.is_empty() { Ok(T::default()) } else { parse(bytes) }
}
