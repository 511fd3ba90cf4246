//! Classifies a model request's errors.
//!
//! The variant of a [`Failure`] tells the run what to do next: retry, change the request, or give up.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;
use toolgate_gateway::web;

use crate::wire::Fault;

/// No API has a status code for a full context, so it is recognised by these phrases in the error.
const FULL_CONTEXT: [&str; 9] = [
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "maximum prompt length is",
    "maximum number of tokens allowed",
];
const STALE_REASONING: [&str; 3] =
    ["bound to a different conversation", "invalid `signature`", "invalid_encrypted_content"];
/// Whatever the status, asking again is useless or forbidden.
const NEVER_RETRIED: [&str; 3] = ["insufficient_quota", "policy_violation", "invalid_prompt"];
/// An error in a stream has no status, so only these kinds are taken to pass.
const PASSING: [&str; 8] = [
    "overloaded",
    "server_error",
    "api_error",
    "rate_limit",
    "rate limit",
    "timeout",
    "unavailable",
    "internal",
];

pub(crate) enum Failure {
    /// Worth another attempt, after the pause that the server asks for.
    Transient {
        why: String,
        pause: Option<Duration>,
    },
    /// No connection could be made.
    Unreachable(String),
    ContextIsFull(String),
    /// The server takes no reasoning back that it gave earlier.
    StaleReasoning(String),
    /// The server wants the request in another form, which the backend now knows.
    WrongDialect(String),
    /// The model takes no images, or cannot read one of these.
    RefusedImage(String),
    Permanent(String),
}

impl Failure {
    pub(super) fn unreachable(url: &str, cause: reqwest::Error) -> Self {
        let cause = cause.without_url();
        let why = format!("Cannot reach {url}: {}", web::chain(&cause).last().unwrap_or(&cause));
        match () {
            () if cause.is_builder() => Self::Permanent(why),
            () if cause.is_connect() => Self::Unreachable(why),
            () => Self::Transient { why, pause: None },
        }
    }

    pub(super) fn refused(url: &str, status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini puts its error in a list.
        let parsed = parsed.get(0).unwrap_or(&parsed);
        let error = parsed.get("error").unwrap_or(parsed);
        let said = message(error).unwrap_or(body.trim());
        let why =
            format!("{url} answered {}: {:.500}", status.as_u16(), said.trim_end_matches('.'));
        let should_retry = header(headers, "x-should-retry").and_then(|word| word.parse().ok());
        match status.as_u16() {
            _ if mentions(body, &NEVER_RETRIED) => Self::Permanent(why),
            413 => Self::ContextIsFull(why),
            400 | 422 | 500 if mentions(body, &FULL_CONTEXT) => Self::ContextIsFull(why),
            400 if mentions(body, &STALE_REASONING) => Self::StaleReasoning(why),
            status if should_retry.unwrap_or(matches!(status, 408 | 429 | 500..)) => {
                Self::Transient { why, pause: pause(headers).or_else(|| retry_delay(error)) }
            }
            401 | 403 => Self::Permanent(format!("{why}. Check the key")),
            404 => {
                Self::Permanent(format!("{why}. Check the address, the API and the model's name"))
            }
            _ => Self::Permanent(why),
        }
    }

    pub(super) fn in_stream(fault: Fault) -> Self {
        let error = match fault {
            Fault::Reported(error) => error,
            Fault::Unknown(content) => {
                return Self::Permanent(format!(
                    "The model sent content that toolgate cannot read: {content}"
                ));
            }
        };
        let whole = error.to_string();
        let why = format!(
            "The model failed: {:.500}",
            message(&error).unwrap_or(&whole).trim_end_matches('.')
        );
        let has_passing_status = matches!(error["code"].as_u64(), Some(408 | 429 | 500..));
        match () {
            () if mentions(&whole, &NEVER_RETRIED) => Self::Permanent(why),
            () if mentions(&whole, &FULL_CONTEXT) => Self::ContextIsFull(why),
            () if has_passing_status || mentions(&whole, &PASSING) => {
                Self::Transient { why, pause: retry_delay(&error) }
            }
            () => Self::Permanent(why),
        }
    }

    pub(crate) fn into_message(self) -> String {
        match self {
            Self::Transient { why, .. }
            | Self::Unreachable(why)
            | Self::ContextIsFull(why)
            | Self::StaleReasoning(why)
            | Self::WrongDialect(why)
            | Self::RefusedImage(why)
            | Self::Permanent(why) => why,
        }
    }
}

fn message(error: &Value) -> Option<&str> {
    error["message"].as_str().or(error.as_str())
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

/// `Retry-After` holds seconds or a date.
fn pause(headers: &HeaderMap) -> Option<Duration> {
    if let Some(thousandfold) = header(headers, "retry-after-ms").and_then(seconds) {
        return Some(thousandfold / 1000);
    }
    let value = header(headers, "retry-after")?;
    seconds(value).or_else(|| {
        let until = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(until.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    })
}

/// Gemini names the pause in the error itself, as in `"retryDelay": "37s"`.
fn retry_delay(error: &Value) -> Option<Duration> {
    let mut details = error["details"].as_array()?.iter();
    seconds(details.find_map(|detail| detail["retryDelay"].as_str())?.strip_suffix('s')?)
}
