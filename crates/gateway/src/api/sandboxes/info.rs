//! What a client asks of a sandbox, and what it is told about sandboxes and snapshots.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use toolgate_protocol::plan::Limits;
use toolgate_protocol::sandbox::Usage;

use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::{Labels, SandboxRecord, SandboxSpec};

pub struct SandboxRequest {
    /// The id of a snapshot or of a sandbox.
    pub from: Option<String>,
    pub spec: SandboxSpec,
    pub labels: Labels,
    pub time_to_live: Duration,
    /// How long a pod may wait for a node.
    pub start_limit: Duration,
}

/// Each field that is present replaces the sandbox's own.
pub struct SandboxChange {
    /// From now.
    pub time_to_live: Option<Duration>,
    pub labels: Option<Labels>,
    pub allow_net: Option<Option<Vec<String>>>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct SandboxInfo {
    pub id: String,
    runtime: String,
    /// RFC 3339.
    created_at: String,
    expires_at: String,
    pub labels: Labels,
    /// The snapshot or the sandbox that it started from.
    from: Option<String>,
    /// This and the fields below are as they were asked for. Null stands for the server's own.
    workdir: Option<String>,
    root: bool,
    persist: bool,
    allow_net: Option<Vec<String>>,
    memory: Option<u64>,
    cpus: Option<f64>,
    pids: Option<u64>,
    disk: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct SandboxStatus {
    #[serde(flatten)]
    info: SandboxInfo,
    /// Null while this server has no worker in the sandbox.
    usage: Option<UsageInfo>,
}

#[derive(Serialize, JsonSchema)]
struct UsageInfo {
    processes: u64,
    /// The sum of those processes' resident sets.
    memory_bytes: u64,
    /// Of all commands since the worker started.
    cpu_seconds: f64,
    /// Of the workspace, the private home and /tmp.
    disk_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct SnapshotInfo {
    id: String,
    runtime: String,
    /// RFC 3339.
    created_at: String,
    expires_at: String,
    pub labels: Labels,
    /// The sandbox that it was taken of.
    from: Option<String>,
}

impl SandboxRequest {
    /// A variable's value may be a secret that we were never told of.
    pub(crate) fn logged(&self) -> Value {
        let SandboxSpec {
            runtime,
            limits: Limits { memory, cpus, pids },
            disk,
            env,
            workdir,
            root,
            persist,
            allow_net,
        } = &self.spec;
        json!({
            "runtime": runtime.as_ref().map(RuntimeSpec::to_string), "memory": memory, "cpus": cpus, "pids": pids,
            "env": env.keys().collect::<Vec<_>>(), "ttl_seconds": self.time_to_live.as_secs(), "from": self.from,
            "workdir": workdir, "root": root, "persist": persist, "labels": self.labels, "disk": disk, "allow_net": allow_net,
        })
    }
}

impl SandboxChange {
    pub(crate) fn logged(&self, id: &str) -> Value {
        let fields = [
            ("ttl_seconds", self.time_to_live.map(|time| json!(time.as_secs()))),
            ("labels", self.labels.as_ref().map(|labels| json!(labels))),
            ("allow_net", self.allow_net.as_ref().map(|hosts| json!(hosts))),
        ];
        let present = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        [("id", json!(id))].into_iter().chain(present).collect()
    }

    pub(crate) fn apply(&self, record: &mut SandboxRecord) {
        self.time_to_live.into_iter().for_each(|time| record.live_for(time));
        self.labels.iter().for_each(|labels| record.labels.clone_from(labels));
        self.allow_net.iter().for_each(|hosts| record.spec.allow_net.clone_from(hosts));
    }
}

impl SandboxInfo {
    pub(crate) fn of(record: &SandboxRecord) -> Self {
        let SnapshotInfo { id, runtime, created_at, expires_at, labels, from } =
            SnapshotInfo::of(record);
        let SandboxSpec {
            limits: Limits { memory, cpus, pids },
            disk,
            workdir,
            root,
            persist,
            allow_net,
            ..
        } = record.spec.clone();
        Self {
            id,
            runtime,
            created_at,
            expires_at,
            labels,
            from,
            workdir,
            root,
            persist,
            allow_net,
            memory,
            cpus,
            pids,
            disk,
        }
    }
}

impl SandboxStatus {
    pub(crate) fn of(record: &SandboxRecord, usage: Option<Usage>) -> Self {
        let describe = |Usage { processes, memory_bytes, cpu_seconds, disk_bytes }| UsageInfo {
            processes,
            memory_bytes,
            cpu_seconds,
            disk_bytes,
        };
        Self { info: SandboxInfo::of(record), usage: usage.map(describe) }
    }
}

impl SnapshotInfo {
    pub(super) fn of(record: &SandboxRecord) -> Self {
        let time = |ms| format!("{:.3}", Timestamp::from_millisecond(ms).unwrap_or_default());
        Self {
            id: record.id.clone(),
            runtime: record.spec.runtime().to_string(),
            created_at: time(record.created_ms),
            expires_at: time(record.expires_ms),
            labels: record.labels.clone(),
            from: record.from.clone(),
        }
    }
}
