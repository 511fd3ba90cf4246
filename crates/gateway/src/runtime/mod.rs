//! Runs a worker where a plan says, and sends it operations.
//!
//! A [`RuntimeFactory`] plans a [`Runtime`] and prepares the host for it. The runtime has one of the
//! `backends` start the `worker`, keeps that worker across calls, and starts another if it dies. Calls in
//! flight then fail, and none is ever sent twice.
//!
//! Work goes to the worker as `operations`. The streams that the worker opens in return go to an
//! [`InboundHandler`], which the layer above supplies. The [`tracker`] stores what the worker's scans find.

mod activity;
mod backends;
mod binary;
mod cgroup;
mod dialer;
mod factory;
pub(crate) mod git;
mod host_warnings;
mod inbound;
mod operations;
mod placeholders;
pub(crate) mod program;
pub(crate) mod tracker;
pub(crate) mod transfer;
mod worker;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use activity::Activity;
use placeholders::Placeholders;
use tokio::sync::Mutex;
use toolgate_protocol::call::{Exit, HasProcesses, KillAll};
use toolgate_protocol::draft::RemoveFolder;
use toolgate_protocol::handshake::Ready;
use toolgate_protocol::network::{Listen, Listeners};
use toolgate_protocol::plan::{Plan, WORKSPACE_ALIAS};
use toolgate_protocol::sandbox::{Measure, Usage};
use toolgate_protocol::tracking::CallNumber;

use crate::admission::call::AdmittedCall;
use crate::admission::commands::Commands;
use crate::admission::limiter::CallLimiter;
use crate::base::error::{StartError, ToolError};
use crate::base::identity::Identity;
use crate::base::lease::Lease;
use crate::base::paths::without_dots;
use crate::base::state::State;
use crate::model::approval_mode::EffectScope;
use crate::model::draft::DraftView;
use crate::model::network::HostPattern;
use crate::model::record::CallRecord;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::HostAccess;
use crate::model::tree::Coverage;
use crate::plan::Planned;
use crate::plan::advice::FailureSigns;
use crate::plan::network::{LiveNetwork, NetworkPlan};
use crate::plan::reach::Reach;
use crate::store::journal::ChangeSpan;
use backends::Backend;
pub(crate) use backends::{Images, PodRecords};
pub(crate) use binary::WORKER;
pub use binary::WorkerProgram;
pub(crate) use dialer::Dialer;
pub(crate) use factory::RuntimeFactory;
pub(crate) use inbound::{Inbound, InboundHandler};
pub(crate) use operations::OperationContext;
use tracker::Tracker;
use worker::Worker;

pub(crate) struct Runtime {
    spec: RuntimeSpec,
    /// The id, if this is a separate sandbox.
    sandbox: Option<String>,
    /// Whether this is a weaker runtime than the default that was wanted.
    is_fallback: bool,
    state: Arc<State>,
    planned: Planned,
    /// Present if a mount or a Landlock rule ties the runtime to the folder itself, and not to its path.
    workspace: Option<Identity>,
    commands: Arc<Commands>,
    handler: Arc<dyn InboundHandler>,
    /// The error says why changes are not tracked.
    tracker: Result<Arc<Tracker>, &'static str>,
    backend: Backend,
    ready: OnceLock<Ready>,
    worker: Mutex<Option<Arc<Worker>>>,
    /// Background processes are numbered here, so that no number comes again after a worker has died.
    processes: AtomicU32,
    activity: Activity,
    is_flushed: AtomicBool,
    /// Present from the start of the first worker.
    placeholders: parking_lot::Mutex<Option<Placeholders>>,
    /// Closed at shutdown.
    limiter: CallLimiter,
    /// The last field, so that the lease is released only after all that it covers has been dropped.
    lease: Option<Lease>,
}

impl Runtime {
    pub(crate) fn spec(&self) -> &RuntimeSpec {
        &self.spec
    }

    /// A name that is unique among the runtimes of one agent.
    pub(crate) fn name(&self) -> String {
        let draft = || self.planned.draft.as_ref().map(|draft| format!("draft {}", draft.name()));
        let detail = self.sandbox.clone().or_else(draft).map(|detail| format!(" ({detail})"));
        format!("{}{}", self.spec, detail.unwrap_or_default())
    }

    /// The folder where relative paths start. For an attached runtime, it may be unknown until the
    /// worker is up.
    pub(crate) fn folder(&self) -> Option<&str> {
        self.ready.get().map(|ready| &*ready.cwd).or_else(|| self.plan().cwd.as_ref()?.to_str())
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.planned.warnings.iter().map(|warning| warning.text.clone())
    }

    pub(crate) fn urgent_warnings(&self) -> impl Iterator<Item = String> {
        let urgent = self.planned.warnings.iter().filter(|warning| warning.is_urgent);
        urgent.map(|warning| warning.text.clone())
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    pub(crate) fn network(&self) -> Option<Arc<NetworkPlan>> {
        self.planned.network.as_ref().map(LiveNetwork::now)
    }

    /// The notes for a command's reply, on how this runtime got in the command's way.
    pub(crate) fn notes(
        &self,
        signs: FailureSigns,
        exit: Option<&Exit>,
        from_proxy: Vec<String>,
    ) -> Vec<String> {
        signs.notes(
            exit,
            from_proxy,
            self.plan(),
            self.network().is_some_and(|network| !network.entries.is_empty()),
        )
    }

    /// Has the running worker listen for `wider`, and then lets the proxy allow it.
    pub(crate) async fn widen_network(
        self: &Arc<Self>,
        call: &AdmittedCall,
        wider: NetworkPlan,
    ) -> Result<(), ToolError> {
        let live =
            self.planned.network.as_ref().ok_or_else(|| {
                ToolError::new("this runtime runs no commands that could connect")
            })?;
        self.perform(
            &OperationContext::new(call, None),
            Listen { forwards: wider.listeners().forwards },
        )
        .await?;
        live.replace(wider);
        Ok(())
    }

    /// The next call starts another.
    pub(crate) async fn stop_worker(&self) {
        if let Some(worker) = self.worker.lock().await.take() {
            worker.stop().await;
        }
    }

    /// Stops the worker unless it has a call or a process. The next call starts another.
    pub(crate) async fn stop_worker_if_idle(&self) {
        let mut current = self.worker.lock().await;
        // A call gets its worker under this lock, and holds it until the call ends.
        if let Some(worker) = current.as_ref().filter(|worker| Arc::strong_count(worker) == 1)
            && worker.ask(HasProcesses).await == Some(false)
        {
            worker.stop().await;
            *current = None;
        }
    }

    /// `None` if no worker is running. It starts none.
    pub(crate) async fn usage(&self) -> Option<Usage> {
        let worker = self.worker.lock().await.clone()?;
        worker.ask(Measure).await
    }

    pub(crate) fn narrow_network(&self, only: Option<Vec<HostPattern>>) {
        if let Some(live) = &self.planned.network {
            live.narrow(only);
        }
    }

    /// Refuses further calls, and kills the commands. [`Self::shut_down`] must follow.
    pub(crate) async fn interrupt(&self, reason: ToolError) {
        self.limiter.set_reason(reason);
        self.limiter.close();
        let worker = self.worker.lock().await.clone();
        if let Some(worker) = worker {
            worker.maintain(KillAll).await;
        }
    }

    /// Whether no command is running, in the foreground or in the background.
    pub(crate) async fn is_idle(&self) -> bool {
        match self.worker.lock().await.clone().filter(|worker| worker.pipe.is_open()) {
            Some(worker) => worker.ask(HasProcesses).await == Some(false),
            None => true,
        }
    }

    pub(crate) fn host_access(&self) -> &HostAccess {
        &self.planned.host
    }

    pub(crate) fn limiter(&self) -> &CallLimiter {
        &self.limiter
    }

    /// Notes in `record` that its call runs here, in the folder `cwd`.
    pub(crate) fn place(&self, record: &mut CallRecord, cwd: Option<&str>) {
        (record.runtime, record.scope) = (Some(self.name()), EffectScope::Inside);
        record.cwd = match (self.folder(), cwd) {
            (Some(start), Some(cwd)) => Some(join(start, cwd).display().to_string()),
            (start, cwd) => cwd.or(start).map(Into::into),
        };
    }

    /// The file that a call names, once [`Self::place`] has filled in its record. A file in the
    /// workspace is given by its path on this machine, whatever its path in the runtime is.
    pub(crate) fn named_file(&self, record: &CallRecord) -> Option<String> {
        let (named, cwd) = record.params["path"].as_str().zip(record.cwd.as_deref())?;
        if self.sandbox.is_some() {
            return None;
        }
        let path = without_dots(&join(cwd, named));
        let alias = self.plan().view().and_then(|view| view.aliased.as_ref());
        let mut roots = self.folder().into_iter().chain(alias.map(|_| WORKSPACE_ALIAS));
        let inside = roots.find_map(|root| path.strip_prefix(root).ok());
        let outside = inside.map(|rest| Path::new(&record.workspace).iter().chain(rest).collect());
        Some(outside.unwrap_or(path).display().to_string())
    }

    /// For a call that may change files. `None` if changes are not tracked here.
    pub(crate) fn change_span(&self) -> Option<ChangeSpan> {
        self.tracker().map(|tracker| tracker.span())
    }

    pub(crate) fn commands(&self) -> &Commands {
        &self.commands
    }

    pub(crate) fn next_process(&self) -> u32 {
        self.processes.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) async fn dialer(&self) -> Dialer {
        self.worker.lock().await.as_ref().map(Arc::downgrade).map(Dialer).unwrap_or_default()
    }

    pub(crate) fn reach(&self) -> Reach {
        let ready = self.ready.get();
        let mut reach = Reach {
            landlock_abi: ready.and_then(|ready| ready.landlock_abi),
            direct: ready.and_then(|ready| ready.direct),
            warnings: self.warnings().collect(),
            is_fallback: self.is_fallback,
            ..Reach::of(
                &self.spec,
                self.plan(),
                self.network().as_deref(),
                self.folder().unwrap_or("its own"),
            )
        };
        if let Some(draft) = self.draft() {
            for folder in reach.write.iter_mut().filter(|folder| draft.files == **folder) {
                *folder = format!("the draft {}", draft.name());
            }
        }
        reach
    }

    pub(crate) fn tracker(&self) -> Option<&Arc<Tracker>> {
        self.tracker.as_ref().ok()
    }

    pub(crate) fn tree_id(&self) -> Option<i64> {
        self.tracker().map(|tracker| tracker.tree.id)
    }

    pub(crate) fn coverage(&self) -> Coverage {
        match &self.tracker {
            Ok(tracker) => tracker.coverage(self.ready.get(), &self.state),
            Err(why) => Coverage::none(why),
        }
    }

    pub(crate) fn draft(&self) -> Option<&DraftView> {
        self.planned.draft.as_ref()
    }

    /// Whether the runtime was sent a draft, and does not show the draft's own folder.
    pub(crate) fn has_remote_draft(&self) -> bool {
        self.planned.draft.is_some() && self.planned.host.workspace.is_none()
    }

    /// Whether the runtime has ended, and its stored snapshot holds all that it changed.
    pub(crate) fn is_flushed(&self) -> bool {
        self.is_flushed.load(Ordering::Relaxed)
    }

    /// Returns whether every command is known to be dead.
    async fn kill_commands(&self, worker: &Worker) -> bool {
        let is_done = worker.maintain(KillAll).await;
        let is_flushed = is_done && self.tracker().is_some_and(|tracker| tracker.is_following());
        self.is_flushed.fetch_or(is_flushed, Ordering::Relaxed);
        is_done
    }

    pub(crate) async fn shut_down(&self) {
        self.limiter.close();
        self.handler.stop().await;
        let worker = self.worker.lock().await.clone();
        if let Some(worker) =
            worker.filter(|_| self.tracker().is_some_and(|tracker| tracker.is_in_use()))
        {
            // Kill the commands while tracking still runs. Otherwise the user's next edits would be
            // attributed to the calls that the shutdown interrupts.
            self.kill_commands(&worker).await;
            if self.is_flushed() && self.plan().is_cwd_temporary {
                worker.maintain(RemoveFolder).await;
            }
        }
        self.stop_worker().await;
        if let Some(lease) = &self.lease {
            self.backend.remove(lease, &self.state).await;
        }
        self.release_host();
    }

    /// Like `shut_down`, but if nothing else needs removing, returns as soon as the commands are dead.
    /// That saves waiting for the kernel, which takes longer to tear a sandbox down than to build it.
    pub(crate) async fn abandon(&self) {
        self.limiter.close();
        self.handler.stop().await;
        let worker = self.worker.lock().await.clone();
        match worker.filter(|_| self.spec.is_local() && self.lease.is_none()) {
            Some(worker) if self.kill_commands(&worker).await => self.release_host(),
            _ => self.shut_down().await,
        }
    }

    /// Call this only once no command is alive.
    fn release_host(&self) {
        self.activity.end();
        self.placeholders.lock().take().unwrap_or_default().remove();
    }

    /// The warnings about what `call` changed, for its reply.
    pub(crate) fn take_warnings(&self, call: CallNumber) -> Vec<String> {
        self.tracker().map(|tracker| tracker.warnings.take(call)).unwrap_or_default()
    }

    pub(crate) async fn start_worker(self: &Arc<Self>) -> Result<(), StartError> {
        self.running_worker().await.map(drop)
    }

    /// Starts a worker if there is none, or if the last one has died.
    async fn running_worker(self: &Arc<Self>) -> Result<Arc<Worker>, StartError> {
        let mut current = self.worker.lock().await;
        match &*current {
            _ if self.limiter.is_closed() => return Err(StartError::new("it has been shut down")),
            Some(worker) if worker.pipe.is_open() => return Ok(worker.clone()),
            // A new worker there would find an empty folder, which would count as deleting every file.
            Some(_) if self.has_remote_draft() => {
                let hint = "start toolgate again with this draft, which has the work of each call that ended";
                return Err(StartError::new("its copy of the draft is lost").hint(hint));
            }
            Some(dead) => dead.stop().await,
            None => {}
        }
        // The earlier hold is kept until the new one is taken, so that the placeholders stay in between.
        let placeholders = Placeholders::create(&self.planned, &self.state)?;
        *self.placeholders.lock() = Some(placeholders);
        let mut plan = Cow::Borrowed(self.plan());
        // A grant may have widened the network since the last worker started.
        if let Some(Listeners { forwards, is_open, .. }) =
            self.network().filter(|_| self.ready.get().is_some()).map(|it| it.listeners())
            && let Some(listeners) = &mut plan.to_mut().listeners
        {
            (listeners.forwards, listeners.is_open) = (forwards, is_open);
        }
        let mut fresh = self.backend.launch(&plan, &self.state, self.lease.as_ref()).await?;
        self.ready.get_or_init(|| fresh.ready.clone());
        let (incoming, fresh) = (fresh.incoming.take(), Arc::new(fresh));
        if let Some(incoming) = incoming {
            inbound::serve(incoming, self, Dialer(Arc::downgrade(&fresh)));
        }
        Ok(current.insert(fresh).clone())
    }
}

impl Drop for Runtime {
    /// For a start that failed. After any command, the placeholders must stay until it is known to be dead.
    fn drop(&mut self) {
        if self.activity.is_quiet() {
            self.release_host();
        }
    }
}

/// A path that starts with `~` is left as it is, since only the runtime knows where its home is.
fn join(folder: &str, path: &str) -> PathBuf {
    match Path::new(path).starts_with("~") {
        true => path.into(),
        false => Path::new(folder).join(path).components().collect(),
    }
}
