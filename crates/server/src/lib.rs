//! The HTTP and MCP doors, and the web UI. Internal to toolgate: no stable API.
//!
//! A request passes the Host and Origin checks, then the key check, and is then translated into a
//! call for the gateway. Nothing is decided here that another door would have to decide again.

mod body;
mod conversations;
mod cors_proxy;
mod error;
mod formats;
mod journal;
mod keys;
mod listen;
pub mod mcp;
mod openapi;
mod operator;
mod origins;
mod passthrough;
mod sandboxes;
mod tools;
mod ui;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{any, delete, get, post};
use axum::serve::ListenerExt;
use axum::{Extension, Json, Router};
use serde_json::json;
use tokio::net::TcpListener;
use toolgate_chat::{Chat, Models};
use toolgate_gateway::web::FilteredClient;
use toolgate_gateway::{GatewayConfig, Settings, StartError};

use error::ApiError;
use keys::Keys;
use origins::Origins;

/// How long open connections get to take their last replies.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// What the user asked for.
pub struct Options {
    pub host: String,
    pub port: Option<u16>,
    pub keys: Vec<String>,
    pub key_file: Option<PathBuf>,
    pub prefix: String,
    pub cors_origins: Vec<String>,
    pub allow_unauthenticated_tools: bool,
    pub operator_token: Option<String>,
    pub asking: mcp::Asking,
    pub proxy: Proxy,
}

/// What `/cors-proxy` may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    Off,
    Public,
    AlsoPrivate,
}

/// A bound socket, and who may use it.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    prefix: String,
    keys: Keys,
    origins: Origins,
    asking: mcp::Asking,
    proxy: Option<FilteredClient>,
    pub warnings: Vec<String>,
}

impl Server {
    /// Adds the keys to what `setup` knows to be secret.
    pub async fn bind(
        options: &Options,
        models: &Models,
        setup: &mut GatewayConfig,
    ) -> Result<Self, StartError> {
        let keys = Keys::load(options, setup)?;
        setup.secrets.extend(keys.secrets());
        setup.operator_token = Some(keys.operator.clone());
        let has_tools = setup.agents().any(Settings::has_tools) || options.proxy != Proxy::Off;
        let proxy = (options.proxy != Proxy::Off)
            .then(|| FilteredClient::new(options.proxy == Proxy::AlsoPrivate));
        let proxy = proxy
            .transpose()
            .map_err(|cause| StartError::new(format!("--ui-mcp-proxy: {cause}")))?;
        let prefix = normalize_prefix(&options.prefix)?;
        let (listener, address) = listen::bind(&options.host, options.port).await?;
        setup.listen_on(address.port());
        let origins = Origins::new(options, has_tools || models.has_default(), address)?;

        let mut warnings = Vec::new();
        if options.port.is_none() && address.port() != listen::DEFAULT_PORT {
            warnings.push(format!(
                "port {} is taken; using {}",
                listen::DEFAULT_PORT,
                address.port()
            ));
        }
        if !keys.is_empty() && !keys.has_plain() {
            for agent in setup.agents().filter(|agent| agent.api_keys.is_empty()) {
                let who =
                    agent.name.as_ref().map_or("--tools".into(), |n| format!("the agent {n}"));
                warnings.push(format!(
                    "nobody can use {who}: once an agent has a key, every request needs one. \
                     Pass --api-key"
                ));
            }
        }
        if (has_tools || models.uses_provider_key()) && keys.is_empty() {
            let what = if has_tools { "the tools" } else { "the model's routes" };
            if !address.ip().is_loopback() {
                if !options.allow_unauthenticated_tools {
                    let message = format!("{address} is not loopback, and {what} have no key");
                    let hint = "pass --api-key, or --allow-unauthenticated-tools if you mean it";
                    return Err(StartError::new(message).hint(hint));
                }
                warnings.push(format!("anyone who can reach this address can use {what}"));
            }
            if origins.allows_any() {
                warnings.push(format!("any web page that you visit can use {what}; set --api-key"));
            }
        }
        Ok(Self {
            listener,
            address,
            prefix,
            keys,
            origins,
            asking: options.asking,
            proxy,
            warnings,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.prefix)
    }

    /// Serves until `stop` completes.
    pub async fn serve(self, chat: Arc<Chat>, stop: impl Future<Output = ()>) {
        let (gateway, document) = (chat.gateway.clone(), openapi::document(&self.prefix));
        let (drain, draining) = ui::Closing::new();
        let (keys, origins) = (Arc::new(self.keys), Arc::new(self.origins));
        let api = conversations::routes()
            .merge(ui::fragments().layer(Extension(draining.clone())))
            .with_state(chat.clone())
            .route("/api/approvals", get(operator::approvals))
            .route("/api/approvals/{id}", post(operator::answer))
            .route("/api/calls", get(journal::list))
            .route("/api/calls/{id}", get(journal::show))
            .route("/api/undo", post(journal::undo))
            .route_layer(from_fn_with_state(keys.clone(), keys::need_token))
            .route_layer(from_fn_with_state(origins.clone(), origins::need_own));
        let metrics = get(operator::metrics)
            .route_layer(from_fn_with_state(keys.clone(), keys::need_key_or_token));
        let mcp = mcp::Endpoint::new(gateway.clone(), self.asking);
        let mut routes = Router::new()
            .route("/mcp", any(mcp::attend).with_state(mcp.clone()))
            .route(
                "/cors-proxy",
                get(cors_proxy::forward)
                    .post(cors_proxy::forward)
                    .delete(cors_proxy::forward)
                    .with_state(self.proxy),
            )
            .route("/v1/chat/completions", post(passthrough::forward))
            .route("/v1/responses", post(passthrough::forward))
            .route("/v1/messages", post(passthrough::forward))
            .route("/v1/models", get(passthrough::forward))
            .with_state(chat.clone())
            .route("/tools", get(tools::list).post(tools::call))
            .route("/tools/explain", post(tools::explain))
            .route("/sandboxes", get(sandboxes::list).post(sandboxes::create))
            .route("/sandboxes/{id}", delete(sandboxes::delete))
            .route("/sandboxes/{id}/files", get(sandboxes::get_files).put(sandboxes::put_files))
            .route("/sandboxes/{id}/diff", get(sandboxes::diff))
            .route("/openapi.json", get(async || Json(document)))
            .route_layer(from_fn_with_state(keys.clone(), keys::need_key))
            .merge(api)
            .route("/metrics", metrics)
            .route("/health", get(async || Json(json!({"status": "ok"}))))
            .method_not_allowed_fallback(async || {
                ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method")
            })
            .with_state(gateway.clone());
        if !self.prefix.is_empty() {
            routes = Router::new().nest(&self.prefix, routes);
        }
        let routes = routes
            .merge(ui::pages(&self.prefix, keys))
            .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "no such route"))
            .layer(origins.cors())
            .layer(from_fn_with_state(origins, origins::check))
            .layer(from_fn(body::close_if_unread));

        let listener = self.listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        // A bare router would be built anew for each connection.
        let routes = routes.into_make_service();
        let serving = axum::serve(listener, routes).with_graceful_shutdown(draining.comes());
        let serving = tokio::spawn(serving.into_future());

        stop.await;
        drop(drain);
        chat.shut_down().await;
        gateway.shut_down().await;
        mcp.close();
        let _ = tokio::time::timeout(DRAIN_LIMIT, serving).await;
    }
}

/// Empty, or `/a/b`.
fn normalize_prefix(prefix: &str) -> Result<String, StartError> {
    let parts: Vec<_> = prefix.split('/').filter(|part| !part.is_empty()).collect();
    let is_plain = |part: &&str| {
        part.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
            && !matches!(*part, "." | "..")
    };
    if !parts.iter().all(is_plain) {
        let error = StartError::new(format!("invalid --api-prefix {prefix:?}"));
        return Err(error.hint("use letters, digits, - . _ ~ and /"));
    }
    Ok(parts.iter().map(|part| format!("/{part}")).collect())
}
