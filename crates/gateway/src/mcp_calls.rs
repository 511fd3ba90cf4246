//! Calls of an MCP server's tools. They take the same path as any other, but end outside the runtime.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::admission::Ending;
use crate::agent::Agent;
use crate::call::{Refusal, Reply, Running, Step, ToolError};
use crate::gateway::Gateway;
use crate::intent::Intent;
use crate::mcp::{self, RemoteTool, Server};
use crate::tools::{self, Access};

impl Agent {
    /// `None` if no server of its could have such a tool. A server that is down is started first.
    pub(crate) async fn mcp_tool(
        &self,
        name: &str,
    ) -> Option<Result<(Arc<Server>, RemoteTool), ToolError>> {
        if let Some(known) = self.known_mcp_tool(name) {
            return Some(Ok(known));
        }
        let mut failure = None;
        for server in
            self.listed_servers().filter(|server| server.claims(name) && !tools::is_reserved(name))
        {
            failure = server.fresh_tools().await.err().or(failure);
        }
        self.known_mcp_tool(name).map(Ok).or(failure.map(Err))
    }

    pub(crate) fn known_mcp_tool(&self, name: &str) -> Option<(Arc<Server>, RemoteTool)> {
        let find = |server: &Arc<Server>| {
            Some((
                server.clone(),
                server.tools().iter().find(|tool| tool.full_name == name)?.clone(),
            ))
        };
        self.listed_servers().find_map(find)
    }

    pub(crate) fn listed_servers(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.mcp.iter().filter(|server| !server.spec.is_command_only)
    }
}

impl Gateway {
    pub(crate) async fn call_mcp(
        &self,
        agent: &Agent,
        mut intent: Intent,
        found: Result<(Arc<Server>, RemoteTool), ToolError>,
        steps: Option<mpsc::Sender<Step>>,
    ) -> Result<Running, Refusal> {
        intent.reach_agent(agent);
        intent.name("mcp", &intent.tool.clone());
        let (server, tool) = match found {
            Ok(found) => found,
            Err(down) => {
                self.admission.refuse(&intent, &down).await;
                return Ok(Box::pin(async { Err(down) }));
            }
        };
        let checked = tools::as_object(&mut intent.params)
            .map_err(|problem| Refusal::InvalidArguments { tool: tool.full_name.clone(), problem });
        self.unless_refused(&intent, checked).await?;
        intent.runtime = Some(format!("mcp:{}", server.name()));
        let (verdict, arguments) =
            (agent.policy.decide_mcp(server.name(), &tool), intent.params.clone());
        // It may well write the workspace, though not from inside.
        let may_write_here = server.spec.is_local()
            && tool.access() != Access::Read
            && agent.runtime.shares_workspace();
        let window =
            may_write_here.then(|| intent.track(&agent.runtime, &self.admission)).flatten();

        let (admission, runtime) = (self.admission.clone(), agent.runtime.clone());
        Ok(Box::pin(async move {
            let ticket = admission.admit(intent, verdict).await?;
            let result =
                runtime.watching(window, server.call(&tool.name, arguments, steps)).await.flatten();
            let outcome = result
                .and_then(|result| Ok((mcp::text_of(&result).map_err(ToolError::new)?, result)));
            let output = outcome
                .as_ref()
                .ok()
                .filter(|_| tool.access() != Access::Read)
                .map(|(text, _)| text.clone());
            ticket.finish(Ending { output, ..Ending::of(&outcome) }).await;
            outcome.map(|(plain_text_response, result)| Reply::Mcp { plain_text_response, result })
        }))
    }
}
