//! Calls of an MCP server's tools. They take the same path as any other, but end outside the runtime.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc;

use crate::admission::{Admission, Ending, Ticket};
use crate::agent::Agent;
use crate::call::{Refusal, Reply, Running, Step, ToolError};
use crate::gateway::Gateway;
use crate::intent::Intent;
use crate::mcp::{self, RemoteTool, Server};
use crate::policy::Verdict;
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
        let verdict = agent.policy.decide_mcp(server.name(), &tool);
        let mut seat = self.reserve(&server.seats, &intent, &verdict).await?;
        // It may well write the workspace, though not from inside.
        let may_write_here = server.spec.is_local()
            && tool.access() != Access::Read
            && agent.runtime.shares_workspace();
        let window =
            may_write_here.then(|| intent.track(&agent.runtime, &self.admission)).flatten();

        let (admission, runtime) = (self.admission.clone(), agent.runtime.clone());
        Ok(Box::pin(async move {
            let (ticket, arguments) = server.admit(&admission, intent, verdict).await?;
            let ticket = seat.occupy(ticket).await?;
            let result =
                runtime.watching(window, server.call(&tool.name, arguments, steps)).await.flatten();
            let plain_text_response =
                tool.conclude(ticket, &result).await.map_err(ToolError::new)?;
            Ok(Reply::Mcp { plain_text_response, result: result? })
        }))
    }
}

impl Server {
    /// Returns the call's arguments too.
    pub(crate) async fn admit(
        &self,
        admission: &Arc<Admission>,
        mut intent: Intent,
        verdict: Verdict,
    ) -> Result<(Ticket, Value), ToolError> {
        intent.runtime = Some(format!("mcp:{}", self.name()));
        let arguments = intent.params.clone();
        Ok((admission.admit(intent, verdict).await?, arguments))
    }
}

impl RemoteTool {
    /// Records how a call ended, and returns its text. As with our own tools, what a read returned is not kept.
    pub(crate) async fn conclude(
        &self,
        ticket: Ticket,
        result: &Result<Value, ToolError>,
    ) -> Result<String, String> {
        let text = result.as_ref().map_err(ToString::to_string).and_then(mcp::text_of);
        let output = text.clone().ok().filter(|_| self.access() != Access::Read);
        ticket.finish(Ending { output, ..Ending::of(&text) }).await;
        text
    }
}
