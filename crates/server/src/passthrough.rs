//! `/v1`: a client's request goes to the model as it is, and the answer comes back as it is. No tool runs.

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use toolgate_chat::Options;
use toolgate_gateway::{Caller, Refusal, web};

use crate::body;
use crate::conversations::Chatting;
use crate::error::ApiError;

/// A client's key is ours, and is not among these.
const PASSED_ON: [&str; 4] = ["accept", "anthropic-version", "anthropic-beta", "openai-beta"];
const PASSED_BACK: [&str; 4] = ["content-type", "retry-after", "request-id", "x-request-id"];

pub(crate) async fn forward(
    State(chat): Chatting,
    Extension(caller): Extension<Caller>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let mut bytes = body::read(body, &headers).await?;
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
    let route = uri.path_and_query().map_or("", |whole| whole.as_str()).trim_start_matches("/v1/");
    let answer =
        backend.request(method, route, only(&headers, &PASSED_ON)).body(bytes).send().await;
    let answer =
        answer.map_err(|cause| ApiError::new(StatusCode::BAD_GATEWAY, web::causes(&cause)))?;
    let (status, headers) = (answer.status(), only(answer.headers(), &PASSED_BACK));
    let body = match status.is_success() {
        true => Body::from_stream(answer.bytes_stream()),
        false => backend.error_body(answer).await.into(),
    };
    Ok((status, headers, crate::cors_proxy::INERT, body).into_response())
}

fn only(headers: &HeaderMap, names: &[&'static str]) -> HeaderMap {
    let with_value =
        |&name: &&'static str| Some((HeaderName::from_static(name), headers.get(name)?.clone()));
    names.iter().filter_map(with_value).collect()
}
