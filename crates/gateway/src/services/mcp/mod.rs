//! Calls other MCP servers for an agent. They run outside every runtime, with the user's rights.
//!
//! Each agent has its own [`Server`] for each MCP server that it is given. A `Server` connects on first
//! use and reconnects after a failure, so a missing or broken server fails only its own calls.

mod client;
pub(crate) mod command_line;
mod launch;
pub(crate) mod manual;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::admission::call::AdmittedCall;
use crate::admission::limiter::CallLimiter;
use crate::base::error::{StartError, ToolError};
use crate::base::secrets::Redactor;
use crate::base::withheld;
use crate::model::call::Step;
use crate::model::mcp::{EnabledServer, RemoteTool, Spec, plain_name};
use crate::model::record::{CallRecord, Ending};
use crate::model::tools::{self, Access};
use client::{Connection, Failure};
pub(crate) use launch::LaunchContext;

/// Listing tools works without a broken server, so a listing retries that server only this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Server {
    pub(crate) enabled: EnabledServer,
    context: parking_lot::Mutex<Option<Arc<LaunchContext>>>,
    /// Removes the server's secrets from its answers.
    redactor: Redactor,
    /// Locked while a connection is being made.
    connection: Mutex<Option<Arc<Connection>>>,
    status: watch::Sender<Status>,
    pub(crate) limiter: CallLimiter,
}

#[derive(Clone, Default)]
struct Status {
    /// The tools that the server last listed, even if it has failed since.
    tools: Arc<[RemoteTool]>,
    /// Counts the changes to `tools`.
    version: u64,
    /// When the last try to connect ended, and why it failed.
    tried: Option<(Instant, Option<String>)>,
}

impl Server {
    pub(crate) fn new(enabled: EnabledServer) -> Self {
        let (context, connection, status, limiter) = Default::default();
        let redactor = Redactor::new(enabled.spec.secrets.clone());
        Self { enabled, context, redactor, connection, status, limiter }
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.enabled.spec
    }

    /// Notes in `record` that its call runs on this server.
    pub(crate) fn place(&self, record: &mut CallRecord) {
        record.runtime = Some(format!("mcp:{}", self.name()));
    }

    /// The name of the server's command on the agent's PATH.
    pub fn command(&self) -> &str {
        &self.spec().command
    }

    pub fn name(&self) -> &str {
        &self.spec().name
    }

    /// The number of tools, or the reason why there are none, to print at start.
    pub fn state(&self) -> Result<usize, String> {
        let status = self.status.borrow();
        match &status.tried {
            None => Err(format!("the MCP server {} is still starting", self.name())),
            Some((_, Some(failure))) => Err(failure.clone()),
            Some(_) => Ok(status.tools.len()),
        }
    }

    /// Fails if the agent could change what runs.
    pub(crate) fn set_context(&self, context: LaunchContext) -> Result<(), StartError> {
        launch::check_not_writable(self.spec(), &context)
            .map_err(|why| StartError::new(why).hint("keep it outside the workspace"))?;
        *self.context.lock() = Some(context.into());
        Ok(())
    }

    pub(crate) fn writable_folder_warning(&self) -> Option<String> {
        launch::writable_folder_warning(self.spec(), self.context.lock().as_ref()?)
    }

    pub(crate) fn tools(&self) -> Arc<[RemoteTool]> {
        self.status.borrow().tools.clone()
    }

    pub(crate) fn version(&self) -> u64 {
        self.status.borrow().version
    }

    /// Whether `name` could be one of its tools.
    pub(crate) fn claims(&self, name: &str) -> bool {
        self.enabled.claims(name)
    }

    /// Completes the next time that the server's tools change.
    pub(crate) fn change(&self) -> impl Future<Output = ()> + use<> {
        let (mut status, known) = (self.status.subscribe(), self.version());
        async move {
            if status.wait_for(|status| status.version != known).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// The server's current tools, after connecting if necessary.
    pub(crate) async fn fresh_tools(self: &Arc<Self>) -> Result<Arc<[RemoteTool]>, ToolError> {
        self.connected().await.map(|_| self.tools())
    }

    /// Returns the MCP result, with the server's secrets redacted.
    pub(crate) async fn call(
        self: &Arc<Self>,
        _: &AdmittedCall,
        tool: &str,
        arguments: Value,
        steps: Option<mpsc::Sender<Step>>,
    ) -> Result<Value, ToolError> {
        let (connection, limit) = (self.connected().await?, self.spec().timeout);
        let mut result = match timeout(limit, connection.call(tool, arguments, steps)).await {
            Ok(answered) => answered.map_err(|why| self.failure(why))?,
            Err(_) => {
                // The server may be stuck, so the next call reconnects. Other calls in flight keep the
                // old connection alive until they end.
                self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
                return Err(self.failure(format!(
                    "gave no answer in {limit:?} (timeout_ms). The call may have taken effect"
                )));
            }
        };
        self.redactor.redact_json(&mut result);
        Ok(result)
    }

    pub(crate) async fn stop(&self) {
        if let Some(connection) =
            self.connection.try_lock().ok().and_then(|mut current| current.take())
        {
            connection.close().await;
        }
    }

    /// Connects in a separate task, so that a slow start is not wasted if its caller gives up.
    async fn connected(self: &Arc<Self>) -> Result<Arc<Connection>, ToolError> {
        if let Some(open) = self
            .connection
            .try_lock()
            .ok()
            .and_then(|current| current.clone())
            .filter(|c| c.is_open())
        {
            return Ok(open);
        }
        tokio::spawn(self.clone().connect())
            .await
            .map_err(|cause| self.failure(cause.to_string()))?
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Connection>, ToolError> {
        let (asked, mut current) = (Instant::now(), self.connection.lock().await);
        if let Some(open) = Option::take(&mut current).filter(|connection| connection.is_open()) {
            return Ok(current.insert(open).clone());
        }
        // Callers that waited during a failed attempt share its error, instead of each trying again.
        if let Some((_, Some(failure))) =
            self.status.borrow().tried.clone().filter(|(ended, _)| *ended > asked)
        {
            return Err(ToolError::new(failure));
        }
        let server = Arc::downgrade(&self);
        let listed = move |tools| {
            server.upgrade().into_iter().for_each(|server: Arc<Self>| server.list(&tools))
        };
        let context = self.context.lock().clone().expect("its agent has started");
        let opened = Connection::open(self.spec(), &context, Arc::new(listed))
            .await
            .map_err(|why| self.failure(why));
        let failure = opened.as_ref().err().map(ToString::to_string);
        self.status.send_modify(|status| status.tried = Some((Instant::now(), failure)));
        opened.map(|connection| current.insert(connection.into()).clone())
    }

    fn list(&self, listed: &Value) {
        let (mut listed, mut tools) = (listed.clone(), Vec::<RemoteTool>::new());
        self.redactor.redact_json(&mut listed);
        for mut tool in listed.as_array().into_iter().flatten().flat_map(RemoteTool::deserialize) {
            tool.full_name = plain_name(&format!("{}_{}", self.name(), tool.name));
            if tools::is_reserved(&tool.full_name)
                || tools.iter().any(|other| other.full_name == tool.full_name)
            {
                tracing::warn!(
                    tool = tool.full_name,
                    "an MCP tool is left out, since its name is taken"
                );
            } else if self.claims(&tool.full_name) {
                tools.push(tool);
            }
        }
        self.status.send_modify(|status| {
            status.version += u64::from(*status.tools != tools[..]);
            status.tools = tools.into();
        });
    }

    fn failure(&self, failure: impl Into<Failure>) -> ToolError {
        let (Failure { why, stderr }, server) =
            (failure.into(), format!("the MCP server {}", self.name()));
        let note = withheld::show_operator(&server, &self.redactor.redact(&stderr));
        ToolError::new(format!("{server} {:.2000}{note}", self.redactor.redact(&why)))
    }
}

/// Reconnects the servers that are down. Waits until `deadline`, but only for servers on their first
/// attempt.
pub(crate) async fn connect_all(servers: &[Arc<Server>], deadline: Instant) {
    let connect = async |server: &Arc<Server>| {
        let mut status = server.status.subscribe();
        let is_due = status
            .borrow()
            .tried
            .as_ref()
            .is_none_or(|(ended, _)| ended.elapsed() > RETRY_INTERVAL);
        if is_due && server.connection.try_lock().is_ok() {
            tokio::spawn(server.clone().connect());
        }
        let _ = timeout_at(deadline, status.wait_for(|status| status.tried.is_some())).await;
    };
    join_all(servers.iter().map(connect)).await;
}

/// Returns a call's text and its whole result, and what the journal should say. As with the built-in tools,
/// the journal does not keep what a read returned.
pub(crate) fn outcome_and_ending(
    tool: &RemoteTool,
    result: Result<Value, ToolError>,
) -> (Result<(String, Value), ToolError>, Ending) {
    let outcome = result.and_then(|result| Ok((text_of(&result).map_err(ToolError::new)?, result)));
    let output = outcome
        .as_ref()
        .ok()
        .filter(|_| tool.access() != Access::Read)
        .map(|(text, _)| text.clone());
    let ending = Ending { output, ..Ending::of(&outcome) };
    (outcome, ending)
}

/// What a model or a script should read of a result. An error if the tool says that it failed.
fn text_of(result: &Value) -> Result<String, String> {
    let word = |value: &Value| value.as_str().map(String::from);
    let text = |block: &Value| {
        let what =
            word(&block["uri"]).or(word(&block["resource"]["uri"])).or(word(&block["mimeType"]));
        let replacement = || {
            format!("[{}: {}]", word(&block["type"]).unwrap_or_default(), what.unwrap_or_default())
        };
        word(&block["text"]).or(word(&block["resource"]["text"])).unwrap_or_else(replacement)
    };
    let blocks: Vec<_> = result["content"].as_array().into_iter().flatten().map(text).collect();
    let text = result
        .get("structuredContent")
        .filter(|_| blocks.is_empty())
        .map_or_else(|| blocks.join("\n"), Value::to_string);
    if result["isError"] == true { Err(text) } else { Ok(text) }
}
