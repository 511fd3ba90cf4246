//! Plugins as data.
//!
//! A [`Plugin`] is what its manifest says: a [`ToolSpec`] for each tool, and its documentation. A
//! [`ConfiguredTool`] is one of those tools as one agent has it. It judges each call by the call's
//! leading [`words`].

mod configured;
pub(crate) mod words;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

pub(crate) use configured::CommandList;
pub use configured::ConfiguredTool;

use super::server_sandbox::ServerSandbox;
use crate::base::secrets::Secret;

const MAX_NAME_SIZE: usize = 64;
/// Where a toolkit keeps the code that its Beige plugins share, as seen from a plugin's folder.
pub(crate) const SHARED_CODE: &str = "../_shared";
const BEIGE_TIMEOUT: Duration = Duration::from_secs(300);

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
    /// Whether it is written for Beige, and so runs in a Node program that lasts between calls.
    pub is_beige: bool,
}

impl Plugin {
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.keys().map(String::as_str)
    }
}

/// How the user has a Beige plugin run.
#[derive(Clone)]
pub(crate) struct Hosting {
    /// `None` runs it on the host.
    pub(crate) sandbox: Option<ServerSandbox>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) timeout: Duration,
    /// The values among those settings that must not be shown or stored.
    pub(crate) secrets: Vec<Secret>,
}

impl Default for Hosting {
    fn default() -> Self {
        let (env, secrets) = Default::default();
        Self { sandbox: Some(ServerSandbox::default()), env, timeout: BEIGE_TIMEOUT, secrets }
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
    /// The name under which a Beige plugin registers the tool.
    #[serde(skip)]
    pub(crate) registered_name: String,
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
