//! Runs the host tools that are on the agent's `PATH`.
//!
//! ```text
//! launcher ─▶ worker ═▶ dispatch ─┬▶ handler   a plugin's own program, on the host
//!                                 ├▶ wrapper   a host program, in a sandbox of its own
//!                                 ├▶ beige     a plugin written for Beige, in a Node program that lasts
//!                                 ├▶ mcp        a tool of an MCP server
//!                                 └▶ git       the runtime's git, and our transport
//! ```
//!
//! Each runtime has a [`PluginHost`] with only its own agent's tools, so the pipe that a call came on says
//! whose call it is. A `Link` carries the stdio between the launcher and whatever runs for it.

mod beige;
mod dispatch;
mod git;
mod handler;
mod host;
mod link;
mod mcp;
mod wrapper;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use toolgate_protocol::plan::WORKSPACE_ALIAS;

use super::mcp::{Server, manual};
use crate::base::error::{StartError, ToolError};
use crate::base::scrubber::Scrubber;
use crate::hostfs::untrusted::{self, Route};
use crate::model::plugin::ConfiguredTool;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{HostAccess, Role, Settings};
use crate::plan::Planned;
use crate::runtime::{Runtime, RuntimeFactory};

/// Serves the plugin calls of one runtime.
pub(crate) struct PluginHost {
    settings: Arc<Settings>,
    servers: Vec<Arc<Server>>,
    /// The program of each Beige plugin. It starts at the plugin's first call.
    beige: Vec<Arc<Server>>,
    /// Starts the sandboxes of wrappers, and of the host's git.
    factory: RuntimeFactory,
    access: HostAccess,
    /// What the runtime calls the workspace.
    workspace_inside: Option<PathBuf>,
    /// The host's `PATH`, without the folders that the agent can write.
    safe_path: OsString,
    scrubber: Scrubber,
    backlog: link::Backlog,
    callbacks: handler::Callbacks,
    git: git::Shared,
}

/// What a launcher has asked a plugin to do.
struct PluginCall {
    tool: Arc<ConfiguredTool>,
    args: Vec<OsString>,
    cwd: String,
    /// The runtime that the launcher runs in.
    runtime: Weak<Runtime>,
}

impl PluginHost {
    /// Takes those of `servers` that `settings` turn on. Fails if the agent could change what runs on the host.
    pub(crate) fn new(
        factory: &RuntimeFactory,
        runtime: &RuntimeSpec,
        settings: &Arc<Settings>,
        planned: &Planned,
        servers: &[Arc<Server>],
    ) -> Result<Self, StartError> {
        let is_enabled =
            |server: &&Arc<Server>| settings.mcp.iter().any(|own| own.spec.name == server.name());
        let secrets = settings.secrets.iter().filter(|secret| secret.is_hidden_from_commands);
        let secrets =
            secrets.map(|secret| (format!("[secret: {}]", secret.label), secret.value.clone()));
        let mut host = Self {
            beige: Vec::new(),
            settings: settings.clone(),
            servers: servers.iter().filter(is_enabled).cloned().collect(),
            factory: factory.clone(),
            access: planned.host.clone(),
            workspace_inside: planned.plan.cwd.clone(),
            safe_path: untrusted::safe_path(&planned.host.writable),
            scrubber: Scrubber::new(secrets),
            backlog: link::Backlog::default(),
            callbacks: handler::Callbacks::default(),
            git: git::Shared::new(runtime, settings, planned)?,
        };
        host.check_folders()?;
        for tool in &settings.plugins {
            let program =
                tool.spec().run.first().map_or("git".into(), |program| tool.fill(program));
            host.find_program(tool, &program).map_err(|why| StartError::new(why.to_string()))?;
        }
        host.beige = host.beige_programs()?;
        Ok(host)
    }

    pub(crate) async fn stop(&self) {
        join_all(self.beige.iter().map(|program| program.stop())).await;
    }

    fn check_folders(&self) -> Result<(), StartError> {
        let enabled = self.settings.plugins.iter().map(|tool| &tool.plugin);
        let enabled = enabled.filter_map(|plugin| Some((&plugin.name, plugin.folder.as_ref()?)));
        let named = self.settings.plugin_folders.iter().map(|(name, folder)| (name, folder));
        for (name, folder) in BTreeSet::from_iter(enabled.chain(named)) {
            if let Some(place) = writable_part(folder, &self.access.writable) {
                let place = place.display();
                let message = format!("the plugin {name} is in {place}, which the agent can write");
                return Err(
                    StartError::new(message).hint("copy it out with `toolgate plugins install`")
                );
            }
        }
        Ok(())
    }

    /// An MCP server's page is made from its tools, which may change at any time.
    pub(crate) fn mcp_pages(&self) -> Vec<(String, String)> {
        let page = |server: &Arc<Server>| {
            (format!("{}/SKILL.md", server.command()), manual::skill(server))
        };
        self.servers.iter().map(page).collect()
    }

    /// Never 0, which is the version that a new worker has.
    pub(crate) fn mcp_pages_version(&self) -> u64 {
        1 + self.servers.iter().map(|server| server.version()).sum::<u64>()
    }

    /// Finds `name`, which is a path from the plugin's folder or a name on `PATH`. Each call looks it
    /// up again.
    fn find_program(&self, configured: &ConfiguredTool, name: &str) -> Result<PathBuf, ToolError> {
        let found = match name.contains('/') {
            true => Some(configured.plugin.folder.as_deref().unwrap_or(Path::new("/")).join(name))
                .filter(|path| {
                    path.is_file() && Route::outside(path, &self.access.writable).is_some()
                }),
            false => untrusted::find_program(name, &self.access.writable),
        };
        let (manifest, tool) = (configured.plugin.manifest.display(), &configured.name);
        found.ok_or_else(|| {
            if configured.plugin.is_beige {
                return ToolError::new(format!(
                    "the plugin {} needs Node.js 22.15 or later, and there is no node on PATH",
                    configured.plugin.name
                ));
            }
            ToolError::new(format!(
                "{manifest}: tools.{tool}.run: {name} is not installed, \
                 or only where the agent can write"
            ))
        })
    }

    /// The host's name for a path of the runtime's. `None` if the path is not in the workspace.
    fn path_on_host(&self, path: &str) -> Option<String> {
        let (host, inside) =
            self.access.workspace.as_ref().zip(self.workspace_inside.as_deref())?;
        let mut roots = [inside, Path::new(WORKSPACE_ALIAS)].into_iter();
        let rest = roots.find_map(|root| Path::new(path).strip_prefix(root).ok())?;
        Some(host.join(rest).display().to_string())
    }

    async fn start_child(&self, role: Role) -> Result<Arc<Runtime>, StartError> {
        self.factory.start(self.settings.child(&self.access, role).into()).await
    }
}

fn as_text(args: &[OsString]) -> Vec<String> {
    args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect()
}

/// Returns a path that the agent can change, if the plugin's folder or a link in its top two levels
/// leads to one.
fn writable_part(folder: &Path, writable: &[PathBuf]) -> Option<PathBuf> {
    let entries = |folder: &PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let top: Vec<_> = entries(&folder.into()).map(|entry| entry.path()).collect();
    let below = top.iter().flat_map(entries).map(|entry| entry.path());
    let links = top.iter().cloned().chain(below).filter(|path| path.is_symlink() && path.exists());
    let mut parts = std::iter::once(folder.into()).chain(links);
    let part: PathBuf = parts.find(|part: &PathBuf| Route::outside(part, writable).is_none())?;
    Some(part.canonicalize().unwrap_or(part))
}
