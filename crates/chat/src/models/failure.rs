//! Classifies a model request's errors.
//!
//! The variant of a [`Failure`] tells the run what to do next: retry, shorten the context, or give up.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;
use toolgate_gateway::web;

/// No API has a status code for a full context, so it is recognised by these phrases in the error.
const FULL_CONTEXT: [&str; 8] = [
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "maximum number of tokens allowed",
];
const PERMANENT_ERRORS: [&str; 3] =
    ["insufficient_quota", "invalid_request_error", "invalid_prompt"];

pub(crate) enum Failure {
    /// Worth another attempt, after the pause that the server asks for.
    Transient {
        why: String,
        pause: Option<Duration>,
    },
    ContextIsFull(String),
    Permanent(String),
}

impl Failure {
    pub(super) fn unreachable(url: &str, cause: reqwest::Error) -> Self {
        let is_ours = cause.is_builder();
        let cause = cause.without_url();
        let why = format!("Cannot reach {url}: {}", web::chain(&cause).last().unwrap_or(&cause));
        if is_ours { Self::Permanent(why) } else { Self::Transient { why, pause: None } }
    }

    pub(super) fn refused(url: &str, status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        let said = message(parsed.get("error").unwrap_or(&parsed)).unwrap_or(body.trim());
        let why =
            format!("{url} answered {}: {:.500}", status.as_u16(), said.trim_end_matches('.'));
        match status.as_u16() {
            401 | 403 => Self::Permanent(format!("{why}. Check the key")),
            404 => {
                Self::Permanent(format!("{why}. Check the address, the API and the model's name"))
            }
            413 => Self::ContextIsFull(why),
            400 | 422 | 500 if mentions(body, &FULL_CONTEXT) => Self::ContextIsFull(why),
            429 if mentions(body, &PERMANENT_ERRORS[..1]) => Self::Permanent(why),
            408 | 429 | 500.. => Self::Transient { why, pause: pause(headers) },
            _ => Self::Permanent(why),
        }
    }

    pub(super) fn in_stream(error: &Value) -> Self {
        let whole = error.to_string();
        let why = format!(
            "The model failed: {:.500}",
            message(error).unwrap_or(&whole).trim_end_matches('.')
        );
        match () {
            () if mentions(&whole, &FULL_CONTEXT) => Self::ContextIsFull(why),
            () if mentions(&whole, &PERMANENT_ERRORS) => Self::Permanent(why),
            () => Self::Transient { why, pause: None },
        }
    }

    pub(super) fn into_message(self) -> String {
        let (Self::Transient { why, .. } | Self::ContextIsFull(why) | Self::Permanent(why)) = self;
        why
    }
}

fn message(error: &Value) -> Option<&str> {
    error["message"].as_str().or(error.as_str())
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// `Retry-After` holds seconds or a date.
fn pause(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(until.duration_since(Timestamp::now()).try_into().unwrap_or_default())
}
