//! `/cors-proxy`: lets a page in a browser reach MCP servers that send no CORS headers.
//!
//! A [`FilteredClient`] decides which addresses the proxy may connect to.

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use toolgate_gateway::web::{self, FilteredClient, ForbiddenAddress};

use crate::access::Guard::Key;
use crate::http::ApiError;
use crate::http::headers::UNTRUSTED_CONTENT;
use crate::routing::{ApiRequest, Routes};

const PREFIX: &str = "x-llama-server-proxy-header-";
const SET_BY_PROXY: [HeaderName; 5] = [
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

#[derive(Deserialize)]
struct Target {
    url: String,
}

pub(super) fn add_routes(routes: &mut Routes, proxy: Option<FilteredClient>) {
    for (method, id) in [("GET", "proxyGet"), ("POST", "proxyPost"), ("DELETE", "proxyDelete")] {
        let (route, proxy) = (format!("{method} /cors-proxy"), proxy.clone());
        let forward = move |request| forward(proxy.clone(), request);
        routes.api(Key, &route, forward).describe(id, "Forward a browser's request to an MCP server")
            .parameter(json!({"name": "url", "in": "query", "required": true, "schema": {"type": "string"}}))
            .returns_media(&["*/*"]);
    }
}

async fn forward(
    proxy: Option<FilteredClient>,
    mut request: ApiRequest,
) -> Result<Response, ApiError> {
    let proxy = proxy.ok_or_else(|| {
        ApiError::disabled("the proxy is off; start toolgate with --ui-mcp-proxy")
    })?;
    let url = request
        .query()
        .ok()
        .and_then(|Target { url }| web::parse_url(&url))
        .ok_or_else(|| ApiError::bad_request("url must be an http or https URL"))?;
    let forwarded = request.parts.headers.iter().filter_map(|(name, value)| {
        let name = HeaderName::try_from(name.as_str().strip_prefix(PREFIX)?).ok()?;
        (!SET_BY_PROXY.contains(&name)).then(|| (name, value.clone()))
    });
    let outgoing = proxy
        .client_for(&url)
        .map_err(|address| refused(&address))?
        .request(request.parts.method.clone(), url)
        .headers(forwarded.collect());
    let answer = outgoing.body(request.bytes_to_relay().await?).send().await.map_err(|error| {
        let unreachable = || ApiError::new(StatusCode::BAD_GATEWAY, web::causes(&error));
        web::chain(&error).find_map(|cause| cause.downcast_ref()).map_or_else(unreachable, refused)
    })?;
    // The body has been sent, and the answer may stream for a long time.
    request.memory().resize(0);

    let is_passed =
        |name: &HeaderName| PASSED_BACK.contains(name) || name.as_str().starts_with("mcp-");
    let back: HeaderMap = answer
        .headers()
        .iter()
        .filter(|(name, _)| is_passed(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    let attachment = [(header::CONTENT_DISPOSITION, "attachment")];
    Ok((
        answer.status(),
        back,
        UNTRUSTED_CONTENT,
        attachment,
        Body::from_stream(answer.bytes_stream()),
    )
        .into_response())
}

fn refused(why: &ForbiddenAddress) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        format!("{why}; --ui-mcp-proxy-allow-private-urls allows all but link-local ones"),
    )
}
