//! Repairs and parses arguments as models send them: `"2"` for 2, `null` for an omitted argument, or
//! JSON inside a string.
//!
//! A value is repaired only if it has one possible meaning. Otherwise the parser refuses it, and names
//! the argument.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Converts `params` to the types in `schema` where that is safe. Unknown arguments are dropped, so that
/// the operator and the log show only arguments that take effect.
pub(super) fn repair(params: &mut Value, schema: &Value) -> Result<(), String> {
    as_object(params)?;
    *params = coerce(params.take(), schema);
    Ok(())
}

pub(crate) fn as_object(params: &mut Value) -> Result<(), String> {
    let whole = match &*params {
        Value::Null => json!({}),
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => {
            serde_json::from_str(text).map_err(|error| match error.is_eof() {
                true => format!("the JSON is cut off ({error}). Nothing ran; send the call again"),
                false => format!("they are not valid JSON ({error})"),
            })?
        }
        _ => params.take(),
    };
    // Some models encode the arguments as a JSON string twice.
    *params = whole.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(whole);
    if params.is_object() { Ok(()) } else { Err("they must be a JSON object".to_owned()) }
}

pub(super) fn parse<T: DeserializeOwned>(params: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(params).map_err(|error| {
        let problem = error.inner().to_string();
        let problem = problem.replace("expected i64", "expected an integer");
        let problem = problem.replace("expected f64", "expected a number");
        // The message quotes the value, which may be a whole file.
        match error.path().iter().next() {
            Some(_) => format!("{}: {problem:.300}", error.path()),
            None => format!("{problem:.300}"),
        }
    })
}

fn coerce(value: Value, schema: &Value) -> Value {
    match (schema["type"].as_str().unwrap_or("string"), value) {
        ("string", value) => value,
        ("boolean", Value::String(text)) => {
            text.trim().to_lowercase().parse().map_or(Value::String(text), Value::Bool)
        }
        (_, Value::String(text)) => match serde_json::from_str(&text) {
            Ok(Value::String(_)) | Err(_) => Value::String(text),
            Ok(inner) => coerce(inner, schema),
        },
        ("integer", Value::Number(number)) if number.is_f64() => match number.as_f64() {
            Some(float) if float.fract() == 0.0 => json!(float as i64),
            _ => Value::Number(number),
        },
        ("array", Value::Array(items)) => {
            items.into_iter().map(|item| coerce(item, &schema["items"])).collect()
        }
        ("array", item @ Value::Object(_)) => json!([coerce(item, &schema["items"])]),
        ("object", Value::Object(fields)) => {
            let field = |(name, value): (String, Value)| {
                let schema = schema["properties"].get(&name)?;
                let is_blank = value == "" && schema["type"] != "string";
                let value = coerce(value, schema);
                (!value.is_null() && !is_blank).then_some((name, value))
            };
            Value::Object(fields.into_iter().filter_map(field).collect())
        }
        (_, value) => value,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn schema() -> Value {
        json!({"type": "object", "properties": {
            "text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"},
        }})
    }

    fn repair(mut params: Value, schema: &Value) -> Result<Value, String> {
        super::repair(&mut params, schema).map(|()| params)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn quoting_changes_no_argument_and_text_is_never_touched(
            text in r#"null|true|12|\{\}|.{0,12}"#, count: i32, flag: bool,
        ) {
            let plain = json!({"text": text, "count": count, "flag": flag});
            let quoted = json!({"text": text, "count": count.to_string(), "flag": flag.to_string()});
            prop_assert_eq!(&repair(quoted.clone(), &schema()).unwrap(), &plain);
            prop_assert_eq!(&repair(quoted.to_string().into(), &schema()).unwrap(), &plain);
        }

        #[test]
        fn arguments_cut_off_anywhere_are_refused(text in ".{0,12}", cut: prop::sample::Index) {
            let whole = json!({"text": text, "count": 12}).to_string();
            let cut = whole.floor_char_boundary(1 + cut.index(whole.len() - 1));
            prop_assert!(repair(whole[..cut].into(), &schema()).is_err());
        }
    }
}
