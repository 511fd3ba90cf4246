//! Passes the resources and prompts of an agent's MCP servers on, under the agent's rules.
//!
//! A prompt is renamed `SERVER_PROMPT`, as a tool is. A resource keeps its URI, because a tool's result may link to it.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use serde_json::Value;

use super::agent::Agent;
use super::gateway::Gateway;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::call::Caller;
use crate::model::mcp::{Catalog, Request};
use crate::model::policy::Decision;
use crate::model::tools::Access;
use crate::services::mcp::{self, Server};

impl Agent {
    /// The entries of every server that is up, unless a rule denies them.
    pub fn mcp_catalog(&self, catalog: Catalog) -> BoxFuture<'_, Vec<Value>> {
        Box::pin(async move {
            let servers = self.servers_that_are_up().await.into_iter();
            let allowed = servers.filter(|server| {
                self.policy().decide_catalog(server.name(), catalog).decision != Decision::Deny
            });
            let list = |server: Arc<Server>| async move {
                let mut entries = server.list(catalog).await.unwrap_or_default();
                for entry in entries.iter_mut().filter(|_| catalog == Catalog::Prompts) {
                    entry["name"] =
                        format!("{}_{}", server.name(), entry["name"].as_str().unwrap_or_default())
                            .into();
                }
                entries
            };
            join_all(allowed.map(list)).await.concat()
        })
    }

    async fn servers_that_are_up(&self) -> Vec<Arc<Server>> {
        self.offers().await;
        let is_up = |server: &&Arc<Server>| server.state().is_ok() && server.enabled.only.is_none();
        self.listed_servers().filter(is_up).cloned().collect()
    }

    /// The only server that has resources, or else the one that lists `uri`, or else the one whose template fits it best.
    async fn server_of_resource(&self, uri: &str) -> Option<Arc<Server>> {
        let mut servers = Vec::new();
        for server in self.servers_that_are_up().await {
            servers.extend(server.has_resources().await.then_some(server));
        }
        if servers.len() < 2 {
            return servers.pop();
        }
        let fit = |server: Arc<Server>| async move {
            let (listed, templates) = tokio::join!(
                server.list(Catalog::Resources),
                server.list(Catalog::ResourceTemplates)
            );
            let exact =
                listed.iter().flatten().any(|entry| entry["uri"] == uri).then_some(usize::MAX);
            let starts = templates
                .iter()
                .flatten()
                .filter_map(|entry| entry["uriTemplate"].as_str()?.split('{').next());
            Some((
                exact.or(starts.filter(|start| uri.starts_with(start)).map(str::len).max())?,
                server,
            ))
        };
        let fitting = join_all(servers.into_iter().map(fit)).await.into_iter().flatten();
        fitting.rev().max_by_key(|(fit, _)| *fit).map(|(_, server)| server)
    }
}

impl Gateway {
    /// Returns MCP's result, or `None` if no server has such a resource.
    pub fn read_mcp_resource<'a>(
        &'a self,
        caller: &'a Caller,
        uri: String,
    ) -> BoxFuture<'a, Result<Option<Value>, ToolError>> {
        Box::pin(async move {
            let agent =
                self.agent(caller).map_err(|refusal| ToolError::new(refusal.to_string()))?;
            let Some(server) = agent.server_of_resource(&uri).await else { return Ok(None) };
            self.read_from((agent, caller), &server, Catalog::Resources, Request::Resource { uri })
                .await
                .map(Some)
        })
    }

    /// Returns MCP's result, or `None` if no server could have such a prompt.
    pub fn get_mcp_prompt<'a>(
        &'a self,
        caller: &'a Caller,
        name: String,
        arguments: Value,
    ) -> BoxFuture<'a, Result<Option<Value>, ToolError>> {
        Box::pin(async move {
            let agent =
                self.agent(caller).map_err(|refusal| ToolError::new(refusal.to_string()))?;
            let claiming = agent
                .listed_servers()
                .filter(|server| server.enabled.only.is_none() && server.claims(&name));
            let Some(server) = claiming.max_by_key(|server| server.name().len()) else {
                return Ok(None);
            };
            let request =
                Request::Prompt { name: name[server.name().len() + 1..].into(), arguments };
            self.read_from((agent, caller), server, Catalog::Prompts, request).await.map(Some)
        })
    }

    async fn read_from(
        &self,
        (agent, caller): (&Agent, &Caller),
        server: &Arc<Server>,
        catalog: Catalog,
        request: Request,
    ) -> Result<Value, ToolError> {
        let mut pending = self.pending_call(CallId::fresh(), caller, "", Value::Null);
        (pending.record.agent, pending.record.workspace) =
            (agent.name.clone(), agent.workspace.clone());
        server.describe(&mut pending.record, &request);
        let verdict = agent.policy().decide_catalog(server.name(), catalog);
        pending
            .limit_by(&server.limiter, &verdict)
            .await
            .map_err(|refusal| ToolError::new(refusal.to_string()))?;
        let effect = |admitted| async move {
            mcp::outcome_and_ending(Access::Read, server.call(&admitted, request, None).await)
        };
        Ok(pending.execute(verdict, effect).await??.1)
    }
}
