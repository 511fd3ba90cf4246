//! Turns an MCP result into text for a model, a script and the journal.

use serde_json::Value;

use crate::base::error::ToolError;
use crate::model::record::Ending;
use crate::model::tools::Access;

/// Returns a call's text and its whole result, and what the journal should say. As with the built-in tools,
/// the journal does not keep what a read returned.
pub(crate) fn outcome_and_ending(
    access: Access,
    result: Result<Value, ToolError>,
) -> (Result<(String, Value), ToolError>, Ending) {
    let outcome = result.and_then(|result| Ok((text_of(&result).map_err(ToolError::new)?, result)));
    let output =
        outcome.as_ref().ok().filter(|_| access != Access::Read).map(|(text, _)| text.clone());
    let ending = Ending { output, ..Ending::of(&outcome) };
    (outcome, ending)
}

/// The text of a tool's, a resource's or a prompt's result. An error if a tool says that it failed.
fn text_of(result: &Value) -> Result<String, String> {
    let items = |name: &str| result[name].as_array().into_iter().flatten();
    let blocks = items("content")
        .chain(items("contents"))
        .chain(items("messages").map(|message| &message["content"]));
    let mut texts = Vec::from_iter(blocks.map(text_of_block));
    let structured = result
        .get("structuredContent")
        .filter(|data| !data.is_null() && !is_repeated(data, &texts));
    texts.extend(structured.map(Value::to_string));
    if result["isError"] == true { Err(texts.join("\n")) } else { Ok(texts.join("\n")) }
}

fn text_of_block(block: &Value) -> String {
    let word = |value: &Value| value.as_str().map(String::from);
    word(&block["text"]).or(word(&block["resource"]["text"])).unwrap_or_else(|| {
        let what =
            word(&block["uri"]).or(word(&block["resource"]["uri"])).or(word(&block["mimeType"]));
        format!("[{}: {}]", word(&block["type"]).unwrap_or("blob".into()), what.unwrap_or_default())
    })
}

/// Whether the text says all that the structured result does. Servers repeat that result as JSON, and SDKs wrap a
/// plain value or a list in an object with one field.
fn is_repeated(data: &Value, texts: &[String]) -> bool {
    let says = |text: &String, value: &Value| {
        value == text.as_str() || serde_json::from_str::<Value>(text).is_ok_and(|own| own == *value)
    };
    let is_said = |value: &Value| texts.iter().any(|text| says(text, value));
    let wrapped = data
        .as_object()
        .filter(|fields| fields.len() == 1)
        .and_then(|fields| fields.values().next());
    let is_listed = |items: &Vec<Value>| {
        !items.is_empty()
            && items.len() <= texts.len()
            && texts.iter().zip(items).all(|(text, item)| says(text, item))
    };
    is_said(data)
        || wrapped.is_some_and(|value| is_said(value) || value.as_array().is_some_and(is_listed))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::text_of;

    #[test]
    fn a_structured_result_is_added_unless_the_text_repeats_it() {
        for (texts, data, expected) in [
            (&["2 rows"][..], json!({"rows": [1, 2]}), "2 rows\n{\"rows\":[1,2]}"),
            (&[], json!({"a": 1}), "{\"a\":1}"),
            (&["{ \"a\": 1 }"], json!({"a": 1}), "{ \"a\": 1 }"),
            (&["hello"], json!({"content": "hello"}), "hello"),
            (&["1", "2"], json!({"result": [1, 2]}), "1\n2"),
        ] {
            let content =
                Vec::from_iter(texts.iter().map(|text| json!({"type": "text", "text": text})));
            assert_eq!(
                text_of(&json!({"content": content, "structuredContent": data})).unwrap(),
                expected
            );
        }
    }
}
