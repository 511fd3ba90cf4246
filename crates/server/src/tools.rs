//! `GET` and `POST /tools`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::{FutureExt, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use toolgate_gateway::{
    Access, Call, CallId, Gateway, Owner, Place, Refusal, Reply, Running, Tool,
};

use crate::body;
use crate::error::ApiError;
use crate::formats::{Format, ModelCall};

pub(crate) const CALL_ID: &str = "x-call-id";

/// Chunks on their way to a slow client. Past this, the command waits.
const CHUNKS_BUFFERED: usize = 4;

pub(crate) type Shared = State<Option<Arc<Gateway>>>;
type Shape = Result<Query<Dialect>, QueryRejection>;

#[derive(Deserialize)]
pub(crate) struct Dialect {
    format: Option<Format>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ToolEntry {
    tool: &'static str,
    display_name: &'static str,
    /// `server` for a built-in tool.
    r#type: &'static str,
    permissions: Permissions,
    /// Whether the working directory matters to it.
    uses_cwd: bool,
    /// An OpenAI function tool.
    definition: Value,
}

#[derive(Serialize, JsonSchema)]
struct Permissions {
    /// Whether it can change anything.
    write: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with tool and params")]
pub(crate) struct ToolRequest {
    tool: String,
    /// The tool's arguments.
    #[serde(default)]
    params: Value,
    /// Send a command's output as it comes.
    stream: Option<bool>,
}

pub(crate) async fn list(State(gateway): Shared, shape: Shape) -> Result<Response, ApiError> {
    let tools = enabled(&gateway)?.tools().iter();
    Ok(match format_of(shape)? {
        None => Json(tools.map(|tool| entry(tool)).collect::<Vec<_>>()).into_response(),
        Some(format) => {
            Json(tools.map(|t| format.definition(t)).collect::<Value>()).into_response()
        }
    })
}

pub(crate) async fn call(
    State(gateway): Shared,
    Extension(owner): Extension<Owner>,
    shape: Shape,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let id = CallId::fresh();
    let answer = async {
        let bytes = body::read(body, &headers).await?;
        let gateway = enabled(&gateway)?;
        let new_call = |tool, params| with_headers(Call::new(id, tool, params), owner, &headers);
        match format_of(shape)? {
            None => {
                let ToolRequest { tool, params, stream } = body::parse(&bytes)?;
                answer_program(gateway, new_call(tool, params)?, stream == Some(true)).await
            }
            Some(format) => {
                let ModelCall { id, tool, arguments } = format.parse_call(&bytes)?;
                let outcome = answer_model(gateway, new_call(tool, arguments)?).await?;
                Ok(Json(format.result(&id, outcome)).into_response())
            }
        }
    };
    ([(CALL_ID, id.to_string())], answer.await).into_response()
}

async fn answer_program(gateway: &Gateway, call: Call, stream: bool) -> Result<Response, ApiError> {
    if stream {
        let (listener, chunks) = mpsc::channel(CHUNKS_BUFFERED);
        let running = gateway.call(Call { live_output: Some(listener), ..call })?;
        return Ok(events(running, chunks));
    }
    Ok(gateway.call(call)?.await.map(Json).map_err(Json).into_response())
}

/// A model must hear of its own mistakes, so those are results like any other.
async fn answer_model(gateway: &Gateway, call: Call) -> Result<Result<String, String>, Refusal> {
    match gateway.call(call) {
        Ok(running) => Ok(running.await.map(Reply::into_text).map_err(|error| error.to_string())),
        Err(mistake @ (Refusal::UnknownTool { .. } | Refusal::InvalidArguments { .. })) => {
            Ok(Err(mistake.to_string()))
        }
        Err(refusal) => Err(refusal),
    }
}

/// The response owns the call, so a client that hangs up cancels it.
fn events(running: Running, mut chunks: mpsc::Receiver<String>) -> Response {
    let running =
        running.map(|outcome| outcome.map(Reply::into_text).map_err(|e| e.to_string())).shared();
    let drive = running.clone().into_stream().filter_map(async |_| None);
    let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
    let ending = running.map(|outcome| {
        stream::iter(match outcome {
            Ok(rest) => vec![json!({"chunk": rest}), json!({"done": true})],
            Err(error) => vec![json!({"done": true, "error": error})],
        })
    });
    let events = stream::select(chunks.map(|chunk| json!({"chunk": chunk})), drive)
        .chain(ending.flatten_stream())
        .map(|data| Ok::<_, Infallible>(Event::default().data(data.to_string())));
    Sse::new(events).into_response()
}

fn with_headers(call: Call, owner: Owner, headers: &HeaderMap) -> Result<Call, ApiError> {
    let text = |name| match headers.get(name).map(|value| str::from_utf8(value.as_bytes())) {
        Some(Err(_)) => Err(ApiError::bad_request(format!("{name} is not UTF-8"))),
        value => Ok(value.and_then(Result::ok).filter(|value| !value.is_empty())),
    };
    // A caller who asks for some other place must never get this one in its stead.
    if let Some(name) = text("x-agent")? {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format!("unknown agent: {name}")));
    }
    let place = match (text("x-tool-runtime")?, headers.get("x-sandbox")) {
        (None, None) => Place::Default,
        // Also when it is empty, as it is after a creation that failed.
        (None, Some(id)) => {
            Place::Sandbox { owner, id: String::from_utf8_lossy(id.as_bytes()).into() }
        }
        // 500 is what llama.cpp answers.
        (Some(spec), None) => Place::Attached(
            spec.parse().map_err(|why| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why))?,
        ),
        (Some(_), Some(_)) => {
            return Err(ApiError::bad_request("send x-tool-runtime or x-sandbox, not both"));
        }
    };
    let wants_bytes = match text("x-resp-type")? {
        None => false,
        Some("base64") => true,
        Some(other) => {
            return Err(ApiError::bad_request(format!(
                "unknown x-resp-type {other:?}; use base64"
            )));
        }
    };
    Ok(Call { place, cwd: text("x-tool-cwd")?.map(Into::into), wants_bytes, ..call })
}

pub(crate) fn enabled(gateway: &Option<Arc<Gateway>>) -> Result<&Gateway, ApiError> {
    let message = "no tool is enabled; start toolgate with --tools all, or --tools NAME,NAME";
    gateway.as_deref().ok_or_else(|| ApiError::feature_disabled(message))
}

fn format_of(shape: Shape) -> Result<Option<Format>, ApiError> {
    let invalid = |_| ApiError::bad_request("format must be openai, responses or anthropic");
    shape.map(|Query(dialect)| dialect.format).map_err(invalid)
}

fn entry(tool: &Tool) -> ToolEntry {
    ToolEntry {
        tool: tool.name,
        display_name: tool.display_name,
        r#type: "server",
        permissions: Permissions { write: tool.access != Access::Read },
        uses_cwd: tool.uses_cwd,
        definition: Format::Openai.definition(tool),
    }
}
