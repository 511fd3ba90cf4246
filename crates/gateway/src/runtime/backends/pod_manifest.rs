//! Builds the Kubernetes objects for one pod, by overlaying toolgate's settings on the user's template.

use std::time::Duration;

use serde_json::{Value, json};
use toolgate_protocol::launcher::{AS_WORKER, TOOLS_FOLDER};
use toolgate_protocol::network::NAME_SERVER;
use toolgate_protocol::plan::WORKSPACE_ALIAS;
use toolgate_protocol::skills::SKILLS_FOLDER;

use crate::base::error::StartError;
use crate::model::sandbox::{MAX_TIME_TO_LIVE, SandboxRecord, SandboxSettings};
use crate::model::settings::Settings;
use crate::plan::skills::POD_SKILLS;
use crate::plan::{POD_BASELINE_FOLDER, POD_FOLDER};

pub(super) const CONTAINER: &str = "toolgate";
pub(super) const LEASE_LABEL: &str = "toolgate/lease";
/// Distinguishes the pods of this state folder from other users' pods in the same namespace.
pub(super) const OWNER_LABEL: &str = "toolgate/owner";
/// Takes the place of [`OWNER_LABEL`] on a pod that replicas share.
pub(super) const SANDBOX_OWNER_LABEL: &str = "toolgate/sandbox-owner";
pub(super) const EXPIRY_ANNOTATION: &str = "toolgate/expires";
const EXPIRY_FOLDER: &str = "/.toolgate-expiry";
/// To pull the image, and to copy a parent's files in.
const TIME_TO_GET_READY: Duration = Duration::from_secs(1800);

pub(super) struct PodParams<'a> {
    pub(super) name: &'a str,
    pub(super) lease: &'a str,
    pub(super) owner: &'a str,
    pub(super) image: &'a str,
    pub(super) user: Option<&'a str>,
    pub(super) settings: &'a Settings,
}

pub(super) fn name_for(lease: &str) -> String {
    format!("toolgate-{lease}")
}

/// A list of the pod and of a NetworkPolicy that allows it no traffic.
pub(super) fn objects(params: &PodParams) -> Result<Value, StartError> {
    let template = params.settings.k8s_pod_template.as_ref();
    let shared = params.settings.child.sandbox.as_ref().filter(|it| it.record.spec.persist);
    let mut labels = json!({
        "app.kubernetes.io/managed-by": "toolgate", LEASE_LABEL: params.lease, OWNER_LABEL: params.owner,
    });
    if let Some(sandbox) = shared {
        overlay(&mut labels, json!({OWNER_LABEL: null, SANDBOX_OWNER_LABEL: sandbox.record.owner}));
    }
    let metadata = json!({"name": params.name, "namespace": null, "labels": labels});
    let mut pod = template.cloned().unwrap_or_default();
    let mut containers = pod["spec"]["containers"].as_array().cloned().unwrap_or_default();
    containers.resize(containers.len().max(1), Value::Null);
    overlay(&mut containers[0], container(params)?);

    let volumes = ["toolgate-workspace", "toolgate-worker", "toolgate-tools"]
        .map(|name| json!({"name": name, "emptyDir": {}}));
    overlay(&mut pod, json!({"spec": {"containers": null}}));
    overlay(
        &mut pod,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostIPC": false, "hostNetwork": false, "hostPID": false,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": containers,
            "volumes": volumes,
        }}),
    );
    if let Some(sandbox) = shared {
        overlay(&mut pod, outlasting(sandbox));
        overlay(&mut pod["spec"]["containers"][0], keeper(params));
    }
    // The worker answers DNS. A template may be for a pod that needs the cluster's own answers.
    if template.is_none() {
        let low_ports = json!({"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"});
        overlay(
            &mut pod["spec"],
            json!({
                "dnsPolicy": "None",
                "dnsConfig": {"nameservers": [NAME_SERVER.ip().to_string()]},
                "securityContext": {"sysctls": [low_ports]},
            }),
        );
    }
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": params.name, "labels": labels},
        "spec": {"podSelector": {"matchLabels": {LEASE_LABEL: params.lease}}, "policyTypes": ["Ingress", "Egress"]},
    });
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": [policy, pod]}))
}

/// What makes a pod the record of its sandbox.
fn outlasting(SandboxSettings { record, start_limit, .. }: &SandboxSettings) -> Value {
    // If the gateway is killed before the sandbox is ready, the pod ends after this time.
    let mut record = record.clone();
    record.live_for(start_limit.unwrap_or_default() + TIME_TO_GET_READY);
    let expiry = json!({"path": "expires", "fieldRef": {"fieldPath": format!("metadata.annotations['{EXPIRY_ANNOTATION}']")}});
    json!({
        "metadata": {"annotations": {EXPIRY_ANNOTATION: expiry_text(&record)}},
        "spec": {
            // A deadline can never be extended, so this one only backs the keeper up.
            "activeDeadlineSeconds": MAX_TIME_TO_LIVE.as_secs(),
            "volumes": [
                {"name": "toolgate-expiry", "downwardAPI": {"items": [expiry]}},
                {"name": "toolgate-baseline", "emptyDir": {}},
            ],
        },
    })
}

/// In seconds. A few are added, since the kubelet takes a moment to pass a new time on.
pub(super) fn expiry_text(record: &SandboxRecord) -> String {
    (record.expires_ms / 1000 + 5).to_string()
}

/// The main process of such a pod, which ends the pod on time with no gateway alive.
fn keeper(params: &PodParams) -> Value {
    let file = format!("{EXPIRY_FOLDER}/expires");
    // A command that fails, as it may at a limit on memory, must not end the pod.
    let script = format!(r#"until read t <{file}; [ "$(date +%s)" -ge "$t" ]; do sleep 2; done"#);
    let command = params
        .settings
        .worker_path
        .as_ref()
        .map_or(json!(["sh", "-c", script]), |path| json!([path, AS_WORKER, "keep", file]));
    json!({
        "command": command,
        "stdin": false,
        "stdinOnce": false,
        "volumeMounts": [
            {"name": "toolgate-expiry", "mountPath": EXPIRY_FOLDER},
            {"name": "toolgate-baseline", "mountPath": POD_BASELINE_FOLDER},
        ],
    })
}

fn container(params: &PodParams) -> Result<Value, StartError> {
    // The main process only waits for its stdin to close, which it does when the gateway goes.
    let (settings, spec) = (params.settings, params.settings.sandbox_spec());
    let command = settings
        .worker_path
        .as_ref()
        .map_or(json!(["sh", "-c", "read line; exit 0"]), |path| json!([path, AS_WORKER]));
    let mut container = json!({
        "name": CONTAINER,
        "image": params.image,
        "command": command,
        "args": null,
        "stdin": true,
        "stdinOnce": true,
        "tty": false,
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "privileged": false,
            "capabilities": {"add": null, "drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": "toolgate-workspace", "mountPath": WORKSPACE_ALIAS},
            {"name": "toolgate-worker", "mountPath": POD_FOLDER},
            {"name": "toolgate-tools", "mountPath": TOOLS_FOLDER},
        ],
    });
    if settings.skill_copies.is_some() {
        let folder = POD_SKILLS.rsplit('/').next();
        let mount = json!({"name": "toolgate-worker", "subPath": folder, "mountPath": SKILLS_FOLDER, "readOnly": true});
        container["volumeMounts"].as_array_mut().expect("it is a list").push(mount);
    }
    let amounts = [
        ("memory", settings.limits.memory.map(|n| n as f64)),
        ("cpu", settings.limits.cpus),
        ("ephemeral-storage", spec.and_then(|spec| spec.disk).map(|n| n as f64)),
    ];
    for (resource, amount) in amounts {
        if let Some(amount) = amount {
            overlay(
                &mut container,
                json!({"resources": {"limits": {resource: amount.to_string()}}}),
            );
        }
    }
    if spec.is_some_and(|spec| spec.root) {
        let root = json!({"allowPrivilegeEscalation": true, "capabilities": null, "runAsUser": 0, "runAsGroup": 0});
        overlay(&mut container["securityContext"], root);
        return Ok(container);
    }
    for (field, id) in
        ["runAsUser", "runAsGroup"].into_iter().zip(params.user.iter().flat_map(|u| u.split(':')))
    {
        let id: u32 =
            id.parse().map_err(|_| StartError::new("--user must be UID[:GID] for a pod"))?;
        container["securityContext"][field] = id.into();
        if field == "runAsUser" && id != 0 {
            container["securityContext"]["runAsNonRoot"] = true.into();
        }
    }
    Ok(container)
}

/// Objects merge, `null` removes, lists of named things grow, and all else is replaced.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (base, Value::Object(top)) => {
            if !base.is_object() {
                *base = json!({});
            }
            for (key, value) in top {
                match (base.as_object_mut(), value) {
                    (Some(fields), Value::Null) => drop(fields.shift_remove(&key)),
                    (_, value) => overlay(&mut base[&key], value),
                }
            }
        }
        (Value::Array(base), Value::Array(top)) if top.iter().all(Value::is_object) => {
            base.extend(top)
        }
        (base, top) => *base = top,
    }
}
