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
    Access, Call, CallId, Caller, Explanation, Gateway, Offer, Place, Refusal, Reply, Running,
};

use crate::body;
use crate::error::ApiError;
use crate::formats::{Format, ModelCall};

pub(crate) const CALL_ID: &str = "x-call-id";

/// Chunks on their way to a slow client. Past this, the command waits.
const CHUNKS_BUFFERED: usize = 4;

pub(crate) type Shared = State<Arc<Gateway>>;
type Shape = Result<Query<Dialect>, QueryRejection>;

#[derive(Deserialize)]
pub(crate) struct Dialect {
    format: Option<Format>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct ToolEntry {
    tool: String,
    display_name: String,
    /// `server` for a built-in tool, or `mcp`.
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

/// What a request to `/tools` asks for.
enum Wish {
    Reply,
    Stream,
    /// The message that answers a model's tool call, which has this id.
    Message(Format, String),
}

pub(crate) async fn list(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    shape: Shape,
) -> Result<Response, ApiError> {
    let tools = gateway.agent(&caller)?.offers().await.into_iter();
    Ok(match format_of(shape)? {
        None => Json(tools.map(entry).collect::<Vec<_>>()).into_response(),
        Some(format) => {
            Json(tools.map(|tool| format.definition(&tool)).collect::<Value>()).into_response()
        }
    })
}

pub(crate) async fn call(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    shape: Shape,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let mut call = Call::new(CallId::fresh(), caller, String::new(), Value::Null);
    let id = [(CALL_ID, call.id.to_string())];
    let answer = match read(&mut call, shape, &headers, body).await {
        Ok(wish) => answer(&gateway, call, wish).await.map_err(ApiError::from),
        Err(error) => {
            let error = match gateway.agent(&call.caller) {
                Err(off @ Refusal::NoTools(_)) => off.into(),
                _ => error,
            };
            gateway.record_refusal(call, error.message()).await;
            Err(error)
        }
    };
    (id, answer).into_response()
}

pub(crate) async fn explain(
    State(gateway): Shared,
    Extension(caller): Extension<Caller>,
    shape: Shape,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Explanation>, ApiError> {
    let mut call = Call::new(CallId::fresh(), caller, String::new(), Value::Null);
    read(&mut call, shape, &headers, body).await?;
    Ok(Json(gateway.explain(call)?))
}

/// Fills in as much of `call` as the request makes sense for.
async fn read(
    call: &mut Call,
    shape: Shape,
    headers: &HeaderMap,
    body: Body,
) -> Result<Wish, ApiError> {
    let bytes = body::read(body, headers).await?;
    let wish;
    (call.tool, call.params, wish) = match format_of(shape)? {
        None => {
            let ToolRequest { tool, params, stream } = body::parse(&bytes)?;
            (tool, params, if stream == Some(true) { Wish::Stream } else { Wish::Reply })
        }
        Some(format) => {
            let ModelCall { id, tool, arguments } = format.parse_call(&bytes)?;
            (tool, arguments, Wish::Message(format, id))
        }
    };
    read_headers(call, headers).map(|()| wish)
}

async fn answer(gateway: &Gateway, call: Call, wish: Wish) -> Result<Response, Refusal> {
    Ok(match wish {
        Wish::Reply => gateway.call(call).await?.await.map(Json).map_err(Json).into_response(),
        Wish::Stream => {
            let (listener, chunks) = mpsc::channel(CHUNKS_BUFFERED);
            events(gateway.call(Call { live_output: Some(listener), ..call }).await?, chunks)
        }
        Wish::Message(format, id) => {
            Json(format.result(&id, answer_model(gateway, call).await?)).into_response()
        }
    })
}

/// A model must hear of its own mistakes, so those are results like any other.
async fn answer_model(gateway: &Gateway, call: Call) -> Result<Result<String, String>, Refusal> {
    match gateway.call(call).await {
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

pub(crate) fn read_headers(call: &mut Call, headers: &HeaderMap) -> Result<(), ApiError> {
    let text = |name| match headers.get(name).map(|value| str::from_utf8(value.as_bytes())) {
        Some(Err(_)) => Err(ApiError::bad_request(format!("{name} is not UTF-8"))),
        value => Ok(value.and_then(Result::ok).filter(|value| !value.is_empty())),
    };
    call.place = match (text("x-tool-runtime")?, headers.get("x-sandbox")) {
        (None, None) => Place::Default,
        // Also when it is empty, as it is after a creation that failed.
        (None, Some(id)) => Place::Sandbox(String::from_utf8_lossy(id.as_bytes()).into()),
        // 500 is what llama.cpp answers.
        (Some(spec), None) => Place::Attached(
            spec.parse().map_err(|why| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why))?,
        ),
        (Some(_), Some(_)) => {
            return Err(ApiError::bad_request("send x-tool-runtime or x-sandbox, not both"));
        }
    };
    call.wants_bytes = match text("x-resp-type")? {
        None => false,
        Some("base64") => true,
        Some(other) => {
            return Err(ApiError::bad_request(format!(
                "unknown x-resp-type {other:?}; use base64"
            )));
        }
    };
    call.cwd = text("x-tool-cwd")?.map(Into::into);
    Ok(())
}

fn format_of(shape: Shape) -> Result<Option<Format>, ApiError> {
    let invalid = |_| ApiError::bad_request("format must be openai, responses or anthropic");
    shape.map(|Query(dialect)| dialect.format).map_err(invalid)
}

fn entry(tool: Offer) -> ToolEntry {
    ToolEntry {
        definition: Format::Openai.definition(&tool),
        tool: tool.name,
        display_name: tool.display_name,
        r#type: if tool.is_mcp { "mcp" } else { "server" },
        permissions: Permissions { write: tool.access != Access::Read },
        uses_cwd: tool.uses_cwd,
    }
}
