//! Host tools on the agent's `PATH`.
//!
//! ```text
//! launcher ─▶ worker ═▶ Desk: judge, record ─▶ handler   on the host
//!                                          ├─▶ jail      the host's program, in a sandbox of its own
//!                                          ├─▶ mcp       a tool of an MCP server
//!                                          └─▶ git       the runtime's git, and our transport
//! ```
//!
//! A runtime's [`Desk`] holds only its agent's tools, so which pipe a call came on is its identity.

mod git;
mod handler;
mod host;
mod jail;
mod lent;
mod library;
mod link;
mod manifest;
mod mcp;
mod room;
pub(crate) mod words;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use toolgate_protocol::launcher::{Invocation, REMOTE_HELPER, ToolsFolder};

use crate::admission::{Ending, Ticket};
use crate::approval_mode::Extent;
use crate::call::ToolError;
use crate::commands::{Commands, Origin};
use crate::error::StartError;
use crate::mcp::{Server, manual};
use crate::plan::Planned;
use crate::plan::untrusted::{self, Route};
use crate::policy::{Policy, Verdict};
use crate::runtime::RuntimeSpec;
use crate::scrubber::Scrubber;
use crate::settings::Settings;
use crate::state::State;
pub use lent::ConfiguredTool;
pub(crate) use lent::Flaw;
pub use library::{Library, install, remove};
use link::Link;
pub use manifest::Plugin;
pub(crate) use manifest::is_name;

/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;

/// Serves the plugin calls of one runtime.
pub(crate) struct Desk {
    settings: Settings,
    policy: Policy,
    state: Arc<State>,
    /// The folders of this machine that the agent can write.
    writable: Vec<PathBuf>,
    /// On this machine, and as the runtime calls it.
    workspace: Option<(PathBuf, PathBuf)>,
    safe_path: OsString,
    scrubber: Scrubber,
    room: room::Room,
    callbacks: handler::Callbacks,
    git: git::Shared,
}

/// One call of a plugin.
struct Errand {
    lent: Arc<ConfiguredTool>,
    args: Vec<OsString>,
    cwd: String,
    /// For what it does in its turn.
    origin: Origin,
}

impl Desk {
    /// Fails if the agent could change what runs on the host.
    pub(crate) fn new(
        runtime: &RuntimeSpec,
        settings: &Settings,
        planned: &Planned,
        state: &Arc<State>,
    ) -> Result<Self, StartError> {
        let secrets = settings.secrets().filter(|secret| secret.is_hidden_from_commands);
        let desk = Self {
            safe_path: untrusted::safe_path(&planned.writable),
            settings: settings.clone(),
            policy: Policy::new(settings),
            state: state.clone(),
            writable: planned.writable.clone(),
            workspace: planned.workspace.clone().zip(planned.plan.cwd.clone()),
            scrubber: Scrubber::new(
                secrets.map(|secret| (format!("[secret: {}]", secret.label), secret.value)),
            ),
            room: room::Room::default(),
            callbacks: handler::Callbacks::default(),
            git: git::Shared::new(runtime, settings, planned)?,
        };
        let lent = settings.plugins.iter().map(|lent| &lent.plugin);
        let lent = lent.filter_map(|plugin| Some((&plugin.name, plugin.folder.as_ref()?)));
        let named = settings.plugin_folders.iter().map(|(name, folder)| (name, folder));
        for (name, folder) in BTreeSet::from_iter(lent.chain(named)) {
            if let Some(place) = writable_part(folder, &desk.writable) {
                let place = place.display();
                let message = format!("the plugin {name} is in {place}, which the agent can write");
                return Err(
                    StartError::new(message).hint("copy it out with `toolgate plugins install`")
                );
            }
        }
        for lent in &settings.plugins {
            let program =
                lent.spec().run.first().map_or("git".into(), |program| lent.fill(program));
            desk.find_program(lent, &program).map_err(|why| StartError::new(why.to_string()))?;
        }
        Ok(desk)
    }

    /// Fills in what the tools' folder holds.
    pub(crate) fn stock(&self, tools_folder: &mut ToolsFolder) {
        for lent in &self.settings.plugins {
            tools_folder.launchers.push(lent.name.clone());
            tools_folder.launchers.extend(lent.is_git().then(|| REMOTE_HELPER.into()));
            let page = |(path, text): &(String, String)| {
                (format!("{}/{path}", lent.plugin.name), text.clone())
            };
            tools_folder.pages.extend(lent.plugin.pages.iter().map(page));
        }
        tools_folder
            .launchers
            .extend(self.settings.mcp.iter().map(|server| server.spec.command.clone()));
    }

    /// An MCP server's page is made from its tools, which may change at any time.
    pub(crate) fn changing_pages(&self) -> Vec<(String, String)> {
        let page = |server: &Arc<Server>| {
            (
                format!("{}/SKILL.md", server.spec.command),
                manual::skill(&server.spec.command, &server.tools()),
            )
        };
        self.settings.mcp.iter().map(page).collect()
    }

    /// Never 0, which is a new worker's.
    pub(crate) fn pages_version(&self) -> u64 {
        1 + self.settings.mcp.iter().map(|server| server.version()).sum::<u64>()
    }

    pub(crate) async fn attend(
        self: &Arc<Self>,
        socket: impl AsyncRead + AsyncWrite,
        commands: &Commands,
    ) {
        link::converse(socket, &self.room, async |invocation: Invocation, mut link| {
            let behind = commands.behind(invocation.call.as_ref().and_then(|id| id.parse().ok()));
            let (command, parent) =
                behind.ok_or_else(|| ToolError::new("no command has run here"))?;
            let Invocation { name, args, cwd, has_own, .. } = invocation;
            let wanted = if name == REMOTE_HELPER { "git" } else { &name };
            let mut origin = command.origin.child(parent, wanted, "plugin");
            (origin.intent.cwd, origin.intent.approval_mode) =
                (Some(cwd.clone()), commands.approval_mode(parent));
            if let Some(server) =
                self.settings.mcp.iter().find(|server| server.spec.command == name)
            {
                return self.call_mcp(server, &as_text(&args), origin, &mut link).await;
            }
            let Some(lent) = self.settings.plugins.iter().find(|lent| lent.name == wanted).cloned()
            else {
                let refusal = ToolError::new(format!("this agent has no plugin {name:.100}"));
                origin.intent.params = json!({"args": as_text(&args)});
                origin.admission.refuse(&origin.intent, &refusal).await;
                return Err(refusal);
            };
            let is_git = lent.is_git() && name != REMOTE_HELPER;
            let words = as_text(&args);
            let verb = words::verb(&words, &lent.spec().global_options).unwrap_or_default();
            if is_git && !git::TRAVELLING.contains(&verb) {
                origin.intent.extent = Extent::AsItsParent;
            }
            let errand = Errand { lent, args, cwd, origin };
            match (errand.lent.is_git(), name == REMOTE_HELPER, has_own) {
                (true, true, _) => self.carry_git(errand, &mut link).await,
                (true, _, false) => {
                    let mut caller = command.origin.clone();
                    caller.intent.approval_mode = errand.origin.intent.approval_mode;
                    self.run_git_beside(errand, caller, &mut link).await
                }
                _ => self.perform(errand, &mut link).await,
            }
        })
        .await;
    }

    async fn perform(self: &Arc<Self>, errand: Errand, link: &mut Link) -> Result<i32, ToolError> {
        let (words, spec) = (as_text(&errand.args), errand.lent.spec());
        let verdict = errand.lent.judge(&words, &self.policy);
        let ticket = match errand.admit(json!({"args": words}), verdict, link).await {
            Ok(ticket) => ticket?,
            Err(code) => return Ok(code),
        };
        let run = async {
            match (errand.lent.is_git(), spec.jail) {
                (true, _) => self.run_own_git(&errand, link).await,
                (_, true) => self.run_jailed(&errand, link).await,
                _ => self.run_handler(&errand, link).await,
            }
        };
        let limit = spec
            .timeout_seconds
            .map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        let outcome = match tokio::time::timeout(limit, run).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let line = format!("toolgate: {} timed out after {limit:?}\n", errand.lent.name);
                link.send(toolgate_protocol::launcher::ToLauncher::Stderr(
                    line.into_bytes().into(),
                ))
                .await;
                Ok(TIMED_OUT)
            }
        };
        let output = Some(String::from_utf8_lossy(&link.transcript).into_owned())
            .filter(|text| !text.is_empty());
        ticket
            .finish(Ending {
                exit_code: outcome.as_ref().ok().copied(),
                output,
                ..Ending::of(&outcome)
            })
            .await;
        outcome
    }

    /// A path from the plugin's folder, or a name on `PATH`. Looked up afresh for each call.
    fn find_program(&self, lent: &ConfiguredTool, name: &str) -> Result<PathBuf, ToolError> {
        let found = match name.contains('/') {
            true => Some(lent.plugin.folder.as_deref().unwrap_or(Path::new("/")).join(name))
                .filter(|path| path.is_file() && Route::outside(path, &self.writable).is_some()),
            false => untrusted::find_program(name, &self.writable),
        };
        let (manifest, tool) = (lent.plugin.source.path.display(), &lent.name);
        found.ok_or_else(|| {
            ToolError::new(format!(
                "{manifest}: tools.{tool}.run: {name} is not installed, \
                 or only where the agent can write"
            ))
        })
    }

    fn scrubbers(&self) -> [Scrubber; 2] {
        [self.scrubber.clone(), self.scrubber.clone()]
    }
}

impl Errand {
    /// The outer error is the exit code, if a signal comes while it waits for approval.
    async fn admit(
        &self,
        params: serde_json::Value,
        verdict: Verdict,
        link: &mut Link,
    ) -> Result<Result<Ticket, ToolError>, i32> {
        let Origin { intent, admission, .. } = &self.origin;
        let intent = crate::intent::Intent { params, ..intent.clone() };
        link.unless_signalled(admission.admit(intent, verdict)).await
    }
}

fn as_text(args: &[OsString]) -> Vec<String> {
    args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect()
}

/// Where a plugin's folder, or a link near its top, leads to something that the agent can change.
fn writable_part(folder: &Path, writable: &[PathBuf]) -> Option<PathBuf> {
    let entries = |folder: &PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let top: Vec<_> = entries(&folder.into()).map(|entry| entry.path()).collect();
    let below = top.iter().flat_map(entries).map(|entry| entry.path());
    let links = top.iter().cloned().chain(below).filter(|path| path.is_symlink() && path.exists());
    let mut parts = std::iter::once(folder.into()).chain(links);
    let part: PathBuf = parts.find(|part: &PathBuf| Route::outside(part, writable).is_none())?;
    Some(part.canonicalize().unwrap_or(part))
}
