//! Summarizes a call's arguments for lists of calls.

use serde_json::Value;

/// What a call is about, in a few words of its arguments.
pub fn summary(params: &Value) -> String {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let main_arguments = [
        "action",
        "draft",
        "id",
        "command",
        "cmd",
        "input",
        "pattern",
        "path",
        "file_path",
        "filePath",
        "transport",
        "url",
    ]
    .iter()
    .filter_map(|name| params.get(name));
    let words: Vec<_> = main_arguments
        .chain(
            ["argv", "args", "calls"].iter().filter_map(|name| params[name].as_array()).flatten(),
        )
        .map(word)
        .collect();
    match params {
        _ if let Some(requested) = params["requested"].as_array() => {
            let line = |it: &Value| {
                format!(
                    "{} {}",
                    word(&it["tool"]),
                    it["input"].as_str().map_or_else(|| summary(&it["input"]), Into::into)
                )
            };
            let said = params["said"]
                .as_str()
                .filter(|_| requested.is_empty())
                .map(|said| format!("“{said}”"));
            Vec::from_iter(requested.iter().map(line).chain(said)).join("; ")
        }
        _ if params["unread"] == true => "(the model's replies cannot be read)".into(),
        _ if params["port"].is_u64() => {
            let part = |name| params[name].as_str().unwrap_or_default();
            let request =
                format!("{} {}:{}{}", part("method"), part("host"), params["port"], part("path"));
            request.trim_start().into()
        }
        Value::Object(fields) if fields.len() == 1 && params["host"].is_string() => {
            word(&params["host"])
        }
        _ if !words.is_empty() => words.join(" "),
        Value::Null => String::new(),
        Value::Object(fields) if fields.is_empty() => String::new(),
        _ => params.to_string(),
    }
}
