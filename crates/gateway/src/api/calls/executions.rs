//! The calls that run a program's command in a separate sandbox.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;

use super::sandboxes::{SandboxCall, not_granted};
use crate::api::gateway::Gateway;
use crate::api::sandboxes::Sandbox;
use crate::base::error::ToolError;
use crate::model::call::{Caller, Refusal};
use crate::model::policy::{Decision, Verdict};
use crate::model::record::Ending;
use crate::model::tools::Access;
use crate::services::executions::{ExecRequest, Execution, Stdin};

/// A client's hold on a command. Dropping it kills a command that is not in the background, and forgets its output.
pub struct Attachment {
    pub execution: Arc<Execution>,
    /// Present while the command ends with this attachment.
    owning: Option<Arc<Sandbox>>,
}

impl Gateway {
    /// Returns once the command is allowed to run. The rules for `exec` hold for it.
    pub fn exec<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        request: ExecRequest,
        stdin: Stdin,
    ) -> BoxFuture<'a, Result<Attachment, Refusal>> {
        Box::pin(async move {
            let SandboxCall { mut pending, owner, sandbox } =
                self.sandbox_call(caller, "sandbox_exec", id, request.logged()).await?;
            let runtime = sandbox.runtime.clone();
            pending.record.classify("sandbox_exec", "exec");
            runtime.place(&mut pending.record, request.cwd.as_deref());
            pending.span = runtime.change_span();
            let verdict = owner.agent.policy().decide("exec", Access::Execute);
            if verdict.decision == Decision::Ask {
                pending.record.params = request.for_approval();
            }
            let has_tool = owner.agent.tools.iter().any(|tool| tool.family == "exec");
            let no_tool = || {
                Refusal::NotGranted(
                    "this agent runs no commands; start toolgate with --tools all, or --tools exec"
                        .into(),
                )
            };
            pending.unless_refused(has_tool.then_some(()).ok_or_else(no_tool)).await?;
            pending.limit_by(runtime.limiter(), &verdict).await?;
            let added = sandbox.executions.add(
                pending.record.id,
                &request,
                self.admission.lease.path.clone(),
            );
            let (execution, is_background) =
                (pending.unless_refused(added).await?, request.is_background);

            let mut attachment = Attachment { execution: execution.clone(), owning: Some(sandbox) };
            tokio::spawn(async move {
                let withdrawn = async {
                    execution.killed().await;
                    Err(ToolError::new("the command was killed before it was approved"))
                };
                let (execution, runtime) = (&execution, &runtime);
                let effect = |admitted| async move {
                    execution.run(runtime, &admitted, request, stdin).await
                };
                execution
                    .finish(pending.execute_unless(withdrawn, verdict, effect).await.flatten());
            });
            attachment.execution.admitted().await.map_err(not_granted)?;
            attachment.owning.take_if(|_| is_background);
            Ok(attachment)
        })
    }

    pub fn attach<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        execution: &'a str,
    ) -> BoxFuture<'a, Result<Attachment, Refusal>> {
        Box::pin(async move {
            let sandbox = self.sandboxes.open(&self.owner(caller)?, id).await?;
            Ok(Attachment { execution: sandbox.executions.find(execution)?, owning: None })
        })
    }

    /// Returns once the command has ended. Its output can still be read.
    pub fn kill<'a>(
        &'a self,
        caller: &'a Caller,
        id: &'a str,
        execution: &'a str,
    ) -> BoxFuture<'a, Result<(), Refusal>> {
        Box::pin(async move {
            let params = json!({"id": id, "exec": execution});
            let SandboxCall { pending, sandbox, .. } =
                self.sandbox_call(caller, "kill_exec", id, params).await?;
            let execution = pending.unless_refused(sandbox.executions.find(execution)).await?;
            let effect = |_| async move {
                execution.kill();
                execution.ended().await;
                Ending::paired_with(Ok(()))
            };
            pending.execute(Verdict::by_default(), effect).await.map_err(not_granted)?
        })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Some(sandbox) = &self.owning {
            self.execution.kill();
            sandbox.executions.forget(self.execution.id);
        }
    }
}
