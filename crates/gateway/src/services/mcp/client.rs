//! One connection to an MCP server. This is the only part of the gateway that knows rmcp.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::{Mutex, MutexGuard};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig,
    ClientRequest, Implementation, ProgressNotificationParam, ProgressToken, ProtocolVersion,
    RequestId, ServerResult, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, Peer, PeerRequestOptions,
    RunningService, ServiceError, serve_client_with_lifecycle,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use rmcp::{ClientHandler, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::launch::{self, LaunchContext};
use crate::base::process::{HostProcess, stderr_tail};
use crate::model::call::Step;
use crate::model::mcp::{Spec, Transport};
use crate::services::web;

const MAX_MESSAGE_SIZE: usize = 32 << 20;
const MAX_PAGES: usize = 200;
/// How long to wait for a server's stderr to end after its stdout has, or for the server to exit once
/// its stdin has closed.
const LINGER: Duration = Duration::from_millis(500);
/// The shortest time between two listings, in case a server keeps announcing changes to its tools.
const LISTING_PAUSE: Duration = Duration::from_millis(100);

/// Takes the server's tools, as JSON, each time that they may have changed.
pub(super) type Listener = Arc<dyn Fn(Value) + Send + Sync>;

pub(super) struct Connection {
    service: RunningService<RoleClient, Handler>,
    is_broken: AtomicBool,
    stderr: Option<Stderr>,
    _tasks: JoinSet<()>,
    _process: Option<HostProcess>,
}

/// Why a server did not start, or did not answer a call.
pub(super) struct Failure {
    /// Completes a sentence that starts with "the MCP server NAME".
    pub(super) why: String,
    /// The end of the server's stderr, which is for the operator only.
    pub(super) stderr: String,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { why, stderr: String::new() }
    }
}

type Stderr = Shared<BoxFuture<'static, String>>;

#[derive(Default)]
struct Handler {
    list_changed: Arc<Notify>,
    watchers: Mutex<HashMap<ProgressToken, mpsc::Sender<Step>>>,
}

/// A request in flight. If it is dropped before the answer comes, the server is told to cancel it.
struct Pending<'a> {
    connection: &'a Connection,
    token: ProgressToken,
    unanswered: Option<RequestId>,
}

impl Connection {
    pub(super) async fn open(
        spec: &Spec,
        context: &LaunchContext,
        listener: Listener,
    ) -> Result<Self, Failure> {
        let newest = || ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: None,
        };
        // An older stdio server may exit or stay silent if it does not know the first request. So a
        // local server gets the older handshake first.
        let first = if spec.is_local() { ClientLifecycleMode::Initialize } else { newest() };
        let is_rejected = AtomicBool::new(false);
        match Self::open_by(first, spec, context, listener.clone(), &is_rejected).await {
            Err(_) if spec.is_local() && is_rejected.load(Ordering::Relaxed) => {
                Self::open_by(newest(), spec, context, listener, &is_rejected).await
            }
            opened => opened,
        }
    }

    /// Sets `is_rejected` if the server answers the first request with an error.
    async fn open_by(
        lifecycle: ClientLifecycleMode,
        spec: &Spec,
        context: &LaunchContext,
        listener: Listener,
        is_rejected: &AtomicBool,
    ) -> Result<Self, Failure> {
        let (mut process, mut stderr) = (None, None);
        let start = async {
            let handler = Handler::default();
            let service = match &spec.transport {
                Transport::Stdio { .. } => {
                    let (input, output, errors) =
                        process.insert(launch::start(spec, context)?).take_pipes();
                    stderr = Some(
                        tokio::spawn(stderr_tail(errors))
                            .map(Result::unwrap_or_default)
                            .boxed()
                            .shared(),
                    );
                    let transport = AsyncRwTransport::new_client(output, input)
                        .with_max_line_length(MAX_MESSAGE_SIZE);
                    serve_client_with_lifecycle(handler, transport, lifecycle).await
                }
                Transport::Http { url, headers } => {
                    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                    config.custom_headers =
                        headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
                    (config.max_json_response_size, config.max_sse_event_size) =
                        (MAX_MESSAGE_SIZE, MAX_MESSAGE_SIZE);
                    let client = web::client_for(url).map_err(|cause| cause.to_string())?;
                    serve_client_with_lifecycle(
                        handler,
                        StreamableHttpClientTransport::with_client(client, config),
                        lifecycle,
                    )
                    .await
                }
            };
            is_rejected.store(
                matches!(service, Err(ClientInitializeError::JsonRpcError(_))),
                Ordering::Relaxed,
            );
            let service = service.map_err(|cause| start_failure(&cause))?;
            listener(
                list(service.peer())
                    .await
                    .map_err(|cause| format!("listing its tools failed: {cause}"))?,
            );
            Ok(service)
        };
        let timed_out =
            |_| Err(format!("it did not speak MCP within {:?} (timeout_ms)", spec.timeout));
        match timeout(spec.timeout, start).await.unwrap_or_else(timed_out) {
            Ok(service) => {
                let mut tasks = JoinSet::new();
                let (peer, changed) = (service.peer(), &service.service().list_changed);
                tasks.spawn(subscribe(peer.clone(), changed.clone()));
                tasks.spawn(follow_changes(peer.clone(), changed.clone(), listener));
                Ok(Self {
                    service,
                    is_broken: false.into(),
                    stderr,
                    _tasks: tasks,
                    _process: process,
                })
            }
            Err(why) => {
                drop(process);
                Err(Failure {
                    why: format!("did not start: {why}"),
                    stderr: last_lines(stderr).await,
                })
            }
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && !self.service.is_transport_closed()
    }

    pub(super) async fn call(
        &self,
        tool: &str,
        arguments: Value,
        steps: Option<mpsc::Sender<Step>>,
    ) -> Result<Value, Failure> {
        // The arguments are moved, since `json!` and `from_value` would each copy them.
        let mut params = CallToolRequestParams::new(tool.to_owned());
        if let Value::Object(arguments) = arguments {
            params.arguments = Some(arguments);
        }
        let ask = async {
            let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
            let handle = self
                .service
                .send_cancellable_request(request, PeerRequestOptions::no_options())
                .await?;
            let mut pending = Pending {
                connection: self,
                token: handle.progress_token.clone(),
                unanswered: Some(handle.id.clone()),
            };
            self.watchers().extend(steps.map(|steps| (pending.token.clone(), steps)));
            let answer = handle.await_response().await;
            pending.unanswered = None;
            answer
        };
        match ask.await {
            Ok(ServerResult::CallToolResult(result)) => Ok(json!(result)),
            Ok(_) => Err("gave no ordinary result. It may want input or a task, which toolgate does not pass on".to_owned().into()),
            Err(ServiceError::McpError(error)) => Err(format!("says: {}", error.message).into()),
            Err(cause @ (ServiceError::TransportClosed | ServiceError::TransportSend(_))) => {
                self.is_broken.store(true, Ordering::Relaxed);
                let stderr = last_lines(self.stderr.clone()).await;
                let how = match &cause {
                    ServiceError::TransportSend(cause) => transport_failure(cause),
                    closed => closed.to_string(),
                };
                let why = format!(
                    "was lost during this call, which may have taken effect ({how}). \
                     The next call starts it again"
                );
                Err(Failure { why, stderr })
            }
            Err(cause) => Err(format!("failed: {cause}").into()),
        }
    }

    /// Closes the connection, and waits briefly for the server to exit by itself.
    pub(super) async fn close(&self) {
        self.service.cancellation_token().cancel();
        last_lines(self.stderr.clone()).await;
    }

    fn watchers(&self) -> MutexGuard<'_, HashMap<ProgressToken, mpsc::Sender<Step>>> {
        self.service.service().watchers.lock()
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.connection.watchers().remove(&self.token);
        if let (Some(id), Ok(runtime)) =
            (self.unanswered.take(), tokio::runtime::Handle::try_current())
        {
            let peer = self.connection.service.peer().clone();
            runtime.spawn(async move {
                peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await
            });
        }
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            Default::default(),
            Implementation::new("toolgate", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.notify_one();
    }

    /// The notification's message is not passed on, since it could hold the server's secrets.
    async fn on_progress(
        &self,
        params: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        if let Some(watcher) = self.watchers.lock().get(&params.progress_token) {
            let _ = watcher.try_send(Step { done: params.progress, total: params.total });
        }
    }
}

fn start_failure(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => start_failure(fallback),
        ClientInitializeError::TransportError { error, .. } => transport_failure(error),
        other => web::causes(other),
    }
}

/// Describes the failure without the URL, which may hold a key.
fn transport_failure(DynamicTransportError { error, .. }: &DynamicTransportError) -> String {
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(cause)) => {
            match (cause.status(), web::chain(cause).skip(1).last()) {
                (Some(status), _) => format!("it answered {status}"),
                (_, cause) => {
                    cause.map_or_else(|| "the request failed".into(), ToString::to_string)
                }
            }
        }
        _ => web::causes(&**error),
    }
}

async fn list(peer: &Peer<RoleClient>) -> Result<Value, ServiceError> {
    if peer.peer_info().is_some_and(|server| server.capabilities.tools.is_none()) {
        return Ok(json!([]));
    }
    Ok(json!(peer.list_all_tools_with_max_pages(MAX_PAGES).await?.items))
}

/// From protocol version 2026-07-28 on, a server announces changes only to clients that subscribe.
async fn subscribe(peer: Peer<RoleClient>, changed: Arc<Notify>) {
    let must_ask = peer
        .peer_info()
        .is_some_and(|server| server.protocol_version >= ProtocolVersion::V_2026_07_28);
    if must_ask
        && let Ok(mut notifications) =
            peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        while let Ok(Some(_)) = notifications.next().await {
            changed.notify_one();
        }
    }
}

async fn follow_changes(peer: Peer<RoleClient>, changed: Arc<Notify>, listener: Listener) {
    loop {
        changed.notified().await;
        list(&peer).await.into_iter().for_each(&*listener);
        tokio::time::sleep(LISTING_PAUSE).await;
    }
}

async fn last_lines(stderr: Option<Stderr>) -> String {
    let Some(stderr) = stderr else { return String::new() };
    let text = timeout(LINGER, stderr).await.unwrap_or_default();
    // Cut at a line break, since a partial secret would escape redaction.
    let lines = match text.len().checked_sub(1000) {
        Some(cut) => {
            text[text.ceil_char_boundary(cut)..].split_once('\n').map_or("", |(_, rest)| rest)
        }
        None => &text,
    };
    lines.to_owned()
}
