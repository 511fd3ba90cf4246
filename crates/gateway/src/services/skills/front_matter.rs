//! Parses the YAML between two lines of `---` at the top of a `SKILL.md`.

use serde::de::DeserializeOwned;
use serde_json::Value;

pub(super) const MAX_SIZE: usize = 64 << 10;
/// How many lines of one front matter may be put in quotes.
const MAX_REPAIRS: usize = 8;

/// What is wrong, and on which line.
pub(super) type Fault = (usize, String);

pub(super) fn parse<T: Default + DeserializeOwned>(text: &str) -> Result<T, Fault> {
    let is_fence = |line: &&str| line.trim_end() == "---";
    if !text.lines().next().is_some_and(|first| is_fence(&first)) {
        return Err((1, "it must start with front matter, between two lines of ---".into()));
    }
    let count = text.lines().skip(1).position(|line| is_fence(&line));
    let count = count.ok_or((1, "its front matter does not end with a line of ---".to_owned()))?;
    // The first fence stays, so that the parser's line numbers are the file's.
    let mut lines = Vec::from_iter(text.lines().take(count + 1).map(String::from));
    if lines.iter().map(String::len).sum::<usize>() > MAX_SIZE {
        return Err((1, format!("its front matter is over {} KiB", MAX_SIZE >> 10)));
    }
    let mut repairs = 0..MAX_REPAIRS;
    loop {
        let cause = match yaml_serde::from_str::<Option<T>>(&lines.join("\n")) {
            Ok(fields) => return Ok(fields.unwrap_or_default()),
            Err(cause) => cause,
        };
        let line = cause.location().map_or(1, |at| at.line()).clamp(1, lines.len());
        match repairs.next().and_then(|_| quoted(&lines[line - 1])) {
            Some(repaired) => lines[line - 1] = repaired,
            None => return Err((line, format!("{}, in its YAML", without_position(&cause)))),
        }
    }
}

/// Many skills have a line such as `description: Use when: …`, which other agents take although it is not YAML.
fn quoted(line: &str) -> Option<String> {
    let (key, value) = line.split_once(": ").filter(|(key, _)| {
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    })?;
    let value = value.trim();
    let is_text = key == "argument-hint" || !value.starts_with(['[', '{']);
    (is_text && !value.starts_with(['"', '\''])).then(|| format!("{key}: {}", Value::from(value)))
}

/// A parser's message, without the line and column at its end.
pub(super) fn without_position(cause: &impl ToString) -> String {
    cause.to_string().split(" at line ").next().unwrap_or_default().into()
}
