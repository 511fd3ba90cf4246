//! `/v1`: relays a client's request to the model, and the model's answer back. No tool runs.
//!
//! The only change to a body is to fill in `model` where the client left it out.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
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
    let (caller, mut bytes) = (request.caller(), request.bytes().await?);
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

    if let Ok(Value::Object(mut fields)) = serde_json::from_slice(&bytes)
        && !fields.contains_key("model")
    {
        fields.insert("model".into(), backend.model.as_str().into());
        bytes = Value::Object(fields).to_string().into();
    }
    let route = uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let answer =
        backend.request(method, &route, only(&headers, &PASSED_ON)).body(bytes).send().await;
    let answer =
        answer.map_err(|cause| ApiError::new(StatusCode::BAD_GATEWAY, web::causes(&cause)))?;
    let (status, headers) = (answer.status(), only(answer.headers(), &PASSED_BACK));
    let body = match status.is_success() {
        true => Body::from_stream(answer.bytes_stream()),
        false => backend.error_body(answer).await.into(),
    };
    Ok((status, headers, UNTRUSTED_CONTENT, body).into_response())
}

fn only(headers: &HeaderMap, names: &[&'static str]) -> HeaderMap {
    let with_value =
        |&name: &&'static str| Some((HeaderName::from_static(name), headers.get(name)?.clone()));
    names.iter().filter_map(with_value).collect()
}
