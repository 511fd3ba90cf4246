//! Bounds the part of an MCP message that rmcp parses into types of its own.
//!
//! If a field has the wrong type, rmcp quotes the whole field in its error, escaped and copied several times.
//! That can take twenty times the message's size. Only a call's `arguments` and `_meta` take any JSON, so
//! only they may be large. The rest of the message is its *envelope*.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde_json::value::RawValue;

use crate::http::ApiError;

const MAX_SIZE: usize = 1 << 20;

/// Call this after the message's values have been counted.
pub(super) fn check(message: &[u8]) -> Result<(), ApiError> {
    if message.len() <= MAX_SIZE || fits(message) {
        return Ok(());
    }
    let why = format!(
        "the message is larger than {} MiB, apart from the objects `arguments` and `_meta`",
        MAX_SIZE >> 20
    );
    Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why))
}

/// White space is not counted, since rmcp never quotes more of it than there is.
fn fits(message: &[u8]) -> bool {
    let message = message.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(message);
    let params = fields(message).remove("params").map(|params| fields(params.get().as_bytes()));
    let params = params.unwrap_or_default();
    let free_form = ["arguments", "_meta"].iter().filter_map(|name| params.get(*name));
    let objects = free_form.map(|value| value.get()).filter(|value| value.starts_with('{'));
    let envelope = |size: fn(&[u8]) -> usize| {
        size(message) - objects.clone().map(|object| size(object.as_bytes())).sum::<usize>()
    };
    // The first test spares an ordinary large message two passes over its bytes.
    envelope(<[u8]>::len) <= MAX_SIZE
        || envelope(|json| json.iter().filter(|byte| !byte.is_ascii_whitespace()).count())
            <= MAX_SIZE
}

/// Empty unless `json` is a valid object.
fn fields(json: &[u8]) -> BTreeMap<String, &RawValue> {
    // Parsing a string as an object would make the very error that this module avoids.
    match json.trim_ascii_start().first() {
        Some(b'{') => serde_json::from_slice(json).unwrap_or_default(),
        _ => BTreeMap::new(),
    }
}
