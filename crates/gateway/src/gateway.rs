//! The one path that every call takes: resolve, decide, run.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::join_all;
use futures_util::{Stream, TryFutureExt};
use toolgate_protocol::call::Terminal;
use toolgate_protocol::plan::Restriction;

use crate::call::{Call, Owner, Place, Refusal, Running, ToolError};
use crate::error::StartError;
use crate::grants::Grants;
use crate::program::Program;
use crate::reach::Reach;
use crate::runtime::{Runtime, RuntimeSpec};
use crate::sandboxes::{SandboxInfo, SandboxRequest, Sandboxes};
use crate::settings::Settings;
use crate::state::State;
use crate::tools::{self, Access, Context, Tool};
use crate::transfer;

/// Past this many, an idle one is let go.
const MAX_ATTACHED: usize = 64;

pub struct Gateway {
    tools: Vec<&'static Tool>,
    state: Arc<State>,
    runtime: Arc<Runtime>,
    grants: Grants,
    attached: Mutex<HashMap<RuntimeSpec, Arc<Runtime>>>,
    sandboxes: Arc<Sandboxes>,
}

impl Gateway {
    /// Returns once the runtime is up and confined as asked.
    pub async fn start(settings: &Settings) -> Result<Self, StartError> {
        let tools = tools::select(&settings.tools)?;
        let state = Arc::new(State::open()?);
        let runtime = Arc::new(Runtime::start(settings, &state).await?);
        let grants = Grants::new(settings, runtime.spec().clone())?;
        let sandboxes = Sandboxes::new(settings.max_sandboxes);
        Ok(Self { tools, state, runtime, grants, attached: Mutex::default(), sandboxes })
    }

    pub fn tools(&self) -> &[&'static Tool] {
        &self.tools
    }

    pub fn reach(&self) -> Reach {
        self.runtime.reach()
    }

    pub fn call(&self, call: Call) -> Result<Running, Refusal> {
        let Call { tool, params, place, cwd, wants_bytes, live_output, .. } = call;
        let tool = self.resolve(tool)?;
        if live_output.is_some() && tool.access != Access::Execute {
            return Err(Refusal::CannotStream(tool.name));
        }
        let context = Context { runtime: self.locate(place)?, cwd, wants_bytes, live_output };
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

    /// Answers when the sandbox is ready.
    pub async fn create_sandbox(
        &self,
        owner: Owner,
        request: &SandboxRequest,
    ) -> Result<SandboxInfo, Refusal> {
        let settings = self.grants.sandbox(request)?;
        self.sandboxes.create(owner, &settings, &self.state, request.time_to_live).await
    }

    pub fn sandboxes(&self, owner: Owner) -> Vec<SandboxInfo> {
        self.sandboxes.list(owner)
    }

    pub async fn delete_sandbox(&self, owner: Owner, id: &str) -> Result<(), Refusal> {
        self.sandboxes.delete(owner, id).await
    }

    /// Unpacks a tar stream into the folder `path`.
    pub async fn put_files<E: ToString>(
        &self,
        place: Place,
        path: String,
        archive: impl Stream<Item = Result<impl AsRef<[u8]>, E>> + Unpin,
    ) -> Result<Result<(), ToolError>, Refusal> {
        let runtime = self.locate(place)?;
        self.decide("the upload", Access::Write)
            .map_err(|denial| Refusal::NotGranted(denial.to_string()))?;
        Ok(transfer::put(&runtime, path, archive).await)
    }

    /// A file, or a folder's contents, as a tar stream.
    pub fn get_files(
        &self,
        place: Place,
        path: String,
    ) -> Result<impl Stream<Item = Result<Vec<u8>, ToolError>> + use<>, Refusal> {
        Ok(transfer::get(self.locate(place)?, path).try_flatten_stream())
    }

    /// Ends every runtime and all their processes. Calls in flight fail, and so do later ones.
    pub async fn shut_down(&self) {
        let attached =
            std::mem::take(&mut *self.attached.lock().unwrap_or_else(PoisonError::into_inner));
        let runtimes = attached.values().chain([&self.runtime]).map(|runtime| runtime.shut_down());
        tokio::join!(join_all(runtimes), self.sandboxes.delete_all());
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

    fn locate(&self, place: Place) -> Result<Arc<Runtime>, Refusal> {
        match place {
            Place::Sandbox { owner, id } => self.sandboxes.get(owner, &id),
            Place::Attached(spec) if spec != *self.runtime.spec() => self.attach(spec),
            Place::Attached(_) | Place::Default => Ok(self.runtime.clone()),
        }
    }

    fn attach(&self, spec: RuntimeSpec) -> Result<Arc<Runtime>, Refusal> {
        let mut attached = self.attached.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = attached.get(&spec) {
            return Ok(runtime.clone());
        }
        let settings = self.grants.attach(&spec)?;
        if attached.len() == MAX_ATTACHED {
            let idle = attached.iter().find(|(_, runtime)| Arc::strong_count(runtime) == 1);
            let busy = || Refusal::TooMany(format!("{MAX_ATTACHED} other runtimes are in use"));
            let idle = idle.map(|(spec, _)| spec.clone()).ok_or_else(busy)?;
            attached.remove(&idle);
        }
        let runtime =
            Runtime::new(spec.clone(), &settings, &self.state).map_err(Refusal::DidNotStart)?;
        Ok(attached.entry(spec).or_insert(Arc::new(runtime)).clone())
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
