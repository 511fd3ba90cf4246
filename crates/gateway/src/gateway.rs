//! The one path that every call takes: resolve, decide, run.

use std::ffi::OsString;
use std::sync::Arc;

use toolgate_protocol::call::Terminal;
use toolgate_protocol::plan::Restriction;

use crate::call::{Call, Refusal, Running, ToolError};
use crate::error::StartError;
use crate::program::Program;
use crate::reach::Reach;
use crate::runtime::Runtime;
use crate::settings::Settings;
use crate::tools::{self, Access, Context, Tool};

pub struct Gateway {
    tools: Vec<&'static Tool>,
    runtime: Arc<Runtime>,
}

impl Gateway {
    /// Returns once the runtime is up and confined as asked.
    pub async fn start(settings: &Settings) -> Result<Self, StartError> {
        let tools = tools::select(&settings.tools)?;
        Ok(Self { tools, runtime: Arc::new(Runtime::start(settings).await?) })
    }

    pub fn tools(&self) -> &[&'static Tool] {
        &self.tools
    }

    pub fn reach(&self) -> Reach {
        self.runtime.reach()
    }

    pub fn call(&self, call: Call) -> Result<Running, Refusal> {
        let Call { tool, params, cwd, wants_bytes, live_output, .. } = call;
        let tool = self.resolve(tool)?;
        if live_output.is_some() && tool.access != Access::Execute {
            return Err(Refusal::CannotStream(tool.name));
        }
        let context = Context { runtime: self.runtime.clone(), cwd, wants_bytes, live_output };
        let running = tool.prepare(params, context)?;
        Ok(match self.decide(tool.name, tool.access) {
            Ok(()) => running,
            Err(denial) => Box::pin(async { Err(denial) }),
        })
    }

    /// Starts a program for the user, with its own stdio. With no `argv`, it is a shell.
    pub async fn run(
        &self,
        argv: Vec<OsString>,
        terminal: Option<Terminal>,
    ) -> Result<Program, ToolError> {
        self.decide("toolgate run", Access::Execute)?;
        Program::start(self.runtime.clone(), argv, terminal).await
    }

    /// Ends the runtime and all its processes. Calls in flight fail, and so do later ones.
    pub async fn shut_down(&self) {
        self.runtime.shut_down().await;
    }

    /// For a process that is about to exit: ends every command, and leaves the worker to follow.
    pub async fn abandon(self) {
        self.runtime.abandon().await;
    }

    fn resolve(&self, name: String) -> Result<&'static Tool, Refusal> {
        let found = self.tools.iter().copied().find(|tool| tool.name == name);
        found.ok_or_else(|| Refusal::UnknownTool {
            name: format!("{name:.100}"),
            enabled: tools::names(self.tools.iter().copied()),
        })
    }

    /// The kernel would refuse these too; this says why.
    fn decide(&self, what: &str, access: Access) -> Result<(), ToolError> {
        let flag = match (access, self.runtime.plan().restriction) {
            (Access::Read, _) | (_, Restriction::None) => return Ok(()),
            (_, Restriction::ReadOnly) => "--read-only",
            (_, Restriction::ConfinedReads) => "--confine-reads",
        };
        Err(ToolError::new(format!(
            "{what} is denied: toolgate is read-only ({flag}), so nothing can be written and no \
             command can run"
        )))
    }
}
