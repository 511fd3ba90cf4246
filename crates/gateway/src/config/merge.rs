//! Lays one JSON value of settings over another.

use serde_json::Value;

/// Objects merge; all else replaces.
pub(super) fn merge(base: &mut Value, top: &Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.iter()
                .for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value));
        }
        (base, top) => *base = top.clone(),
    }
}
