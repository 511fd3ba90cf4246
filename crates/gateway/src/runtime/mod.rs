//! Where effects land. A runtime starts a worker, keeps it across calls, and starts another if it
//! dies. Calls in flight then fail; none is ever sent twice.

mod backend;
mod binary;
pub(crate) mod cgroup;
mod cli;
mod container;
mod dialer;
mod manifest;
mod operations;
mod pod;
mod remote;
mod services;
mod spec;
mod worker;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::{Mutex, Semaphore};
use toolgate_protocol::call::KillAll;
use toolgate_protocol::handshake::{Facility, Ready};
use toolgate_protocol::plan::Plan;

use crate::changes::{Coverage, Tracker, Tree};
use crate::commands::{Attendance, Commands, Origin};
use crate::error::StartError;
use crate::lease::Lease;
use crate::network::Network;
use crate::plan::{self, Planned};
use crate::plugins::Desk;
use crate::reach::Reach;
use crate::seats::{MAX_CALLS_AT_ONCE, Seats};
use crate::settings::Settings;
use crate::state::State;
use backend::{Backend, Local};
pub use binary::WORKER;
pub(crate) use binary::install as install_worker;
pub(crate) use container::WORKER_PATH as CONTAINER_WORKER;
pub(crate) use dialer::Dialer;
pub use manifest::read_template;
pub(crate) use manifest::{POD_FOLDER, template_limit};
pub(crate) use operations::{Answers, Setting};
use services::Services;
pub use spec::{Engine, RuntimeSpec};
pub(crate) use worker::{Worker, last_words};

pub(crate) struct Runtime {
    spec: RuntimeSpec,
    /// Its id, if it is one of the separate sandboxes.
    sandbox: Option<String>,
    state: Arc<State>,
    planned: Planned,
    services: Arc<Services>,
    /// Or why changes are not tracked.
    tracker: Result<Arc<Tracker>, &'static str>,
    backend: Backend,
    ready: OnceLock<Ready>,
    worker: Mutex<Option<Arc<Worker>>>,
    /// Counted here, so that no number comes again after a worker has died.
    processes: AtomicU32,
    /// For the doors' calls, which are refused when none comes free.
    pub(crate) seats: Seats,
    /// For every operation, since some are no door's call. They wait. Closed at shutdown.
    turns: Arc<Semaphore>,
    /// Last, so that it is dropped after all that it stands for.
    lease: Option<Lease>,
}

impl Runtime {
    /// Only the default gives way to the Landlock tier. A runtime that was named never degrades.
    pub(crate) async fn start(settings: &Settings, state: &Arc<State>) -> Result<Self, StartError> {
        let start = async |spec| {
            let runtime = Self::new(spec, settings, state)?;
            runtime.living_worker().await.map(|_| runtime)
        };
        match start(settings.runtime.clone().unwrap_or(RuntimeSpec::Sandbox)).await {
            Err(cause)
                if settings.runtime.is_none() && cause.lacks == Some(Facility::Namespaces) =>
            {
                let why = format!("this machine forbids the sandbox ({})", cause.message);
                let mut runtime = start(RuntimeSpec::Landlock).await.map_err(|error| {
                    StartError { message: format!("{why}, and {}", error.message), ..cause }
                })?;
                let lacks = crate::protections::not_enforced(&runtime.spec).join("; ");
                runtime.planned.warnings.push(format!(
                    "{why}, so the weaker landlock runtime is used. Not enforced in full: {lacks}. \
                     `toolgate doctor` has the fix"
                ));
                runtime.planned.is_fallback = true;
                Ok(runtime)
            }
            started => started,
        }
    }

    /// Makes the plan. The first call starts the worker.
    pub(crate) fn new(
        spec: RuntimeSpec,
        settings: &Settings,
        state: &Arc<State>,
    ) -> Result<Self, StartError> {
        let local = spec.is_local().then(|| Local::new(&spec, state)).transpose()?;
        let lease = plan::needs_lease(&spec, settings).then(|| Lease::new(state)).transpose()?;
        let mut planned = plan::make(&spec, settings, state, lease.as_ref())?;
        let has_plugins = planned.plan.tools_folder.is_some();
        let plugins = has_plugins
            .then(|| Desk::new(&spec, settings, &planned, state).map(Arc::new))
            .transpose()?;
        plugins
            .iter()
            .zip(&mut planned.plan.tools_folder)
            .for_each(|(desk, tools_folder)| desk.stock(tools_folder));
        let services = Arc::new(Services {
            commands: Commands::default(),
            network: planned.network.take(),
            plugins,
        });
        let backend = match local {
            Some(local) => Backend::Local(local),
            None => Backend::elsewhere(&spec, settings, &planned.writable, state, lease.as_ref())?,
        };
        let tracker = Tree::of(&spec, settings, &planned, state)
            .map(|tree| Tracker::new(tree, settings.logged_workspace()).into());
        let (ready, worker, processes) = Default::default();
        let (seats, turns) = (Seats::default(), Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)));
        let (sandbox, state) = (None, state.clone());
        Ok(Self {
            spec,
            sandbox,
            state,
            planned,
            services,
            tracker,
            backend,
            ready,
            worker,
            processes,
            seats,
            turns,
            lease,
        })
    }

    pub(crate) fn spec(&self) -> &RuntimeSpec {
        &self.spec
    }

    pub(crate) fn of_sandbox(self, id: &str) -> Self {
        Self { sandbox: Some(id.into()), ..self }
    }

    pub(crate) fn is_separate(&self) -> bool {
        self.sandbox.is_some()
    }

    /// Tells it from every other runtime of its agent.
    pub(crate) fn name(&self) -> String {
        let sandbox = self.sandbox.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        format!("{}{sandbox}", self.spec)
    }

    /// Where relative paths lead. An attached runtime may know that only once it has started.
    pub(crate) fn folder(&self) -> Option<&str> {
        self.ready.get().map(|ready| &*ready.cwd).or_else(|| self.plan().cwd.as_ref()?.to_str())
    }

    /// Whether its workspace is a folder of this machine.
    pub(crate) fn shares_workspace(&self) -> bool {
        self.planned.workspace.is_some()
    }

    pub(crate) fn writable(&self) -> &[PathBuf] {
        &self.planned.writable
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.planned.warnings
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    pub(crate) fn network(&self) -> Option<&Network> {
        self.services.network.as_deref()
    }

    pub(crate) fn commands(&self) -> &Commands {
        &self.services.commands
    }

    /// Notes a command that is about to run.
    pub(crate) fn attend(&self, origin: Origin) -> Attendance {
        Attendance(self.commands().add(origin, None))
    }

    pub(crate) fn next_process(&self) -> u32 {
        self.processes.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) async fn dialer(&self) -> Dialer {
        self.worker.lock().await.as_ref().map(Arc::downgrade).map(Dialer).unwrap_or_default()
    }

    pub(crate) fn reach(&self) -> Reach {
        let ready = self.ready.get();
        Reach {
            landlock_abi: ready.and_then(|ready| ready.landlock_abi),
            warnings: self.planned.warnings.clone(),
            is_fallback: self.planned.is_fallback,
            ..Reach::of(&self.spec, self.plan(), self.network(), self.folder().unwrap_or("its own"))
        }
    }

    pub(crate) fn tracker(&self) -> Option<&Arc<Tracker>> {
        self.tracker.as_ref().ok()
    }

    pub(crate) fn tree_id(&self) -> Option<i64> {
        self.tracker().map(|tracker| tracker.tree.id)
    }

    pub(crate) fn coverage(&self) -> Coverage {
        match &self.tracker {
            Ok(tracker) => tracker
                .coverage(self.ready.get().is_some_and(|ready| ready.holds_home), &self.state),
            Err(why) => Coverage::none(why),
        }
    }

    pub(crate) async fn shut_down(&self) {
        self.turns.close();
        let worker = self.worker.lock().await.clone();
        if let Some(worker) =
            worker.filter(|_| self.tracker().is_some_and(|tracker| tracker.is_in_use()))
        {
            // Or the user's next edits would be put down to the calls that this cuts off.
            worker.perform(KillAll).await;
        }
        if let Some(worker) = self.worker.lock().await.take() {
            worker.stop().await;
        }
        if let Some(lease) = &self.lease {
            self.backend.remove(lease, &self.state).await;
        }
    }

    /// Like `shut_down`, but where nothing else needs removing, returns once the commands are dead.
    /// The kernel takes longer to dismantle an empty sandbox than it took to build it.
    pub(crate) async fn abandon(&self) {
        self.turns.close();
        let worker = self.worker.lock().await.clone();
        match worker.filter(|_| self.spec.is_local() && self.lease.is_none()) {
            Some(worker) if worker.perform(KillAll).await => {}
            _ => self.shut_down().await,
        }
    }

    async fn living_worker(&self) -> Result<Arc<Worker>, StartError> {
        let mut current = self.worker.lock().await;
        match &*current {
            _ if self.turns.is_closed() => return Err(StartError::new("it has been shut down")),
            Some(worker) if worker.pipe.is_open() => return Ok(worker.clone()),
            Some(dead) => dead.stop().await,
            None => {}
        }
        let mut fresh = self.backend.launch(self.plan(), &self.state, self.lease.as_ref()).await?;
        self.ready.get_or_init(|| fresh.ready.clone());
        let (incoming, fresh) = (fresh.incoming.take(), Arc::new(fresh));
        if let Some(incoming) = incoming {
            self.services.start(incoming, Dialer(Arc::downgrade(&fresh)));
        }
        Ok(current.insert(fresh).clone())
    }
}
