//! `/v1`: relays a client's request to the model, and the model's answer back. No tool runs.
//!
//! The only change to a body is to fill in `model` where the client left it out.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use toolgate_chat::Options;
use toolgate_gateway::{Refusal, web};

use crate::access::Guard::Key;
use crate::http::ApiError;
use crate::http::headers::UNTRUSTED_CONTENT;
use crate::routing::{ApiRequest, Routes};

/// The client's key is a key for toolgate, so it is not passed on to the provider.
const PASSED_ON: [&str; 4] = ["accept", "anthropic-version", "anthropic-beta", "openai-beta"];
const PASSED_BACK: [&str; 4] = ["content-type", "retry-after", "request-id", "x-request-id"];

pub(super) fn add_routes(routes: &mut Routes) {
    for (method, path, id) in [
        ("POST", "chat/completions", "chatCompletions"),
        ("POST", "responses", "responses"),
        ("POST", "messages", "messages"),
        ("GET", "models", "models"),
    ] {
        let (route, forward) =
            (format!("{method} /v1/{path}"), move |request| forward(path, request));
        routes
            .api(Key, &route, forward)
            .describe(id, "Passed to the model")
            .agent_header()
            .returns_media(&["*/*"]);
    }
}

async fn forward(path: &str, mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, memory) = (request.caller(), request.memory());
    let mut bytes = request.bytes_to_relay().await?;
    let ApiRequest { chat, parts: Parts { method, uri, headers, .. }, .. } = request;
    let agent = match chat.gateway.agent(&caller) {
        Ok(agent) => agent.name.clone(),
        Err(Refusal::NoTools(_)) => caller.own_agent().map(Into::into).or(caller.agent),
        Err(refusal) => return Err(refusal.into()),
    };
    let options = Options { agent, ..Options::default() };
    chat.models.choice(&options).map_err(|why| ApiError::disabled(why.to_string()))?;
    let backend = chat.models.backend(&options, &drop).await;
    let backend =
        backend.map_err(|why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why.to_string()))?;

    fill_in_model(&mut bytes, &backend.model);
    // The model may take minutes to answer, and meanwhile this is the only copy.
    memory.resize(bytes.len());
    let route = uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let answer =
        backend.request(method, &route, only(&headers, &PASSED_ON)).body(bytes).send().await;
    let answer =
        answer.map_err(|cause| ApiError::new(StatusCode::BAD_GATEWAY, web::causes(&cause)))?;
    memory.resize(0);
    let (status, headers) = (answer.status(), only(answer.headers(), &PASSED_BACK));
    let body = match status.is_success() {
        true => Body::from_stream(answer.bytes_stream()),
        false => backend.error_body(answer).await.into(),
    };
    Ok((status, headers, UNTRUSTED_CONTENT, body).into_response())
}

/// Adds `model` to a JSON object that has none. The text is edited, because parsing all of it into values
/// could take sixty times its size.
fn fill_in_model(body: &mut Vec<u8>, model: &str) {
    #[derive(Deserialize)]
    struct Fields {
        #[serde(default, rename = "model", deserialize_with = "is_present")]
        has_model: bool,
    }

    fn is_present<'de, D: Deserializer<'de>>(value: D) -> Result<bool, D::Error> {
        IgnoredAny::deserialize(value).map(|_| true)
    }

    let Some(open) = body.trim_ascii_end().strip_suffix(b"}") else { return };
    if open.trim_ascii_start().starts_with(b"{")
        && let Ok(Fields { has_model: false }) = serde_json::from_slice(body)
    {
        let comma = if open.trim_ascii() == b"{" { "" } else { "," };
        body.truncate(open.len());
        body.extend(format!("{comma}\"model\":{}}}", json!(model)).bytes());
    }
}

fn only(headers: &HeaderMap, names: &[&'static str]) -> HeaderMap {
    let with_value =
        |&name: &&'static str| Some((HeaderName::from_static(name), headers.get(name)?.clone()));
    names.iter().filter_map(with_value).collect()
}

#[test]
fn the_model_is_filled_in_only_where_an_object_has_none() {
    let filled = |body: &str| {
        let mut body = body.as_bytes().to_vec();
        fill_in_model(&mut body, "m");
        String::from_utf8(body).unwrap()
    };
    assert_eq!(filled(" { }\n"), r#" { "model":"m"}"#);
    assert_eq!(filled(r#"{"a":{"model":1}}"#), r#"{"a":{"model":1},"model":"m"}"#);
    for unchanged in [r#"{"model":null}"#, r#"{"a":}"#, "[{}]", "{} {}", ""] {
        assert_eq!(filled(unchanged), unchanged);
    }
}
