//! The one path that every call takes: resolve, decide, record, run, record the outcome.

use std::ffi::OsString;
use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_protocol::call::Terminal;

use crate::admission::Ending;
use crate::agent::Agent;
use crate::approval_mode::Extent;
use crate::call::{Call, Caller, Place, Refusal, Reply, Running, ToolError};
use crate::call_id::CallId;
use crate::commands::Origin;
use crate::explanation::Explanation;
use crate::gateway::Gateway;
use crate::intent::Intent;
use crate::program::{Launch, Program};
use crate::runtime::{Runtime, Setting};
use crate::tools::{self, Access, Context};

impl Gateway {
    pub async fn call(&self, call: Call) -> Result<Running, Refusal> {
        let Call {
            id,
            caller,
            tool,
            params,
            place,
            cwd,
            wants_bytes,
            wants_images,
            steps,
            questions,
            live_output,
        } = call;
        let mut intent = Intent { questions, ..self.intent(id, &caller, &tool, params) };
        if let Ok(agent) = self.agent(&caller)
            && let Some(found) = agent.mcp_tool(&tool).await
        {
            let streams = live_output.map_or(Ok(()), |_| Err(Refusal::CannotStream(tool)));
            self.unless_refused(&intent, streams).await?;
            return self.call_mcp(agent, intent, found, steps).await;
        }
        let prepare = || {
            let agent = intent.reach_agent(self.agent(&caller)?);
            let tool = agent.tool(&tool)?;
            intent.name(tool.name, tool.family);
            let runtime = self.locate(agent, &caller, &place)?;
            intent.place(&runtime, cwd.as_deref());
            if live_output.is_some() && tool.family != "exec" {
                return Err(Refusal::CannotStream(tool.name.into()));
            }
            let origin =
                (tool.access == Access::Execute).then(|| self.origin(&mut intent, &runtime));
            let window = (tool.access != Access::Read)
                .then(|| intent.track(&runtime, &self.admission))
                .flatten();
            let context = Context {
                runtime: runtime.clone(),
                setting: Setting { cwd, window },
                origin,
                wants_bytes,
                wants_images,
                live_output,
            };
            let running = tool.prepare(&mut intent.params, context)?;
            intent.find_path(&runtime);
            Ok((tool.access, agent.policy.decide(tool.family, tool.access), runtime, running))
        };
        let prepared = { prepare }();
        let (access, verdict, runtime, running) = self.unless_refused(&intent, prepared).await?;
        let mut seat = self.reserve(&runtime.seats, &intent, &verdict).await?;

        let admission = self.admission.clone();
        Ok(Box::pin(async move {
            let ticket = seat.occupy(admission.admit(intent, verdict).await?).await?;
            let outcome = running.await;
            ticket.finish(ending(&outcome, access)).await;
            outcome
        }))
    }

    /// For a door that could not make a call of a request.
    pub async fn record_refusal(&self, call: Call, why: &str) {
        let mut intent = self.intent(call.id, &call.caller, &call.tool, call.params);
        self.agent(&call.caller).ok().map(|agent| intent.reach_agent(agent));
        self.admission.refuse(&intent, &why).await;
    }

    /// Runs nothing, asks nobody and records nothing.
    pub fn explain(&self, call: Call) -> Result<Explanation, Refusal> {
        let agent = self.agent(&call.caller)?;
        let runtime = self.locate(agent, &call.caller, &call.place)?;
        let mut intent = self.intent(call.id, &call.caller, &call.tool, Value::Null);
        intent.reach_agent(agent);
        intent.place(&runtime, call.cwd.as_deref());
        let settle = |family: &str, verdict| {
            let extent =
                if tools::find(family).is_some() { Extent::Inside } else { Extent::Outside };
            self.admission
                .settle(&Intent { family: family.into(), extent, ..intent.clone() }, verdict)
        };
        Explanation::of_call(
            agent,
            &runtime,
            intent.cwd.clone(),
            (&call.tool, call.params),
            |name| agent.tool(name),
            settle,
        )
    }

    /// Starts a program for the user, with its own stdio. With no `argv`, it is a shell.
    pub async fn run(
        &self,
        argv: Vec<OsString>,
        terminal: Option<Terminal>,
    ) -> Result<Program, ToolError> {
        let (caller, words) = (Caller::user(), argv.iter().map(|word| word.to_string_lossy()));
        let agent = self.agent(&caller).map_err(|refusal| ToolError::new(refusal.to_string()))?;
        let params = json!({"argv": words.collect::<Vec<_>>()});
        let mut intent = self.intent(CallId::fresh(), &caller, "run", params);
        intent.reach_agent(agent);
        intent.name("run", "exec");
        intent.place(&agent.runtime, None);
        let verdict = agent.policy.decide("exec", Access::Execute);
        let origin = self.origin(&mut intent, &agent.runtime);
        let setting = Setting { cwd: None, window: intent.track(&agent.runtime, &self.admission) };
        let ticket = self.admission.admit(intent, verdict).await?;
        Program::start(
            agent.runtime.clone(),
            Launch { argv, setting, terminal, bare: None },
            origin,
            Some(ticket),
        )
        .await
    }

    pub(crate) fn intent(&self, id: CallId, caller: &Caller, tool: &str, params: Value) -> Intent {
        Intent::new(id, caller, self.workspace.clone(), tool, params)
    }

    fn origin(&self, intent: &mut Intent, runtime: &Arc<Runtime>) -> Origin {
        Origin {
            intent: intent.without_params(),
            admission: self.admission.clone(),
            runtime: Arc::downgrade(runtime),
        }
    }

    pub(crate) async fn unless_refused<T>(
        &self,
        intent: &Intent,
        prepared: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Err(refusal) = &prepared {
            self.admission.refuse(intent, refusal).await;
        }
        prepared
    }

    pub(crate) fn locate(
        &self,
        agent: &Agent,
        caller: &Caller,
        place: &Place,
    ) -> Result<Arc<Runtime>, Refusal> {
        match place {
            Place::Default => Ok(agent.runtime.clone()),
            Place::Attached(spec) => agent.attach(spec),
            Place::Sandbox(id) => self.sandboxes.get(&caller.owner(agent), id),
        }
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
