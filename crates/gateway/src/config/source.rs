//! A [`Source`] holds the text of a config or a manifest. It deserializes parts of that text, and makes
//! errors that name the file, the line and the key.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::syntax::{self, Key, SyntaxError};
use crate::base::error::{StartError, suggest};
use crate::base::paths::home;
use crate::base::text;
use crate::base::variables::{self, Problem};
use crate::model::mcp::WORKSPACE_VARIABLE;

const MAX_SIZE: u64 = 1 << 20;

pub(super) struct Source {
    /// Absolute.
    pub(super) path: PathBuf,
    text: String,
    /// As written, with no variable expanded.
    pub(super) tree: Value,
}

impl Source {
    pub(super) fn read(what: &str, path: &Path) -> Result<Self, StartError> {
        let text = Self::read_text(what, path, MAX_SIZE)?;
        Self::of_text(std::path::absolute(path).map_err(StartError::cannot("find", path))?, &text)
    }

    pub(super) fn read_text(what: &str, path: &Path, max_size: u64) -> Result<String, StartError> {
        let mut bytes = Vec::new();
        let path = File::open(path)
            .and_then(|file| file.take(max_size + 1).read_to_end(&mut bytes))
            .and_then(|_| std::path::absolute(path))
            .map_err(StartError::cannot(&format!("read the {what}"), path))?;
        let name = path.display();
        if bytes.len() as u64 > max_size {
            return Err(StartError::new(format!("{name} is larger than {} MiB", max_size >> 20)));
        }
        text::decode(&bytes).map(Into::into).ok_or_else(|| {
            StartError::new(format!("{name} is neither UTF-8 nor UTF-16")).hint("save it as UTF-8")
        })
    }

    pub(super) fn of_text(path: PathBuf, text: &str) -> Result<Self, StartError> {
        let name = path.display();
        let tree = syntax::parse(text).map_err(|SyntaxError { line, problem }| {
            StartError::new(format!("{name}:{line}: {problem}"))
                .hint("the file is JSON5: quote every string, and put commas between entries")
        })?;
        Ok(Self { text: text.into(), path, tree })
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn error(&self, key: &Key, problem: impl std::fmt::Display) -> StartError {
        let (file, line) = (self.path.display(), syntax::line_of(&self.text, key).unwrap_or(1));
        let colon = if *key == Key::default() { "" } else { ": " };
        StartError::new(format!("{file}:{line}: {key}{colon}{problem}"))
    }

    /// Reads `value`, which stands at `key`, with its variables expanded.
    pub(super) fn typed<T: DeserializeOwned>(
        &self,
        key: &Key,
        value: &Value,
    ) -> Result<T, StartError> {
        self.as_written(key, self.expand(key, value, &|name| std::env::var(name).ok())?)
    }

    pub(super) fn as_written<T: DeserializeOwned>(
        &self,
        key: &Key,
        value: Value,
    ) -> Result<T, StartError> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let key = error.path().iter().fold(key.clone(), |key, segment| match segment {
                Segment::Seq { index } => key.item(*index),
                Segment::Map { key: name } => key.field(name),
                _ => key,
            });
            self.reword(&key, &error.inner().to_string())
        })
    }

    /// Resolves a relative path against the file's folder. A leading `~` is left for the caller to
    /// expand.
    pub(super) fn resolve_path(&self, path: &str) -> PathBuf {
        match Path::new(path).starts_with("~") {
            true => path.into(),
            false => self.path.parent().unwrap_or(&self.path).join(path),
        }
    }

    pub(super) fn expand(
        &self,
        key: &Key,
        value: &Value,
        look_up: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Value, StartError> {
        let is_in_server = key.to_string().to_lowercase().contains("servers");
        match value {
            Value::String(text) => {
                let look_up = |name: &str| {
                    look_up(name).or_else(|| editors_variable(name).filter(|_| is_in_server))
                };
                variables::expand(text, look_up).map(Value::String).map_err(|problem| match problem
                {
                    Problem::Unset(name) => self
                        .error(key, format_args!("the variable {name} is not set"))
                        .hint(format!("export it, or write ${{{name}:-default}}")),
                    Problem::Malformed if text.contains("${input:") => self
                        .error(key, "toolgate cannot ask for an input")
                        .hint("export a variable, and write ${NAME}"),
                    Problem::Malformed => self
                        .error(key, "malformed variable")
                        .hint("write ${NAME} or ${NAME:-default}, and $${ for a plain ${"),
                })
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(at, item)| self.expand(&key.item(at), item, look_up))
                .collect(),
            // An MCP server that is switched off may well lack its variables.
            Value::Object(_) if value["disabled"] == true && is_in_server => Ok(value.clone()),
            Value::Object(fields) => {
                let field = |(name, value): (&String, _)| {
                    Ok((name.clone(), self.expand(&key.field(name), value, look_up)?))
                };
                fields.iter().map(field).collect()
            }
            other => Ok(other.clone()),
        }
    }

    /// Rewrites serde's message, which names Rust types and quotes the value. The value may be a secret.
    fn reword(&self, key: &Key, message: &str) -> StartError {
        let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
        let names = expected.split('`').skip(1).step_by(2);
        let quoted = found.split('`').nth(1).unwrap_or_default();
        if found.starts_with("unknown field") {
            self.error(key, "unknown key").hint(suggest(quoted, names))
        } else if found.starts_with("unknown variant") {
            self.error(key, format_args!("unknown value {quoted:?}")).hint(suggest(quoted, names))
        } else if found.starts_with("missing field") {
            self.error(key, format_args!("{quoted} is missing"))
        } else if found.starts_with("invalid ") {
            let plain = match expected {
                "a sequence" => "a list, in [ ]",
                "a boolean" => "true or false, without quotes",
                "a string" | "string or map" => "a string, in quotes",
                "u32" | "usize" => "a whole number, without quotes",
                "f64" => "a number, without quotes",
                _ if expected == "a map" || expected.starts_with("struct") => "an object, in { }",
                other => other,
            };
            self.error(key, format_args!("expected {plain}"))
        } else {
            self.error(key, message)
        }
    }
}

/// The variables that VS Code and Cursor define for MCP servers. The workspace is filled in later, for each agent.
fn editors_variable(name: &str) -> Option<String> {
    match name {
        "workspaceFolder" => Some(WORKSPACE_VARIABLE.into()),
        "userHome" => Some(home()?.display().to_string()),
        "pathSeparator" => Some("/".into()),
        _ => None,
    }
}
