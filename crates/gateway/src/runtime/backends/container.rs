//! Starts a worker in a new Docker or Podman container.
//!
//! The worker is the container's main process. So the container ends and is removed as soon as the pipe
//! closes, even if the gateway was killed.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{getegid, geteuid};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use toolgate_protocol::launcher::AS_WORKER;
use toolgate_protocol::plan::{
    Access, BLANK_MODE, LEFTOVERS_FOLDER, Mask, MaskMount, MaskRule, Plan, Select, View,
};

use super::cli::Cli;
use crate::base::error::StartError;
use crate::base::lease::{self, Lease};
use crate::base::process::{Cleanup, HostProcess};
use crate::base::state::State;
use crate::hostfs::untrusted::Route;
use crate::model::runtime::Engine;
use crate::plan::CONTAINER_WORKER;
use crate::runtime::binary;
use crate::runtime::worker::{LaunchFailure, Starting, Worker};

/// The first start finds the files to mask, and the second mounts the masks. More starts are needed
/// only if those files keep changing.
const MAX_STARTS: usize = 4;

const CONFINEMENT: [&str; 10] = [
    "--rm",
    "--interactive",
    "--network=none",
    // The worker answers DNS, and listens on the ports of allowed hosts.
    "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    // SELinux would need the user's files relabelled.
    "--security-opt=label=disable",
    // The log would keep every frame on disk.
    "--log-driver=none",
    "--no-healthcheck",
    "--pull=never",
];

pub(in crate::runtime) struct Container {
    engine: Engine,
    cli: Cli,
    image: String,
    user: Option<String>,
}

/// Maps a path inside the container to its source on the host and its access.
type Binds = BTreeMap<PathBuf, (PathBuf, Access)>;

impl Container {
    pub(super) fn new(engine: Engine, cli: Cli, image: String, user: Option<String>) -> Self {
        Self { engine, cli, image, user }
    }

    pub(super) async fn launch(
        &self,
        plan: &Plan,
        state: &State,
        lease: &Lease,
    ) -> Result<Worker, StartError> {
        let view = plan.view().expect("a container's plan has a view");
        let user = self.prepare().await?;
        self.remove_abandoned_leases(state).await;
        let mut mask_mounts: Vec<_> = view.mask_rules.iter().flat_map(known_mask_mounts).collect();
        for start in 1.. {
            let mut binds = binds(view, &mask_mounts, lease)?;
            binds.insert(CONTAINER_WORKER.into(), (binary::install(state)?, Access::Read));
            let mounts = binds.iter().map(|(at, (source, access))| mount_flag(source, at, *access));
            // The previous container may still exist, so each start uses a new name.
            let name = format!("--name={}-{:04x}", lease.name(), fastrand::u16(..));
            let run = (self.cli.with(["run", &name, &format!("--label={}", label(lease))]))
                .with(CONFINEMENT)
                .with(self.own_flags())
                .with(user.iter().cloned().chain(limit_flags(plan)))
                .with(mounts.collect::<Result<Vec<_>, _>>()?)
                .with([&format!("--entrypoint={CONTAINER_WORKER}"), "--", &self.image, AS_WORKER]);
            match Starting::spawn(self.run_command(&run))?.handshake(plan).await {
                Err(LaunchFailure { unmet, .. }) if !unmet.is_empty() && start < MAX_STARTS => {
                    mask_mounts.extend(unmet)
                }
                started => return Ok(started?),
            }
        }
        unreachable!("the last start returns")
    }

    /// Removes the container if its worker did not exit, and the files that only the container's user
    /// can delete.
    pub(super) async fn remove(&self, lease: &Lease, state: &State) {
        let filter = format!("--filter=label={}", label(lease));
        let left =
            self.cli.with(["ps", "--all", "--quiet", &filter]).run("list containers", b"").await;
        if let Some(ids) = left.ok().filter(|ids| !ids.trim().is_empty()) {
            let remove = self.cli.with(["rm", "--force"]).with(ids.split_whitespace());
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
        let run = (self.cli.with(["run"]).with(CONFINEMENT).with(self.own_flags()))
            .with(["--user=0:0", "--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER"])
            .with([
                mount_flag(&binary::install(state)?, CONTAINER_WORKER.as_ref(), Access::Read)?,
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

    /// Pulls the image if it is missing, checks its architecture, and returns the flags that choose the
    /// user.
    async fn prepare(&self) -> Result<Vec<String>, StartError> {
        let inspect =
            self.cli.with(["image", "inspect", "--format={{.Architecture}}", "--", &self.image]);
        let architecture = match inspect.run("inspect the image", b"").await {
            Ok(architecture) => architecture,
            Err(_) => self.pull().await.and(inspect.run("inspect the image", b"").await)?,
        };
        let (found, own) =
            (architecture.trim(), ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
        if found != own && !found.is_empty() {
            let image = &self.image;
            let message =
                format!("foreign architecture: {image} is for {found}, and toolgate is for {own}");
            return Err(StartError::new(message).hint(format!("use an image for {own}")));
        }

        // New files must be the host user's. A rootless engine maps that user to root.
        let own = format!("{}:{}", geteuid().as_raw(), getegid().as_raw());
        let (user, keep_id) = match (&self.user, self.engine) {
            (Some(named), _) => (named.clone(), false),
            (None, Engine::Podman) => (own, !geteuid().is_root()),
            (None, Engine::Docker) if self.is_rootless().await? => ("0:0".to_owned(), false),
            (None, Engine::Docker) => (own, false),
        };
        Ok([format!("--user={user}")]
            .into_iter()
            .chain(keep_id.then(|| "--userns=keep-id".into()))
            .collect())
    }

    async fn is_rootless(&self) -> Result<bool, StartError> {
        let info = self.cli.with(["info", "--format={{.SecurityOptions}}"]);
        Ok(!geteuid().is_root() && info.run("reach Docker", b"").await?.contains("rootless"))
    }

    /// The engine's own progress goes to our stderr.
    async fn pull(&self) -> Result<(), StartError> {
        let failed = |why: &str| StartError::new(format!("cannot pull {}: {why}", self.image));
        eprintln!("toolgate: pulling {}", self.image);
        let mut pull = self.cli.with(["pull", "--", &self.image]).command();
        pull.stdin(Stdio::null()).stdout(std::io::stderr()).stderr(Stdio::piped());
        let mut pull = HostProcess::spawn(&mut pull, Cleanup::Kill)
            .map_err(|cause| failed(&cause.to_string()))?;
        let mut lines = BufReader::new(pull.stderr.take().expect("it is piped")).lines();
        let mut last = String::new();
        while let Ok(Some(line)) = lines.next_line().await {
            eprintln!("{}", crate::base::printable::text(&line));
            last = line;
        }
        if pull.wait().await.is_ok_and(|status| status.success()) {
            Ok(())
        } else {
            Err(failed(&last))
        }
    }

    /// Both engines would pass in the user's proxy settings, passwords and all. Docker takes them from its
    /// client's config, unless the variable is named. A name without a value sets nothing, as long as the
    /// client itself lacks the variable.
    fn own_flags(&self) -> Vec<String> {
        match self.engine {
            Engine::Podman => vec!["--http-proxy=false".into()],
            Engine::Docker => proxy_variables().map(|name| format!("--env={name}")).collect(),
        }
    }

    fn run_command(&self, run: &Cli) -> Command {
        let mut command = run.command();
        if self.engine == Engine::Docker {
            proxy_variables().for_each(|name| _ = command.env_remove(name));
        }
        command
    }
}

fn proxy_variables() -> impl Iterator<Item = String> {
    let names = ["http", "https", "ftp", "all", "no"].map(|kind| format!("{kind}_proxy"));
    names.into_iter().flat_map(|name| [name.to_uppercase(), name])
}

fn label(lease: &Lease) -> String {
    format!("toolgate.lease={}", lease.id)
}

fn limit_flags(plan: &Plan) -> Vec<String> {
    let limits = plan.limits;
    let memory = limits
        .memory
        .into_iter()
        .flat_map(|n| [format!("--memory={n}"), format!("--memory-swap={n}")]);
    let cpus = limits.cpus.map(|cpus| format!("--cpus={cpus}"));
    memory.chain(cpus).chain(limits.pids.map(|pids| format!("--pids-limit={pids}"))).collect()
}

/// The mounts for a rule that lists its paths. For other rules, the worker must first scan the folder.
fn known_mask_mounts(rule: &MaskRule) -> Vec<MaskMount> {
    let Select::Paths(paths) = &rule.select else { return Vec::new() };
    let mut mask_mounts = Vec::new();
    for path in paths.iter().map(Path::new) {
        let folders = path.ancestors().skip(1).filter(|folder| folder.iter().next().is_some());
        mask_mounts.extend(folders.map(|folder| MaskMount::Pin(rule.folder.join(folder).into())));
        mask_mounts.push(MaskMount::Mask(rule.folder.join(path).into(), rule.mask));
    }
    mask_mounts
}

fn binds(view: &View, mask_mounts: &[MaskMount], lease: &Lease) -> Result<Binds, StartError> {
    let planned = view
        .mounts
        .iter()
        .filter_map(|m| Some((m.at.clone(), (m.host_path()?.to_owned(), m.access))));
    let planned: Binds = planned.collect();
    // The engine follows links with root's rights and creates missing sources, so a source must exist
    // and involve no link.
    let is_canonical = |path: &Path| {
        Route::of(path).is_ok_and(|route| route.links.is_empty() && route.end == path)
    };
    if let Some((source, _)) = planned.values().find(|(source, _)| !is_canonical(source)) {
        return Err(StartError::new(format!("{} is gone, or has become a link", source.display())));
    }

    let mut binds = planned.clone();
    let hidden: Vec<_> = mask_mounts.iter().filter(|mount| mount.hides()).collect();
    // A pin keeps the access that the planned mount gives, which is what an unmasked path needs.
    let is_in_read_only = |path: &&PathBuf| {
        mask_mounts.iter().any(
            |mount| matches!(mount, MaskMount::Mask(at, Mask::ReadOnly) if path.starts_with(at)),
        )
    };
    let unmasked: Vec<_> = view
        .unmasked
        .iter()
        .filter(is_in_read_only)
        .map(|path| MaskMount::Pin(path.into()))
        .collect();
    for mask_mount in mask_mounts.iter().chain(&unmasked) {
        let at = mask_mount.path();
        let around = at.ancestors().find_map(|folder| planned.get_key_value(folder));
        let Some((folder, (source, access))) = around else { continue };
        let source: PathBuf = source.iter().chain(at.strip_prefix(folder).unwrap_or(at)).collect();
        let is_covered =
            hidden.iter().any(|other| at.starts_with(other.path()) && mask_mount != *other);
        match mask_mount {
            _ if is_covered || !is_canonical(&source) => {}
            MaskMount::Pin(_) => drop(binds.entry(at.into()).or_insert((source, *access))),
            MaskMount::Mask(_, Mask::ReadOnly) => {
                drop(binds.insert(at.into(), (source, Access::Read)))
            }
            MaskMount::Mask(_, Mask::Hidden) | MaskMount::Blank(_) => {
                binds.insert(
                    at.into(),
                    (mask_source(lease, mask_mount, source.is_dir())?, Access::Read),
                );
            }
        }
    }
    Ok(binds)
}

/// An empty file or folder. Only a blank one can be opened without capabilities.
fn mask_source(lease: &Lease, mount: &MaskMount, is_folder: bool) -> Result<PathBuf, StartError> {
    let (name, mode) = match mount {
        _ if is_folder => ("shut-folder", 0),
        MaskMount::Blank(_) => ("blank-file", BLANK_MODE),
        _ => ("shut-file", 0),
    };
    let path = lease.path.join(name);
    if !path.exists() {
        if is_folder { fs::create_dir(&path) } else { fs::write(&path, "") }
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .map_err(StartError::cannot("create", &path))?;
    }
    Ok(path)
}

/// The value is one row of CSV, so a path with a comma must not be able to add a field.
fn mount_flag(source: &Path, at: &Path, access: Access) -> Result<String, StartError> {
    let read_only = if access == Access::Read { ",readonly" } else { "" };
    let (source, at) = (mount_field("source", source)?, mount_field("target", at)?);
    Ok(format!("--mount=type=bind,{source},{at}{read_only}"))
}

/// Refuses a path that the engine would alter. The altered path has not been checked, and the agent
/// could have made it a link.
fn mount_field(key: &str, path: &Path) -> Result<String, StartError> {
    let arrives_whole = |text: &&str| !text.contains(char::is_control) && text.trim() == *text;
    let text = path.to_str().filter(arrives_whole).ok_or_else(|| {
        StartError::new(format!(
            "cannot mount {path:?}: the engine would read that name as another"
        ))
        .hint("rename it, in UTF-8, with no control character and no space at its end")
    })?;
    Ok(format!("\"{key}={}\"", text.replace('"', "\"\"")))
}
