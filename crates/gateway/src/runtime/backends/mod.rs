//! The ways to start a worker: on this machine, in a container, in a pod, or in an attached runtime.
//!
//! A [`Backend`] only delivers the worker's program, starts it, and connects to its stdin and stdout.

mod binds;
mod cli;
mod container;
mod engine;
mod pod;
mod pod_manifest;
mod pod_records;
mod remote;
mod sandbox_container;

use std::path::PathBuf;

use parking_lot::Mutex;
use tokio::process::Command;
use toolgate_protocol::launcher::AS_WORKER;
use toolgate_protocol::plan::Plan;

use super::worker::{Starting, Worker};
use super::{binary, cgroup};
use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::base::state::State;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use cli::Cli;
use container::Container;
use engine::EngineClient;
use pod::Pod;
pub(crate) use pod_records::PodRecords;
use remote::Remote;
pub(crate) use sandbox_container::Images;
use sandbox_container::SandboxContainer;

pub(super) enum Backend {
    Local(Local),
    Container(Container),
    SandboxContainer(Box<SandboxContainer>),
    Attached(Remote),
    Pod(Box<Pod>),
}

pub(super) struct Local {
    inherits_variables: bool,
    /// The first worker, which loads while its plan is made.
    prestarted: Mutex<Option<Starting>>,
}

impl Local {
    pub(super) fn new(
        spec: &RuntimeSpec,
        state: &State,
        is_wanted_now: bool,
    ) -> Result<Self, StartError> {
        let inherits_variables = *spec == RuntimeSpec::Host;
        let prestarted =
            Mutex::new(is_wanted_now.then(|| spawn(inherits_variables, state)).transpose()?);
        Ok(Self { inherits_variables, prestarted })
    }

    async fn launch(&self, plan: &Plan, state: &State) -> Result<Worker, StartError> {
        let prestarted = self.prestarted.lock().take();
        let starting = prestarted.map_or_else(|| spawn(self.inherits_variables, state), Ok)?;
        // The worker runs nothing until it has its plan, so no process can start outside the cgroups.
        cgroup::join(&plan.cgroups, starting.pid())?;
        Ok(starting.handshake(plan).await?)
    }
}

fn spawn(inherits_variables: bool, state: &State) -> Result<Starting, StartError> {
    let mut command = Command::new(binary::WORKER.install(state)?);
    // toolgate's own variables hold its keys.
    let is_ours = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"TOOLGATE_");
    command
        .arg(AS_WORKER)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| inherits_variables && !is_ours(name)));
    Starting::spawn(command)
}

impl Backend {
    /// For a runtime that is not local. `writable` holds the host's folders that the agent can write.
    pub(super) fn non_local(
        spec: &RuntimeSpec,
        settings: &Settings,
        writable: &[PathBuf],
        state: &State,
        lease: Option<&Lease>,
    ) -> Result<Self, StartError> {
        let cli = |name| Cli::find(name, writable);
        let (user, worker_path) = (settings.user.clone(), settings.worker_path.clone());
        Ok(match (spec, lease) {
            (RuntimeSpec::Container { engine, image }, _) => {
                let engine = EngineClient::find(*engine, writable)?;
                match &settings.child.sandbox {
                    Some(sandbox) => Self::SandboxContainer(
                        SandboxContainer::new(engine, image, settings, sandbox, state).into(),
                    ),
                    None => Self::Container(Container::new(engine, image.clone(), user)),
                }
            }
            (RuntimeSpec::RunningContainer { engine, id }, _) => {
                let exec = cli(engine.program())?.with(["exec", "--interactive"]);
                let exec = exec.with(user.map(|user| format!("--user={user}"))).with([id]);
                Self::Attached(Remote::exec(exec, worker_path))
            }
            (RuntimeSpec::Ssh { target }, _) => {
                Self::Attached(Remote::ssh(&cli("ssh")?, target, worker_path))
            }
            (RuntimeSpec::RunningPod { namespace, name }, _) => {
                let namespace = namespace.as_deref().or(settings.k8s_namespace.as_deref());
                let exec = pod::in_namespace(&cli("kubectl")?, namespace)
                    .with(["exec", "--stdin", name, "--"]);
                Self::Attached(Remote::exec(exec, worker_path))
            }
            (RuntimeSpec::Pod { image }, Some(lease)) => {
                Self::Pod(Pod::new(cli("kubectl")?, image, settings, state, lease)?.into())
            }
            _ => unreachable!("{spec} is local, or was given a lease"),
        })
    }

    pub(super) async fn launch(
        &self,
        plan: &Plan,
        state: &State,
        lease: Option<&Lease>,
    ) -> Result<Worker, StartError> {
        match (self, lease) {
            (Self::Local(local), _) => local.launch(plan, state).await,
            (Self::Attached(remote), _) => remote.launch(plan).await,
            (Self::Pod(pod), _) => pod.launch(plan, state).await,
            (Self::Container(container), Some(lease)) => container.launch(plan, state, lease).await,
            (Self::SandboxContainer(container), Some(lease)) => {
                container.launch(plan, state, lease).await
            }
            (Self::Container(_) | Self::SandboxContainer(_), None) => {
                unreachable!("a container is given a lease")
            }
        }
    }

    /// Removes the container or the pod, if stopping the worker has left it behind.
    pub(super) async fn remove(&self, lease: &Lease, state: &State) {
        match self {
            Self::Container(container) => container.remove(lease, state).await,
            Self::Pod(pod) => pod.remove().await,
            // A separate sandbox may outlast its runtime, so its container is removed through `Images`.
            Self::Local(_) | Self::Attached(_) | Self::SandboxContainer(_) => {}
        }
    }
}
