//! Builds the Kubernetes objects for one pod, by overlaying toolgate's settings on the user's template.

use serde_json::{Value, json};
use toolgate_protocol::launcher::{AS_WORKER, TOOLS_FOLDER};
use toolgate_protocol::network::NAME_SERVER;
use toolgate_protocol::plan::{Limits, WORKSPACE_ALIAS};

use crate::base::error::StartError;
use crate::plan::POD_FOLDER;

pub(super) const CONTAINER: &str = "toolgate";
pub(super) const LEASE_LABEL: &str = "toolgate/lease";
/// Distinguishes the pods of this state folder from other users' pods in the same namespace.
pub(super) const OWNER_LABEL: &str = "toolgate/owner";

pub(super) struct PodParams<'a> {
    pub(super) name: &'a str,
    pub(super) lease: &'a str,
    pub(super) owner: &'a str,
    pub(super) image: &'a str,
    pub(super) user: Option<&'a str>,
    pub(super) limits: Limits,
    pub(super) worker_path: Option<&'a str>,
}

/// A list of the pod and of a NetworkPolicy that allows it no traffic.
pub(super) fn objects(template: Option<&Value>, params: &PodParams) -> Result<Value, StartError> {
    let labels = json!({
        "app.kubernetes.io/managed-by": "toolgate", LEASE_LABEL: params.lease, OWNER_LABEL: params.owner,
    });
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

fn container(params: &PodParams) -> Result<Value, StartError> {
    // The main process only waits for its stdin to close, which it does when the gateway goes.
    let command = params
        .worker_path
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
    let amounts = [("memory", params.limits.memory.map(|n| n as f64)), ("cpu", params.limits.cpus)];
    for (resource, amount) in amounts {
        if let Some(amount) = amount {
            overlay(
                &mut container,
                json!({"resources": {"limits": {resource: amount.to_string()}}}),
            );
        }
    }
    for (field, id) in
        ["runAsUser", "runAsGroup"].into_iter().zip(params.user.iter().flat_map(|u| u.split(':')))
    {
        let id: u32 =
            id.parse().map_err(|_| StartError::new("--user must be UID[:GID] for a pod"))?;
        container["securityContext"][field] = id.into();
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
