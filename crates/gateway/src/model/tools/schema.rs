//! Derives a tool's JSON Schema, in a plain dialect that every model API accepts and that costs few
//! tokens.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub(super) struct Described {
    pub(super) description: String,
    pub(super) parameters: Value,
}

pub(super) fn describe<T: JsonSchema>() -> Described {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let mut parameters = settings.into_generator().into_root_schema_for::<T>().to_value();
    simplify(&mut parameters);
    let description = parameters.as_object_mut().and_then(|root| root.shift_remove("description"));
    let description = description.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
    Described { description, parameters }
}

fn simplify(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    schema.retain(|key, _| !["$schema", "title", "format", "default"].contains(&key.as_str()));
    // An optional argument is left out, not null: `["string", "null"]` becomes `"string"`.
    if let Some(Value::Array(types)) = schema.get("type") {
        schema["type"] = types[0].clone();
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if schema.get("type") == Some(&json!("object"))
        && let Value::Object(properties) = schema.entry("properties").or_insert(json!({}))
    {
        properties.values_mut().for_each(simplify);
    }
    schema.get_mut("items").map(simplify);
}
