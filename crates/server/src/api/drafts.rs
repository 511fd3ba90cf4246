//! `/api/drafts`: the operator reviews a draft, and applies or discards it, whole or by file.
//!
//! A request can reach only the drafts of the workspaces that this toolgate serves.

use std::path::PathBuf;

use axum::Json;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolgate_gateway::changes::{Changed, Diff};
use toolgate_gateway::drafts::{
    Applied, ApplyRequest, DraftChanges, DraftInfo, Drafts, OnConflict,
};
use toolgate_gateway::review::Flag;
use toolgate_gateway::{Caller, Gateway, PathFilter, Principal, ToolError};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
struct Scope {
    /// Needed only if several of the served workspaces have a draft of this name.
    workspace: Option<String>,
    /// For a DELETE: the `version` that was reviewed. Nothing is deleted if the draft has changed since.
    version: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
struct ApplyBody {
    /// The `version` that was reviewed. The apply fails if another version has been shown since.
    version: Option<String>,
    /// Only these files and folders, by their exact paths. By default, everything.
    paths: Option<Vec<PathBuf>>,
    branch: Option<String>,
    conflicts: OnConflict,
    dry_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct DiscardBody {
    /// The `version` that was reviewed. Nothing is discarded if the draft has changed since.
    version: Option<String>,
    /// The files and folders whose changes are taken back in the draft, by their exact paths.
    paths: Vec<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct DraftReview {
    pub(crate) name: String,
    pub(crate) workspace: String,
    pub(crate) version: String,
    pub(crate) files: Vec<Changed>,
    pub(crate) diffs: Vec<Diff>,
    /// What deserves a second look.
    pub(crate) flags: Vec<Flag>,
    /// The files that are applied only if `paths` names them.
    pub(crate) held: Vec<String>,
    pub(crate) commits: Vec<String>,
    pub(crate) notes: Vec<String>,
}

/// One draft that a request names.
struct Target {
    drafts: Drafts,
    workspace: String,
    name: String,
}

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(Operator, "GET /api/drafts", list)
        .describe("listDrafts", "List the drafts of the served workspaces")
        .returns::<Vec<DraftInfo>>();
    routes
        .api(Operator, "GET /api/drafts/{id}", show)
        .describe("showDraft", "A draft's changes. The next apply takes this version of them")
        .returns::<DraftReview>();
    routes
        .api(Operator, "POST /api/drafts/{id}/apply", apply)
        .describe("applyDraft", "Merge a draft, or some of its files, into the workspace")
        .accepts::<ApplyBody>()
        .returns::<Applied>();
    routes
        .api(Operator, "POST /api/drafts/{id}/discard", discard_files)
        .describe("discardDraftFiles", "Take back the changes to some files, in the draft")
        .requires::<DiscardBody>();
    routes
        .api(Operator, "DELETE /api/drafts/{id}", discard)
        .describe("discardDraft", "Delete a draft");
}

async fn list(request: ApiRequest) -> Result<Json<Vec<DraftInfo>>, ApiError> {
    let (gateway, mut all) = (&request.chat.gateway, Vec::new());
    for workspace in gateway.workspaces() {
        all.extend(drafts_of(gateway).list(&workspace).await.map_err(conflict)?);
    }
    Ok(Json(all))
}

async fn show(mut request: ApiRequest) -> Result<Json<DraftReview>, ApiError> {
    let Target { drafts, workspace, name } = Target::of(&mut request).await?;
    DraftReview::of(&drafts, workspace, &name).await.map(Json)
}

async fn apply(mut request: ApiRequest) -> Result<Json<Applied>, ApiError> {
    let ApplyBody { version, paths, branch, conflicts, dry_run } =
        body::parse_or_default(&request.bytes().await?)?;
    let Target { drafts, workspace, name } = Target::of(&mut request).await?;
    let paths = paths.map(exactly).transpose()?.unwrap_or_default();
    let request = ApplyRequest {
        name: Some(name),
        paths,
        picked: None,
        branch,
        on_conflict: conflicts,
        version,
        is_dry_run: dry_run,
    };
    let applied = to_the_end(async move { drafts.apply(&workspace, request).await }).await?;
    let each =
        Vec::from_iter(applied.conflicts.iter().map(|it| format!("{}: {}", it.path, it.reason)));
    match dry_run || each.is_empty() {
        true => Ok(Json(applied)),
        false => {
            Err(conflict(format!("nothing was applied, because of conflicts. {}", each.join("; "))))
        }
    }
}

async fn discard_files(mut request: ApiRequest) -> Result<StatusCode, ApiError> {
    let DiscardBody { version, paths } = body::parse(&request.bytes().await?)?;
    let (Target { drafts, workspace, name }, paths) =
        (Target::of(&mut request).await?, exactly(paths)?);
    let discarding =
        async move { drafts.discard_files(&workspace, &name, &paths, version.as_deref()).await };
    to_the_end(discarding).await.map(|()| StatusCode::NO_CONTENT)
}

async fn discard(mut request: ApiRequest) -> Result<StatusCode, ApiError> {
    let Target { drafts, workspace, name } = Target::of(&mut request).await?;
    if let Ok(Scope { version: Some(seen), .. }) = request.query()
        && drafts
            .changes(&workspace, Some(&name), &PathFilter::default(), false)
            .await
            .map_err(conflict)?
            .version
            != seen
    {
        return Err(conflict(
            "the draft has changed since it was shown, so it is kept. Look at it again",
        ));
    }
    to_the_end(async move { drafts.discard(&workspace, &name).await })
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

impl DraftReview {
    pub(crate) async fn of(
        drafts: &Drafts,
        workspace: String,
        name: &str,
    ) -> Result<Self, ApiError> {
        let all = PathFilter::default();
        let DraftChanges { name, version, set, held, .. } =
            drafts.changes(&workspace, Some(name), &all, true).await.map_err(conflict)?;
        let render = move || {
            let (files, diffs) = (set.files(), set.diffs());
            let (flags, commits, notes) = (set.flags, set.commits, set.notes);
            Self { name, workspace, version, files, diffs, flags, held, commits, notes }
        };
        tokio::task::spawn_blocking(render).await.map_err(conflict)
    }
}

impl Target {
    async fn of(request: &mut ApiRequest) -> Result<Self, ApiError> {
        let scope: Scope =
            request.query().map_err(|cause| ApiError::bad_request(cause.body_text()))?;
        let (name, gateway) = (request.id().await?, &request.chat.gateway);
        let (drafts, mut workspaces) = (drafts_of(gateway), gateway.workspaces());
        workspaces.retain(|workspace| {
            scope.workspace.as_ref().is_none_or(|named| named == workspace)
                && drafts.names(workspace).is_ok_and(|names| names.contains(&name))
        });
        match (workspaces.pop(), workspaces.is_empty()) {
            (Some(workspace), true) => Ok(Self { drafts, workspace, name }),
            (Some(_), false) => {
                Err(ApiError::bad_request("several workspaces have this draft; pass ?workspace="))
            }
            (None, _) => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                format!("there is no draft {name:.100} here"),
            )),
        }
    }
}

pub(crate) fn drafts_of(gateway: &Gateway) -> Drafts {
    gateway.drafts(Caller::new("api", Principal::User))
}

/// An empty list or an empty path would mean everything, which is never what the caller meant.
fn exactly(paths: Vec<PathBuf>) -> Result<PathFilter, ApiError> {
    match paths.is_empty() || paths.iter().any(|path| path.as_os_str().is_empty()) {
        true => {
            Err(ApiError::bad_request("paths must name at least one file, and none may be empty"))
        }
        false => Ok(PathFilter::exactly(paths)),
    }
}

/// The work runs in its own task, so that a client which disconnects cannot leave it half done.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, ToolError>> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::spawn(work).await.map_err(conflict)?.map_err(conflict)
}

fn conflict(cause: impl ToString) -> ApiError {
    ApiError::new(StatusCode::CONFLICT, cause.to_string())
}
