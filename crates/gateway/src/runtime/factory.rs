//! Creates runtimes: plans each one, prepares the host for it, and chooses its back end.
//!
//! A runtime's inbound streams are served by the layer above, which in turn starts runtimes for plugins.
//! So a [`RuntimeFactory`] is given a function that makes the [`InboundHandler`], and passes itself to that
//! function.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use toolgate_protocol::handshake::Facility;

use super::backends::{Backend, Local};
use super::host_warnings::HostWarnings;
use super::inbound::InboundHandler;
use super::tracker::Tracker;
use super::{Runtime, WORKER, cgroup};
use crate::admission::limiter::CallLimiter;
use crate::base::error::StartError;
use crate::base::identity::Identity;
use crate::base::lease::Lease;
use crate::base::state::{self, State};

use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;

use crate::plan::{self, Machine, Planned, Preparation, Warning};

/// Makes a runtime's handler. It may fill in the parts of the plan that were left blank for the live
/// proxy.
type MakeHandler = dyn Fn(
        &RuntimeFactory,
        &RuntimeSpec,
        &Arc<Settings>,
        &mut Planned,
    ) -> Result<Arc<dyn InboundHandler>, StartError>
    + Send
    + Sync;

#[derive(Clone)]
pub(crate) struct RuntimeFactory {
    pub(crate) state: Arc<State>,
    make_handler: Arc<MakeHandler>,
}

impl RuntimeFactory {
    pub(crate) fn new(state: Arc<State>, make_handler: Arc<MakeHandler>) -> Self {
        Self { state, make_handler }
    }

    /// Returns once the worker is up and confined as asked. Only the default runtime, and a sandbox that toolgate starts
    /// by itself, fall back to a weaker tier. A runtime that the user has named is never weakened.
    pub(crate) async fn start(&self, settings: Arc<Settings>) -> Result<Arc<Runtime>, StartError> {
        let wanted = settings.runtime.clone().unwrap_or(RuntimeSpec::Sandbox);
        let is_default = settings.runtime.is_none();
        let is_implied = wanted == RuntimeSpec::Sandbox && settings.child.is_runtime_implied;
        let cause = match launch(self.create(wanted, &settings)).await {
            Ok(started) => return Ok(started),
            Err(cause) => cause,
        };
        let tier = match cause.lacks {
            Some(Facility::Namespaces) if is_default => RuntimeSpec::Landlock,
            Some(Facility::Landlock) if is_default || is_implied => RuntimeSpec::Namespaces,
            _ => return Err(cause),
        };
        let why = format!("this machine forbids the sandbox ({})", cause.message);
        let fallback = self.create(tier.clone(), &settings).map(|mut runtime| {
            let loss = match tier {
                RuntimeSpec::Namespaces => {
                    "Only its mounts keep commands from your other files".into()
                }
                _ => format!("Commands can {}", runtime.reach().abilities.join("; ")),
            };
            runtime.planned.warnings.push(Warning::urgent(format!(
                "{why}, so the weaker {tier} runtime is used. {loss}. `toolgate doctor` has the fix"
            )));
            runtime.is_fallback = true;
            runtime
        });
        launch(fallback).await.map_err(|error| StartError {
            message: format!("{why}, and {}", error.message),
            ..cause
        })
    }

    pub(crate) fn machine(&self) -> Machine {
        Machine::current(self.state.root.clone(), WORKER.path(&self.state))
    }

    /// Plans the runtime and prepares this machine for it. The worker gets its plan at the first call.
    pub(crate) fn create(
        &self,
        spec: RuntimeSpec,
        settings: &Arc<Settings>,
    ) -> Result<Runtime, StartError> {
        let state = &self.state;
        // A local worker loads while its plan is made.
        let is_wanted_now =
            settings.child.sandbox.as_ref().is_none_or(|it| it.start_limit.is_some());
        let local = spec.is_local().then(|| Local::new(&spec, state, is_wanted_now)).transpose()?;
        let lease = plan::needs_lease(&spec, settings).then(|| Lease::new(state)).transpose()?;
        let machine = self.machine();
        let mut planned =
            plan::make(&spec, settings, &machine, lease.as_ref().map(|lease| &*lease.path))?;

        std::mem::take(&mut planned.preparations).iter().try_for_each(prepare)?;
        if let Some(lease) = lease.as_ref().filter(|_| spec.is_local()) {
            planned.plan.cgroups = cgroup::create(&planned.plan.limits, lease)?;
        }
        let handler = (self.make_handler)(self, &spec, settings, &mut planned)?;
        let backend = match local {
            Some(local) => Backend::Local(local),
            None => {
                Backend::non_local(&spec, settings, &planned.host.writable, state, lease.as_ref())?
            }
        };
        let tree = plan::tracked_tree(&spec, settings, &planned, &machine);
        let is_undo = settings.is_for_undo();
        let is_watched = planned.host.workspace.is_some() && !is_undo && planned.draft.is_none();
        let warnings =
            HostWarnings::new(is_watched.then(|| planned.unfrozen.clone()), planned.frozen.clone());
        let is_bound = !spec.is_attached() && spec != RuntimeSpec::Host;
        let shown = (planned.host.workspace.clone())
            .map(|own| planned.draft.as_ref().map_or(own, |draft| draft.files.clone()));
        Ok(Runtime {
            workspace: shown.filter(|_| is_bound).map(Identity::of),
            spec,
            sandbox: settings.child.sandbox.as_ref().map(|sandbox| sandbox.record.id.clone()),
            is_fallback: false,
            state: state.clone(),
            planned,
            commands: Arc::default(),
            handler,
            tracker: tree.map(|tree| Tracker::new(tree, settings, warnings).into()),
            backend,
            ready: Default::default(),
            worker: Default::default(),
            processes: Default::default(),
            activity: Default::default(),
            is_flushed: Default::default(),
            placeholders: Default::default(),
            limiter: CallLimiter::default(),
            lease,
        })
    }
}

async fn launch(created: Result<Runtime, StartError>) -> Result<Arc<Runtime>, StartError> {
    let runtime = Arc::new(created?);
    runtime.running_worker().await?;
    Ok(runtime)
}

fn prepare(preparation: &Preparation) -> Result<(), StartError> {
    match preparation {
        Preparation::PrivateFolder(folder) => {
            state::create_private(folder).map_err(StartError::cannot("create", folder))
        }
        Preparation::OpenFolder(folder) => fs::create_dir_all(folder)
            .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o777)))
            .map_err(StartError::cannot("create", folder)),
        Preparation::ConfigFolder(folder) => state::create_private(folder).or(Ok(())),
        Preparation::File { path, content, mode } => state::put(path, content, *mode),
    }
}
