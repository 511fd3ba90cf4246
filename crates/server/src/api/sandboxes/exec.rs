//! The routes that run a command in a sandbox, attach to it again, and kill it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_gateway::Attachment;
use toolgate_gateway::executions::{ExecReply, ExecRequest, MAX_REPLY_SIZE, Stdin, StdinSummary};

use super::requests::check_variables;
use crate::access::Guard::Key;
use crate::http::headers::CALL_ID;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Operation, Routes};

const MAX_SECONDS: f64 = 86_400.0;
const DEFAULT_OUTPUT: u64 = 16 << 20;
/// For a command whose output is not sent as one reply.
const MAX_KEPT_OUTPUT: u64 = 1 << 30;
/// The arguments and the variables together. The kernel's usual limit is 2 MiB.
const MAX_COMMAND_SIZE: usize = 3 << 19;
/// The kernel's limit, less the terminating NUL.
const MAX_WORD_SIZE: usize = (128 << 10) - 1;
/// For the line of JSON before a body that is stdin.
const MAX_FIRST_LINE_SIZE: usize = 8 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with argv or command")]
struct NewExec {
    /// A program and its arguments. No shell sees them.
    argv: Option<Vec<String>>,
    /// A script for bash, or for sh where there is no bash.
    command: Option<String>,
    stdin: Option<String>,
    env: Option<BTreeMap<String, String>>,
    cwd: Option<String>,
    /// NAME or UID, and then perhaps :GROUP. Only a sandbox with `root` has more than one user.
    user: Option<String>,
    /// A day by default, and at most.
    timeout_seconds: Option<f64>,
    /// For each of stdout and stderr. 16 MiB by default.
    max_output_bytes: Option<u64>,
    /// Of stdin, stdout and stderr.
    encoding: Option<Encoding>,
    /// Sends the output as it comes, in server-sent events.
    stream: Option<bool>,
    /// Answers at once, and lets the command outlast the request.
    background: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Utf8,
    Base64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecQuery {
    stdin: Option<StdinPlace>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum StdinPlace {
    Body,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AttachQuery {
    offset: u64,
    stream: bool,
    wait_seconds: u32,
}

pub(super) fn add_routes(routes: &mut Routes) {
    with_replies(
        routes.api(Key, "POST /sandboxes/{id}/exec", run).describe("exec", "Run a command"),
    )
    .query(
        "stdin",
        "string",
        "`body`: the body is one line of JSON, and then the input's raw bytes",
    )
    .requires::<NewExec>();
    with_replies(
        routes
            .api(Key, "GET /sandboxes/{id}/exec/{exec}", attach)
            .describe("attach", "Read a command's output"),
    )
    .query("offset", "integer", "The `offset` of the last reply")
    .query("stream", "boolean", "Go on sending, in server-sent events, until the command ends")
    .query("wait_seconds", "integer", "First wait up to this long for the command to end");
    routes.api(Key, "DELETE /sandboxes/{id}/exec/{exec}", kill).describe("kill", "Kill a command");
}

fn with_replies(mut operation: Operation) -> Operation {
    let content = json!({
        "application/json": {"schema": operation.schema::<ExecReply>()},
        "text/event-stream": {"schema": {"type": "string"}},
    });
    operation.success(json!({"description": "One reply, or with `stream`, one in each event", "content": content}))
}

async fn run(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, id, ExecQuery { stdin }) =
        (request.caller(), request.id().await?, request.query()?);
    let rest = match stdin {
        Some(StdinPlace::Body) => Some(split_first_line(&mut request).await?),
        None => None,
    };
    let asked: NewExec = body::parse(&request.bytes().await?)?;
    let (is_streamed, is_background) = (asked.stream == Some(true), asked.background == Some(true));
    let (command, stdin) = asked.resolve(rest).map_err(ApiError::bad_request)?;
    // A command in the background holds its input after the request has ended.
    let memory = request.memory();
    let stdin = stdin.inspect(move |_| _ = memory.size()).boxed();
    let attachment = request.chat.gateway.exec(&caller, &id, command, stdin).await?;
    let (execution, header) =
        (&attachment.execution, [(CALL_ID, attachment.execution.id.to_string())]);
    if is_streamed {
        return Ok((header, events(attachment, 0)).into_response());
    }
    if !is_background {
        execution.ended().await;
        execution.failure().map_or(Ok(()), Err)?;
    }
    Ok((header, Json(execution.read(0, &request.memory()).await?)).into_response())
}

async fn attach(mut request: ApiRequest) -> Result<Response, ApiError> {
    let (caller, (id, exec)): (_, (String, String)) = (request.caller(), request.ids().await?);
    let AttachQuery { offset, stream, wait_seconds } = request.query()?;
    let attachment = request.chat.gateway.attach(&caller, &id, &exec).await?;
    if stream {
        return Ok(events(attachment, offset));
    }
    let _ = tokio::time::timeout(
        Duration::from_secs(wait_seconds.into()),
        attachment.execution.ended(),
    )
    .await;
    Ok(Json(attachment.execution.read(offset, &request.memory()).await?).into_response())
}

async fn kill(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let (caller, (id, exec)): (_, (String, String)) = (request.caller(), request.ids().await?);
    request.chat.gateway.kill(&caller, &id, &exec).await?;
    Ok(Json(json!({"id": exec, "killed": true})))
}

/// The last event has an exit code, or is an error. The response owns the attachment, so a client that hangs up drops it.
fn events(attachment: Attachment, offset: u64) -> Response {
    let replies = stream::unfold(Some((attachment, offset)), async |state| {
        let (attachment, offset) = state?;
        Some(match attachment.execution.next(offset).await {
            Ok(reply) => {
                (json!(reply), reply.exit_code.is_none().then_some((attachment, reply.offset)))
            }
            Err(error) => (json!(ApiError::from(error)), None),
        })
    });
    let events = replies.map(|data| Ok::<_, Infallible>(Event::default().data(data.to_string())));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

/// Leaves the first line as the request's body, and returns the rest.
async fn split_first_line(request: &mut ApiRequest) -> Result<Stdin, ApiError> {
    let (mut chunks, mut line) = (body::chunks(std::mem::take(&mut request.body)), Vec::new());
    let rest = loop {
        let chunk = tokio::time::timeout(body::STALL_LIMIT, chunks.next()).await.ok().flatten();
        let chunk = chunk.and_then(Result::ok).filter(|_| line.len() < MAX_FIRST_LINE_SIZE);
        let mut chunk = chunk.ok_or_else(|| {
            ApiError::bad_request("with stdin=body, the body must start with one line of JSON")
        })?;
        let rest = chunk.iter().position(|&byte| byte == b'\n').map(|end| chunk.split_off(end + 1));
        request.memory().grow(chunk.len()).await?;
        line.extend(chunk);
        if let Some(rest) = rest {
            break rest;
        }
    };
    request.body = Body::from(line);
    Ok(stream::iter([Ok(rest)]).chain(chunks).boxed())
}

impl NewExec {
    fn resolve(self, body: Option<Stdin>) -> Result<(ExecRequest, Stdin), String> {
        let (argv, env) = (self.argv.unwrap_or_default(), self.env.unwrap_or_default());
        if argv.is_empty() == self.command.is_none() {
            return Err("give either argv, with at least a program, or command".into());
        }
        check_variables(&env)?;
        let words = || {
            argv.iter()
                .map(String::len)
                .chain(env.iter().map(|(name, value)| name.len() + 1 + value.len()))
        };
        if argv.iter().chain(&self.command).any(|text| text.contains('\0')) {
            return Err("a command cannot hold a NUL character".into());
        } else if words().any(|size| size > MAX_WORD_SIZE) {
            return Err(
                "Linux takes no argument and no variable of 128 KiB or more; use stdin, or command"
                    .into(),
            );
        } else if words().chain(self.command.as_ref().map(String::len)).sum::<usize>()
            > MAX_COMMAND_SIZE
        {
            return Err("the command and its variables are larger than 1.5 MiB; use stdin".into());
        }
        let seconds = self.timeout_seconds.unwrap_or(MAX_SECONDS);
        if seconds <= 0.0 || seconds > MAX_SECONDS {
            return Err(format!("timeout_seconds must be above 0, and at most {MAX_SECONDS}"));
        }
        let (is_background, max_output) =
            (self.background == Some(true), self.max_output_bytes.unwrap_or(DEFAULT_OUTPUT));
        let is_one_reply = !is_background && self.stream != Some(true);
        if max_output > if is_one_reply { MAX_REPLY_SIZE / 2 } else { MAX_KEPT_OUTPUT } {
            return Err(
                "max_output_bytes can be 32 MiB at most, or 1 GiB with stream or background".into(),
            );
        }
        let is_text = self.encoding != Some(Encoding::Base64);
        let (summary, stdin) = match (self.stdin, body) {
            (None, Some(body)) if is_one_reply => (StdinSummary::default(), body),
            (_, Some(_)) => {
                return Err("stdin=body does not go with stdin, stream or background".into());
            }
            (text, None) => {
                let text = text.unwrap_or_default();
                let bytes =
                    if is_text { Ok(text.into_bytes()) } else { BASE64_STANDARD.decode(text) };
                let bytes = bytes.map_err(|cause| format!("stdin is not base64: {cause}"))?;
                (StdinSummary::of(&bytes), stream::iter([Ok(bytes)]).boxed())
            }
        };
        let (command, cwd, user, timeout) =
            (self.command, self.cwd, self.user, Duration::from_secs_f64(seconds));
        let env = env.into_iter().collect();
        Ok((
            ExecRequest {
                stdin: summary,
                argv,
                command,
                env,
                cwd,
                user,
                timeout,
                max_output,
                is_text,
                is_background,
            },
            stdin,
        ))
    }
}
