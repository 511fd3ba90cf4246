//! Describes separate sandboxes, and snapshots of them.
//!
//! A [`SandboxSpec`] is what a client asks for. A [`SandboxRecord`] adds the owner and the times, and is all that must be
//! stored for a sandbox or a snapshot to outlast its server. [`SandboxSettings`] tell a runtime which sandbox it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolgate_protocol::plan::Limits;

use super::runtime::RuntimeSpec;
use crate::base::keys;

/// A released format is never changed. A new field needs a default.
const FORMAT: u32 = 1;
pub const MAX_TIME_TO_LIVE: Duration = Duration::from_secs(30 * 24 * 3600);
/// The value of `workdir` that stands for the image's own.
pub const IMAGE_WORKDIR: &str = "image";
/// The folders of a sandbox on this machine, in the folder that holds it.
pub(crate) const FOLDERS: [&str; 3] = ["workspace", "home", "tmp"];
/// Starts the id of a sandbox whose record is its pod. No hex digit does.
const POD_PREFIX: &str = "p";

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// Present in every record.
    #[serde(with = "as_text")]
    pub runtime: Option<RuntimeSpec>,
    pub limits: Limits,
    /// In bytes.
    pub disk: Option<u64>,
    pub env: BTreeMap<String, String>,
    /// An absolute path, or [`IMAGE_WORKDIR`].
    pub workdir: Option<String>,
    pub root: bool,
    pub persist: bool,
    /// `None` is the server's whole list.
    pub allow_net: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SandboxRecord {
    format: u32,
    pub(crate) id: String,
    /// A digest of the key and the agent that made it.
    pub(crate) owner: String,
    pub(crate) spec: SandboxSpec,
    pub(crate) labels: Labels,
    /// The snapshot or the sandbox whose files this one started with.
    pub(crate) from: Option<String>,
    pub(crate) created_ms: i64,
    pub(crate) expires_ms: i64,
    /// Grows with each change, so that a replica can tell the newer of two records.
    pub(crate) revision: u64,
    /// For a pod: the digest of the baseline that is kept in the pod.
    pub(crate) baseline: Option<String>,
}

#[derive(Clone)]
pub(crate) struct SandboxSettings {
    pub(crate) record: SandboxRecord,
    /// On this machine. Its name also names the sandbox's container, image and stored tree.
    pub(crate) folder: PathBuf,
    /// How long a pod may wait for a node. `None` if the sandbox exists already, and must not be created again.
    pub(crate) start_limit: Option<Duration>,
}

impl SandboxSpec {
    /// What a child has if it asks for `own`. The error names a field that the child cannot change.
    pub(crate) fn for_child(&self, own: Self) -> Result<Self, &'static str> {
        let fixed = [
            ("runtime", own.runtime.is_some() && own.runtime != self.runtime),
            ("workdir", own.workdir.is_some() && own.workdir != self.workdir),
            ("root", own.root && !self.root),
        ];
        if let Some((field, _)) = fixed.into_iter().find(|&(_, differs)| differs) {
            return Err(field);
        }
        let limits = Limits {
            memory: own.limits.memory.or(self.limits.memory),
            cpus: own.limits.cpus.or(self.limits.cpus),
            pids: own.limits.pids.or(self.limits.pids),
        };
        Ok(Self {
            limits,
            disk: own.disk.or(self.disk),
            env: self.env.clone().into_iter().chain(own.env).collect(),
            persist: own.persist,
            allow_net: own.allow_net.or(self.allow_net.clone()),
            ..self.clone()
        })
    }

    /// What this asks for that `runtime` does not have.
    pub(crate) fn lacking_in(&self, runtime: &RuntimeSpec) -> Option<&'static str> {
        match self.workdir.as_deref() {
            _ if !runtime.is_local() => None,
            _ if self.root => Some("root"),
            Some(IMAGE_WORKDIR) => Some("image"),
            Some(_) if *runtime == RuntimeSpec::Landlock => Some("mounts, and so no workdir"),
            _ => None,
        }
    }

    pub(crate) fn runtime(&self) -> &RuntimeSpec {
        self.runtime.as_ref().unwrap_or(&RuntimeSpec::Sandbox)
    }

    /// Whether the sandbox's record is its pod, which any replica can read.
    pub(crate) fn is_shared_pod(&self) -> bool {
        self.persist && matches!(self.runtime, Some(RuntimeSpec::Pod { .. }))
    }
}

impl SandboxRecord {
    /// The record starts out as deleted. So whatever a crash leaves of a half-made sandbox is removed.
    pub(crate) fn new(
        owner: String,
        spec: SandboxSpec,
        labels: Labels,
        from: Option<String>,
    ) -> Self {
        let mut id = keys::generate();
        if spec.is_shared_pod() {
            id.replace_range(..1, POD_PREFIX);
        }
        let (created_ms, expires_ms, revision, baseline) = (now_ms(), 0, 0, None);
        Self {
            format: FORMAT,
            id,
            owner,
            spec,
            labels,
            from,
            created_ms,
            expires_ms,
            revision,
            baseline,
        }
    }

    /// `None` also for the record of a later release.
    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|record: &Self| record.format == FORMAT)
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub(crate) fn live_for(&mut self, time: Duration) {
        self.expires_ms = now_ms() + time.as_millis() as i64;
    }

    pub(crate) fn time_left(&self) -> Duration {
        Duration::from_millis((self.expires_ms - now_ms()).max(0) as u64)
    }

    /// Whether it has no time left because it was deleted, or was never ready.
    pub(crate) fn is_deleted(&self) -> bool {
        self.expires_ms == 0
    }

    pub(crate) fn delete(&mut self) {
        self.expires_ms = 0;
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.time_left().is_zero()
    }
}

impl SandboxSettings {
    pub(crate) fn name(&self) -> &str {
        name_of(&self.folder)
    }
}

/// Whether `id` could have come from [`SandboxRecord::new`], and so is safe in a path and in a command.
pub(crate) fn is_valid_id(id: &str) -> bool {
    id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

pub(crate) fn is_pods_id(id: &str) -> bool {
    is_valid_id(id) && id.starts_with(POD_PREFIX)
}

pub(crate) fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The id under which the store keeps the workspace of the sandbox or the snapshot in `folder`. It does not depend on
/// the server's settings, since those may change at a restart.
pub(crate) fn tree_of(folder: &Path) -> i64 {
    let hash = blake3::hash(name_of(folder).as_bytes());
    i64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes"))
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::RuntimeSpec;

    pub(super) fn serialize<S: Serializer>(
        spec: &Option<RuntimeSpec>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        spec.as_ref().map(RuntimeSpec::to_string).serialize(out)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(
        input: D,
    ) -> Result<Option<RuntimeSpec>, D::Error> {
        Option::<String>::deserialize(input)?
            .map(|text| text.parse())
            .transpose()
            .map_err(D::Error::custom)
    }
}
