//! One connection to an MCP server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig,
    ClientRequest, GetPromptRequest, GetPromptRequestParams, Implementation,
    ProgressNotificationParam, ProgressToken, ProtocolVersion, ReadResourceRequest,
    ReadResourceRequestParams, RequestId, ServerResult, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, Peer, PeerRequestOptions,
    RunningService, ServiceError, serve_client_with_lifecycle,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::auth::AuthClient;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::failure::Failure;
use super::launch::LaunchContext;
use super::oauth;
use super::process::{ServerProcess, Stdio};
use crate::admission::Admission;
use crate::model::call::Step;
use crate::model::mcp::{Catalog, Endpoint, Request, ServerKind, Spec, Transport};
use crate::services::web;

const MAX_MESSAGE_SIZE: usize = 32 << 20;
const MAX_PAGES: usize = 200;
/// Reports of progress keep a call alive for no longer than this, unless its own time limit is longer.
const MAX_CALL_TIME: Duration = Duration::from_secs(3600);
/// The shortest time between two listings, in case a server keeps announcing changes to its tools.
const LISTING_PAUSE: Duration = Duration::from_millis(100);

/// Takes the server's tools, as JSON, and its instructions, each time that they may have changed.
pub(super) type Listener = Arc<dyn Fn(Value, Option<String>) + Send + Sync>;

type Service = RunningService<RoleClient, Handler>;

pub(super) struct Connection {
    service: Service,
    is_broken: AtomicBool,
    _tasks: JoinSet<()>,
    process: Option<ServerProcess>,
}

/// What it takes to open a [`Connection`].
pub(super) struct Connector<'a> {
    pub(super) spec: &'a Spec,
    pub(super) context: &'a LaunchContext,
    pub(super) admission: Option<&'a Arc<Admission>>,
    pub(super) listener: Listener,
}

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

impl Connector<'_> {
    pub(super) async fn open(&self) -> Result<Connection, Failure> {
        let (preferred_versions, mut is_rejected) = (vec![ProtocolVersion::LATEST], false);
        let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
        // An older stdio server may exit or stay silent if it does not know the first request. So a
        // local server gets the older handshake first.
        let [first, second] = match self.spec.is_local() {
            true => [
                ClientLifecycleMode::Initialize,
                ClientLifecycleMode::Discover { preferred_versions },
            ],
            false => [
                ClientLifecycleMode::Auto { preferred_versions, legacy_version },
                ClientLifecycleMode::Initialize,
            ],
        };
        match self.open_by(first, &mut is_rejected).await {
            Err(failure) if is_rejected => self.open_by(second, &mut false).await.or(Err(failure)),
            opened => opened,
        }
    }

    /// Sets `is_rejected` if the server answers the first request with an error, or with a result of another kind.
    async fn open_by(
        &self,
        lifecycle: ClientLifecycleMode,
        is_rejected: &mut bool,
    ) -> Result<Connection, Failure> {
        let (spec, mut process) = (self.spec, None);
        let start = async {
            let service = match &spec.transport {
                Transport::Stdio(program) => {
                    let (started, stdio) =
                        ServerProcess::start(spec, program, self.context, self.admission).await?;
                    process = Some(started);
                    serve_stdio(stdio, lifecycle).await
                }
                Transport::Http(endpoint) => self.serve_http(endpoint, lifecycle).await?,
            };
            *is_rejected = matches!(
                service,
                Err(ClientInitializeError::JsonRpcError(_)
                    | ClientInitializeError::ExpectedInitResult(_))
            );
            let service = service.map_err(|cause| Failure::of_start(&cause))?;
            let listed = list_tools(service.peer(), &self.listener).await;
            listed.map_err(|cause| {
                failure_of(&cause).reworded(|why| format!("listing its tools failed: {why}"))
            })?;
            Ok(service)
        };
        let timed_out = |_| Err(format!("it did not speak MCP within {}", time_limit(spec)).into());
        let failure: Failure = match timeout(spec.timeout, start).await.unwrap_or_else(timed_out) {
            Ok(service) => {
                let mut tasks = JoinSet::new();
                let (peer, changed) = (service.peer(), &service.service().list_changed);
                tasks.spawn(subscribe(peer.clone(), changed.clone()));
                tasks.spawn(follow_changes(peer.clone(), changed.clone(), self.listener.clone()));
                return Ok(Connection { service, is_broken: false.into(), _tasks: tasks, process });
            }
            Err(failure) => failure,
        };
        let mut exit = match process {
            Some(process) => process.kill().await,
            None => Default::default(),
        };
        // A server that answered, or that was silent, has exited only because its stdin was closed.
        exit.code.take_if(|code| *is_rejected || *code == 0);
        Err(failure.with_exit(exit).reworded(|why| format!("did not start: {why}")))
    }

    async fn serve_http(
        &self,
        endpoint: &Endpoint,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Result<Service, ClientInitializeError>, Failure> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(endpoint.url.as_str());
        config.custom_headers =
            endpoint.headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        (config.max_json_response_size, config.max_sse_event_size) =
            (MAX_MESSAGE_SIZE, MAX_MESSAGE_SIZE);
        let client = web::client_for(&endpoint.url).map_err(|cause| cause.to_string())?;
        Ok(match oauth::resume(endpoint, self.context.state()).await? {
            Some(login) => {
                let transport = StreamableHttpClientTransport::with_client(
                    AuthClient::new(client, login),
                    config,
                );
                serve_client_with_lifecycle(Handler::default(), transport, lifecycle).await
            }
            None => {
                let transport = StreamableHttpClientTransport::with_client(client, config);
                serve_client_with_lifecycle(Handler::default(), transport, lifecycle).await
            }
        })
    }
}

impl Connection {
    pub(super) fn is_open(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && !self.service.is_transport_closed()
    }

    /// Keeps later calls away. The calls in flight go on.
    pub(super) fn retire(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub(super) async fn ask(
        &self,
        spec: &Spec,
        request: Request,
        steps: Option<mpsc::Sender<Step>>,
    ) -> Result<Value, Failure> {
        let (to_progress, mut progress) = mpsc::channel(64);
        let ask = async {
            let options = PeerRequestOptions::no_options();
            let handle = self.service.send_cancellable_request(encode(request), options).await?;
            let token = handle.progress_token.clone();
            self.watchers().insert(token.clone(), to_progress);
            let mut pending =
                Pending { connection: self, token, unanswered: Some(handle.id.clone()) };
            let answer = handle.await_response().await;
            pending.unanswered = None;
            answer
        };
        let (mut ask, began) = (std::pin::pin!(ask), Instant::now());
        let mut deadline = began + spec.timeout;
        let answer = loop {
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {
                    // The server may be stuck, so the next call starts it again.
                    self.retire();
                    let why = format!("gave no answer in {}. The call may have taken effect", time_limit(spec));
                    return Err(self.notes().iter().fold(why, |why, note| format!("{why}; {note}")).into());
                }
                Some(step) = progress.recv() => {
                    deadline = deadline.max((Instant::now() + spec.timeout).min(began + MAX_CALL_TIME));
                    let _ = steps.as_ref().map(|steps| steps.try_send(step));
                }
                answer = &mut ask => break answer,
            }
        };
        match answer {
            Ok(ServerResult::CallToolResult(result)) => Ok(json!(result)),
            Ok(ServerResult::ReadResourceResult(result)) => Ok(json!(result)),
            Ok(ServerResult::GetPromptResult(result)) => Ok(json!(result)),
            Ok(_) => Err("gave no ordinary result. It may want input or a task, which toolgate does not pass on".to_owned().into()),
            Err(cause) => Err(self.failure(&cause).await),
        }
    }

    /// Empty if the server has no such list.
    pub(super) async fn list(&self, catalog: Catalog) -> Result<Value, Failure> {
        let (peer, info) = (self.service.peer(), self.service.peer_info());
        let has = |is_there: fn(&rmcp::model::ServerCapabilities) -> bool| {
            info.as_ref().is_some_and(|it| is_there(&it.capabilities))
        };
        let listed = match catalog {
            Catalog::Prompts if has(|it| it.prompts.is_some()) => {
                peer.list_all_prompts_with_max_pages(MAX_PAGES).await.map(|list| json!(list.items))
            }
            Catalog::Resources if has(|it| it.resources.is_some()) => peer
                .list_all_resources_with_max_pages(MAX_PAGES)
                .await
                .map(|list| json!(list.items)),
            Catalog::ResourceTemplates if has(|it| it.resources.is_some()) => peer
                .list_all_resource_templates_with_max_pages(MAX_PAGES)
                .await
                .map(|list| json!(list.items)),
            _ => Ok(json!([])),
        };
        match listed {
            Ok(items) => Ok(items),
            Err(cause) => Err(self.failure(&cause).await),
        }
    }

    pub(super) fn has_resources(&self) -> bool {
        self.service.peer_info().is_some_and(|server| server.capabilities.resources.is_some())
    }

    /// What the server's sandbox has blocked since the last time.
    pub(super) fn notes(&self) -> Vec<String> {
        self.process.as_ref().map(ServerProcess::take_notes).unwrap_or_default()
    }

    /// Closes the connection, and waits briefly for the server to exit by itself.
    pub(super) async fn close(&self) {
        self.service.cancellation_token().cancel();
        if let Some(process) = &self.process {
            process.stop().await;
        }
    }

    async fn failure(&self, cause: &ServiceError) -> Failure {
        let failure = failure_of(cause);
        match cause {
            ServiceError::McpError(error) => return format!("says: {}", error.message).into(),
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => self.retire(),
            _ => return failure.reworded(|why| format!("failed: {why}")),
        }
        let failure = match &self.process {
            Some(process) => failure.with_exit(process.exit().await),
            None if failure.challenge.is_some() => {
                return failure.reworded(|why| format!("refused the call: {why}"));
            }
            None => failure,
        };
        failure.reworded(|how| {
            format!("was lost during this call, which may have taken effect ({how}). The next call starts it again")
        })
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
    /// This is what `initialize` offers, and the latest revision has no `initialize`.
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            Default::default(),
            Implementation::new("toolgate", env!("CARGO_PKG_VERSION")),
        )
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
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

/// The future is boxed, since the compiler cannot otherwise prove its callers `Send`.
fn serve_stdio(
    (output, input): Stdio,
    lifecycle: ClientLifecycleMode,
) -> BoxFuture<'static, Result<Service, ClientInitializeError>> {
    let transport =
        AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_MESSAGE_SIZE);
    Box::pin(serve_client_with_lifecycle(Handler::default(), transport, lifecycle))
}

/// The arguments are moved, since `json!` and `from_value` would each copy them.
fn encode(request: Request) -> ClientRequest {
    let fields =
        |arguments| if let Value::Object(fields) = arguments { Some(fields) } else { None };
    match request {
        Request::Tool { name, arguments } => {
            let mut params = CallToolRequestParams::new(name);
            params.arguments = fields(arguments);
            ClientRequest::CallToolRequest(CallToolRequest::new(params))
        }
        Request::Resource { uri } => ClientRequest::ReadResourceRequest(ReadResourceRequest::new(
            ReadResourceRequestParams::new(uri),
        )),
        Request::Prompt { name, arguments } => {
            let mut params = GetPromptRequestParams::new(name);
            params.arguments = fields(arguments);
            ClientRequest::GetPromptRequest(GetPromptRequest::new(params))
        }
    }
}

fn time_limit(spec: &Spec) -> String {
    format!(
        "{:?} ({})",
        spec.timeout,
        if spec.kind == ServerKind::Mcp { "timeout_ms" } else { "timeoutSeconds" }
    )
}

fn failure_of(cause: &ServiceError) -> Failure {
    match cause {
        ServiceError::TransportSend(cause) => Failure::of_transport(cause),
        other => other.to_string().into(),
    }
}

async fn list_tools(peer: &Peer<RoleClient>, listener: &Listener) -> Result<(), ServiceError> {
    let server = peer.peer_info();
    let tools = match server.as_ref().is_some_and(|server| server.capabilities.tools.is_none()) {
        true => json!([]),
        false => json!(peer.list_all_tools_with_max_pages(MAX_PAGES).await?.items),
    };
    listener(tools, server.and_then(|server| server.instructions.clone()));
    Ok(())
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
        let _ = list_tools(&peer, &listener).await;
        tokio::time::sleep(LISTING_PAUSE).await;
    }
}
