//! Starts and stops the HTTP server.
//!
//! [`Server::bind`] validates the [`Options`] and binds the socket, before the gateway starts.
//! [`Server::serve`] then assembles the routes of every frontend, and serves them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use toolgate_chat::{Chat, Models};
use toolgate_gateway::web::FilteredClient;
use toolgate_gateway::{GatewayConfig, Settings, StartError};

use crate::access::{Keys, Origins};
use crate::http::{Shutdown, body, connection, listen};
use crate::options::{Asking, Options, Proxy};
use crate::routing::Routes;
use crate::{api, mcp, ui};

/// How long a shutdown waits for open connections to receive their last replies.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// A bound socket, and who may use it.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    prefix: String,
    keys: Keys,
    origins: Origins,
    asking: Asking,
    proxy: Option<FilteredClient>,
    pub warnings: Vec<String>,
}

impl Server {
    /// Also adds the API keys and the operator token to the secrets in `config`.
    pub async fn bind(
        options: &Options,
        models: &Models,
        config: &mut GatewayConfig,
    ) -> Result<Self, StartError> {
        let keys = Keys::load(options, config)?;
        config.secrets.extend(keys.secrets());
        config.operator_token = Some(keys.operator.clone());
        let has_tools = config.agents().any(Settings::has_tools) || options.proxy != Proxy::Off;
        let proxy = (options.proxy != Proxy::Off)
            .then(|| FilteredClient::new(options.proxy == Proxy::AlsoPrivate));
        let proxy = proxy
            .transpose()
            .map_err(|cause| StartError::new(format!("--ui-mcp-proxy: {cause}")))?;
        let prefix = normalize_prefix(&options.prefix)?;
        let (listener, address) = listen::bind(&options.host, options.port).await?;
        config.listen_on(address.port());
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
            for agent in config.agents().filter(|agent| agent.api_keys.is_empty()) {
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
        let shut_down = self.start(chat);
        stop.await;
        shut_down.await;
    }

    /// Starts serving in a task. Awaiting the returned future shuts the server down.
    ///
    /// This is apart from the generic `serve` so that it is compiled once, and not in each caller.
    fn start(self, chat: Arc<Chat>) -> BoxFuture<'static, ()> {
        let (keys, origins) = (Arc::new(self.keys), Arc::new(self.origins));
        let (start_shutdown, shutdown) = Shutdown::new();
        let mcp = mcp::Endpoint::new(chat.gateway.clone(), self.asking);

        let mut routes =
            Routes::new(chat.clone(), keys.clone(), origins.clone(), self.prefix.clone());
        api::add_routes(&mut routes, self.proxy);
        mcp.add_route(&mut routes);
        ui::add_routes(&mut routes, shutdown.clone());
        let cors = origins.cors();
        let checks = from_fn(move |request, next| check_request(origins.clone(), request, next));
        let router = routes.finish().merge(ui::pages(&self.prefix, keys)).layer((checks, cors));

        // Without `with_state`, axum would build a handler's service again for each request.
        let serving =
            tokio::spawn(connection::serve(self.listener, router.with_state(()), shutdown));

        Box::pin(async move {
            drop(start_shutdown);
            chat.shut_down().await;
            chat.gateway.shut_down().await;
            mcp.close();
            let _ = tokio::time::timeout(DRAIN_LIMIT, serving).await;
        })
    }
}

/// The middleware around every route, including unknown ones.
async fn check_request(origins: Arc<Origins>, request: Request, next: Next) -> Response {
    let respond = async move |request: Request| match origins.check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    body::close_if_unread(request, respond).await
}

/// Returns an empty prefix, or one of the form `/a/b`.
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
