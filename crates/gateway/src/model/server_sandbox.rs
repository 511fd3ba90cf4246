//! What the user has granted to a program that lasts between calls in a sandbox of its own: an MCP server, or a
//! Beige plugin.

use std::path::PathBuf;

use toolgate_protocol::plan::Access;

use super::network::NetworkSpec;

use crate::base::secrets::Secret;

/// The default grants nothing.
#[derive(Clone, Default)]
pub(crate) struct ServerSandbox {
    /// Its access to the agent's workspace, which it sees with the agent's own masks.
    pub(crate) workspace: Option<Access>,
    /// Each as `PATH[:DEST][:rw]`, with a path that is absolute or starts with `~`.
    pub(crate) mounts: Vec<String>,
    pub(crate) network: NetworkSpec,
    /// Files that hold a mirror's login, and must be hidden.
    pub(crate) key_files: Vec<PathBuf>,
}

impl ServerSandbox {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        self.network.secrets.iter().map(|secret| Secret::new(&secret.name, &secret.value))
    }

    pub(crate) fn hosts(&self) -> Vec<String> {
        self.network.entries().iter().map(ToString::to_string).collect()
    }

    /// Each placeholder's name and hosts, as `NAME@HOST`.
    pub(crate) fn placeholders(&self) -> Vec<String> {
        let secrets = self.network.secrets.iter().filter(|secret| secret.login.is_none());
        secrets
            .flat_map(|secret| secret.hosts.iter().map(|host| format!("{}@{host}", secret.name)))
            .collect()
    }

    /// Completes a sentence about the program.
    pub(crate) fn reach(&self) -> String {
        let workspace = self.workspace.map(|access| match access {
            Access::Read => "the workspace (read-only)".to_owned(),
            Access::Write => "the workspace".to_owned(),
        });
        let files = workspace.into_iter().chain(self.mounts.clone()).collect();
        let list = |items: Vec<String>, none: &str| match items.is_empty() {
            true => none.to_owned(),
            false => items.join(", "),
        };
        let (files, hosts) = (list(files, "none of yours"), list(self.hosts(), "none"));
        format!("runs in a sandbox of its own (files: {files}; hosts: {hosts})")
    }
}
