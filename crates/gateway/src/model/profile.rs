//! Another agent's client, such as Claude Code, as `toolgate launch` runs it.
//!
//! A *profile* in the config says what a client needs. Resolved for this user, it gives a layer of settings and a
//! [`ClientSetup`], which has the rest.

use std::collections::BTreeMap;
use std::ffi::OsString;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub struct ClientSetup {
    pub profile: String,
    /// The program, and then its arguments.
    pub argv: Vec<OsString>,
    /// What to tell a user who lacks the program.
    pub install_hint: String,
    /// The arguments that go on with the last conversation.
    pub resume: Option<String>,
    /// Where each key was found. If there is none, the user logs in inside.
    pub key_sources: Vec<String>,
    /// The variables in which the user could give a key.
    pub key_variables: Vec<String>,
    /// By their paths in the private home.
    pub(crate) files: BTreeMap<String, HomeFile>,
}

/// A file or folder that is copied into the private home at each launch.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HomeFile {
    /// The user's own file or folder. By default, the one at the same path in the user's home.
    pub(crate) from: Option<String>,
    /// For a JSON, TOML or YAML file: the only settings to copy, such as "theme" or "ui/theme".
    pub(crate) keep: Option<Vec<String>>,
    /// For such a file: settings to add. The key "${WORKSPACE}" stands for the workspace's path.
    pub(crate) set: Option<Value>,
}

/// Stands for the key in `variable`. It is the same in every run, because a client asks about a key that is new to it.
pub(crate) fn placeholder(variable: &str) -> String {
    format!("toolgate_secret_{variable}_placeholder_for_key")
}
