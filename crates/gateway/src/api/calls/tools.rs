//! Calls of the built-in tools, and the user's own `toolgate run`.

use std::ffi::OsString;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use toolgate_protocol::call::Terminal;

use crate::admission::call::PendingCall;
use crate::api::explanation::Explanation;
use crate::api::gateway::Gateway;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::approval_mode::EffectScope;
use crate::model::call::{Call, Caller, Refusal, Reply, Running};
use crate::model::policy::Verdict;
use crate::model::record::{CallRecord, Ending};
use crate::model::tools::{self, Access, Arguments};
use crate::runtime::program::{Controller, Input, Launch, Outputs, Program};
use crate::runtime::{OperationContext, Runtime};
use crate::services;
use crate::services::tools::Context;

/// A valid call of a built-in tool.
struct Resolved {
    access: Access,
    arguments: Arguments,
    runtime: Arc<Runtime>,
    verdict: Verdict,
}

impl Gateway {
    /// Checks a call and reserves a slot for it. The call is judged and runs as the result is awaited.
    pub fn call(&self, call: Call) -> BoxFuture<'_, Result<Running, Refusal>> {
        Box::pin(self.call_tool(call))
    }

    async fn call_tool(&self, mut call: Call) -> Result<Running, Refusal> {
        let mut pending = self.pending_call(call.id, &call.caller, &call.tool, call.params.take());
        pending.questions = call.questions.take();
        if let Ok(agent) = self.agent(&call.caller)
            && let Some(found) = agent.mcp_tool(&call.tool).await
        {
            return self.call_mcp(call, pending, found).await;
        }

        let opened = self.open_place(&call).await;
        let resolved =
            self.resolve(&call, &mut pending).map_err(|refusal| match (refusal, opened) {
                (Refusal::UnknownSandbox(_), Err(cause)) => cause,
                (refusal, _) => refusal,
            });
        let Resolved { access, arguments, runtime, verdict } =
            pending.unless_refused(resolved).await?;
        let limiter = match arguments.is_control() {
            true => &runtime.limiter().for_control(),
            false => runtime.limiter(),
        };
        pending.limit_by(limiter, &verdict).await?;

        let Call { cwd, wants_bytes, wants_images, live_output, memory, .. } = call;
        let effect = move |admitted| async move {
            let operation = OperationContext::new(&admitted, cwd);
            let context = Context {
                runtime: runtime.clone(),
                operation,
                wants_bytes,
                wants_images,
                live_output,
                memory,
            };
            let outcome = runtime.unless_lost(services::tools::run(arguments, context).await).await;
            let ending = ending(&outcome, access);
            (outcome, ending)
        };
        Ok(Box::pin(async move { pending.execute(verdict, effect).await? }))
    }

    fn resolve(
        &self,
        call: &Call,
        PendingCall { record, span, is_read, .. }: &mut PendingCall,
    ) -> Result<Resolved, Refusal> {
        let agent = self.assign_agent(&call.caller, record)?;
        let tool = agent.tool(&call.tool)?;
        record.classify(tool.name, tool.family);
        let runtime = self.locate(agent, &call.caller, &call.place)?;
        runtime.place(record, call.cwd.as_deref());
        if call.live_output.is_some() && !call.can_stream() {
            return Err(Refusal::CannotStream(tool.name.into()));
        }
        *is_read = tool.access == Access::Read;
        if !*is_read {
            *span = runtime.change_span();
        }
        let arguments = tool.parse(&mut record.params)?;
        record.path = runtime.named_file(record);
        let verdict = agent.policy().decide(tool.family, tool.access);
        Ok(Resolved { access: tool.access, arguments, runtime, verdict })
    }

    /// For a frontend that could not make a call of a request.
    pub async fn record_refusal(&self, call: Call, why: &str) {
        let mut pending = self.pending_call(call.id, &call.caller, &call.tool, call.params);
        let _ = self.assign_agent(&call.caller, &mut pending.record);
        pending.refuse(why).await;
    }

    /// Runs nothing, asks nobody and records nothing.
    pub fn explain(&self, call: Call) -> Result<Explanation, Refusal> {
        let mut record = self.pending_call(call.id, &call.caller, &call.tool, Value::Null).record;
        let agent = self.assign_agent(&call.caller, &mut record)?;
        let runtime = self.locate(agent, &call.caller, &call.place)?;
        runtime.place(&mut record, call.cwd.as_deref());
        let amend = |family: &str, verdict| {
            let scope = if tools::find(family).is_some() {
                EffectScope::Inside
            } else {
                EffectScope::Outside
            };
            let record = CallRecord { family: family.into(), scope, ..record.clone() };
            PendingCall::new(&self.admission, record).amend(verdict)
        };
        let find = |name: &str| agent.tool(name);
        Explanation::of_call(
            agent,
            &runtime,
            record.cwd.clone(),
            (&call.tool, call.params),
            find,
            amend,
        )
    }

    /// Runs a program for the user, or a shell if `argv` is empty. Once the program has started, `relay`
    /// gets its stdio. The program is killed if `relay` returns before the program's exit.
    pub async fn run<T>(
        &self,
        argv: Vec<OsString>,
        terminal: Option<Terminal>,
        relay: impl AsyncFnOnce(Input, &mut Outputs, Controller) -> T,
    ) -> Result<T, ToolError> {
        let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
        let (pending, runtime, verdict) =
            self.users_command(CallId::fresh(), "run", json!({"argv": words}))?;
        let effect = |admitted| async move {
            let (context, launch) = (
                OperationContext::new(&admitted, None),
                Launch { argv, terminal, ..Launch::default() },
            );
            Program::relay(Program::start(runtime, &context, launch).await, relay).await
        };
        pending.execute(verdict, effect).await?
    }

    /// The call for a program that the user runs. The rules for `exec` hold for it.
    pub(in crate::api) fn users_command(
        &self,
        id: CallId,
        tool: &'static str,
        params: Value,
    ) -> Result<(PendingCall, Arc<Runtime>, Verdict), ToolError> {
        let caller = Caller::user();
        let mut pending = self.pending_call(id, &caller, tool, params);
        let agent = self.assign_agent(&caller, &mut pending.record);
        let agent = agent.map_err(|refusal| ToolError::new(refusal.to_string()))?;
        pending.record.classify(tool, "exec");
        agent.runtime().place(&mut pending.record, None);
        pending.span = agent.runtime().change_span();
        Ok((pending, agent.runtime(), agent.policy().decide("exec", Access::Execute)))
    }
}

/// What a read returned is still in the files, and the log is no place for a second copy.
fn ending(outcome: &Result<Reply, ToolError>, access: Access) -> Ending {
    let (exit_code, output) = match outcome {
        Ok(Reply::Command { plain_text_response, streamed, exit_code }) => {
            (Some(*exit_code), Some(format!("{streamed}{plain_text_response}")))
        }
        Ok(Reply::Process { plain_text_response, exit_code, .. }) => {
            (*exit_code, Some(plain_text_response.clone()))
        }
        Ok(reply) if access != Access::Read => (None, Some(json!(reply).to_string())),
        _ => (None, None),
    };
    Ending { exit_code, output, ..Ending::of(outcome) }
}
