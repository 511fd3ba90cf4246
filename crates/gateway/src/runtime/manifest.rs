//! The Kubernetes objects for one pod: the user's template, with what toolgate needs laid over it.

use std::path::Path;

use serde_json::{Value, json};
use toolgate_protocol::launcher::{AS_WORKER, TOOLS_FOLDER};
use toolgate_protocol::plan::{Limits, WORKSPACE_ALIAS};

use crate::error::StartError;
use crate::text;

pub(super) const CONTAINER: &str = "toolgate";
/// A writable folder in every pod of ours, for the worker.
pub(crate) const POD_FOLDER: &str = "/.toolgate";
pub(super) const LEASE_LABEL: &str = "toolgate/lease";
/// Tells the pods of this state folder from other users' in the same namespace.
pub(super) const OWNER_LABEL: &str = "toolgate/owner";

pub(super) struct Wish<'a> {
    pub(super) name: &'a str,
    pub(super) lease: &'a str,
    pub(super) owner: &'a str,
    pub(super) image: &'a str,
    pub(super) user: Option<&'a str>,
    pub(super) limits: Limits,
    pub(super) worker_path: Option<&'a str>,
}

/// A Pod, in YAML or JSON. Its first container is the base of ours.
pub fn read_template(path: &Path) -> Result<Value, StartError> {
    let invalid =
        |why: &str| StartError::new(format!("--k8s-pod-template {}: {why}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| invalid(&cause.to_string()))?;
    let text = text::decode(&bytes).ok_or_else(|| invalid("it is neither UTF-8 nor UTF-16"))?;
    let template: Value =
        yaml_serde::from_str(&text).map_err(|cause| invalid(&cause.to_string()))?;
    misshapen(&template).map_or(Ok(template), |why| Err(invalid(&why)))
}

/// The cluster checks the rest. It cannot check what [`overlay`] would replace first.
fn misshapen(template: &Value) -> Option<String> {
    let Some(fields) = template.as_object() else {
        return Some("it must be one Pod, as a mapping".into());
    };
    if let Some(kind) = fields.get("kind").filter(|kind| *kind != "Pod") {
        return Some(format!("it must be one Pod, but its kind is {kind}"));
    }
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some(key) = fields.keys().find(|key| !known.contains(&key.as_str())) {
        return Some(format!("a Pod has no {key:?}; settings go under spec"));
    }
    let wrong = |places: &[&'static str], is_right: fn(&Value) -> bool| {
        let is_wrong =
            |place: &&str| template.pointer(place).is_some_and(|v| !v.is_null() && !is_right(v));
        places.iter().copied().find(is_wrong)
    };
    let mappings = [
        "/metadata",
        "/metadata/labels",
        "/spec",
        "/spec/containers/0",
        "/spec/containers/0/resources",
        "/spec/containers/0/resources/limits",
        "/spec/containers/0/securityContext",
    ];
    let lists = ["/spec/containers", "/spec/volumes", "/spec/containers/0/volumeMounts"];
    let not_mapping =
        wrong(&mappings, Value::is_object).map(|place| format!("{place} must be a mapping"));
    not_mapping
        .or_else(|| wrong(&lists, Value::is_array).map(|place| format!("{place} must be a list")))
}

/// What the template allows our container of `resource`, which is `memory` or `cpu`.
pub(crate) fn template_limit<'a>(template: &'a Value, resource: &str) -> Option<&'a Value> {
    template["spec"]["containers"][0]["resources"]["limits"].get(resource)
}

/// A list of the pod and of a NetworkPolicy that allows it no traffic.
pub(super) fn objects(template: Option<&Value>, wish: &Wish) -> Result<Value, StartError> {
    let labels = json!({
        "app.kubernetes.io/managed-by": "toolgate", LEASE_LABEL: wish.lease, OWNER_LABEL: wish.owner,
    });
    let metadata = json!({"name": wish.name, "namespace": null, "labels": labels});
    let mut pod = template.cloned().unwrap_or_default();
    let mut containers = pod["spec"]["containers"].as_array().cloned().unwrap_or_default();
    containers.resize(containers.len().max(1), Value::Null);
    overlay(&mut containers[0], container(wish)?);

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
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": wish.name, "labels": labels},
        "spec": {"podSelector": {"matchLabels": {LEASE_LABEL: wish.lease}}, "policyTypes": ["Ingress", "Egress"]},
    });
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": [policy, pod]}))
}

fn container(wish: &Wish) -> Result<Value, StartError> {
    // The main process only waits for its stdin to close, which it does when the gateway goes.
    let command = wish
        .worker_path
        .map_or(json!(["sh", "-c", "read line; exit 0"]), |path| json!([path, AS_WORKER]));
    let mut container = json!({
        "name": CONTAINER,
        "image": wish.image,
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
    let amounts = [("memory", wish.limits.memory.map(|n| n as f64)), ("cpu", wish.limits.cpus)];
    for (resource, amount) in amounts {
        if let Some(amount) = amount {
            overlay(
                &mut container,
                json!({"resources": {"limits": {resource: amount.to_string()}}}),
            );
        }
    }
    for (field, id) in
        ["runAsUser", "runAsGroup"].into_iter().zip(wish.user.iter().flat_map(|u| u.split(':')))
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
