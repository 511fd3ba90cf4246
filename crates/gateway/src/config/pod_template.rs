//! Reads the user's template for toolgate's pods, and checks its shape.

use std::path::Path;

use serde_json::Value;

use crate::base::error::StartError;
use crate::base::text;

/// Reads a Pod in YAML or JSON. Its first container is the base for the worker's container.
pub fn read_template(path: &Path) -> Result<Value, StartError> {
    let invalid =
        |why: &str| StartError::new(format!("--k8s-pod-template {}: {why}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| invalid(&cause.to_string()))?;
    let text = text::decode(&bytes).ok_or_else(|| invalid("it is neither UTF-8 nor UTF-16"))?;
    let template: Value =
        yaml_serde::from_str(&text).map_err(|cause| invalid(&cause.to_string()))?;
    shape_error(&template).map_or(Ok(template), |why| Err(invalid(&why)))
}

/// Checks the parts that toolgate overwrites, since the cluster never sees them as written. The cluster
/// checks the rest.
fn shape_error(template: &Value) -> Option<String> {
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

/// The template's limit on `resource`, which is `memory` or `cpu`, for the worker's container.
pub(crate) fn template_limit<'a>(template: &'a Value, resource: &str) -> Option<&'a Value> {
    template["spec"]["containers"][0]["resources"]["limits"].get(resource)
}
