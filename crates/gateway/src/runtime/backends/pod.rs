//! Creates a Kubernetes pod, and starts a worker in it.
//!
//! The worker runs by `kubectl exec`, so its frames stay out of the pod's log and the workspace
//! survives if it dies. A second connection, the `lifeline`, holds the container's stdin open. When the
//! gateway exits or is killed, that stdin closes and the container ends.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use toolgate_protocol::plan::Plan;

use super::cli::Cli;
use super::pod_manifest::{self, CONTAINER, LEASE_LABEL, OWNER_LABEL, PodParams};
use super::remote::Remote;
use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::base::process::{BlockingProcess, Cleanup, HostProcess};
use crate::base::state::State;
use crate::model::settings::Settings;
use crate::runtime::worker::Worker;

const KINDS: &str = "pods,networkpolicies";
/// A large image can take this long to pull.
const START_LIMIT: Duration = Duration::from_secs(600);
/// How long an unschedulable pod may wait. Another pod may end, or a node may join, in that time.
const SCHEDULING_LIMIT: Duration = Duration::from_secs(20);
const DELETE_ON_DROP_LIMIT: Duration = Duration::from_secs(5);
/// The reasons for a container to wait that resolve by themselves.
const TRANSIENT_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub(in crate::runtime) struct Pod {
    kubectl: Cli,
    name: String,
    lease: String,
    objects: String,
    remote: Remote,
    lifeline: Mutex<Option<HostProcess>>,
    may_exist: AtomicBool,
}

impl Pod {
    pub(super) fn new(
        kubectl: Cli,
        image: &str,
        settings: &Settings,
        state: &State,
        lease: &Lease,
    ) -> Result<Self, StartError> {
        let (name, worker_path) = (lease.name(), settings.worker_path.as_deref());
        let (user, limits, owner) = (settings.user.as_deref(), settings.limits, &owner(state));
        let params =
            PodParams { name: &name, lease: &lease.id, owner, image, user, limits, worker_path };
        let template = settings.k8s_pod_template.as_ref();
        let in_template = template.and_then(|pod| pod["metadata"]["namespace"].as_str());
        let kubectl = in_namespace(&kubectl, settings.k8s_namespace.as_deref().or(in_template));
        let exec = kubectl.with(["exec", "--stdin", &name, "--container", CONTAINER, "--"]);
        Ok(Self {
            objects: pod_manifest::objects(template, &params)?.to_string(),
            remote: Remote::exec(exec, settings.worker_path.clone()),
            lease: lease.id.clone(),
            kubectl,
            name,
            lifeline: Mutex::default(),
            may_exist: AtomicBool::new(false),
        })
    }

    pub(super) async fn launch(&self, plan: &Plan, state: &State) -> Result<Worker, StartError> {
        let mut lifeline = self.lifeline.lock().await;
        if lifeline.as_mut().is_some_and(HostProcess::is_running) {
            match self.remote.launch(plan).await {
                // Only a pod that has ended is replaced. A passing cluster error must not discard the
                // workspace.
                Err(_) if self.has_ended().await => {}
                launched => return launched,
            }
        }
        let was_running = lifeline.is_some();
        self.delete(&mut lifeline).await;
        if was_running {
            // Fail once, or the caller would mistake the new, empty workspace for the agent's work.
            return Err(StartError::new(
                "the pod is gone, and its files with it. The next call starts an empty one",
            ));
        }
        self.may_exist.store(true, Ordering::Relaxed);
        let create = self.kubectl.with(["create", "--validate=strict", "--filename=-"]);
        create.run("create the pod", self.objects.as_bytes()).await?;
        tokio::join!(self.until_running(), self.delete_abandoned(state)).0?;

        let mut attach = self
            .kubectl
            .with(["attach", "--stdin", &self.name, "--container", CONTAINER])
            .command();
        attach.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        *lifeline = Some(
            HostProcess::spawn(&mut attach, Cleanup::Kill)
                .map_err(StartError::cannot("run", "kubectl".as_ref()))?,
        );
        self.remote.launch(plan).await
    }

    pub(super) async fn remove(&self) {
        self.delete(&mut *self.lifeline.lock().await).await;
    }

    async fn delete(&self, lifeline: &mut Option<HostProcess>) {
        *lifeline = None;
        if self.may_exist.load(Ordering::Relaxed) {
            let deleted =
                self.deletion(&self.lease).with(["--timeout=60s"]).run("delete the pod", b"").await;
            self.may_exist.store(deleted.is_err(), Ordering::Relaxed);
        }
    }

    fn deletion(&self, leases: &str) -> Cli {
        self.kubectl.with([
            "delete",
            KINDS,
            "--now",
            &format!("--selector={LEASE_LABEL} in ({leases})"),
        ])
    }

    async fn has_ended(&self) -> bool {
        let output =
            "--output=jsonpath={.metadata.deletionTimestamp}{.status.containerStatuses[*].state}";
        let state = self.kubectl.with(["get", "pod", &self.name, "--ignore-not-found", output]);
        let state = state.run("look at the pod", b"").await;
        state.is_ok_and(|state| !state.starts_with('{') || state.contains("terminated"))
    }

    /// Deletes the pods that a killed gateway has left behind. Runs once in each process.
    async fn delete_abandoned(&self, state: &State) {
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        if IS_DONE.swap(true, Ordering::Relaxed) {
            return;
        }
        let output = format!("--output=jsonpath={{.items[*].metadata.labels.{LEASE_LABEL}}}");
        let ours = self.kubectl.with([
            "get",
            KINDS,
            &format!("--selector={OWNER_LABEL}={}", owner(state)),
            &output,
        ]);
        let leases = ours.run("list pods", b"").await.unwrap_or_default();
        let abandoned: Vec<_> =
            leases.split_whitespace().filter(|id| !Lease::is_held(state, id)).collect();
        if !abandoned.is_empty() {
            let _ = self.deletion(&abandoned.join(",")).run("delete pods", b"").await;
        }
    }

    async fn until_running(&self) -> Result<(), StartError> {
        let failed = |why: &str| StartError::new(format!("the pod did not start: {why}"));
        let watch = ["get", "pod", &self.name, "--watch", r#"--output=jsonpath={.status}{"\n"}"#];
        let mut watch = self.kubectl.with(watch).command();
        watch.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut watch = HostProcess::spawn(&mut watch, Cleanup::Kill)
            .map_err(|cause| failed(&cause.to_string()))?;
        let mut changes = BufReader::new(watch.stdout.take().expect("it is piped")).lines();

        let start = Instant::now();
        let mut progress = Progress::Waiting;
        loop {
            let (limit, why) = match &progress {
                Progress::Running => return Ok(()),
                Progress::Failed(why) => return Err(failed(why)),
                Progress::Unschedulable(why) => (SCHEDULING_LIMIT, why.as_str()),
                Progress::Waiting => (START_LIMIT, "it is still pending after ten minutes"),
            };
            let line =
                timeout_at(start + limit, changes.next_line()).await.map_err(|_| failed(why))?;
            let line = line.ok().flatten().ok_or_else(|| failed("the watch on it ended"))?;
            progress = Progress::of(&serde_json::from_str(&line).unwrap_or_default());
        }
    }
}

/// A start that failed or was given up cannot wait for the deletion, but must still ask for it.
impl Drop for Pod {
    fn drop(&mut self) {
        if *self.may_exist.get_mut() {
            // With --request-timeout, a kubectl in a pod would not use that pod's account.
            let mut delete = self.deletion(&self.lease).with(["--wait=false"]).command();
            if let Ok(kubectl) = BlockingProcess::spawn(delete.as_std_mut(), Stdio::null()) {
                kubectl.stdout_within(DELETE_ON_DROP_LIMIT);
            }
        }
    }
}

enum Progress {
    Waiting,
    Unschedulable(String),
    Failed(String),
    Running,
}

impl Progress {
    fn of(status: &Value) -> Self {
        let list = |key: &str| status[key].as_array().into_iter().flatten();
        let why = |detail: &Value| {
            ["reason", "message"].map(|key| detail[key].as_str().unwrap_or_default()).join(": ")
        };
        for container in list("initContainerStatuses").chain(list("containerStatuses")) {
            let (state, is_ours) = (&container["state"], container["name"] == CONTAINER);
            if state["waiting"]["reason"]
                .as_str()
                .is_some_and(|reason| !TRANSIENT_REASONS.contains(&reason))
            {
                return Self::Failed(why(&state["waiting"]));
            } else if is_ours && state["terminated"].is_object() {
                let hint = "The image needs sh, and toolgate's architecture";
                return Self::Failed(format!("{}. {hint}", why(&state["terminated"])));
            } else if is_ours && state["running"].is_object() {
                return Self::Running;
            }
        }
        match list("conditions").find(|condition| condition["reason"] == "Unschedulable") {
            _ if status["phase"] == "Failed" => Self::Failed(why(status)),
            Some(condition) => Self::Unschedulable(why(condition)),
            None => Self::Waiting,
        }
    }
}

pub(super) fn in_namespace(kubectl: &Cli, namespace: Option<&str>) -> Cli {
    kubectl.with(namespace.map(|namespace| format!("--namespace={namespace}")))
}

fn owner(state: &State) -> String {
    let system = rustix::system::uname();
    let identity =
        [system.nodename().to_bytes(), state.root.as_os_str().as_encoded_bytes()].concat();
    blake3::hash(&identity).to_hex()[..16].to_owned()
}
