//! The MCP door, on stdio and over Streamable HTTP. This is the only part of the server that knows rmcp.

mod flight;
mod handler;

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::Response;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use toolgate_gateway::{Caller, Gateway};

use crate::body;
use crate::error::ApiError;
use handler::{Door, Handler};

const MAX_SESSIONS: usize = 1024;
pub(crate) const SESSION_ID: &str = "mcp-session-id";

/// Who answers when a rule says `ask`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Operator,
    /// The client's user too, where the client can ask them.
    Client,
}

/// Returns when the client closes stdin.
pub async fn serve_stdio(gateway: Arc<Gateway>, asking: Asking) -> io::Result<()> {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let transport =
        AsyncRwTransport::new_server(input, output).with_max_line_length(body::MAX_SIZE);
    match rmcp::serve_server(Handler::new(Door::new(gateway, asking)), transport).await {
        Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(cause) => Err(io::Error::other(cause)),
    }
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    gateway: Arc<Gateway>,
    sessions: Arc<LocalSessionManager>,
    service: StreamableHttpService<Handler, LocalSessionManager>,
}

impl Endpoint {
    pub(crate) fn new(gateway: Arc<Gateway>, asking: Asking) -> Self {
        // Host and Origin have been checked by then, as for every route.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(body::MAX_SIZE);
        let (door, sessions) =
            (Door::new(gateway.clone(), asking), Arc::<LocalSessionManager>::default());
        let service = StreamableHttpService::new(
            move || Ok(Handler::new(door.clone())),
            sessions.clone(),
            config,
        );
        Self { gateway, sessions, service }
    }

    /// Ends the streams that clients hold open.
    pub(crate) fn close(&self) {
        self.service.config.cancellation_token.cancel();
    }
}

pub(crate) async fn attend(
    State(endpoint): State<Endpoint>,
    request: Request,
) -> Result<Response, ApiError> {
    endpoint
        .gateway
        .agent(request.extensions().get::<Caller>().expect("its key has been checked"))?;
    let may_open = request.method() == Method::POST && !request.headers().contains_key(SESSION_ID);
    if may_open && endpoint.sessions.sessions.read().await.len() >= MAX_SESSIONS {
        return Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{MAX_SESSIONS} MCP sessions are open already"),
        ));
    }
    // rmcp would refuse a large body while the client is still sending, and go unheard.
    let (head, body) = request.into_parts();
    let body = Body::from(body::read(body, &head.headers).await?);
    Ok(endpoint.service.handle(Request::from_parts(head, body)).await.map(Body::new))
}
