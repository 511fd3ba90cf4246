//! Translates MCP requests into calls for the gateway.
//!
//! rmcp holds one [`Handler`] for each session, and all handlers use one [`SharedState`].

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::request::Parts;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, DiscoverResult, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, Implementation, InitializeRequestParams, InitializeResult,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult,
    ServerCapabilities, ServerConfig, SubscriptionFilter, Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::SetOnce;
use tokio::task::JoinSet;
use tokio::time::timeout;
use toolgate_gateway::approvals::Approvals;
use toolgate_gateway::budget::Reservation;
use toolgate_gateway::{
    Access, Agent, Call, CallId, Caller, Catalog, Client, Gateway, Offer, Principal, Refusal,
    ToolError,
};

use super::Asking;
use super::call::{ActiveCall, SuspendedCalls, failure};
use crate::api::tools::read_headers;

/// Some clients show a model only this, until the model searches for a tool.
const INSTRUCTIONS: &str = "Use toolgate's tools to read, search and edit the user's project, and to run commands in it. \
    A reply may end with a note on what toolgate has blocked. Tell the user what the note says, and do not work around it.";

/// For a client that connects while an image is still being pulled.
const UNKNOWN_SKILLS: &str =
    "\nIf $TOOLGATE_SKILLS is set for commands, that folder holds skills, each with a SKILL.md.";
const START_WAIT: Duration = Duration::from_secs(3);

/// What all sessions share.
pub(super) struct SharedState {
    /// On stdio the handshake is answered before this is set, since a client would not wait for an image to be pulled.
    gateway: Arc<SetOnce<Arc<Gateway>>>,
    pub(super) asking: Asking,
    pub(super) suspended: Arc<SuspendedCalls>,
    /// Makes the ids of sessions. It has a random key, so no two processes make the same id.
    session_ids: RandomState,
}

/// Serves one session, or one request from a client that has no session.
pub(super) struct Handler {
    shared: Arc<SharedState>,
    /// Background tasks, which end with the session.
    tasks: Mutex<JoinSet<()>>,
    /// Set by the handshake, so a client that has no session never has one.
    connection: OnceLock<CallId>,
}

impl SharedState {
    pub(super) fn new(gateway: Arc<SetOnce<Arc<Gateway>>>, asking: Asking) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            asking,
            suspended: Arc::default(),
            session_ids: RandomState::new(),
        })
    }

    pub(super) async fn gateway(&self) -> &Gateway {
        self.gateway.wait().await
    }

    pub(super) fn approvals(&self) -> &Approvals {
        self.gateway.get().expect("a call has started").approvals()
    }
}

impl Handler {
    pub(super) fn new(shared: Arc<SharedState>) -> Self {
        Self { shared, tasks: Mutex::default(), connection: OnceLock::new() }
    }

    /// A client reads the instructions only once, so they are worth a short wait for the agent's skills.
    async fn info_for(&self, context: &RequestContext<RoleServer>) -> ServerConfig {
        let (mut info, gateway) =
            (self.get_info(), timeout(START_WAIT, self.shared.gateway()).await);
        let agent =
            gateway.ok().map(|gateway| gateway.agent(&caller(context.extensions.get())).ok());
        // Some clients give the model more tools for a server that has resources.
        if agent.is_some_and(|agent| agent.is_none_or(|agent| agent.mcp.is_empty())) {
            (info.capabilities.resources, info.capabilities.prompts) = (None, None);
        }
        let own = agent.map_or(UNKNOWN_SKILLS.into(), |agent| {
            agent.map(Agent::instructions).unwrap_or_default()
        });
        info.with_instructions(format!("{INSTRUCTIONS}{own}"))
    }

    async fn catalog<T: DeserializeOwned>(
        &self,
        catalog: Catalog,
        context: &RequestContext<RoleServer>,
    ) -> Result<Vec<T>, ErrorData> {
        let agent = self
            .shared
            .gateway()
            .await
            .agent(&caller(context.extensions.get()))
            .map_err(refused)?;
        Ok(agent.mcp_catalog(catalog).await.into_iter().flat_map(serde_json::from_value).collect())
    }

    fn caller(&self, context: &RequestContext<RoleServer>) -> Caller {
        Caller { client: Some(self.client(context)), ..caller(context.extensions.get()) }
    }

    /// The calls of a client that makes no handshake are one session for each name and key.
    fn client(&self, context: &RequestContext<RoleServer>) -> Arc<Client> {
        let name = context.client_info().map(|info| format!("{:.100}", info.name));
        let caller = caller(context.extensions.get());
        let identity = (self.connection.get(), &name, caller.key, caller.own_agent());
        Arc::new(Client { session: self.shared.session_ids.hash_one(identity), name })
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_prompts()
            .enable_resources()
            .enable_tools()
            .enable_tool_list_changed()
            .build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("toolgate", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        self.connection.get_or_init(CallId::fresh);
        context.peer.set_peer_info(request.clone());
        let protocol_version = self.negotiate_initialize(&request)?.protocol_version;
        Ok(self.info_for(&context).await.with_protocol_version(protocol_version))
    }

    async fn discover(
        &self,
        context: RequestContext<RoleServer>,
    ) -> Result<DiscoverResult, ErrorData> {
        Ok(DiscoverResult::from_server_info(
            self.supported_protocol_versions().into_owned(),
            self.info_for(&context).await,
        ))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let resources = self.catalog(Catalog::Resources, &context).await?;
        Ok(ListResourcesResult { resources, result_type: None, ..Default::default() })
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let resource_templates = self.catalog(Catalog::ResourceTemplates, &context).await?;
        Ok(ListResourceTemplatesResult {
            resource_templates,
            result_type: None,
            ..Default::default()
        })
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        let prompts = self.catalog(Catalog::Prompts, &context).await?;
        Ok(ListPromptsResult { prompts, result_type: None, ..Default::default() })
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let (caller, unknown) =
            (self.caller(&context), format!("no MCP server here has {:.200}", request.uri));
        let read = self.shared.gateway().await.read_mcp_resource(&caller, request.uri);
        let result = relayed::<ReadResourceResult>(read, "contents", &context).await?;
        result.map(Into::into).ok_or_else(|| ErrorData::resource_not_found(unknown, None))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let (caller, unknown) =
            (self.caller(&context), format!("unknown prompt {:.200}", request.name));
        let read = self.shared.gateway().await.get_mcp_prompt(
            &caller,
            request.name,
            request.arguments.unwrap_or_default().into(),
        );
        let result = relayed::<GetPromptResult>(read, "messages", &context).await?;
        result.map(Into::into).ok_or_else(|| ErrorData::invalid_params(unknown, None))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offers = self
            .shared
            .gateway()
            .await
            .agent(&caller(context.extensions.get()))
            .map_err(refused)?
            .offers()
            .await;
        let tools = offers.into_iter().map(tool_entry).collect();
        Ok(ListToolsResult { tools, result_type: None, ..ListToolsResult::default() })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (http, shared) = (context.extensions.get::<Parts>(), &self.shared);
        let mut call = Call::new(
            CallId::fresh(),
            self.caller(&context),
            request.name.into(),
            request.arguments.unwrap_or_default().into(),
        );
        let reservation =
            http.map_or(context.extensions.get(), |http| http.extensions.get::<Reservation>());
        call.memory = reservation.cloned().unwrap_or_default();
        if let Some(handle) = request.request_state {
            return shared
                .suspended
                .resume(&handle, &call, request.input_responses, shared)?
                .drive(shared, &context)
                .await;
        }
        if let Some(Err(error)) = http.map(|http| read_headers(&mut call, &http.headers)) {
            shared.gateway().await.record_refusal(call, error.message()).await;
            return Err(ErrorData::invalid_request(error.message().to_owned(), None));
        }
        match ActiveCall::start(call, shared, &context).await {
            Ok(active) => active.drive(shared, &context).await,
            // Bad arguments become a tool result, so that the model reads the error and can correct it.
            Err(mistake @ Refusal::InvalidArguments { .. }) => failure(&mistake),
            Err(refusal) => Err(refused(refusal)),
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (shared, caller) = (self.shared.clone(), caller(context.extensions.get()));
        self.tasks.lock().spawn(async move {
            while let Ok(agent) = shared.gateway().await.agent(&caller) {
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
            .shared
            .gateway()
            .await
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

/// Over HTTP the key identifies the caller. On stdio the caller is the user who started toolgate.
fn caller(http: Option<&Parts>) -> Caller {
    let known = http.map(|http| {
        http.extensions.get::<Caller>().expect("the guard has checked the key").clone()
    });
    Caller { frontend: "mcp", ..known.unwrap_or_else(|| Caller::new("mcp", Principal::User)) }
}

fn tool_entry(offer: Offer) -> Tool {
    let Offer { name, display_name, description, parameters, output_schema, access, hints, .. } =
        offer;
    let annotations = ToolAnnotations::new()
        .read_only(access == Access::Read)
        .destructive(hints.is_destructive)
        .idempotent(hints.is_idempotent)
        .open_world(hints.is_open_world);
    let schema = parameters.as_object().cloned().unwrap_or_default();
    let tool =
        Tool::new(name, description, schema).with_title(display_name).with_annotations(annotations);
    match output_schema {
        Some(Value::Object(schema)) => tool.with_raw_output_schema(schema.into()),
        _ => tool,
    }
}

/// Waits for another server's result. Only its `content` field and its description are passed on, since the rest belongs to
/// that server's revision of the protocol.
async fn relayed<T: DeserializeOwned>(
    read: impl Future<Output = Result<Option<Value>, ToolError>>,
    content: &str,
    context: &RequestContext<RoleServer>,
) -> Result<Option<T>, ErrorData> {
    let failed = |why: &dyn ToString| ErrorData::internal_error(why.to_string(), None);
    let result = context
        .ct
        .run_until_cancelled(read)
        .await
        .ok_or_else(|| failed(&"the call was cancelled"))?;
    let decode = |mut result: Value| {
        let kept =
            json!({content: result[content].take(), "description": result["description"].take()});
        serde_json::from_value(kept).map_err(|cause| failed(&cause))
    };
    result.map_err(|why| failed(&why))?.map(decode).transpose()
}

fn refused(refusal: Refusal) -> ErrorData {
    ErrorData::invalid_params(refusal.to_string(), None)
}
