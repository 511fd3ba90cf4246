//! An agent's text on the operator's terminal. It must not start a line, move the cursor, turn the
//! text around, or pass unseen.

use std::fmt::Write;

use serde::Serialize;

/// On one line. The escapes are JSON's, so JSON stays JSON.
pub(crate) fn text(text: &str) -> String {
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

pub(crate) fn json(value: &impl Serialize) -> String {
    text(&serde_json::json!(value).to_string())
}

/// Behind a margin that nothing of ours has.
pub(crate) fn block(lines: &str) -> String {
    let line = |line: &str| format!("  | {}\n", text(&line.replace('\t', "    ")));
    lines.split_terminator('\n').map(line).collect()
}

fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{1d173}'..='\u{1d17a}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{3164}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}')
}
