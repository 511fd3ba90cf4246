//! Validates what a client asks of a sandbox or a snapshot. A misspelt limit must not be ignored, so unknown fields are
//! refused.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use toolgate_gateway::limits::{self, Amount};
use toolgate_gateway::sandbox::{IMAGE_WORKDIR, Labels, MAX_TIME_TO_LIVE, SandboxSpec};
use toolgate_gateway::{Limits, SandboxChange, SandboxRequest};

const DEFAULT_TTL: u64 = 3600;
const TTL_RANGE: RangeInclusive<u64> = 1..=MAX_TIME_TO_LIVE.as_secs();
/// An autoscaler takes some minutes to add a node.
const DEFAULT_NODE_WAIT: u64 = 600;
const NODE_WAIT_RANGE: RangeInclusive<u64> = 1..=86_400;
const MAX_LABELS: usize = 64;
const MAX_LABEL_SIZE: usize = 256;
const MAX_HOSTS: usize = 256;
const MIN_DISK: u64 = 1 << 20;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct NewSandbox {
    /// The id of a snapshot or of a sandbox, whose files and baseline the new one gets.
    from: Option<String>,
    /// The server's own runtime by default. Any other must match `--allow-runtime`.
    runtime: Option<String>,
    /// The folder that commands start in and that the diff covers, or `image` for the image's own.
    workdir: Option<String>,
    /// Gives a container's or a pod's root the engine's default capabilities. It needs `--allow-root`.
    root: Option<bool>,
    /// Whether the sandbox outlives the server.
    persist: Option<bool>,
    /// Bytes, or a size such as `512m`.
    memory: Option<Amount>,
    cpus: Option<Amount>,
    pids: Option<Amount>,
    disk: Option<Amount>,
    /// The part of the server's allow list that this sandbox may reach.
    allow_net: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    labels: Option<Labels>,
    /// How long the sandbox lives once it is ready. An hour by default.
    ttl_seconds: Option<u64>,
    /// How long a pod may wait for a node. Ten minutes by default.
    node_wait_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct SandboxPatch {
    /// From now.
    ttl_seconds: Option<u64>,
    /// Replaces all the labels.
    labels: Option<Labels>,
    /// Null is the server's whole list.
    #[serde(default, deserialize_with = "present")]
    allow_net: Option<Option<Vec<String>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(super) struct NewSnapshot {
    labels: Option<Labels>,
    /// 30 days by default.
    ttl_seconds: Option<u64>,
}

impl NewSandbox {
    pub(super) fn resolve(self) -> Result<SandboxRequest, String> {
        let env = self.env.unwrap_or_default();
        check_variables(&env)?;
        check_hosts(&self.allow_net)?;
        let limits = Limits {
            memory: parse("memory", self.memory, limits::parse_memory)?,
            cpus: parse("cpus", self.cpus, limits::parse_cpus)?,
            pids: parse("pids", self.pids, limits::parse_pids)?,
        };
        let disk = parse("disk", self.disk, limits::parse_size)?;
        if disk.is_some_and(|bytes| bytes < MIN_DISK) {
            return Err("disk: expected at least 1m".into());
        }
        let spec = SandboxSpec {
            runtime: self.runtime.map(|name| name.parse()).transpose()?,
            limits,
            disk,
            env,
            workdir: self.workdir.map(workdir).transpose()?,
            root: self.root == Some(true),
            persist: self.persist == Some(true),
            allow_net: self.allow_net,
        };
        Ok(SandboxRequest {
            from: self.from,
            spec,
            labels: labels(self.labels.unwrap_or_default())?,
            time_to_live: time_to_live(self.ttl_seconds.unwrap_or(DEFAULT_TTL))?,
            start_limit: seconds(
                "node_wait_seconds",
                self.node_wait_seconds.unwrap_or(DEFAULT_NODE_WAIT),
                NODE_WAIT_RANGE,
            )?,
        })
    }
}

impl SandboxPatch {
    pub(super) fn resolve(self) -> Result<SandboxChange, String> {
        self.allow_net.iter().try_for_each(check_hosts)?;
        Ok(SandboxChange {
            time_to_live: self.ttl_seconds.map(time_to_live).transpose()?,
            labels: self.labels.map(labels).transpose()?,
            allow_net: self.allow_net,
        })
    }
}

impl NewSnapshot {
    pub(super) fn resolve(self) -> Result<(Labels, Duration), String> {
        Ok((
            labels(self.labels.unwrap_or_default())?,
            self.ttl_seconds.map_or(Ok(MAX_TIME_TO_LIVE), time_to_live)?,
        ))
    }
}

pub(super) fn check_variables(env: &BTreeMap<String, String>) -> Result<(), String> {
    let is_bad = |(name, value): &(&String, &String)| {
        name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
    };
    env.iter().find(is_bad).map_or(Ok(()), |(name, _)| {
        Err(format!("env: {:?} is no valid variable", format!("{name:.100}")))
    })
}

fn check_hosts(hosts: &Option<Vec<String>>) -> Result<(), String> {
    match hosts.as_ref().is_some_and(|hosts| hosts.len() > MAX_HOSTS) {
        true => Err(format!("allow_net: at most {MAX_HOSTS} hosts")),
        false => Ok(()),
    }
}

fn workdir(text: String) -> Result<String, String> {
    let path = Path::new(&text);
    if text == IMAGE_WORKDIR {
        return Ok(text);
    } else if !path.is_absolute()
        || text.contains('\0')
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err(format!("workdir: expected an absolute path with no .., or {IMAGE_WORKDIR}"));
    }
    Ok(PathBuf::from_iter(path.components()).display().to_string())
}

fn labels(labels: Labels) -> Result<Labels, String> {
    let is_bad = |(key, value): (&String, &String)| {
        key.is_empty() || key.contains('=') || key.len().max(value.len()) > MAX_LABEL_SIZE
    };
    if labels.len() > MAX_LABELS || labels.iter().any(is_bad) {
        return Err(format!(
            "labels: at most {MAX_LABELS}, each with a key that has no =, and with up to {MAX_LABEL_SIZE} bytes in its key and its value"
        ));
    }
    Ok(labels)
}

fn time_to_live(count: u64) -> Result<Duration, String> {
    seconds("ttl_seconds", count, TTL_RANGE)
}

fn seconds(field: &str, count: u64, range: RangeInclusive<u64>) -> Result<Duration, String> {
    match range.contains(&count) {
        true => Ok(Duration::from_secs(count)),
        false => Err(format!("{field} must be from {} to {}", range.start(), range.end())),
    }
}

fn parse<T>(
    name: &str,
    amount: Option<Amount>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    amount
        .map(|amount| parse(&amount.to_string()).map_err(|why| format!("{name}: {why}")))
        .transpose()
}

/// Tells a field that is null from one that is left out.
fn present<'a, D: Deserializer<'a>, T: Deserialize<'a>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}
