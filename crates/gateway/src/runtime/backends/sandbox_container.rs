//! Runs a separate sandbox in a Docker or Podman container that holds all of the sandbox's files.
//!
//! Nothing of toolgate's is mounted: the worker and the generated files are copied in. So the engine can be on another
//! machine, and a snapshot is a committed image. The worker is the container's main process. A sandbox that persists
//! keeps its container when the worker ends, and a [`SandboxContainer`] starts that container again.
//!
//! [`Images`] copies and removes what the engine keeps. Each sandbox and each snapshot has a tag of its own, so the
//! engine deletes an image with the last one that needs it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::Value;
use toolgate_protocol::launcher::AS_WORKER;
use toolgate_protocol::network::NAME_SERVER;
use toolgate_protocol::plan::{Access, Plan, Source, View};

use super::binds::{MAX_STARTS, known_mask_mounts, mount_flags};
use super::cli::Cli;
use super::engine::{EngineClient, NO_CAPABILITIES, limit_flags};
use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::base::state::State;
use crate::model::runtime::Engine;
use crate::model::sandbox::{SandboxSettings, SandboxSpec};
use crate::model::settings::Settings;
use crate::plan::CONTAINER_WORKER;
use crate::plan::names::RESOLVER_FILE;
use crate::runtime::WorkerProgram;
use crate::runtime::worker::{LaunchFailure, Starting, Worker};
use crate::store::sandboxes;

/// Names the image's own user. The container's user is root if the sandbox has `root`, and a commit keeps only that.
const USER_LABEL: &str = "toolgate.user";
/// Distinguishes the containers of this state folder from other users' on the same engine.
const OWNER_LABEL: &str = "toolgate.owner";
const PREFIX: &str = "toolgate-sandbox-";

pub(in crate::runtime) struct SandboxContainer {
    images: Images,
    name: String,
    image: String,
    spec: SandboxSpec,
    user: Option<String>,
    /// Whether the container must run as the host's user, since it shares folders with the host.
    has_mounts: bool,
    is_created: AtomicBool,
}

/// The containers and the images of one state folder's sandboxes and snapshots, by the names of their folders.
pub(crate) struct Images {
    engine: EngineClient,
    owner: String,
}

impl SandboxContainer {
    pub(super) fn new(
        engine: EngineClient,
        image: &str,
        settings: &Settings,
        sandbox: &SandboxSettings,
        state: &State,
    ) -> Self {
        let images = Images { engine, owner: state.identity() };
        Self {
            image: sandbox.record.from.as_ref().map_or(image.into(), |_| tag(sandbox.name())),
            images,
            name: sandbox.name().into(),
            spec: sandbox.record.spec.clone(),
            user: settings.user.clone(),
            has_mounts: !settings.mounts.is_empty(),
            is_created: sandbox.start_limit.is_none().into(),
        }
    }

    pub(super) async fn launch(
        &self,
        plan: &Plan,
        state: &State,
        lease: &Lease,
    ) -> Result<Worker, StartError> {
        if self.is_created.load(Relaxed) {
            return self.start_again(plan).await;
        }
        let (engine, view) =
            (&self.images.engine, plan.view().expect("a container's plan has a view"));
        let (config, ()) =
            tokio::join!(engine.prepare_image(&self.image), self.images.remove_abandoned(state));
        let (worker, config) = config?;
        let own_user =
            config["Labels"][USER_LABEL].as_str().or(config["User"].as_str()).unwrap_or_default();
        if engine.engine().await == Engine::Docker {
            check_volumes(&config, plan)?;
        }
        let create = self.create_command(plan, view, own_user).await?;
        let mut mask_mounts = known_mask_mounts(view);
        for start in 1.. {
            let create = create.with(mount_flags(view, &mask_mounts, lease)?);
            create.with(["--", &self.image, AS_WORKER]).run("create the container", b"").await?;
            match self.start(plan, worker, own_user).await {
                Err(LaunchFailure { unmet, .. }) if !unmet.is_empty() && start < MAX_STARTS => {
                    mask_mounts.extend(unmet);
                    self.images.remove_container(&self.name).await;
                }
                started => {
                    self.is_created.store(true, Relaxed);
                    return Ok(started?);
                }
            }
        }
        unreachable!("the last start returns")
    }

    async fn create_command(
        &self,
        plan: &Plan,
        view: &View,
        own_user: &str,
    ) -> Result<Cli, StartError> {
        let (Images { engine, owner }, spec) = (&self.images, &self.spec);
        let user = match &self.user {
            _ if spec.root => vec!["--user=0:0".into()],
            // The image's folders belong to the image's user.
            None if spec.workdir.is_some() && !self.has_mounts => Vec::new(),
            named => engine.user_flags(named.as_deref()).await?,
        };
        let read_only = view
            .mounts
            .iter()
            .filter(|it| it.source == Source::Scratch && it.access == Access::Read);
        let is_docker = engine.engine().await == Engine::Docker;
        Ok((engine.new_container("create").await)
            .with([
                format!("--name={PREFIX}{}", self.name),
                format!("--entrypoint={CONTAINER_WORKER}"),
            ])
            .with([
                format!("--label={OWNER_LABEL}={owner}"),
                format!("--label={USER_LABEL}={own_user}"),
            ])
            .with((!spec.persist).then_some("--rm"))
            .with(NO_CAPABILITIES.into_iter().filter(|_| !spec.root))
            .with(is_docker.then(|| format!("--dns={}", NAME_SERVER.ip())))
            .with((!is_docker).then_some("--image-volume=ignore"))
            .with(spec.disk.map(|bytes| format!("--storage-opt=size={bytes}")))
            .with(read_only.map(|mount| format!("--tmpfs={}:ro", mount.at.display())))
            .with(user.into_iter().chain(limit_flags(plan))))
    }

    async fn start_again(&self, plan: &Plan) -> Result<Worker, StartError> {
        let (cli, name) = (&self.images.engine.cli, format!("{PREFIX}{}", self.name));
        // Unlike `inspect`, this fails only if the engine cannot be reached.
        let find = cli.with(["ps", "--all", "--quiet", &format!("--filter=name={name}")]);
        if !self.spec.persist || find.run("find the container", b"").await?.trim().is_empty() {
            return Err(StartError::lost("container"));
        }
        // The worker of a gateway that was killed may not have ended yet.
        cli.with(["stop", "-t", "0", &name]).run("stop the container", b"").await?;
        let format =
            format!(r#"--format={{{{.Image}}}} {{{{index .Config.Labels "{USER_LABEL}"}}}}"#);
        let found = cli
            .with(["container", "inspect", &format, &name])
            .run("inspect the container", b"")
            .await?;
        let (image, own_user) = found.split_once(' ').unwrap_or((&found, ""));
        let (worker, _) = self.images.engine.prepare_image(image.trim()).await?;
        Ok(self
            .start(&Plan { empties_cwd: false, ..plan.clone() }, worker, own_user.trim())
            .await?)
    }

    /// The files are copied in at each start, since toolgate may have been upgraded, and root can change them.
    async fn start(
        &self,
        plan: &Plan,
        worker: &WorkerProgram,
        own_user: &str,
    ) -> Result<Worker, LaunchFailure> {
        let (engine, name) = (&self.images.engine, format!("{PREFIX}{}", self.name));
        let files = own_files(plan, worker, engine.engine().await)
            .map_err(StartError::cannot("pack", CONTAINER_WORKER.as_ref()))?;
        engine
            .cli
            .with(["cp", "-", &format!("{name}:/")])
            .run("deliver the worker", &files)
            .await?;
        let mut plan = plan.clone();
        if self.spec.root && self.user.is_none() && !own_user.is_empty() {
            plan.default_user = Some(own_user.into());
        }
        Starting::spawn(engine.cli.with(["start", "--attach", "--interactive", &name]).command())?
            .handshake(&plan)
            .await
    }
}

/// Docker cannot be told to ignore an image's volumes, and the diff does not cross into a mount.
fn check_volumes(config: &Value, plan: &Plan) -> Result<(), StartError> {
    let own = Path::new(config["WorkingDir"].as_str().unwrap_or_default());
    let workdir = plan.cwd.as_deref().unwrap_or(own);
    let is_inside = |volume: &&String| {
        workdir.parent().is_some()
            && Path::new(volume).ancestors().skip(1).any(|above| above == workdir)
    };
    let mut volumes = config["Volumes"].as_object().into_iter().flat_map(|volumes| volumes.keys());
    volumes.find(is_inside).map_or(Ok(()), |volume| Err(in_volume("the diff", volume)))
}

fn in_volume(what: &str, volume: &str) -> StartError {
    StartError::new(format!("{what} would lack the files in the image's VOLUME {volume}"))
        .hint("build the image without that VOLUME, or use Podman")
}

/// A tar archive of the worker, and of the plan's folders and generated files.
fn own_files(plan: &Plan, worker: &WorkerProgram, engine: Engine) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |path: &Path, kind, mode, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path.strip_prefix("/").unwrap_or(path), content)
    };
    add(CONTAINER_WORKER.as_ref(), tar::EntryType::Regular, 0o755, worker.bytes)?;
    for mount in plan.view().into_iter().flat_map(|view| &view.mounts) {
        match &mount.source {
            // Docker mounts a file of its own there.
            Source::Text(_) if engine == Engine::Docker && mount.at == Path::new(RESOLVER_FILE) => {
            }
            Source::Text(text) => {
                add(&mount.at, tar::EntryType::Regular, Source::mode_of(text), text.as_bytes())?
            }
            Source::Scratch if mount.access == Access::Write => {
                add(&mount.at, tar::EntryType::Directory, 0o777, &[])?
            }
            _ => {}
        }
    }
    archive.into_inner()
}

impl Images {
    pub(crate) fn find(
        engine: Engine,
        writable: &[PathBuf],
        state: &State,
    ) -> Result<Self, StartError> {
        Ok(Self { engine: EngineClient::find(engine, writable)?, owner: state.identity() })
    }

    /// The engine pauses the container meanwhile.
    pub(crate) async fn commit(&self, sandbox: &str, to: &str) -> Result<(), StartError> {
        let (cli, name) = (&self.engine.cli, format!("{PREFIX}{sandbox}"));
        let format = r#"--format={{range .Mounts}}{{if eq .Type "volume"}}{{println .Destination}}{{end}}{{end}}"#;
        let volumes = cli
            .with(["container", "inspect", format, &name])
            .run("inspect the container", b"")
            .await?;
        if let Some(volume) = volumes.trim().lines().next() {
            return Err(in_volume("a copy", volume));
        }
        let commit = cli.with(["commit", &name, &tag(to)]);
        commit.run("commit the container", b"").await.map(drop)
    }

    pub(crate) async fn share(&self, snapshot: &str, to: &str) -> Result<(), StartError> {
        let tagging = self.engine.cli.with(["tag", &tag(snapshot), &tag(to)]);
        tagging.run("find the snapshot's image", b"").await.map(drop)
    }

    /// Whatever this fails to remove is found by [`Self::remove_abandoned`] later.
    pub(crate) async fn remove(&self, name: &str) {
        self.remove_container(name).await;
        let _ = self.engine.cli.with(["rmi", &tag(name)]).run("remove the image", b"").await;
    }

    async fn remove_container(&self, name: &str) {
        let remove =
            self.engine.cli.with(["rm", "--force", "--volumes", &format!("{PREFIX}{name}")]);
        let _ = remove.run("remove the container", b"").await;
    }

    /// Removes what a killed gateway has left behind. Runs once in each process.
    async fn remove_abandoned(&self, state: &State) {
        static IS_DONE: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
        if IS_DONE[self.engine.engine().await as usize].swap(true, Relaxed) {
            return;
        }
        let (cli, filter) =
            (&self.engine.cli, format!("--filter=label={OWNER_LABEL}={}", self.owner));
        let containers = cli.with(["ps", "--all", &filter, "--format={{.Names}}"]);
        let tags = cli.with(["images", &filter, "--format={{.Repository}}:{{.Tag}}"]);
        let found =
            tokio::join!(containers.run("list containers", b""), tags.run("list images", b""));
        let (found, start) = (found.0.unwrap_or_default() + &found.1.unwrap_or_default(), tag(""));
        for name in
            found.lines().filter_map(|line| line.strip_prefix(PREFIX).or(line.strip_prefix(&start)))
        {
            if !Lease::is_held(state, name) && !sandboxes::exists(state, name) {
                self.remove(name).await;
            }
        }
    }
}

fn tag(name: &str) -> String {
    format!("localhost/toolgate-sandbox:{name}")
}
