//! Translates MCP's requests for the gateway.

use std::sync::Arc;

use axum::http::request::Parts;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use toolgate_gateway::{Access, Call, CallId, Caller, Gateway, Offer, Principal, Refusal};

use super::Asking;
use super::flight::{Flight, Parked, failure};
use crate::tools::read_headers;

/// What all sessions share.
pub(super) struct Door {
    pub(super) gateway: Arc<Gateway>,
    pub(super) asking: Asking,
    pub(super) parked: Arc<Parked>,
}

/// One session, or one request of a client that has none.
pub(super) struct Handler {
    door: Arc<Door>,
    chores: Mutex<JoinSet<()>>,
}

impl Door {
    pub(super) fn new(gateway: Arc<Gateway>, asking: Asking) -> Arc<Self> {
        Arc::new(Self { gateway, asking, parked: Arc::default() })
    }
}

impl Handler {
    pub(super) fn new(door: Arc<Door>) -> Self {
        Self { door, chores: Mutex::default() }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("toolgate", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offers = self
            .door
            .gateway
            .agent(&caller(context.extensions.get()))
            .map_err(refused)?
            .offers()
            .await;
        typed(json!({"tools": offers.iter().map(listed).collect::<Value>()}))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (http, door) = (context.extensions.get::<Parts>(), &self.door);
        let mut call = Call::new(
            CallId::fresh(),
            caller(http),
            request.name.into(),
            request.arguments.unwrap_or_default().into(),
        );
        if let Some(handle) = request.request_state {
            return door
                .parked
                .resume(&handle, &call, request.input_responses, door)?
                .fly(door, &context)
                .await;
        }
        if let Some(Err(error)) = http.map(|http| read_headers(&mut call, &http.headers)) {
            door.gateway.record_refusal(call, error.message()).await;
            return Err(ErrorData::invalid_request(error.message().to_owned(), None));
        }
        match Flight::begin(call, door, &context).await {
            Ok(flight) => flight.fly(door, &context).await,
            // A model can correct that, if it gets to read it.
            Err(mistake @ Refusal::InvalidArguments { .. }) => failure(&mistake),
            Err(refusal) => Err(refused(refusal)),
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (gateway, caller) = (self.door.gateway.clone(), caller(context.extensions.get()));
        self.chores.lock().spawn(async move {
            while let Ok(agent) = gateway.agent(&caller) {
                agent.offers_change().await;
                let _ = context.peer.notify_tool_list_changed().await;
            }
        });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let agent = self
            .door
            .gateway
            .agent(&caller(context.request_context().extensions.get()))
            .map_err(refused)?;
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                () = agent.offers_change() => drop(context.sink().notify_tool_list_changed().await),
            }
        }
    }
}

/// On stdio it is whoever started toolgate.
fn caller(http: Option<&Parts>) -> Caller {
    let known =
        http.map(|http| http.extensions.get::<Caller>().expect("its key has been checked").clone());
    Caller { frontend: "mcp", ..known.unwrap_or_else(|| Caller::new("mcp", Principal::User)) }
}

fn listed(
    Offer { name, display_name, description, parameters, access, hints, .. }: &Offer,
) -> Value {
    json!({
        "name": name, "title": display_name, "description": description, "inputSchema": parameters,
        "annotations": {
            "readOnlyHint": *access == Access::Read, "destructiveHint": hints.is_destructive,
            "idempotentHint": hints.is_idempotent, "openWorldHint": hints.is_open_world,
        },
    })
}

fn refused(refusal: Refusal) -> ErrorData {
    ErrorData::invalid_params(refusal.to_string(), None)
}

/// The protocol's own JSON reads better than a chain of builders.
pub(super) fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value)
        .map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
}
