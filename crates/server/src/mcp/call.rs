//! Drives one MCP tool call from its start to its result.
//!
//! An [`ActiveCall`] waits for the gateway's result. Meanwhile it relays approval questions to the
//! client, and reports progress through a [`ProgressReporter`]. For a stateless client, the call waits
//! in [`SuspendedCalls`] until the client comes back with the answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rmcp::model::{
    BooleanSchema, CallToolResponse, CallToolResult, ElicitRequest, ElicitRequestParams,
    ElicitationSchema, InputRequest, InputRequiredResult, InputResponses,
    PrimitiveSchemaDefinition, ProgressNotificationParam, ProtocolVersion, ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use toolgate_gateway::approvals::{Answer, Choice, Question};
use toolgate_gateway::{Call, CallId, Refusal, Reply, Running, Step, keys, printable};

use super::Asking;
use super::handler::SharedState;

/// Progress is reported at least this often, because many clients give up after a minute of silence.
const HEARTBEAT: Duration = Duration::from_secs(5);
const OUTPUT_PAUSE: Duration = Duration::from_millis(250);
const APPROVAL: &str = "approval";

pub(super) struct ActiveCall {
    running: Running,
    /// The caller, the tool and the arguments, which a retry must repeat.
    identity: (String, Option<String>, String, Value),
    output: mpsc::Receiver<String>,
    steps: mpsc::Receiver<Step>,
    questions: mpsc::UnboundedReceiver<Question>,
    /// The output that has come so far.
    text: String,
}

/// From protocol version 2026-07-28 on, a question ends the request, and the client retries with the
/// answer. The retry does not start the call again: the call waits here, under a handle that only
/// that client knows.
#[derive(Default)]
pub(super) struct SuspendedCalls(Mutex<HashMap<String, (ActiveCall, CallId)>>);

impl ActiveCall {
    pub(super) async fn start(
        mut call: Call,
        shared: &SharedState,
        context: &RequestContext<RoleServer>,
    ) -> Result<Self, Refusal> {
        let ((to_output, output), (to_steps, steps)) = (mpsc::channel(4), mpsc::channel(64));
        let (to_questions, questions) = mpsc::unbounded_channel();
        let has_forms = context
            .client_capabilities()
            .and_then(|client| client.elicitation)
            .is_some_and(|modes| modes.form.is_some() || modes.url.is_none());
        call.questions = (shared.asking == Asking::Client && has_forms).then_some(to_questions);
        if context.meta.get_progress_token().is_some() {
            (call.live_output, call.steps) =
                (call.can_stream().then_some(to_output), Some(to_steps));
        }
        (call.wants_bytes, call.wants_images) = (false, true);
        let identity = if call.questions.is_some() { identity(&call) } else { Default::default() };
        Ok(Self {
            running: shared.gateway().await.call(call).await?,
            identity,
            output,
            steps,
            questions,
            text: String::new(),
        })
    }

    /// Returning early drops the call, which kills its command and withdraws its questions.
    pub(super) async fn drive(
        mut self,
        shared: &SharedState,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (mut progress, mut asked) = (ProgressReporter::new(context), FuturesUnordered::new());
        let is_stateless = context
            .protocol_version()
            .is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        let outcome = loop {
            tokio::select! {
                biased;
                () = context.ct.cancelled() => return failure(&"the call was cancelled"),
                Some(step) = self.steps.recv() => progress.report(Some(step), "").await,
                outcome = &mut self.running => break outcome,
                Some(question) = self.questions.recv() => {
                    let request = elicitation(&question);
                    if is_stateless {
                        return Ok(shared.suspended.suspend(self, question.id, request, shared));
                    }
                    let asking = context.peer.send_request(ServerRequest::ElicitRequest(request));
                    asked.push(async move { (question.id, asking.await) });
                }
                // If the client fails to ask its user, the operator can still answer.
                Some((id, reply)) = asked.next() => reply.iter().for_each(|reply| answer(shared, id, &json!(reply))),
                () = sleep_until(progress.due) => progress.report(None, last_line(&self.text)).await,
                Some(chunk) = self.output.recv() => {
                    self.text += &chunk;
                    progress.due = progress.due.min(Instant::now() + OUTPUT_PAUSE);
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

impl SuspendedCalls {
    fn suspend(
        self: &Arc<Self>,
        active: ActiveCall,
        question: CallId,
        request: ElicitRequest,
        shared: &SharedState,
    ) -> CallToolResponse {
        let handle = keys::generate();
        let requests = [(APPROVAL.into(), InputRequest::Elicitation(request))].into();
        self.0.lock().insert(handle.clone(), (active, question));
        let (suspended, expiring, limit) =
            (self.clone(), handle.clone(), shared.approvals().limit());
        tokio::spawn(async move {
            sleep(limit).await;
            suspended.0.lock().remove(&expiring);
        });
        InputRequiredResult::new(Some(requests), Some(handle)).into()
    }

    /// A handle works once, and only for the call that it was issued for.
    pub(super) fn resume(
        &self,
        handle: &str,
        retry: &Call,
        responses: Option<InputResponses>,
        shared: &SharedState,
    ) -> Result<ActiveCall, ErrorData> {
        let found =
            self.0.lock().remove(handle).filter(|(active, _)| active.identity == identity(retry));
        let (active, question) = found.ok_or_else(|| {
            ErrorData::invalid_params(
                "this requestState has expired, or is another call's; nothing ran",
                None,
            )
        })?;
        answer(shared, question, &json!(responses)[APPROVAL]);
        Ok(active)
    }
}

/// A progress bar ends its lines with `\r`.
fn last_line(text: &str) -> &str {
    text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default()
}

/// Sends progress notifications. MCP requires each value to be greater than the last.
struct ProgressReporter<'a> {
    context: &'a RequestContext<RoleServer>,
    /// The last value sent, and whether the values are relayed from an upstream MCP server.
    last: Option<(f64, bool)>,
    due: Instant,
}

impl<'a> ProgressReporter<'a> {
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

fn elicitation(Question { tool, params, runtime, cwd, reason, .. }: &Question) -> ElicitRequest {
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
    let always = BooleanSchema::new().title("Also allow this tool from now on").with_default(false);
    let fields = [("always".into(), PrimitiveSchemaDefinition::Boolean(always))];
    let requested_schema = ElicitationSchema::new(fields.into());
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema,
    })
}

fn answer(shared: &SharedState, question: CallId, reply: &Value) {
    let decision = if reply["action"] == "accept" { Choice::Allow } else { Choice::Deny };
    let answer = Answer { decision, ..Answer::allow(reply["content"]["always"] == true) };
    shared.approvals().answer(question, &answer, "mcp");
}

pub(super) fn failure(why: &impl ToString) -> Result<CallToolResponse, ErrorData> {
    result_of(json!({"content": [{"type": "text", "text": why.to_string()}], "isError": true}))
}

fn result_of(mut result: Value) -> Result<CallToolResponse, ErrorData> {
    result
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    let result = serde_json::from_value::<CallToolResult>(result);
    result.map(Into::into).map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
}
