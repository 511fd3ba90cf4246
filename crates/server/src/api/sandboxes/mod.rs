//! `/sandboxes` and `/snapshots`: a client creates sandboxes of its own, and snapshots of them.
//!
//! `requests` validates what the client asks for. `files` and `exec` have the routes that work in a sandbox.

mod exec;
mod files;
mod requests;

use axum::Json;
use serde_json::{Value, json};
use toolgate_gateway::sandbox::Labels;
use toolgate_gateway::{SandboxInfo, SandboxStatus, SnapshotInfo};

use crate::access::Guard::Key;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};
use requests::{NewSandbox, NewSnapshot, SandboxPatch};

const LABEL_FILTER: &str = "KEY=VALUE, or KEY for any value. If it is repeated, all must match";

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(Key, "GET /sandboxes", list)
        .describe("listSandboxes", "List this key's sandboxes")
        .query("label", "string", LABEL_FILTER)
        .returns::<Vec<SandboxInfo>>();
    routes
        .api(Key, "POST /sandboxes", create)
        .describe("createSandbox", "Start a sandbox")
        .accepts::<NewSandbox>()
        .returns::<SandboxInfo>();
    routes
        .api(Key, "GET /sandboxes/{id}", status)
        .describe("getSandbox", "A sandbox's record, and what it uses")
        .returns::<SandboxStatus>();
    routes
        .api(Key, "PATCH /sandboxes/{id}", change)
        .describe("changeSandbox", "Change a sandbox's time to live, labels or hosts")
        .requires::<SandboxPatch>()
        .returns::<SandboxInfo>();
    routes.api(Key, "DELETE /sandboxes/{id}", delete).describe("deleteSandbox", "Remove a sandbox");
    files::add_routes(routes);
    exec::add_routes(routes);
    routes
        .api(Key, "POST /sandboxes/{id}/snapshots", create_snapshot)
        .describe("createSnapshot", "Keep a sandbox's files as they are now")
        .accepts::<NewSnapshot>()
        .returns::<SnapshotInfo>();
    routes
        .api(Key, "GET /snapshots", list_snapshots)
        .describe("listSnapshots", "List this key's snapshots")
        .query("label", "string", LABEL_FILTER)
        .returns::<Vec<SnapshotInfo>>();
    routes
        .api(Key, "DELETE /snapshots/{id}", delete_snapshot)
        .describe("deleteSnapshot", "Remove a snapshot");
}

async fn list(request: ApiRequest) -> Result<Json<Vec<SandboxInfo>>, ApiError> {
    let (caller, is_wanted) = (request.caller(), label_filter(&request)?);
    let mut all = request.chat.gateway.sandboxes(&caller).await?;
    all.retain(|sandbox| is_wanted(&sandbox.labels));
    Ok(Json(all))
}

async fn create(mut request: ApiRequest) -> Result<Json<SandboxInfo>, ApiError> {
    let asked: NewSandbox = body::parse_or_default(&request.bytes().await?)?;
    let (caller, sandbox) = (request.caller(), asked.resolve().map_err(ApiError::bad_request)?);
    Ok(Json(request.chat.gateway.create_sandbox(&caller, &sandbox).await?))
}

async fn status(mut request: ApiRequest) -> Result<Json<SandboxStatus>, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    Ok(Json(request.chat.gateway.sandbox_status(&caller, &id).await?))
}

async fn change(mut request: ApiRequest) -> Result<Json<SandboxInfo>, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    let asked: SandboxPatch = body::parse(&request.bytes().await?)?;
    let change = asked.resolve().map_err(ApiError::bad_request)?;
    Ok(Json(request.chat.gateway.change_sandbox(&caller, &id, change).await?))
}

async fn delete(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    request.chat.gateway.delete_sandbox(&caller, &id).await?;
    Ok(Json(json!({"id": id, "deleted": true})))
}

async fn create_snapshot(mut request: ApiRequest) -> Result<Json<SnapshotInfo>, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    let asked: NewSnapshot = body::parse_or_default(&request.bytes().await?)?;
    let (labels, time_to_live) = asked.resolve().map_err(ApiError::bad_request)?;
    Ok(Json(request.chat.gateway.create_snapshot(&caller, &id, labels, time_to_live).await?))
}

async fn list_snapshots(request: ApiRequest) -> Result<Json<Vec<SnapshotInfo>>, ApiError> {
    let (mut all, is_wanted) =
        (request.chat.gateway.snapshots(&request.caller())?, label_filter(&request)?);
    all.retain(|snapshot| is_wanted(&snapshot.labels));
    Ok(Json(all))
}

async fn delete_snapshot(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    request.chat.gateway.delete_snapshot(&caller, &id).await?;
    Ok(Json(json!({"id": id, "deleted": true})))
}

fn label_filter(request: &ApiRequest) -> Result<impl Fn(&Labels) -> bool + use<>, ApiError> {
    let mut wanted: Vec<(String, String)> = request.query()?;
    wanted.retain(|(name, _)| name == "label");
    Ok(move |labels: &Labels| {
        wanted.iter().all(|(_, label)| match label.split_once('=') {
            Some((key, value)) => labels.get(key).is_some_and(|own| own == value),
            None => labels.contains_key(label),
        })
    })
}
