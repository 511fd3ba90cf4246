//! Plugins as data.
//!
//! A [`Plugin`] is what its manifest says: a [`ToolSpec`] for each tool, and its documentation. A
//! [`ConfiguredTool`] is one of those tools as one agent has it. It judges each call by the call's
//! leading [`words`].

mod configured;
pub(crate) mod words;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

pub(crate) use configured::CommandList;
pub use configured::ConfiguredTool;

const MAX_NAME_SIZE: usize = 64;

pub struct Plugin {
    pub name: String,
    pub description: String,
    /// `None` for a bundled plugin.
    pub folder: Option<PathBuf>,
    /// The manifest's path, for error messages.
    pub(crate) manifest: PathBuf,
    pub(crate) tools: BTreeMap<String, ToolSpec>,
    /// Its Markdown files, as `(path, text)`.
    pub(crate) pages: Vec<(String, String)>,
}

impl Plugin {
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.keys().map(String::as_str)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ToolSpec {
    /// Empty only for the bundled git, which the gateway serves itself.
    pub(crate) run: Vec<String>,
    pub(crate) description: Option<String>,
    pub(crate) jail: bool,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) secrets: BTreeMap<String, SecretSource>,
    /// More hosts that a wrapper may reach. They get no secret.
    pub(crate) hosts: Vec<String>,
    /// The options that may come before a command, each with the number of values that it takes.
    pub(crate) global_options: BTreeMap<String, usize>,
    pub(crate) file_options: Vec<String>,
    pub(crate) timeout_seconds: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SecretSource {
    pub(crate) value: String,
    /// A command that prints the secret. It is used if `value` is empty.
    pub(crate) command: Vec<String>,
    pub(crate) hosts: Vec<String>,
}

pub(crate) fn is_name(name: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    is_plain && (1..=MAX_NAME_SIZE).contains(&name.len()) && !name.starts_with('-')
}
