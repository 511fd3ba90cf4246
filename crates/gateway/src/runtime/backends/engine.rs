//! What every container of toolgate's needs from Docker or Podman: its image, its user, and the flags that confine it.

use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{getegid, geteuid};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::OnceCell;
use toolgate_protocol::plan::Plan;

use super::cli::Cli;
use crate::base::error::StartError;
use crate::base::printable;
use crate::base::process::{Cleanup, HostProcess};
use crate::model::runtime::Engine;
use crate::runtime::WorkerProgram;

const CONFINEMENT: [&str; 7] = [
    "--interactive",
    "--network=none",
    // The worker answers DNS, and listens on the ports of allowed hosts.
    "--sysctl=net.ipv4.ip_unprivileged_port_start=0",
    // SELinux would need the user's files relabelled.
    "--security-opt=label=disable",
    // The log would keep every frame on disk.
    "--log-driver=none",
    "--no-healthcheck",
    "--pull=never",
];
pub(super) const NO_CAPABILITIES: [&str; 2] =
    ["--cap-drop=ALL", "--security-opt=no-new-privileges"];

#[derive(Clone)]
pub(super) struct EngineClient {
    pub(super) cli: Cli,
    named: Engine,
}

impl EngineClient {
    pub(super) fn find(named: Engine, writable: &[PathBuf]) -> Result<Self, StartError> {
        Ok(Self { cli: Cli::find(named.program(), writable)?, named })
    }

    /// On many systems, `docker` is a script that runs Podman.
    pub(super) async fn engine(&self) -> Engine {
        static BEHIND_DOCKER: OnceCell<Engine> = OnceCell::const_new();
        let ask = async || {
            // Only Podman has this command. Its version would not tell, since it repeats the name that it was started by.
            let help = self.cli.with(["pod", "--help"]).run("ask the engine", b"").await;
            if help.is_ok_and(|help| help.contains("pods")) {
                Engine::Podman
            } else {
                Engine::Docker
            }
        };
        match self.named {
            Engine::Podman => Engine::Podman,
            Engine::Docker => *BEHIND_DOCKER.get_or_init(ask).await,
        }
    }

    /// The start of a `run` or a `create`.
    ///
    /// Both engines would pass in the user's proxy settings, passwords and all. Docker takes them from its client's
    /// config, unless the variable is named. A name without a value sets nothing, as long as the client itself lacks
    /// the variable.
    pub(super) async fn new_container(&self, verb: &str) -> Cli {
        let start = self.cli.with([verb]).with(CONFINEMENT);
        match self.engine().await {
            Engine::Podman => start.with(["--http-proxy=false"]),
            Engine::Docker => start
                .with(proxy_variables().map(|name| format!("--env={name}")))
                .without_variables(proxy_variables()),
        }
    }

    /// Pulls the image if it is missing, checks its architecture, and returns its `Config`.
    pub(super) async fn prepare_image(
        &self,
        image: &str,
    ) -> Result<(&'static WorkerProgram, Value), StartError> {
        let format = "--format={{.Architecture}} {{json .Config}}";
        let inspect = self.cli.with(["image", "inspect", format, "--", image]);
        let found = match inspect.run("inspect the image", b"").await {
            Ok(found) => found,
            Err(_) => self.pull(image).await.and(inspect.run("inspect the image", b"").await)?,
        };
        let (found, config) = found.split_once(' ').unwrap_or((found.trim(), ""));
        Ok((WorkerProgram::of(image, found)?, serde_json::from_str(config).unwrap_or_default()))
    }

    /// Unless a user is `named`, new files must be the host user's. A rootless engine maps that user to root.
    pub(super) async fn user_flags(&self, named: Option<&str>) -> Result<Vec<String>, StartError> {
        let own = format!("{}:{}", geteuid().as_raw(), getegid().as_raw());
        let (user, keep_id) = match (named, self.engine().await) {
            (Some(named), _) => (named, false),
            (None, Engine::Podman) => (&*own, !geteuid().is_root()),
            (None, Engine::Docker) if self.is_rootless().await? => ("0:0", false),
            (None, Engine::Docker) => (&*own, false),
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
    async fn pull(&self, image: &str) -> Result<(), StartError> {
        let failed = |why: &str| StartError::new(format!("cannot pull {image}: {why}"));
        eprintln!("toolgate: pulling {image}");
        let mut pull = self.cli.with(["pull", "--", image]).command();
        pull.stdin(Stdio::null()).stdout(std::io::stderr()).stderr(Stdio::piped());
        let mut pull = HostProcess::spawn(&mut pull, Cleanup::Kill)
            .map_err(|cause| failed(&cause.to_string()))?;
        let mut lines = BufReader::new(pull.stderr.take().expect("it is piped")).lines();
        let mut last = String::new();
        while let Ok(Some(line)) = lines.next_line().await {
            eprintln!("{}", printable::text(&line));
            last = line;
        }
        if pull.wait().await.is_ok_and(|status| status.success()) {
            Ok(())
        } else {
            Err(failed(&last))
        }
    }
}

fn proxy_variables() -> impl Iterator<Item = String> {
    let names = ["http", "https", "ftp", "all", "no"].map(|kind| format!("{kind}_proxy"));
    names.into_iter().flat_map(|name| [name.to_uppercase(), name])
}

pub(super) fn limit_flags(plan: &Plan) -> Vec<String> {
    let limits = plan.limits;
    let memory = limits
        .memory
        .into_iter()
        .flat_map(|n| [format!("--memory={n}"), format!("--memory-swap={n}")]);
    let cpus = limits.cpus.map(|cpus| format!("--cpus={cpus}"));
    memory.chain(cpus).chain(limits.pids.map(|pids| format!("--pids-limit={pids}"))).collect()
}
