//! Escapes an agent's text so that it is safe to show to the operator.
//!
//! Unescaped text could start a line that looks like toolgate's own, move the cursor, reverse the
//! writing direction, or hold invisible characters.

use std::fmt::Write;

use icu_properties::props::{
    DefaultIgnorableCodePoint, GeneralCategory, PrependedConcatenationMark,
};
use icu_properties::{CodePointMapData, CodePointSetData};
use serde::Serialize;
use serde_json::Value;

/// Escapes `text` onto one line. The escapes are JSON's, so valid JSON stays valid.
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

/// As [`text`], but keeps line breaks and tabs. Use it only where the result cannot be mistaken for
/// toolgate's own output.
pub fn lines(lines: &str) -> String {
    let piece = |piece: &str| match piece.strip_suffix("\r\n").or(piece.strip_suffix(['\n', '\t']))
    {
        Some(words) => text(words) + &piece[piece.len() - 1..],
        None => text(piece),
    };
    lines.split_inclusive(['\n', '\t']).map(piece).collect()
}

/// As [`lines`], but shows each CR, for text that the operator must approve. A shell joins lines at a
/// backslash before LF, but not at one before CR LF.
pub fn exact_lines(exact: &str) -> String {
    lines(&exact.replace('\r', "\\r"))
}

pub fn json(value: &impl Serialize) -> String {
    text(&serde_json::json!(value).to_string())
}

/// Puts `|` before each line, so that none can be mistaken for toolgate's own output.
pub fn block(lines: &str) -> String {
    let line = |line: &str| format!("  | {}\n", text(&line.replace('\t', "    ")));
    lines.split_terminator('\n').map(line).collect()
}

/// Every argument in full, as its name and then a [`block`] of its value.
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

/// Controls, line breaks, and the characters that Unicode says are drawn as nothing.
fn is_deceptive(character: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator};
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    // These format characters have a glyph, such as the Arabic number sign.
    let is_drawn = CodePointSetData::new::<PrependedConcatenationMark>().contains(character);
    CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
        || (matches!(category, Control | Format | LineSeparator | ParagraphSeparator) && !is_drawn)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_are_escaped_and_visible_ones_are_not() {
        for hidden in "\0\u{1b}\u{85}\u{ad}\u{34f}\u{115f}\u{200b}\u{2028}\u{202e}\u{2065}\u{fe0f}\u{fff9}\u{e0041}".chars() {
            assert!(text(&hidden.to_string()).starts_with("\\u"), "{hidden:?}");
        }
        let visible = "größe 日本語 \u{600}١ é\u{301} 🦀";
        assert_eq!(text(visible), visible);
    }
}
