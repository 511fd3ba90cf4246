//! `/cors-proxy`, by which a page in a browser reaches MCP servers that send no CORS headers.

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use toolgate_gateway::web::{self, FilteredClient, ForbiddenAddress};

use crate::body;
use crate::error::ApiError;

const PREFIX: &str = "x-llama-server-proxy-header-";
const OURS_TO_SET: [HeaderName; 5] = [
    header::HOST,
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
];
const PASSED_BACK: [HeaderName; 5] = [
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::WWW_AUTHENTICATE,
    header::RETRY_AFTER,
    header::ALLOW,
];

/// For another server's answer: it comes from our origin, where the operator's own pages are.
pub(crate) const INERT: [(HeaderName, &str); 2] = [
    (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

#[derive(Deserialize)]
pub(crate) struct Target {
    url: String,
}

pub(crate) async fn forward(
    State(proxy): State<Option<FilteredClient>>,
    target: Result<Query<Target>, QueryRejection>,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let proxy = proxy.ok_or_else(|| {
        ApiError::disabled("the proxy is off; start toolgate with --ui-mcp-proxy")
    })?;
    let url = target
        .ok()
        .and_then(|Query(target)| web::parse_url(&target.url))
        .ok_or_else(|| ApiError::bad_request("url must be an http or https URL"))?;
    let forwarded = headers.iter().filter_map(|(name, value)| {
        let name = HeaderName::try_from(name.as_str().strip_prefix(PREFIX)?).ok()?;
        (!OURS_TO_SET.contains(&name)).then(|| (name, value.clone()))
    });
    let request = proxy
        .client_for(&url)
        .map_err(|near| refused(&near))?
        .request(method, url)
        .headers(forwarded.collect());
    let answer = request.body(body::read(body, &headers).await?).send().await.map_err(|error| {
        let unreachable = || ApiError::new(StatusCode::BAD_GATEWAY, web::causes(&error));
        web::chain(&error).find_map(|cause| cause.downcast_ref()).map_or_else(unreachable, refused)
    })?;

    let is_passed =
        |name: &HeaderName| PASSED_BACK.contains(name) || name.as_str().starts_with("mcp-");
    let back: HeaderMap = answer
        .headers()
        .iter()
        .filter(|(name, _)| is_passed(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let attachment = [(header::CONTENT_DISPOSITION, "attachment")];
    Ok((answer.status(), back, INERT, attachment, Body::from_stream(answer.bytes_stream()))
        .into_response())
}

fn refused(why: &ForbiddenAddress) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        format!("{why}; --ui-mcp-proxy-allow-private-urls allows all but link-local ones"),
    )
}
