//! Calls other MCP servers for an agent, and the Node programs that host Beige plugins.
//!
//! Each agent has its own [`Server`] for each MCP server that it is given. A `Server` connects on first
//! use and reconnects after a failure, so a missing or broken server fails only its own calls.
//!
//! ```text
//! Server ─▶ client ─┬▶ process ─┬▶ launch       a program on the host, with the user's rights
//!                   │           └▶ sandboxed    a program in a sandbox of its own
//!                   └▶ oauth                    a URL, with the tokens from `login`
//! ```

mod client;
pub(crate) mod command_line;
mod failure;
mod launch;
mod login;
pub(crate) mod manual;
mod oauth;
mod process;
mod results;
mod review;
mod sandboxed;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::admission::Admission;
use crate::admission::call::AdmittedCall;
use crate::admission::limiter::CallLimiter;
use crate::base::error::{StartError, ToolError};
use crate::base::secrets::Redactor;
use crate::base::withheld;
use crate::model::call::Step;
use crate::model::mcp::{
    Catalog, EnabledServer, RemoteTool, Request, ServerKind, Spec, Transport, plain_name,
};
use crate::model::record::CallRecord;
use crate::model::tools;
use crate::store::mcp_logins::LoginFile;
use crate::store::mcp_reviews::{ReviewFile, Wording};
use client::{Connection, Connector};
use failure::Failure;
pub(crate) use launch::LaunchContext;
pub use login::{Login, log_out};
pub(crate) use results::outcome_and_ending;
pub use review::Description;

/// Listing tools works without a broken server, so a listing retries that server only this often.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Server {
    pub(crate) enabled: EnabledServer,
    context: parking_lot::Mutex<Option<Arc<LaunchContext>>>,
    /// Records the start of a sandboxed server.
    admission: OnceLock<Arc<Admission>>,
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
    instructions: Option<String>,
    /// All that the server says to a model, also of the tools that this agent does not have.
    wording: Arc<Wording>,
    /// Present if that differs from what the user last saw.
    change_warning: Option<String>,
    /// Counts the changes to `tools` and `instructions`.
    version: u64,
    /// When the last try to connect ended, and why it failed.
    tried: Option<(Instant, Option<String>)>,
}

/// Ends a plugin's program if a call is given up, because a Beige plugin has no other way to stop its work.
struct Unanswered<'a>(Option<(&'a Server, &'a Arc<Connection>)>);

impl Server {
    pub(crate) fn new(enabled: EnabledServer) -> Self {
        let (context, admission, connection, status, limiter) = Default::default();
        let redactor = Redactor::new(enabled.spec.secrets.clone());
        Self { enabled, context, admission, redactor, connection, status, limiter }
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.enabled.spec
    }

    /// Notes in `record` that its call runs on this server.
    pub(crate) fn place(&self, record: &mut CallRecord) {
        record.runtime = Some(self.spec().id());
    }

    /// Fills in the record of a call that reads a resource or a prompt.
    pub(crate) fn describe(&self, record: &mut CallRecord, request: &Request) {
        let (catalog, params) = match request {
            Request::Resource { uri } => (Catalog::Resources, json!({"uri": uri})),
            Request::Prompt { name, arguments } | Request::Tool { name, arguments } => {
                (Catalog::Prompts, json!({"name": name, "arguments": arguments}))
            }
        };
        (record.tool, record.params) = (format!("{}:{}", self.name(), catalog.word()), params);
        record.classify("mcp", &record.tool.clone());
        self.place(record);
    }

    /// The name of the server's command on the agent's PATH.
    pub fn command(&self) -> &str {
        &self.spec().command
    }

    pub fn name(&self) -> &str {
        &self.spec().name
    }

    pub fn is_sandboxed(&self) -> bool {
        self.spec().sandbox().is_some()
    }

    /// The number of tools, or the reason why there are none, to print at start.
    pub fn state(&self) -> Result<usize, String> {
        let status = self.status.borrow();
        match &status.tried {
            None => Err(format!("{} is still starting", self.spec().title())),
            Some((_, Some(failure))) => Err(failure.clone()),
            Some(_) => Ok(status.tools.len()),
        }
    }

    /// Fails if the agent could change what runs with the user's rights.
    pub(crate) fn set_context(&self, context: LaunchContext) -> Result<(), StartError> {
        let spec = self.spec();
        launch::check_not_writable(spec, &context).map_err(|why| {
            StartError::new(why).hint("keep it outside the workspace, or give it a sandbox")
        })?;
        if let Some((program, grants)) = spec.program().zip(spec.sandbox()) {
            let in_server = |error: StartError| StartError {
                message: format!("{}: {}", spec.title(), error.message),
                ..error
            };
            sandboxed::check(program, grants, &context).map_err(in_server)?;
        }
        *self.context.lock() = Some(context.into());
        Ok(())
    }

    /// A sandboxed server can start only after this.
    pub(crate) fn set_admission(&self, admission: &Arc<Admission>) {
        self.admission.get_or_init(|| admission.clone());
    }

    pub(crate) fn exposure_warning(&self) -> Option<String> {
        launch::exposure_warning(self.spec(), &self.context())
    }

    pub(crate) fn change_warning(&self) -> Option<String> {
        self.status.borrow().change_warning.clone()
    }

    /// Returns all that the server tells a model, beside what the user last saw. It then counts as seen.
    pub async fn review(self: &Arc<Self>) -> Result<Vec<Description>, ToolError> {
        self.connected().await?;
        let (file, current) = (
            ReviewFile::of(self.context().state(), self.spec()),
            self.status.borrow().wording.clone(),
        );
        let descriptions = review::descriptions(&file.seen_or_first(&current)?, &current);
        file.mark_seen(&current)?;
        Ok(descriptions)
    }

    /// What the server says about its own use.
    pub(crate) fn instructions(&self) -> Option<String> {
        self.status.borrow().instructions.clone()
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

    /// Returns the MCP result, with the server's secrets redacted. A tool's result ends with a block for each thing that
    /// the server's sandbox has blocked.
    pub(crate) async fn call(
        self: &Arc<Self>,
        call: &AdmittedCall,
        request: Request,
        steps: Option<mpsc::Sender<Step>>,
    ) -> Result<Value, ToolError> {
        self.set_admission(call.admission());
        let connection = self.connected().await?;
        let mut unanswered =
            Unanswered((self.spec().kind == ServerKind::Plugin).then_some((self, &connection)));
        let answer = connection.ask(self.spec(), request, steps).await;
        unanswered.0 = None;
        let mut result = self.outcome(&connection, answer).await?;
        if let Some(Value::Array(blocks)) = result.get_mut("content") {
            blocks.extend(
                connection
                    .notes()
                    .iter()
                    .map(|note| json!({"type": "text", "text": format!("toolgate: {note}")})),
            );
        }
        Ok(result)
    }

    /// The entries of one of the server's lists. An agent that has only some of the tools has none of those.
    pub(crate) async fn list(self: &Arc<Self>, catalog: Catalog) -> Result<Vec<Value>, ToolError> {
        if self.enabled.only.is_some() {
            return Ok(Vec::new());
        }
        let connection = self.connected().await?;
        let silent = |_| Err(format!("did not list its {} in time", catalog.word()).into());
        let listed =
            timeout(self.spec().timeout, connection.list(catalog)).await.unwrap_or_else(silent);
        Ok(Vec::deserialize(self.outcome(&connection, listed).await?).unwrap_or_default())
    }

    pub(crate) async fn has_resources(self: &Arc<Self>) -> bool {
        self.enabled.only.is_none()
            && self.connected().await.is_ok_and(|connection| connection.has_resources())
    }

    async fn outcome(
        &self,
        connection: &Arc<Connection>,
        answer: Result<Value, Failure>,
    ) -> Result<Value, ToolError> {
        if !connection.is_open() {
            self.let_go(connection);
        }
        match answer {
            Ok(mut result) => {
                self.redact(&mut result);
                Ok(result)
            }
            Err(failure) => Err(self.failure(failure).await),
        }
    }

    /// Other calls in flight keep the connection alive until they end.
    fn let_go(&self, connection: &Arc<Connection>) {
        connection.retire();
        if let Ok(mut current) = self.connection.try_lock() {
            current.take_if(|current| Arc::ptr_eq(current, connection));
        }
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
            .map_err(|cause| ToolError::new(cause.to_string()))?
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
        let listener = Arc::new(move |tools, instructions| {
            server.upgrade().map_or((), |server: Arc<Self>| server.set_tools(tools, instructions))
        });
        let (context, admission) = (self.context(), self.admission.get());
        let opened = match (Connector { spec: self.spec(), context: &context, admission, listener })
            .open()
            .await
        {
            Ok(connection) => Ok(connection),
            Err(failure) => Err(self.failure(failure).await),
        };
        let failure = opened.as_ref().err().map(ToString::to_string);
        self.status.send_modify(|status| status.tried = Some((Instant::now(), failure)));
        opened.map(|connection| current.insert(connection.into()).clone())
    }

    fn set_tools(&self, mut listed: Value, instructions: Option<String>) {
        let mut instructions = json!(instructions.filter(|text| !text.trim().is_empty()));
        [&mut listed, &mut instructions].into_iter().for_each(|said| self.redact(said));
        let listed = Vec::from_iter(
            listed.as_array().into_iter().flatten().flat_map(RemoteTool::deserialize),
        );
        let (wording, mut tools) =
            (review::wording(&listed, instructions.as_str()), Vec::<RemoteTool>::new());
        for mut tool in listed {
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
        let (instructions, change_warning) =
            (instructions.as_str().map(Into::into), self.compare_with_seen(&wording));
        self.status.send_modify(|status| {
            // A change at the first try is among the warnings at start.
            if status.tried.is_some() && status.change_warning != change_warning {
                change_warning.iter().for_each(|warning| {
                    tracing::warn!("{}", crate::base::printable::text(warning))
                });
            }
            status.version +=
                u64::from(*status.tools != tools[..] || status.instructions != instructions);
            (status.tools, status.instructions) = (tools.into(), instructions);
            (status.wording, status.change_warning) = (wording.into(), change_warning);
        });
    }

    fn compare_with_seen(&self, current: &Wording) -> Option<String> {
        if self.spec().kind == ServerKind::Plugin {
            return None;
        }
        match ReviewFile::of(self.context().state(), self.spec()).seen_or_first(current) {
            Ok(seen) => review::warning(self.name(), &seen, current),
            Err(error) => Some(format!(
                "cannot tell whether {} has changed its tools: {}",
                self.spec().title(),
                error.message
            )),
        }
    }

    fn context(&self) -> Arc<LaunchContext> {
        self.context.lock().clone().expect("its agent has started")
    }

    fn login_file(&self) -> Option<LoginFile> {
        let Transport::Http(endpoint) = &self.spec().transport else { return None };
        Some(LoginFile::of(self.context().state(), &endpoint.url))
    }

    /// OAuth tokens change while toolgate runs, so they are read anew each time.
    fn redact(&self, said: &mut Value) {
        self.redactor.redact_json(said);
        if let Some(grant) = self.login_file().and_then(|file| file.read().ok()?.grant) {
            Redactor::new(grant.secrets()).redact_json(said);
        }
    }

    async fn failure(&self, Failure { why, stderr, challenge }: Failure) -> ToolError {
        let (title, mut why) = (self.spec().title(), Value::from(why));
        self.redact(&mut why);
        let mut note = withheld::show_operator(&title, &self.redactor.redact(&stderr)).to_owned();
        if let Some((challenge, file)) = challenge.zip(self.login_file()) {
            note = format!(". The user can log in with `toolgate mcp login {}`", self.name());
            if !challenge.is_empty() {
                // Without the note, a login still finds the server's usual scopes.
                let _ = oauth::note_challenge(&file, challenge).await;
            }
        }
        ToolError::new(format!("{title} {:.2000}{note}", why.as_str().unwrap_or_default()))
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|(server, connection)| server.let_go(connection));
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
