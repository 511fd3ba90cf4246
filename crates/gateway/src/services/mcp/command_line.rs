//! Turns `--name value` into a tool's arguments, by its schema.

use serde_json::{Map, Value};

pub(crate) fn parse(words: &[String], schema: &Value) -> Result<Value, String> {
    let (mut arguments, mut words) = (Map::new(), words.iter().peekable());
    while let Some(word) = words.next() {
        let option = word
            .strip_prefix("--")
            .ok_or_else(|| format!("expected --NAME VALUE, and found {word:.100?}"))?;
        let (typed, attached) =
            option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
        let (name, field) =
            property(schema, typed).ok_or_else(|| format!("unknown option --{typed:.100}"))?;
        let field = resolve(field, schema);
        let text = match (attached, kind(field)) {
            (Some(text), _) => text,
            (None, "boolean") => words
                .next_if(|next| ["true", "false"].contains(&&***next))
                .map_or("true", |next| next),
            (None, _) => words.next().ok_or_else(|| format!("--{typed} needs a value"))?,
        };
        let value = match (kind(field), serde_json::from_str(text)) {
            ("array", Ok(Value::Array(items))) => items.into(),
            ("array", _) => [typed_as(resolve(&field["items"], schema), text)
                .map_err(|why| format!("--{typed} {why}"))?]
            .into(),
            _ => typed_as(field, text).map_err(|why| format!("--{typed} {why}"))?,
        };
        match (arguments.get_mut(name), value) {
            (Some(Value::Array(earlier)), Value::Array(more)) => earlier.extend(more),
            (Some(_), _) => return Err(format!("--{typed} is given twice")),
            (None, value) => drop(arguments.insert(name.into(), value)),
        }
    }
    Ok(arguments.into())
}

pub(crate) fn missing<'a>(arguments: &Value, schema: &'a Value) -> Option<&'a str> {
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    required.find(|name| arguments.get(name).is_none())
}

/// The schema's JSON type. It is `any` unless the schema has exactly one type besides null.
pub(super) fn kind(schema: &Value) -> &str {
    let alternatives = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    let listed = schema["type"].as_array().into_iter().flatten().chain(schema.get("type"));
    let mut kinds: Vec<_> = listed
        .filter_map(Value::as_str)
        .chain(alternatives.map(kind))
        .filter(|&kind| kind != "null")
        .collect();
    kinds.dedup();
    match (&kinds[..], schema["type"] == "null") {
        ([only], _) => only,
        (_, true) => "null",
        _ => "any",
    }
}

/// `--dry-run` finds `dryRun` and `dry_run` too.
fn property<'a>(schema: &'a Value, typed: &'a str) -> Option<(&'a str, &'a Value)> {
    let bare = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let Some(properties) = schema["properties"].as_object().filter(|all| !all.is_empty()) else {
        return (schema["additionalProperties"] != false)
            .then_some((typed, &schema["additionalProperties"]));
    };
    let found = properties
        .get_key_value(typed)
        .or_else(|| properties.iter().find(|(name, _)| bare(name) == bare(typed)));
    found.map(|(name, field)| (&**name, field))
}

/// Follows `$ref`, and unwraps a choice between one type and null. Python's servers write both.
fn resolve<'a>(mut field: &'a Value, root: &'a Value) -> &'a Value {
    for _ in 0..4 {
        let alternatives =
            ["anyOf", "oneOf"].iter().filter_map(|key| field[key].as_array()).flatten();
        let alternatives: Vec<_> = alternatives.filter(|one| one["type"] != "null").collect();
        let referred = field["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
        field = referred
            .or(if let [only] = alternatives[..] { Some(only) } else { None })
            .unwrap_or(field);
    }
    field
}

fn typed_as(field: &Value, text: &str) -> Result<Value, String> {
    let (kind, is_listed) =
        (kind(field), field["enum"].as_array().is_some_and(|all| all.contains(&text.into())));
    match (kind, serde_json::from_str::<Value>(text)) {
        _ if is_listed => Ok(text.into()),
        ("string", _) | ("any", Err(_)) => Ok(text.into()),
        // Text such as `1.10` would change if it were read as a number, so it stays text.
        ("any", Ok(Value::Number(number))) if number.to_string() != text => Ok(text.into()),
        ("integer", Ok(value)) if value.is_i64() || value.is_u64() => Ok(value),
        ("number", Ok(value @ Value::Number(_)))
        | ("boolean", Ok(value @ Value::Bool(_)))
        | ("object", Ok(value @ Value::Object(_)))
        | ("array", Ok(value @ Value::Array(_)))
        | ("any", Ok(value)) => Ok(value),
        _ => Err(format!("takes a JSON {kind}, and not {text:.100?}")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn references_options_and_enums_keep_text_as_text() {
        let schema = json!({"$defs": {"Id": {"type": "string"}}, "properties": {
            "list": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Id"}}, {"type": "null"}]},
            "choice": {"enum": ["1", "2"]}, "id": {"type": ["string", "integer"]}, "n": {"type": "integer"},
        }});
        let parse =
            |line: &str| parse(&line.split(' ').map(Into::into).collect::<Vec<_>>(), &schema);
        assert_eq!(
            parse("--list 1 --list 2 --choice 1 --id 1.10"),
            Ok(json!({"list": ["1", "2"], "choice": "1", "id": "1.10"}))
        );
        assert!(parse("--n 1.5").unwrap_err().contains("takes a JSON integer"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), ..Default::default() })]

        #[test]
        fn text_stays_text_and_the_rest_gets_its_type(text in r"12|true|--n|\{\}|a=b|.{0,8}", n: i32, tags in prop::collection::vec("[a-z1]{1,3}", 1..4)) {
            let schema = json!({"properties": {
                "text": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "n": {"type": ["integer", "null"]},
                "dryRun": {"type": "boolean"}, "tags": {"type": "array", "items": {"type": "string"}},
            }});
            let mut words = vec!["--text".into(), text.clone(), "--dry-run".into(), format!("--n={n}")];
            words.extend(tags.iter().flat_map(|tag| ["--tags".into(), tag.clone()]));
            prop_assert_eq!(parse(&words, &schema), Ok(json!({"text": text, "dryRun": true, "n": n, "tags": tags})));
        }
    }
}
