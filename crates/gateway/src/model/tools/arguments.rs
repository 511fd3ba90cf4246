//! Repairs and parses arguments as models send them: `"2"` for 2, `null` for an omitted argument, or
//! JSON inside a string.
//!
//! A value is repaired only if it has one possible meaning. Otherwise the parser refuses it, and names
//! the argument.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::base::json::{Allowance, TooManyValues};
use crate::base::text;

/// Converts `params` to the types in `schema` where that is safe. Unknown arguments are dropped, so that
/// the operator and the log show only arguments that take effect. Returns those of `notable` that had a value.
pub(super) fn repair<'a>(
    params: &mut Value,
    schema: &Value,
    notable: &[&'a str],
) -> Result<Vec<&'a str>, String> {
    let mut allowance = as_object(params)?;
    let present = notable.iter().copied().filter(|&name| !params[name].is_null()).collect();
    *params = coerce(params.take(), schema, &mut allowance).map_err(|why| why.to_string())?;
    Ok(present)
}

/// The result counts the values that were parsed out of a string.
pub(crate) fn as_object(params: &mut Value) -> Result<Allowance, String> {
    let mut allowance = Allowance::default();
    let mut parse = |text: &str| parse_text(text, &mut allowance).map_err(|why| why.to_string());
    *params = match &*params {
        Value::Null => json!({}),
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => parse(text)?.map_err(|error| match error.is_eof() {
            true => format!("the JSON is cut off ({error}). Nothing ran; send the call again"),
            false => format!("they are not valid JSON ({error})"),
        })?,
        _ => params.take(),
    };
    // Some models encode the arguments as a JSON string twice.
    if let Value::String(text) = &*params
        && let Ok(inner) = parse(text)?
    {
        *params = inner;
    }
    if params.is_object() { Ok(allowance) } else { Err("they must be a JSON object".to_owned()) }
}

pub(super) fn parse<T: DeserializeOwned>(params: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(params).map_err(|error| {
        // The message quotes the value, which may be a whole file.
        let problem = text::start_of(error.inner(), 300);
        let problem = problem.replace("expected i64", "expected an integer");
        let problem = problem.replace("expected f64", "expected a number");
        match error.path().iter().next() {
            Some(_) => format!("{}: {problem}", error.path()),
            None => problem,
        }
    })
}

fn parse_text(
    text: &str,
    allowance: &mut Allowance,
) -> Result<serde_json::Result<Value>, TooManyValues> {
    allowance.spend(text.as_bytes()).map(|()| serde_json::from_str(text))
}

fn coerce(value: Value, schema: &Value, allowance: &mut Allowance) -> Result<Value, TooManyValues> {
    Ok(match (schema["type"].as_str().unwrap_or("string"), value) {
        ("string", value) => value,
        ("boolean", Value::String(text)) => {
            text.trim().to_lowercase().parse().map_or(Value::String(text), Value::Bool)
        }
        (_, Value::String(text)) => match parse_text(&text, allowance)? {
            Ok(Value::String(_)) | Err(_) => Value::String(text),
            Ok(inner) => {
                drop(text);
                coerce(inner, schema, allowance)?
            }
        },
        ("integer", Value::Number(number)) if number.is_f64() => match number.as_f64() {
            Some(float) if float.fract() == 0.0 => json!(float as i64),
            _ => Value::Number(number),
        },
        ("array", Value::Array(items)) => {
            let items = items.into_iter().map(|item| coerce(item, &schema["items"], allowance));
            items.collect::<Result<_, _>>()?
        }
        ("array", item @ Value::Object(_)) => {
            Value::Array(vec![coerce(item, &schema["items"], allowance)?])
        }
        ("object", Value::Object(fields)) => {
            let mut known = Map::new();
            for (name, value) in fields {
                let Some(schema) = schema["properties"].get(&name) else { continue };
                let is_blank = value == "" && schema["type"] != "string";
                let value = coerce(value, schema, allowance)?;
                if !value.is_null() && !is_blank {
                    known.insert(name, value);
                }
            }
            Value::Object(known)
        }
        (_, value) => value,
    })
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
        super::repair(&mut params, schema, &[]).map(|_| params)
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
