//! The routes that move files in and out of a sandbox: one file's bytes, a tar archive, or the diff.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_gateway::{Chunks, Form, ToolError, Transfer};

use crate::access::Guard::Key;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Operation, Routes};

const TAR: &str = "application/x-tar";
const BYTES: &str = "application/octet-stream";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilesQuery {
    path: Option<String>,
    user: Option<String>,
    baseline: Option<Baseline>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Baseline {
    Keep,
}

#[derive(Deserialize)]
struct DiffQuery {
    since: Option<String>,
}

pub(super) fn add_routes(routes: &mut Routes) {
    let (file, folder) = ("The file", "The workspace by default");
    with_place(
        routes
            .api(Key, "GET /sandboxes/{id}/file", get_file)
            .describe("getFile", "Fetch one file's bytes"),
        file,
    )
    .returns_media(&[BYTES]);
    with_place(
        routes
            .api(Key, "PUT /sandboxes/{id}/file", put_file)
            .describe("putFile", "Write one file's bytes"),
        file,
    )
    .requires_content(json!({BYTES: {}}));
    with_place(
        routes
            .api(Key, "GET /sandboxes/{id}/files", get_files)
            .describe("getFiles", "Fetch files as tar"),
        folder,
    )
    .returns_media(&[TAR]);
    with_place(
        routes
            .api(Key, "PUT /sandboxes/{id}/files", put_files)
            .describe("putFiles", "Unpack a tar archive"),
        folder,
    )
    .query("baseline", "string", "`keep` leaves the diff's baseline as it is")
    .requires_content(json!({TAR: {}}));
    routes
        .api(Key, "GET /sandboxes/{id}/diff", diff)
        .describe("getDiff", "All that changed since the baseline")
        .query("since", "string", "A snapshot to compare with instead")
        .returns_media(&["text/x-diff"]);
}

fn with_place<'a>(operation: Operation<'a>, path: &str) -> Operation<'a> {
    operation.query("path", "string", path).query(
        "user",
        "string",
        "Another user to act as, in a sandbox with `root`",
    )
}

async fn get_file(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, transfer) = (request.caller(), transfer(&mut request, Form::File).await?);
    streamed(request.chat.gateway.download(&caller, transfer).await?, BYTES, ApiError::from).await
}

async fn put_file(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, transfer) = (request.caller(), transfer(&mut request, Form::File).await?);
    let path = transfer.path.clone();
    request.chat.gateway.upload(&caller, transfer, body::chunks(request.body)).await??;
    Ok(Json(json!({"result": "file written successfully", "path": path})))
}

async fn get_files(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, transfer) = (request.caller(), transfer(&mut request, Form::Archive).await?);
    let archive = request.chat.gateway.download(&caller, transfer).await?;
    streamed(archive, TAR, |error| ApiError::with_status(StatusCode::NOT_FOUND, error)).await
}

async fn put_files(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, transfer) = (request.caller(), transfer(&mut request, Form::Seed).await?);
    let path = transfer.path.clone();
    let unpacked =
        request.chat.gateway.upload(&caller, transfer, body::chunks(request.body)).await?;
    unpacked.map_err(|error| ApiError::with_status(StatusCode::BAD_REQUEST, error))?;
    Ok(Json(json!({"result": "files written successfully", "path": path})))
}

async fn diff(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, id, DiffQuery { since }) =
        (request.caller(), request.id().await?, request.query()?);
    let patch = request.chat.gateway.diff(&caller, &id, since).await?;
    streamed(patch, "text/x-diff; charset=utf-8", |error| {
        ApiError::with_status(StatusCode::CONFLICT, error)
    })
    .await
}

async fn transfer(request: &mut ApiRequest, form: Form) -> Result<Transfer, ApiError> {
    let FilesQuery { path, user, baseline } = request.query()?;
    let path = path.filter(|path| !path.is_empty()).or((form != Form::File).then(|| ".".into()));
    Ok(Transfer {
        sandbox: request.id().await?,
        path: path.ok_or_else(|| ApiError::bad_request("name the file with ?path="))?,
        user: user.filter(|user| !user.is_empty()),
        form: if form == Form::Seed && baseline.is_some() { Form::Archive } else { form },
    })
}

/// An error before the first chunk is reported by `describe`. After that the status has been sent, so an error breaks off
/// the connection.
async fn streamed(
    chunks: Chunks,
    kind: &'static str,
    describe: fn(ToolError) -> ApiError,
) -> Result<Response, ApiError> {
    let mut chunks = chunks.fuse();
    let first = chunks.next().await.transpose().map_err(describe)?;
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(chunks));
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}
