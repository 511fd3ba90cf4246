//! `/sandboxes`: a client creates sandboxes of its own, and moves files in and out of them.
//!
//! A [`NewSandbox`] from the request is validated into the gateway's [`SandboxRequest`].

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_gateway::limits::{self, Amount};
use toolgate_gateway::{Limits, SandboxInfo, SandboxRequest, ToolError};

use crate::access::Guard::Key;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

const DEFAULT_TTL: u64 = 3600;
const MAX_TTL: u64 = 30 * 24 * 3600;
const TAR: &str = "application/x-tar";

/// A misspelt limit must not be ignored, so unknown fields are refused.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct NewSandbox {
    /// The server's own runtime by default. Any other must match `--allow-runtime`.
    runtime: Option<String>,
    /// Bytes, or a size such as `512m`.
    memory: Option<Amount>,
    cpus: Option<Amount>,
    pids: Option<Amount>,
    env: Option<BTreeMap<String, String>>,
    /// How long the sandbox lives once it is ready. An hour by default.
    ttl_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilesQuery {
    path: Option<String>,
}

pub(super) fn add_routes(routes: &mut Routes) {
    let path = json!({"name": "path", "in": "query", "schema": {"type": "string", "default": "."}});
    routes
        .api(Key, "GET /sandboxes", list)
        .describe("listSandboxes", "List this key's sandboxes")
        .returns::<Vec<SandboxInfo>>();
    routes
        .api(Key, "POST /sandboxes", create)
        .describe("createSandbox", "Start a sandbox")
        .accepts::<NewSandbox>()
        .returns::<SandboxInfo>();
    routes.api(Key, "DELETE /sandboxes/{id}", delete).describe("deleteSandbox", "Remove a sandbox");
    routes
        .api(Key, "GET /sandboxes/{id}/files", get_files)
        .describe("getFiles", "Fetch files as tar")
        .parameter(path.clone())
        .returns_media(&[TAR]);
    routes
        .api(Key, "PUT /sandboxes/{id}/files", put_files)
        .describe("putFiles", "Unpack a tar archive")
        .parameter(path)
        .requires_content(json!({TAR: {}}));
    routes
        .api(Key, "GET /sandboxes/{id}/diff", diff)
        .describe("getDiff", "All that changed since the last PUT")
        .returns_media(&["text/x-diff"]);
}

async fn list(request: ApiRequest) -> Result<Json<Vec<SandboxInfo>>, ApiError> {
    Ok(Json(request.chat.gateway.sandboxes(&request.caller())?))
}

async fn create(mut request: ApiRequest) -> Result<Json<SandboxInfo>, ApiError> {
    let asked: NewSandbox = body::parse_or_default(&request.bytes().await?)?;
    let (caller, sandbox) = (request.caller(), asked.resolve().map_err(ApiError::bad_request)?);
    Ok(Json(request.chat.gateway.create_sandbox(&caller, &sandbox).await?))
}

async fn delete(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    request.chat.gateway.delete_sandbox(&caller, &id).await?;
    Ok(Json(json!({"id": id, "deleted": true})))
}

async fn get_files(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, id, path) = (request.caller(), request.id().await?, path_of(&request)?);
    let archive = request.chat.gateway.get_files(&caller, &id, path).await?;
    streamed(archive.boxed(), TAR, StatusCode::NOT_FOUND).await
}

async fn put_files(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, id, path) = (request.caller(), request.id().await?, path_of(&request)?);
    let archive = request.body.into_data_stream();
    let unpacked = request.chat.gateway.put_files(&caller, &id, path.clone(), archive).await?;
    unpacked.map_err(|error| ApiError::bad_request(error.to_string()))?;
    Ok(Json(json!({"result": "files written successfully", "path": path})))
}

async fn diff(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, id) = (request.caller(), request.id().await?);
    let patch = request.chat.gateway.diff(&caller, &id).await?;
    streamed(patch.boxed(), "text/x-diff; charset=utf-8", StatusCode::CONFLICT).await
}

/// An error before the first chunk is reported with the status `failure`. After that the status has
/// been sent, so an error breaks off the connection.
async fn streamed(
    chunks: BoxStream<'static, Result<Vec<u8>, ToolError>>,
    kind: &'static str,
    failure: StatusCode,
) -> Result<Response, ApiError> {
    let mut chunks = chunks.fuse();
    let first = chunks
        .next()
        .await
        .transpose()
        .map_err(|error| ApiError::new(failure, error.to_string()))?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(chunks));
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}

fn path_of(request: &ApiRequest) -> Result<String, ApiError> {
    let FilesQuery { path } =
        request.query().map_err(|cause| ApiError::bad_request(cause.body_text()))?;
    Ok(path.filter(|path| !path.is_empty()).unwrap_or(".".into()))
}

impl NewSandbox {
    fn resolve(self) -> Result<SandboxRequest, String> {
        let seconds = self.ttl_seconds.unwrap_or(DEFAULT_TTL);
        if !(1..=MAX_TTL).contains(&seconds) {
            return Err(format!("ttl_seconds must be from 1 to {MAX_TTL}"));
        }
        let env = self.env.unwrap_or_default();
        let is_bad = |(name, value): &(&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        if let Some((name, _)) = env.iter().find(is_bad) {
            return Err(format!("env: {name:?} is no valid variable"));
        }
        let limits = Limits {
            memory: parse("memory", self.memory, limits::parse_memory)?,
            cpus: parse("cpus", self.cpus, limits::parse_cpus)?,
            pids: parse("pids", self.pids, limits::parse_pids)?,
        };
        let runtime = self.runtime.map(|name| name.parse()).transpose()?;
        Ok(SandboxRequest { runtime, limits, env, time_to_live: Duration::from_secs(seconds) })
    }
}

fn parse<T>(
    name: &str,
    amount: Option<Amount>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    amount
        .map(|amount| parse(&amount.to_string()).map_err(|why| format!("{name}: {why}")))
        .transpose()
}
