//! `/tools`: lists the tools, calls one, or explains what a call could do.
//!
//! A request's body and headers are read into the gateway's [`Call`]. A [`ReplyMode`] says whether the
//! result goes back as JSON, as a stream of events, or as a message for a model API.

use std::convert::Infallible;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use toolgate_gateway::{
    Access, Call, CallId, Explanation, Gateway, Offer, Place, Refusal, Reply, Running, ToolError,
};

use super::formats::{ChatToolCall, Format, FunctionCall, ModelCall, ToolUse};
use crate::access::Guard::Key;
use crate::http::headers::CALL_ID;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Operation, Routes, json_content};

/// How many chunks of output may queue for a slow client before the command has to wait.
const CHUNKS_BUFFERED: usize = 4;

const UNAUTHORIZED: (&str, &str) = ("401", "Bad key");
const FORBIDDEN: (&str, &str) =
    ("403", "No tool is enabled, not granted, or a foreign Host or Origin");

#[derive(Deserialize)]
struct FormatQuery {
    format: Option<Format>,
}

#[derive(Serialize, JsonSchema)]
struct ToolEntry {
    tool: String,
    display_name: String,
    /// `server` for a built-in tool, or `mcp`.
    r#type: &'static str,
    permissions: Permissions,
    /// Whether the tool uses the working directory.
    uses_cwd: bool,
    /// An OpenAI function tool.
    definition: Value,
}

#[derive(Serialize, JsonSchema)]
struct Permissions {
    /// Whether the tool can change anything.
    write: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with tool and params")]
struct ToolRequest {
    tool: String,
    /// The tool's arguments.
    #[serde(default)]
    params: Value,
    /// Send a command's output as it comes.
    stream: Option<bool>,
}

/// The form in which a request to `/tools` wants its result.
enum ReplyMode {
    Json,
    Stream,
    /// The message that answers a model's tool call, which has this id.
    Message(Format, String),
}

pub(super) fn add_routes(routes: &mut Routes) {
    describe_list(
        routes.api(Key, "GET /tools", list).describe("listTools", "List the enabled tools"),
    );
    describe_call(routes.api(Key, "POST /tools", call).describe("callTool", "Call a tool"));
    describe_call_request(
        routes
            .api(Key, "POST /tools/explain", explain)
            .describe("explainCall", "Say what a call could do"),
    )
    .returns::<Explanation>();
}

fn describe_list(mut operation: Operation) {
    let items = json!({"anyOf": [operation.schema::<ToolEntry>(), {"type": "object"}]});
    describe_format(operation)
        .agent_header()
        .success(json!({
            "description": "The tools; with `format`, a `tools` array for that API",
            "content": json_content(json!({"type": "array", "items": items})),
        }))
        .failures(&[("400", "Unknown format"), UNAUTHORIZED, FORBIDDEN]);
}

fn describe_call(mut operation: Operation) {
    let replies =
        [operation.schema::<Reply>(), operation.schema::<ToolError>(), json!({"type": "object"})];
    describe_call_request(operation)
        .success(json!({
            "description": "The tool's reply or error; with `format`, the message to append",
            "headers": {CALL_ID: {"schema": {"type": "string"}}},
            "content": {
                "application/json": {"schema": {"anyOf": replies}},
                "text/event-stream": {"schema": {"type": "string"}},
            },
        }))
        .failures(&[
            ("400", "Bad JSON or arguments"),
            UNAUTHORIZED,
            FORBIDDEN,
            ("404", "Unknown tool, agent or sandbox, or a tool that cannot stream"),
            ("413", "Body too large, or too many JSON values"),
            ("500", "Malformed x-tool-runtime"),
        ]);
}

fn describe_call_request(mut operation: Operation) -> Operation {
    let bodies = [
        operation.schema::<ToolRequest>(),
        operation.schema::<ChatToolCall>(),
        operation.schema::<FunctionCall>(),
        operation.schema::<ToolUse>(),
    ];
    describe_format(operation)
        .agent_header()
        .header("x-conversation", "A tag to find the call by in the log")
        .header("x-tool-cwd", "The working directory")
        .header("x-tool-runtime", "A running container, pod or ssh target to run in")
        .header("x-sandbox", "A sandbox from `POST /sandboxes` to run in")
        .header("x-resp-type", "`base64` makes read_file return the file's bytes")
        .requires_content(json_content(json!({"anyOf": bodies})))
}

fn describe_format(mut operation: Operation) -> Operation {
    let (schema, description) = (operation.schema::<Format>(), "Speak this model API's shapes");
    operation.parameter(
        json!({"name": "format", "in": "query", "schema": schema, "description": description}),
    )
}

async fn list(request: ApiRequest) -> Result<Response, ApiError> {
    let agent = request.chat.gateway.agent(&request.caller())?;
    let tools = agent.offers().await.into_iter();
    Ok(match format_of(&request)? {
        None => Json(tools.map(entry).collect::<Vec<_>>()).into_response(),
        Some(format) => {
            Json(tools.map(|tool| format.definition(&tool)).collect::<Value>()).into_response()
        }
    })
}

async fn call(mut request: ApiRequest) -> Response {
    let mut call = Call::new(CallId::fresh(), request.caller(), String::new(), Value::Null);
    let id = [(CALL_ID, call.id.to_string())];
    let (mode, gateway) = (read(&mut call, &mut request).await, &request.chat.gateway);
    let answer = match mode {
        Ok(mode) => answer(gateway, call, mode).await.map_err(ApiError::from),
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

async fn explain(mut request: ApiRequest) -> Result<Json<Explanation>, ApiError> {
    let mut call = Call::new(CallId::fresh(), request.caller(), String::new(), Value::Null);
    read(&mut call, &mut request).await?;
    request.chat.gateway.open_place(&call).await?;
    Ok(Json(request.chat.gateway.explain(call)?))
}

/// Fills in `call` from the request. On an error, `call` keeps what was read so far, for the journal.
async fn read(call: &mut Call, request: &mut ApiRequest) -> Result<ReplyMode, ApiError> {
    let bytes = request.bytes().await?;
    call.memory = request.memory();
    let mode;
    (call.tool, call.params, mode) = match format_of(request)? {
        None => {
            let ToolRequest { tool, params, stream } = body::parse(&bytes)?;
            (tool, params, if stream == Some(true) { ReplyMode::Stream } else { ReplyMode::Json })
        }
        Some(format) => {
            let ModelCall { id, tool, arguments } = format.parse_call(&bytes)?;
            (tool, arguments, ReplyMode::Message(format, id))
        }
    };
    read_headers(call, &request.parts.headers).map(|()| mode)
}

async fn answer(gateway: &Gateway, call: Call, mode: ReplyMode) -> Result<Response, Refusal> {
    Ok(match mode {
        ReplyMode::Json => gateway.call(call).await?.await.map(Json).map_err(Json).into_response(),
        ReplyMode::Stream => {
            let (listener, chunks) = mpsc::channel(CHUNKS_BUFFERED);
            events(gateway.call(Call { live_output: Some(listener), ..call }).await?, chunks)
        }
        ReplyMode::Message(format, id) => {
            Json(format.result(&id, answer_model(gateway, call).await?)).into_response()
        }
    })
}

/// An unknown tool or bad arguments become a result, not an HTTP error, so that the model reads them.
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

/// Applies the headers that say where and how a call runs. MCP over HTTP accepts the same headers.
pub(crate) fn read_headers(call: &mut Call, headers: &HeaderMap) -> Result<(), ApiError> {
    let text = |name| match headers.get(name).map(|value| str::from_utf8(value.as_bytes())) {
        Some(Err(_)) => Err(ApiError::bad_request(format!("{name} is not UTF-8"))),
        value => Ok(value.and_then(Result::ok).filter(|value| !value.is_empty())),
    };
    call.place = match (text("x-tool-runtime")?, headers.get("x-sandbox")) {
        (None, None) => Place::Default,
        // An empty id counts too. A script sends one after it has failed to create its sandbox.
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

fn format_of(request: &ApiRequest) -> Result<Option<Format>, ApiError> {
    let invalid = |_| ApiError::bad_request("format must be openai, responses or anthropic");
    request.query().map(|FormatQuery { format }| format).map_err(invalid)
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
