//! The MCP frontend, on stdio and over Streamable HTTP. No other part of the server uses rmcp.
//!
//! [`serve_stdio`] and the HTTP [`Endpoint`] each give rmcp a [`Handler`] for every session. The
//! handler turns MCP requests into calls for the gateway, and `call` sees each call through to its result.

mod call;
mod envelope;
mod handler;
mod stdio;

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use futures_util::future::BoxFuture;
use rmcp::service::ServerInitializeError;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::sync::SetOnce;
use toolgate_gateway::Gateway;

use crate::access::Guard::Key;
use crate::http::headers::MCP_SESSION_ID;
use crate::http::{ApiError, body};
pub use crate::options::Asking;
use crate::routing::{ApiRequest, Routes, json_content};
use handler::{Handler, SharedState};

const MAX_SESSIONS: usize = 1024;

/// Completes when the client closes stdin. Every request but the handshake waits until `gateway` is set.
///
/// The future is boxed because the body of an `async fn` is compiled in the crate that awaits it,
/// which would then need its own copy of rmcp's server.
pub fn serve_stdio(
    gateway: Arc<SetOnce<Arc<Gateway>>>,
    asking: Asking,
) -> BoxFuture<'static, io::Result<()>> {
    Box::pin(async move {
        let transport = stdio::transport();
        match rmcp::serve_server(Handler::new(SharedState::new(gateway, asking)), transport).await {
            Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(io::Error::other(cause)),
        }
    })
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    sessions: Arc<LocalSessionManager>,
    service: StreamableHttpService<Handler, LocalSessionManager>,
}

impl Endpoint {
    pub(crate) fn new(gateway: Arc<Gateway>, asking: Asking) -> Self {
        // rmcp's Host check is off because the server checks Host and Origin on every route.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(body::MAX_SIZE);
        let (shared, sessions) = (
            SharedState::new(SetOnce::from(gateway).into(), asking),
            Arc::<LocalSessionManager>::default(),
        );
        let service = StreamableHttpService::new(
            move || Ok(Handler::new(shared.clone())),
            sessions.clone(),
            config,
        );
        Self { sessions, service }
    }

    pub(crate) fn add_route(&self, routes: &mut Routes) {
        let endpoint = self.clone();
        let handle = move |request| handle(endpoint.clone(), request);
        routes
            .api(Key, "ANY /mcp", handle)
            .describe("mcp", "MCP over Streamable HTTP")
            .requires_content(json_content(json!({"type": "object"})))
            .returns_media(&["application/json", "text/event-stream"]);
    }

    /// Ends the streams that clients hold open.
    pub(crate) fn close(&self) {
        self.service.config.cancellation_token.cancel();
    }
}

async fn handle(endpoint: Endpoint, mut request: ApiRequest) -> Result<Response, ApiError> {
    request.chat.gateway.agent(&request.caller())?;
    let may_open =
        request.parts.method == Method::POST && !request.parts.headers.contains_key(MCP_SESSION_ID);
    if may_open && endpoint.sessions.sessions.read().await.len() >= MAX_SESSIONS {
        return Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{MAX_SESSIONS} MCP sessions are open already"),
        ));
    }
    // The body is read here, and not by rmcp, so that the memory budget and the time limits apply.
    let message = request.bytes().await?;
    envelope::check(&message)?;
    let body = Body::from(message);
    Ok(endpoint.service.handle(Request::from_parts(request.parts, body)).await.map(Body::new))
}
