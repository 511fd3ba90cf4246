//! Starts a worker in a new Docker or Podman container.
//!
//! The worker is the container's main process. So the container ends and is removed as soon as the pipe
//! closes, even if the gateway was killed.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use toolgate_protocol::launcher::AS_WORKER;
use toolgate_protocol::plan::{Access, LEFTOVERS_FOLDER, Plan};

use super::binds::{MAX_STARTS, known_mask_mounts, mount_flag, mount_flags};
use super::engine::{EngineClient, NO_CAPABILITIES, limit_flags};
use crate::base::error::StartError;
use crate::base::lease::{self, Lease};
use crate::base::state::State;
use crate::plan::CONTAINER_WORKER;
use crate::runtime::worker::{LaunchFailure, Starting, Worker};

pub(in crate::runtime) struct Container {
    engine: EngineClient,
    image: String,
    user: Option<String>,
}

impl Container {
    pub(super) fn new(engine: EngineClient, image: String, user: Option<String>) -> Self {
        Self { engine, image, user }
    }

    pub(super) async fn launch(
        &self,
        plan: &Plan,
        state: &State,
        lease: &Lease,
    ) -> Result<Worker, StartError> {
        let view = plan.view().expect("a container's plan has a view");
        let worker = self.worker_mount(state).await?;
        let user = self.engine.user_flags(self.user.as_deref()).await?;
        self.remove_abandoned_leases(state).await;
        let mut mask_mounts: Vec<_> = known_mask_mounts(view);
        for start in 1.. {
            // The previous container may still exist, so each start uses a new name.
            let name = format!("--name={}-{:04x}", lease.name(), fastrand::u16(..));
            let run = (self.engine.new_container("run").await)
                .with(["--rm", &name, &format!("--label={}", label(lease))])
                .with(NO_CAPABILITIES)
                .with(user.iter().cloned().chain(limit_flags(plan)))
                .with(mount_flags(view, &mask_mounts, lease)?)
                .with([&worker])
                .with([&format!("--entrypoint={CONTAINER_WORKER}"), "--", &self.image, AS_WORKER]);
            match Starting::spawn(run.command())?.handshake(plan).await {
                Err(LaunchFailure { unmet, .. }) if !unmet.is_empty() && start < MAX_STARTS => {
                    mask_mounts.extend(unmet)
                }
                started => return Ok(started?),
            }
        }
        unreachable!("the last start returns")
    }

    /// Pulls the image if need be, and returns the flag that mounts the worker for its architecture.
    async fn worker_mount(&self, state: &State) -> Result<String, StartError> {
        let (worker, _) = self.engine.prepare_image(&self.image).await?;
        mount_flag(&worker.install(state)?, CONTAINER_WORKER.as_ref(), Access::Read)
    }

    /// Removes the container if its worker did not exit, and the files that only the container's user
    /// can delete.
    pub(super) async fn remove(&self, lease: &Lease, state: &State) {
        let filter = format!("--filter=label={}", label(lease));
        let left = self
            .engine
            .cli
            .with(["ps", "--all", "--quiet", &filter])
            .run("list containers", b"")
            .await;
        if let Some(ids) = left.ok().filter(|ids| !ids.trim().is_empty()) {
            let remove = self.engine.cli.with(["rm", "--force"]).with(ids.split_whitespace());
            let _ = remove.run("remove the container", b"").await;
        }
        if self.user.is_some() {
            self.remove_lease_folder(&lease.path, state).await;
        }
    }

    /// Removes the abandoned leases that the ordinary sweep could not delete. Runs once in each
    /// process.
    async fn remove_abandoned_leases(&self, state: &State) {
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        if self.user.is_some() && !IS_DONE.swap(true, Ordering::Relaxed) {
            for folder in lease::abandoned(state) {
                self.remove_lease_folder(&folder, state).await;
            }
        }
    }

    /// Removes a lease's folder, which may hold another user's files.
    async fn remove_lease_folder(&self, folder: &Path, state: &State) {
        let path = folder.to_owned();
        let _ = tokio::task::spawn_blocking(move || lease::remove(&path)).await;
        if folder.exists()
            && let Err(error) = self.remove_as_root(folder, state).await
        {
            let folder = folder.display();
            tracing::warn!(%error, "{folder} is left; the next run with --user tries again");
        }
    }

    /// Empties `folder` from a container that mounts only that folder and the worker, and runs none of
    /// the image's programs.
    async fn remove_as_root(&self, folder: &Path, state: &State) -> Result<(), StartError> {
        let run = (self.engine.new_container("run").await.with(["--rm"]).with(NO_CAPABILITIES))
            .with(["--user=0:0", "--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER"])
            .with([
                self.worker_mount(state).await?,
                mount_flag(folder, LEFTOVERS_FOLDER.as_ref(), Access::Write)?,
            ])
            .with([
                &format!("--entrypoint={CONTAINER_WORKER}"),
                "--",
                &self.image,
                AS_WORKER,
                "tidy",
            ]);
        run.run("delete what the container left", b"").await?;
        fs::remove_dir(folder).map_err(StartError::cannot("remove", folder))
    }
}

fn label(lease: &Lease) -> String {
    format!("toolgate.lease={}", lease.id)
}
