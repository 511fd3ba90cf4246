//! One tool call over MCP, from its start to its result: progress, questions and cancelling.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolResponse, CallToolResult, ElicitRequest, InputRequiredResult, InputResponses,
    ProgressNotificationParam, ProtocolVersion, ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use toolgate_gateway::approvals::{Answer, Choice, Question};
use toolgate_gateway::{Call, CallId, Refusal, Reply, Running, Step, keys, printable};

use super::Asking;
use super::handler::{Door, typed};

/// Many clients give a call up after a minute with no sign of life.
const HEARTBEAT: Duration = Duration::from_secs(5);
const OUTPUT_PAUSE: Duration = Duration::from_millis(250);
const APPROVAL: &str = "approval";

pub(super) struct Flight {
    running: Running,
    /// The caller, the tool and the arguments, which a retry must repeat.
    identity: (String, Option<String>, String, Value),
    output: mpsc::Receiver<String>,
    steps: mpsc::Receiver<Step>,
    questions: mpsc::UnboundedReceiver<Question>,
    /// The output that has come so far.
    text: String,
}

/// From 2026-07-28 on, a question ends the request, and the client retries with the answer. The call is
/// not begun again: it waits here, under a handle that only that client knows.
#[derive(Default)]
pub(super) struct Parked(Mutex<HashMap<String, (Flight, CallId)>>);

impl Flight {
    pub(super) async fn begin(
        mut call: Call,
        door: &Door,
        context: &RequestContext<RoleServer>,
    ) -> Result<Self, Refusal> {
        let ((to_output, output), (to_steps, steps)) = (mpsc::channel(4), mpsc::channel(64));
        let (to_questions, questions) = mpsc::unbounded_channel();
        let has_forms = context
            .client_capabilities()
            .and_then(|client| client.elicitation)
            .is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
        call.questions = (door.asking == Asking::Client && has_forms).then_some(to_questions);
        if context.meta.get_progress_token().is_some() {
            (call.live_output, call.steps) =
                (call.can_stream().then_some(to_output), Some(to_steps));
        }
        (call.wants_bytes, call.wants_images) = (false, true);
        let identity = if call.questions.is_some() { identity(&call) } else { Default::default() };
        Ok(Self {
            running: door.gateway.call(call).await?,
            identity,
            output,
            steps,
            questions,
            text: String::new(),
        })
    }

    /// Returning early drops the call, which kills its command and withdraws its questions.
    pub(super) async fn fly(
        mut self,
        door: &Door,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (mut meter, mut asked) = (Meter::new(context), FuturesUnordered::new());
        let is_stateless = context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        let outcome = loop {
            tokio::select! {
                biased;
                () = context.ct.cancelled() => return failure(&"the call was cancelled"),
                Some(step) = self.steps.recv() => meter.report(Some(step), "").await,
                outcome = &mut self.running => break outcome,
                Some(question) = self.questions.recv() => {
                    let request = elicitation(&question)?;
                    if is_stateless {
                        return door.parked.park(self, question.id, request, door);
                    }
                    let asking = context.peer.send_request(ServerRequest::ElicitRequest(request));
                    asked.push(async move { (question.id, asking.await) });
                }
                // If the client fails to ask, the operator still can answer.
                Some((id, reply)) = asked.next() => reply.iter().for_each(|reply| answer(door, id, &json!(reply))),
                () = sleep_until(meter.due) => meter.report(None, last_line(&self.text)).await,
                Some(chunk) = self.output.recv() => {
                    self.text += &chunk;
                    meter.due = meter.due.min(Instant::now() + OUTPUT_PAUSE);
                }
            }
        };
        while let Ok(chunk) = self.output.try_recv() {
            self.text += &chunk;
        }
        let content = match outcome {
            Err(error) => return failure(&error),
            Ok(Reply::Mcp { mut result, .. }) => {
                return result_of(
                    json!({"content": result["content"].take(), "structuredContent": result.get("structuredContent")}),
                );
            }
            Ok(Reply::Image { mime_type, base64 }) => {
                json!({"type": "image", "mimeType": mime_type, "data": base64})
            }
            Ok(reply) => json!({"type": "text", "text": self.text + &reply.into_text()}),
        };
        result_of(json!({"content": [content], "isError": false}))
    }
}

impl Parked {
    fn park(
        self: &Arc<Self>,
        flight: Flight,
        question: CallId,
        request: ElicitRequest,
        door: &Door,
    ) -> Result<CallToolResponse, ErrorData> {
        let (handle, requests) = (keys::generate(), typed(json!({APPROVAL: request}))?);
        self.0.lock().insert(handle.clone(), (flight, question));
        let (parked, expiring, limit) =
            (self.clone(), handle.clone(), door.gateway.approvals().limit());
        tokio::spawn(async move {
            sleep(limit).await;
            parked.0.lock().remove(&expiring);
        });
        Ok(InputRequiredResult::new(Some(requests), Some(handle)).into())
    }

    /// A handle is good once, and only for the call that it was given for.
    pub(super) fn resume(
        &self,
        handle: &str,
        retry: &Call,
        responses: Option<InputResponses>,
        door: &Door,
    ) -> Result<Flight, ErrorData> {
        let found =
            self.0.lock().remove(handle).filter(|(flight, _)| flight.identity == identity(retry));
        let (flight, question) = found.ok_or_else(|| {
            ErrorData::invalid_params(
                "this requestState has expired, or is another call's; nothing ran",
                None,
            )
        })?;
        answer(door, question, &json!(responses)[APPROVAL]);
        Ok(flight)
    }
}

/// A progress bar ends its lines with `\r`.
fn last_line(text: &str) -> &str {
    text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default()
}

/// Progress must only ever rise.
struct Meter<'a> {
    context: &'a RequestContext<RoleServer>,
    /// The last value, and whether an MCP server behind us is the one who counts.
    last: Option<(f64, bool)>,
    due: Instant,
}

impl<'a> Meter<'a> {
    fn new(context: &'a RequestContext<RoleServer>) -> Self {
        Self { context, last: None, due: Instant::now() + HEARTBEAT }
    }

    async fn report(&mut self, step: Option<Step>, line: &str) {
        self.due = Instant::now() + HEARTBEAT;
        let Some(token) = self.context.meta.get_progress_token() else { return };
        let is_relayed = step.is_some() || self.last.is_some_and(|(_, is_relayed)| is_relayed);
        let least = self.last.map_or(0.0, |(last, _)| last + if is_relayed { 1e-3 } else { 1.0 });
        let mut progress =
            ProgressNotificationParam::new(token, step.map_or(least, |step| step.done.max(least)));
        (progress.total, progress.message) =
            (step.and_then(|step| step.total), (!line.is_empty()).then(|| format!("{line:.200}")));
        self.last = Some((progress.progress, is_relayed));
        let _ = self.context.peer.notify_progress(progress).await;
    }
}

fn identity(call: &Call) -> (String, Option<String>, String, Value) {
    (call.caller.identity(), call.caller.agent.clone(), call.tool.clone(), call.params.clone())
}

fn elicitation(
    Question { tool, params, runtime, cwd, reason, .. }: &Question,
) -> Result<ElicitRequest, ErrorData> {
    let place = [runtime, cwd]
        .into_iter()
        .flatten()
        .map(|part| printable::text(part))
        .collect::<Vec<_>>()
        .join(", ");
    let message = format!(
        "Allow {} ({place})? It asks because {reason}.\n{}",
        printable::text(tool),
        printable::arguments(params)
    );
    let always =
        json!({"type": "boolean", "title": "Also allow this tool from now on", "default": false});
    typed(json!({"method": "elicitation/create", "params": {
        "mode": "form", "message": message, "requestedSchema": {"type": "object", "properties": {"always": always}},
    }}))
}

fn answer(door: &Door, question: CallId, reply: &Value) {
    let decision = if reply["action"] == "accept" { Choice::Allow } else { Choice::Deny };
    let answer = Answer { decision, always: reply["content"]["always"] == true, note: None };
    door.gateway.approvals().answer(question, &answer, "mcp");
}

pub(super) fn failure(why: &impl ToString) -> Result<CallToolResponse, ErrorData> {
    result_of(json!({"content": [{"type": "text", "text": why.to_string()}], "isError": true}))
}

fn result_of(mut result: Value) -> Result<CallToolResponse, ErrorData> {
    result
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    typed::<CallToolResult>(result).map(Into::into)
}
