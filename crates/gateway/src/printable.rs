//! An agent's text before the operator's eyes. It must not start a line, move the cursor, turn the
//! text around, or pass unseen.

use std::fmt::Write;

use serde::Serialize;
use serde_json::Value;

/// On one line. The escapes are JSON's, so JSON stays JSON.
pub fn text(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown += "\\n",
            '\r' => shown += "\\r",
            '\t' => shown += "\\t",
            _ if !is_deceptive(character) => shown.push(character),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(shown, "\\u{unit:04x}");
                }
            }
        }
    }
    shown
}

/// Keeps its lines and tabs, for a place where it cannot pass for anything of ours.
pub fn lines(lines: &str) -> String {
    let piece = |piece: &str| match piece.strip_suffix("\r\n").or(piece.strip_suffix(['\n', '\t']))
    {
        Some(words) => text(words) + &piece[piece.len() - 1..],
        None => text(piece),
    };
    lines.split_inclusive(['\n', '\t']).map(piece).collect()
}

/// As [`lines`], for what must be judged. To a shell, a backslash before CR LF joins no lines.
pub fn exact_lines(exact: &str) -> String {
    lines(&exact.replace('\r', "\\r"))
}

pub fn json(value: &impl Serialize) -> String {
    text(&serde_json::json!(value).to_string())
}

/// Behind a margin that nothing of ours has.
pub fn block(lines: &str) -> String {
    let line = |line: &str| format!("  | {}\n", text(&line.replace('\t', "    ")));
    lines.split_terminator('\n').map(line).collect()
}

/// Every argument, whole. Each of its lines is behind the margin.
pub fn arguments(params: &Value) -> String {
    fields(params).iter().map(|(name, whole)| format!("  {name}:\n{}", block(whole))).collect()
}

/// Every argument, with a name such as `edits[0].old_text`. Only the names are made printable.
pub fn fields(params: &Value) -> Vec<(String, String)> {
    let mut all = Vec::new();
    add_fields(&mut all, "", params);
    all
}

fn add_fields(all: &mut Vec<(String, String)>, name: &str, value: &Value) {
    let whole = match value {
        Value::Object(fields) if name.is_empty() || !fields.is_empty() => {
            let dot = if name.is_empty() { "" } else { "." };
            let add = |(field, value)| add_fields(all, &format!("{name}{dot}{field}"), value);
            return fields.iter().for_each(add);
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let add = |(index, item)| add_fields(all, &format!("{name}[{index}]"), item);
            return items.iter().enumerate().for_each(add);
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    all.push((text(if name.is_empty() { "params" } else { name }), whole));
}

fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{3164}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}')
}
