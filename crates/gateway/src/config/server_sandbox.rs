//! Checks the `sandbox` key of an MCP server or a Beige plugin, and turns it into a [`ServerSandbox`].

use std::path::Path;

use toolgate_protocol::plan::Access;

use super::file::{self, WorkspaceAccess};
use super::layer::SettingsLayer;
use super::mirrors;
use super::resolve::Section;
use crate::base::error::StartError;
use crate::model::mcp::WORKSPACE_VARIABLE;
use crate::model::server_sandbox::ServerSandbox;
use crate::model::settings::MountSpec;

/// The programs that download a server before they run it, and the preset that each needs.
const PACKAGE_RUNNERS: [(&[&str], &str); 2] =
    [(&["npx", "pnpx", "bunx"], "@npm"), (&["uvx", "pipx"], "@pypi")];

impl Section<'_> {
    /// `None` if the key is missing or false.
    pub(super) fn server_sandbox(&self) -> Result<Option<ServerSandbox>, StartError> {
        if self.written.is_null() || self.written.is_boolean() {
            return Ok((*self.written == true).then(ServerSandbox::default));
        }
        let file::ServerSandbox { workspace, mounts, allow, secrets, host_ports } =
            self.source.typed(&self.key, self.written)?;
        let mount = |at: Self, text: String| {
            text.parse::<MountSpec>().map_err(|why| at.error(why))?;
            Ok(self.path_text(&text))
        };
        let access = |access| match access {
            WorkspaceAccess::Read => Access::Read,
            WorkspaceAccess::Write => Access::Write,
        };
        Ok(Some(ServerSandbox {
            workspace: workspace.map(access),
            mounts: self.field("mounts").each(mounts, mount)?,
            network: self.network(file::Network {
                allow,
                secrets,
                host_ports,
                publish: Vec::new(),
            })?,
            key_files: Vec::new(),
        }))
    }

    /// Resolves a relative path against the file's folder, unless the path starts at the workspace.
    pub(super) fn path_text(&self, path: &str) -> String {
        if path.starts_with(WORKSPACE_VARIABLE) {
            return path.into();
        }
        // JSON from a flag has no folder, so its paths start at the current one.
        let resolved = self.source.resolve_path(path);
        let absolute = std::path::absolute(&resolved).ok().filter(|_| !resolved.starts_with("~"));
        absolute.unwrap_or(resolved).display().to_string()
    }
}

/// Adds the registry that `program` downloads from, if any, and the user's mirrors of all the allowed registries.
/// That reads the user's files, so it is done only for a program that an agent has.
pub(super) fn add_registries(
    sandbox: &mut ServerSandbox,
    program: &Path,
) -> Result<(), StartError> {
    let is_program = |names: &[&str]| names.iter().any(|name| program.ends_with(name));
    for (_, preset) in PACKAGE_RUNNERS.iter().filter(|(names, _)| is_program(names)) {
        sandbox.network.add_allowed(preset).map_err(StartError::new)?;
    }
    let network = std::mem::take(&mut sandbox.network);
    let mut layer = SettingsLayer { network, ..SettingsLayer::default() };
    mirrors::follow(&mut layer)?;
    (sandbox.network, sandbox.key_files) = (layer.network, layer.key_files);
    Ok(())
}
