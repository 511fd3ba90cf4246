//! `/sandboxes`.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{Stream, StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_gateway::limits::{self, Amount};
use toolgate_gateway::{Caller, Limits, SandboxInfo, SandboxRequest, ToolError};

use crate::body::{self, Id};
use crate::error::ApiError;
use crate::tools::Shared;

const DEFAULT_TTL: u64 = 3600;
const MAX_TTL: u64 = 30 * 24 * 3600;

type Location = Result<Query<Files>, QueryRejection>;

/// A misspelt limit must not be ignored, so unknown fields are refused.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(crate) struct NewSandbox {
    /// The server's own by default; any other must match `--allow-runtime`.
    runtime: Option<String>,
    /// Bytes, or a size such as `512m`.
    memory: Option<Amount>,
    cpus: Option<Amount>,
    pids: Option<Amount>,
    env: Option<BTreeMap<String, String>>,
    /// From when it is ready until it is removed. An hour by default.
    ttl_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Files {
    path: Option<String>,
}

pub(crate) async fn create(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<SandboxInfo>, ApiError> {
    let asked: NewSandbox = body::parse_or_default(&body::read(body, &headers).await?)?;
    let request = asked.resolve().map_err(ApiError::bad_request)?;
    Ok(Json(gateway.create_sandbox(&caller, &request).await?))
}

pub(crate) async fn list(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<SandboxInfo>>, ApiError> {
    Ok(Json(gateway.sandboxes(&caller)?))
}

pub(crate) async fn delete(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
) -> Result<Json<Value>, ApiError> {
    gateway.delete_sandbox(&caller, &id).await?;
    Ok(Json(json!({"id": id, "deleted": true})))
}

pub(crate) async fn put_files(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    location: Location,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let path = locate(location)?;
    let unpacked = gateway.put_files(&caller, &id, path.clone(), body.into_data_stream()).await?;
    unpacked.map_err(|error| ApiError::bad_request(error.to_string()))?;
    Ok(Json(json!({"result": "files written successfully", "path": path})))
}

pub(crate) async fn get_files(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
    location: Location,
) -> Result<Response, ApiError> {
    let path = locate(location)?;
    streamed(
        gateway.get_files(&caller, &id, path).await?,
        "application/x-tar",
        StatusCode::NOT_FOUND,
    )
    .await
}

pub(crate) async fn diff(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    Id(id): Id,
) -> Result<Response, ApiError> {
    streamed(gateway.diff(&caller, &id).await?, "text/x-diff; charset=utf-8", StatusCode::CONFLICT)
        .await
}

/// An early failure can still have a status. A later one breaks the connection off.
async fn streamed(
    chunks: impl Stream<Item = Result<Vec<u8>, ToolError>> + Send + 'static,
    kind: &'static str,
    failure: StatusCode,
) -> Result<Response, ApiError> {
    let mut chunks = Box::pin(chunks.fuse());
    let first = chunks
        .next()
        .await
        .transpose()
        .map_err(|error| ApiError::new(failure, error.to_string()))?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(chunks));
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}

fn locate(location: Location) -> Result<String, ApiError> {
    let Query(Files { path }) =
        location.map_err(|cause| ApiError::bad_request(cause.body_text()))?;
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
