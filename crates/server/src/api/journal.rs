//! `/api/calls` and `/api/undo`: the operator reads the journal, and undoes calls.
//!
//! A [`Selection`] from the request is resolved into the journal's [`Filter`], and can reach only the
//! workspaces that this toolgate serves. The web UI reads the journal through [`CallDetails`].

use std::path::Path;

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolgate_gateway::changes::Diff;
use toolgate_gateway::journal::{Filter, Log, Record, summary};
use toolgate_gateway::undo::{Decision, Obstacle, Undone};
use toolgate_gateway::{Caller, Gateway, Principal, ToolError, time_arg, without_dots};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

const DEFAULT_COUNT: u32 = 100;

/// Undos take turns, so that each is judged by what the one before it did.
static UNDOING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Selects calls. The fields match the flags of `toolgate log` and `toolgate undo`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
struct Selection {
    id: Option<String>,
    since: Option<String>,
    until: Option<String>,
    r#as: Option<String>,
    conversation: Option<String>,
    /// A session's whole id.
    session: Option<String>,
    changed: bool,
    denied: bool,
    path: Option<String>,
    tool: Option<String>,
    workspace: Option<String>,
    /// For a listing: any part of a call's tool, arguments, output or error.
    text: Option<String>,
    /// For a listing: how many of the latest, 100 by default.
    last: Option<u32>,
    /// For an undo.
    dry_run: bool,
    /// For an undo by `id`: the answer is 409 if that call is undone already.
    unless_undone: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Listed")]
struct CallSummary {
    #[serde(flatten)]
    call: Record,
    /// The most informative part of the call's arguments.
    summary: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Shown")]
pub(crate) struct CallDetails {
    #[serde(flatten)]
    pub(crate) call: Record,
    pub(crate) output: Option<String>,
    pub(crate) diffs: Vec<Diff>,
    /// The paths that the last scan of the call's workspace did not copy.
    left_out: Vec<String>,
}

pub(super) fn add_routes(routes: &mut Routes) {
    let mut listing = routes
        .api(Operator, "GET /api/calls", list)
        .describe("listCalls", "List calls from the log");
    let filters = listing.schema::<Selection>();
    listing
        .parameter(json!({"name": "filters", "in": "query", "explode": true, "schema": filters}))
        .returns::<Vec<CallSummary>>();
    routes
        .api(Operator, "GET /api/calls/{id}", show)
        .describe("showCall", "One call, with its diffs")
        .returns::<CallDetails>();
    routes
        .api(Operator, "POST /api/undo", undo)
        .describe("undo", "Take back what calls changed")
        .accepts::<Selection>()
        .returns::<Undone>();
}

async fn list(request: ApiRequest) -> Result<Json<Vec<CallSummary>>, ApiError> {
    let selection: Selection =
        request.query().map_err(|cause| ApiError::bad_request(cause.body_text()))?;
    let count = selection.last.unwrap_or(DEFAULT_COUNT);
    let filter = selection.resolve(&request.chat.gateway).await?;
    let calls = Log::read_off_thread(move |log| Ok(log.latest(&filter, count)?))
        .await
        .map_err(unreadable)?;
    let listed =
        |call: Record| CallSummary { summary: format!("{:.200}", summary(&call.params)), call };
    Ok(Json(calls.into_iter().map(listed).collect()))
}

async fn show(mut request: ApiRequest) -> Result<Json<CallDetails>, ApiError> {
    let id = request.id().await?;
    CallDetails::find(&request.chat.gateway, id).await.map(Json)
}

impl CallDetails {
    pub(crate) async fn find(gateway: &Gateway, id_prefix: String) -> Result<Self, ApiError> {
        let call = find(gateway, id_prefix).await?;
        let read = Log::read_off_thread(|log| {
            Ok(Self {
                output: log.output(&call)?,
                diffs: log.diffs(&call)?,
                left_out: log.left_out(&call)?,
                call,
            })
        });
        read.await.map_err(unreadable)
    }
}

async fn undo(mut request: ApiRequest) -> Result<Json<Undone>, ApiError> {
    let selection: Selection = body::parse_or_default(&request.bytes().await?)?;
    let gateway = request.chat.gateway.clone();
    if selection.last.is_some() || selection.text.is_some() {
        return Err(ApiError::bad_request("an undo takes no `last` and no `text`"));
    }
    let conflict = |message: String| ApiError::new(StatusCode::CONFLICT, message);
    let turn = UNDOING.lock().await;
    if let Some(id) = selection.id.clone().filter(|_| selection.unless_undone)
        && find(&gateway, id).await?.undone_by.is_some()
    {
        return Err(conflict("that has been done already, so nothing was changed".into()));
    }
    let (is_dry_run, filter) = (selection.dry_run, selection.resolve(&gateway).await?);
    let (caller, workspace) =
        (Caller::new("api", Principal::User), filter.workspace.clone().unwrap_or_default());
    let decision = if is_dry_run { Decision::Stop } else { Decision::Apply };
    // The undo runs in its own task, so that a client which disconnects cannot leave it half done.
    let undoing = tokio::spawn(async move {
        let _turn = turn;
        gateway.undo(&caller, &workspace, filter.into(), decision.unasked()).await
    });
    let undone = undoing
        .await
        .map_err(|cause| conflict(cause.to_string()))?
        .map_err(|why| conflict(why.to_string()))?;
    let refuse = |why: &str, obstacles: &[Obstacle]| {
        let each = obstacles.iter().map(|it| format!("{}: {}", it.path, it.reason));
        Err(conflict(format!("{why}. {}", each.collect::<Vec<_>>().join("; "))))
    };
    if is_dry_run {
        Ok(Json(undone))
    } else if !undone.conflicts.is_empty() {
        refuse("nothing was changed, because some files cannot be restored", &undone.conflicts)
    } else if undone.is_impossible() {
        refuse("nothing was undone", &undone.left)
    } else {
        Ok(Json(undone))
    }
}

impl Selection {
    async fn resolve(self, gateway: &Gateway) -> Result<Filter, ApiError> {
        if self.path.as_deref() == Some("") {
            return Err(ApiError::bad_request("path is empty"));
        }
        let call = match self.id {
            Some(id_prefix) => Some(find(gateway, id_prefix).await?),
            None => None,
        };
        let agents = || gateway.agents().iter();
        let agent = agents().find(|agent| agent.name == self.r#as).or(agents().next());
        let named = call.as_ref().map(|call| call.workspace.clone()).or(self.workspace);
        let workspace =
            named.or(agent.map(|agent| agent.workspace().into())).or(gateway.workspaces().pop());
        let workspace = workspace.filter(|workspace| gateway.workspaces().contains(workspace));
        let workspace = workspace.ok_or_else(|| {
            ApiError::new(StatusCode::NOT_FOUND, "this toolgate serves no such workspace")
        })?;
        let time = |name: &str, text: Option<String>| {
            text.map(|text| {
                time_arg::parse(&text)
                    .map_err(|why| ApiError::bad_request(format!("{name}: {why}")))
            })
            .transpose()
        };
        Ok(Filter {
            ids: call.iter().map(|call| call.id).collect(),
            session: self.session,
            has_changes: self.changed,
            is_denied: self.denied,
            since: time("since", self.since)?,
            until: time("until", self.until)?,
            path: self
                .path
                .map(|path| without_dots(&Path::new(&workspace).join(path)).display().to_string()),
            workspace: Some(workspace),
            agent: self.r#as,
            conversation: self.conversation,
            tool: self.tool,
            text: self.text,
            ..Filter::default()
        })
    }
}

async fn find(gateway: &Gateway, id_prefix: String) -> Result<Record, ApiError> {
    let missing = |why: String| ApiError::new(StatusCode::NOT_FOUND, why);
    let call = Log::read_off_thread(move |log| Ok(log.get(&id_prefix)?))
        .await
        .map_err(|why| missing(format!("{:.200}", why.to_string())))?;
    Some(call)
        .filter(|call| gateway.workspaces().contains(&call.workspace))
        .ok_or_else(|| missing("that call is another workspace's".into()))
}

fn unreadable(cause: ToolError) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
