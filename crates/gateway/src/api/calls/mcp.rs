//! Calls of an MCP server's tools. They take the same path as any other call, but run outside the runtime.

use std::sync::Arc;

use crate::admission::call::PendingCall;
use crate::api::gateway::Gateway;
use crate::base::budget::COPIES;
use crate::base::error::ToolError;
use crate::base::json;
use crate::model::call::{Call, Refusal, Reply, Running};
use crate::model::mcp::{RemoteTool, Request};
use crate::model::tools::{self, Access};
use crate::services::mcp::{self, Server};

impl Gateway {
    /// `found` is the tool, or why its server is down.
    pub(super) async fn call_mcp(
        &self,
        call: Call,
        mut pending: PendingCall,
        found: Result<(Arc<Server>, RemoteTool), ToolError>,
    ) -> Result<Running, Refusal> {
        if call.live_output.is_some() {
            return pending.unless_refused(Err(Refusal::CannotStream(call.tool))).await;
        }
        let agent = self.assign_agent(&call.caller, &mut pending.record)?;
        pending.record.classify("mcp", &call.tool);
        let (server, tool) = match found {
            Ok(found) => found,
            Err(down) => {
                pending.refuse(&down.to_string()).await;
                return Ok(Box::pin(async { Err(down) }));
            }
        };
        let checked = tools::as_object(&mut pending.record.params)
            .map_err(|problem| Refusal::InvalidArguments { tool: tool.full_name.clone(), problem });
        let parsed_size = pending.unless_refused(checked).await?.parsed_size();
        // The values are parsed already, so a wait would hold memory that the budget does not cover.
        let reserved = call.memory.try_grow(parsed_size);
        pending.unless_refused(reserved.map_err(|full| Refusal::TooMany(full.to_string()))).await?;
        server.place(&mut pending.record);
        let verdict = agent.policy().decide_mcp(server.name(), &tool);
        pending.limit_by(&server.limiter, &verdict).await?;

        // A server on this machine may well write the workspace, though not from inside the runtime.
        let runtime = agent.runtime();
        if server.spec().is_local()
            && tool.access() != Access::Read
            && runtime.host_access().workspace.is_some()
        {
            pending.span = runtime.change_span();
        }
        let arguments = pending.record.params.clone();
        let effect = move |admitted| async move {
            let calling = server.call(
                &admitted,
                Request::Tool { name: tool.name.clone(), arguments },
                call.steps,
            );
            mcp::outcome_and_ending(
                tool.access(),
                runtime.watching(&admitted, calling).await.flatten(),
            )
        };
        Ok(Box::pin(async move {
            let (plain_text_response, result) = pending.execute(verdict, effect).await??;
            // The result has arrived already, so it can only be counted, and not held back.
            call.memory.resize(COPIES * json::size_of(&result));
            Ok(Reply::Mcp { plain_text_response, result })
        }))
    }
}
