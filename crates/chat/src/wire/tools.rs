//! Makes a tool's name and schema fit what the model APIs take. An MCP server may send any name, and any JSON Schema.

use serde_json::{Map, Value, json};

use super::items;

const MAX_NAME_SIZE: usize = 64;
const ALTERNATIVES: [&str; 2] = ["oneOf", "anyOf"];
/// Bounds the following of references, which may form a loop.
const MAX_DEPTH: usize = 4;
const MAX_PARTS: usize = 16;

/// A name that does not fit is cut, and gets a hash that keeps it apart from similar ones.
pub(crate) fn name(tool: &str) -> String {
    let plain = tool.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if plain == tool && (1..=MAX_NAME_SIZE).contains(&tool.len()) {
        return plain;
    }
    format!("{plain:.*}_{:.8}", MAX_NAME_SIZE - 9, blake3::hash(tool.as_bytes()).to_hex())
}

/// The APIs want one plain object at a schema's root. Where there are alternatives, the result allows each of them,
/// and the tool itself refuses a mixture.
pub fn schema(written: &Value) -> Value {
    let mut schema = flatten(written, written, 0);
    schema.retain(|key, _| !["enum", "const", "not"].contains(&&**key));
    schema.insert("type".into(), "object".into());
    schema.entry("properties").or_insert(json!({}));
    let mut schema = Value::Object(schema);
    add_items(&mut schema);
    schema
}

fn flatten(schema: &Value, root: &Value, depth: usize) -> Map<String, Value> {
    let mut flat = schema.as_object().filter(|_| depth < MAX_DEPTH).cloned().unwrap_or_default();
    let mut take = |keyword: &str| flat.shift_remove(keyword).unwrap_or_default();
    let (reference, all, choices) = (take("$ref"), take("allOf"), ALTERNATIVES.map(&mut take));
    let target = reference.as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?));
    let inner = |part: &Value| Value::Object(flatten(part, root, depth + 1));
    for part in target.into_iter().chain(items(&all).take(MAX_PARTS)).map(inner) {
        merge(&mut flat, &part, items(&part["required"]));
    }
    for choice in &choices {
        let variants = Vec::from_iter(items(choice).take(MAX_PARTS).map(inner));
        let is_common = |name: &&Value| {
            variants.iter().all(|it| items(&it["required"]).any(|other| other == *name))
        };
        variants
            .iter()
            .for_each(|it| merge(&mut flat, it, items(&it["required"]).filter(is_common)));
    }
    flat
}

fn merge<'a>(
    flat: &mut Map<String, Value>,
    part: &Value,
    required: impl Iterator<Item = &'a Value>,
) {
    if let Value::Object(own) = flat.entry("properties").or_insert(json!({})) {
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            let known = own.entry(name).or_insert(property.clone());
            if known != property {
                *known = json!({"anyOf": [known.take(), property]});
            }
        }
    }
    for name in required {
        if let Value::Array(own) = flat.entry("required").or_insert(json!([]))
            && !own.contains(name)
        {
            own.push(name.clone());
        }
    }
}

/// OpenAI and Gemini refuse an array whose items have no schema.
fn add_items(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    if fields.get("type").is_some_and(|kind| kind == "array" || items(kind).any(|it| it == "array"))
    {
        fields.entry("items").or_insert(json!({}));
    }
    for (keyword, value) in fields {
        match (&**keyword, value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(add_items)
            }
            ("oneOf" | "anyOf" | "allOf", Value::Array(all)) => all.iter_mut().for_each(add_items),
            ("items" | "additionalProperties", one) => add_items(one),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternatives_at_the_root_become_one_object() {
        let by_id = json!({"properties": {"kind": {"const": "id"}, "ids": {"type": "array"}}, "required": ["kind", "ids"]});
        let by_name = json!({"properties": {"kind": {"const": "name"}}, "required": ["kind"]});
        let flat = schema(
            &json!({"oneOf": [by_id, {"$ref": "#/$defs/name"}], "$defs": {"name": by_name}}),
        );
        let kind = json!({"anyOf": [{"const": "id"}, {"const": "name"}]});
        assert_eq!(
            flat["properties"],
            json!({"kind": kind, "ids": {"type": "array", "items": {}}})
        );
        assert_eq!(
            (&flat["type"], &flat["required"], flat.get("oneOf")),
            (&json!("object"), &json!(["kind"]), None)
        );
        assert_eq!(schema(&json!({"$ref": "#"})), json!({"properties": {}, "type": "object"}));
    }

    #[test]
    fn long_names_stay_apart() {
        let [one, other] = ["a", "b"].map(|end| name(&("x".repeat(64) + end)));
        assert!(one != other && one.len() == MAX_NAME_SIZE);
        assert_eq!((name(&one), name("read")), (one, "read".into()));
    }
}
