//! Creates a Kubernetes pod, and starts a worker in it.
//!
//! The worker runs by `kubectl exec`, so its frames stay out of the pod's log and the workspace
//! survives if it dies. A second connection, the `lifeline`, holds the container's stdin open. When the
//! gateway exits or is killed, that stdin closes and the container ends.
//!
//! The pod of a sandbox that persists has no lifeline. Its container ends by itself, at the time in its record.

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
/// How long an agent's own pod may wait for a node. Another pod may end, or a node may join, in that time.
const SCHEDULING_LIMIT: Duration = Duration::from_secs(20);
const DELETE_ON_DROP_LIMIT: Duration = Duration::from_secs(5);
/// The reasons for a container to wait that resolve by themselves.
const TRANSIENT_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// The user of a pod in a namespace that admits no root, unless `--user` names one.
const UNPRIVILEGED_USER: &str = "65532:65532";

pub(in crate::runtime) struct Pod {
    kubectl: Cli,
    name: String,
    lease: String,
    /// The manifests to try, in order.
    objects: Vec<String>,
    remote: Remote,
    kind: Kind,
    scheduling_limit: Duration,
    lifeline: Mutex<Option<HostProcess>>,
    /// Whether a pod has run, and has not been reported as gone.
    has_run: AtomicBool,
    /// Whether there may be a pod that ends with this runtime.
    may_exist: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// An agent's own. If it is lost, an empty one takes its place.
    Replaceable,
    Sandbox,
    /// A sandbox that persists. It has no lifeline, and is deleted through `PodRecords`.
    Shared,
}

impl Pod {
    pub(super) fn new(
        kubectl: Cli,
        image: &str,
        settings: &Settings,
        state: &State,
        lease: &Lease,
    ) -> Result<Self, StartError> {
        let sandbox = settings.child.sandbox.as_ref();
        let (kind, lease) = match sandbox.map(|sandbox| &sandbox.record) {
            Some(record) if record.spec.persist => (Kind::Shared, &record.id),
            Some(_) => (Kind::Sandbox, &lease.id),
            None => (Kind::Replaceable, &lease.id),
        };
        let (name, owner) = (&pod_manifest::name_for(lease), &state.identity());
        let manifest = |user| {
            let params = PodParams { name, lease, owner, image, user, settings };
            pod_manifest::objects(&params).map(|objects| objects.to_string())
        };
        let is_user_open =
            settings.user.is_none() && !settings.sandbox_spec().is_some_and(|it| it.root);
        let users = [settings.user.as_deref()]
            .into_iter()
            .chain(is_user_open.then_some(Some(UNPRIVILEGED_USER)));
        let kubectl = in_own_namespace(&kubectl, settings);
        let exec = kubectl.with(["exec", "--stdin", name, "--container", CONTAINER, "--"]);
        Ok(Self {
            objects: users.map(manifest).collect::<Result<_, _>>()?,
            remote: Remote::exec(exec, settings.worker_path.clone()),
            lease: lease.clone(),
            kubectl,
            name: name.clone(),
            kind,
            scheduling_limit: sandbox.and_then(|it| it.start_limit).unwrap_or(SCHEDULING_LIMIT),
            lifeline: Mutex::default(),
            has_run: sandbox.is_some_and(|it| it.start_limit.is_none()).into(),
            may_exist: AtomicBool::new(false),
        })
    }

    pub(super) async fn launch(&self, plan: &Plan, state: &State) -> Result<Worker, StartError> {
        let mut lifeline = self.lifeline.lock().await;
        if self.has_run.load(Ordering::Relaxed) {
            if self.kind == Kind::Shared || lifeline.as_mut().is_some_and(HostProcess::is_running) {
                match self.remote.launch(plan).await {
                    // Only a pod that has ended is given up. A passing cluster error must not discard the
                    // workspace.
                    Err(_) if self.has_ended().await => {}
                    launched => return launched,
                }
            }
            self.delete(&mut lifeline).await;
            if self.kind != Kind::Replaceable {
                return Err(StartError::lost("pod"));
            }
            // Fail once, or the caller would mistake the new, empty workspace for the agent's work.
            self.has_run.store(false, Ordering::Relaxed);
            return Err(StartError::new(
                "the pod is gone, and its files with it. The next call starts an empty one",
            ));
        }
        self.delete(&mut lifeline).await;
        self.may_exist.store(self.kind != Kind::Shared, Ordering::Relaxed);
        self.create().await?;
        tokio::join!(self.until_running(), self.delete_abandoned(state)).0?;
        self.has_run.store(true, Ordering::Relaxed);
        if self.kind == Kind::Shared {
            return self.remote.launch(plan).await;
        }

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

    /// Pod Security `restricted` refuses a pod that does not promise to run without root. Reading the namespace's level
    /// would take rights over the whole cluster, so a refused pod is tried again with that promise.
    async fn create(&self) -> Result<(), StartError> {
        let create = self.kubectl.with(["create", "--validate=strict", "--filename=-"]);
        let Err(refusal) = create.run("create the pod", self.objects[0].as_bytes()).await else {
            return Ok(());
        };
        let Some(unprivileged) =
            self.objects.get(1).filter(|_| refusal.message.contains("PodSecurity"))
        else {
            return Err(refusal);
        };
        let _ = deletion(&self.kubectl, &self.lease)
            .with(["--timeout=60s"])
            .run("delete the pod", b"")
            .await;
        create.run("create the pod", unprivileged.as_bytes()).await.map(drop)
    }

    pub(super) async fn remove(&self) {
        self.delete(&mut *self.lifeline.lock().await).await;
    }

    async fn delete(&self, lifeline: &mut Option<HostProcess>) {
        *lifeline = None;
        if self.may_exist.load(Ordering::Relaxed) {
            let deleted = deletion(&self.kubectl, &self.lease)
                .with(["--timeout=60s"])
                .run("delete the pod", b"")
                .await;
            self.may_exist.store(deleted.is_err(), Ordering::Relaxed);
        }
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
            &format!("--selector={OWNER_LABEL}={}", state.identity()),
            &output,
        ]);
        let leases = ours.run("list pods", b"").await.unwrap_or_default();
        let abandoned: Vec<_> =
            leases.split_whitespace().filter(|id| !Lease::is_held(state, id)).collect();
        if !abandoned.is_empty() {
            let _ = deletion(&self.kubectl, &abandoned.join(",")).run("delete pods", b"").await;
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
        let (mut progress, mut scheduled) = (Progress::Waiting, start);
        loop {
            let (limit, why) = match &progress {
                Progress::Running => return Ok(()),
                Progress::Failed(why) => return Err(failed(why)),
                Progress::Unschedulable(why) => (self.scheduling_limit, why.as_str()),
                Progress::Waiting => (START_LIMIT, "it is still pending after ten minutes"),
            };
            // The time to pull the image counts from when there is a node.
            let from = if matches!(progress, Progress::Waiting) { scheduled } else { start };
            let line =
                timeout_at(from + limit, changes.next_line()).await.map_err(|_| failed(why))?;
            let line = line.ok().flatten().ok_or_else(|| failed("the watch on it ended"))?;
            if matches!(progress, Progress::Unschedulable(_)) {
                scheduled = Instant::now();
            }
            progress = Progress::of(&serde_json::from_str(&line).unwrap_or_default());
        }
    }
}

/// A start that failed or was given up cannot wait for the deletion, but must still ask for it.
impl Drop for Pod {
    fn drop(&mut self) {
        if *self.may_exist.get_mut() {
            // With --request-timeout, a kubectl in a pod would not use that pod's account.
            let mut delete = deletion(&self.kubectl, &self.lease).with(["--wait=false"]).command();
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

/// Deletes the pods of these leases, with their policies. `leases` has commas between them.
pub(super) fn deletion(kubectl: &Cli, leases: &str) -> Cli {
    kubectl.with(["delete", KINDS, "--now", &format!("--selector={LEASE_LABEL} in ({leases})")])
}

/// For the pods that toolgate creates.
pub(super) fn in_own_namespace(kubectl: &Cli, settings: &Settings) -> Cli {
    let in_template =
        settings.k8s_pod_template.as_ref().and_then(|pod| pod["metadata"]["namespace"].as_str());
    in_namespace(kubectl, settings.k8s_namespace.as_deref().or(in_template))
}

pub(super) fn in_namespace(kubectl: &Cli, namespace: Option<&str>) -> Cli {
    kubectl.with(namespace.map(|namespace| format!("--namespace={namespace}")))
}
