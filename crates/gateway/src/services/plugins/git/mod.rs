//! The bundled git plugin, which lets an agent fetch and push without seeing the user's credentials.
//!
//! The runtime's own git does the work, so hooks, filters and aliases run only there. To reach one of
//! the allowed [`remotes`], it talks to a bare [`mirror`] in the gateway, by way of [`transport`]. The host's git,
//! which has the credentials, never reads the agent's repository. [`saving`] applies harmless changes
//! to the repository's read-only config, and [`signing`] signs commits.

mod failure;
mod fetching;
mod lfs;
mod mirror;
mod remotes;
mod saving;
mod signing;
mod transport;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::OnceCell;
use toolgate_protocol::launcher::{FromLauncher, LFS_AGENT, ToLauncher};

use super::link::Link;
use super::{PluginCall, PluginHost, as_text};
use crate::admission::call::AdmittedCall;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::base::scrubber::Scrubber;
use crate::model::plugin::words;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{Role, Settings};
use crate::model::signing::Signing;
use crate::plan::Planned;
use crate::plan::network::LiveNetwork;
use crate::runtime::program::{Launch, Program};
use crate::runtime::{OperationContext, Runtime};
use remotes::Remotes;

/// The git commands that may write the repository's config.
const SAVING: &str = "branch checkout config fetch pull push remote submodule switch worktree";

/// The plugin's config, which its schema has checked.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    allow_force_push: bool,
    allowed_remotes: Option<Vec<String>>,
    protected_branches: Vec<String>,
    allowed_push_options: Vec<String>,
    sign: Option<bool>,
    signing_key: Option<String>,
    identity: HashMap<String, String>,
    auth: Auth,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Auth {
    token: String,
    username: Option<String>,
    ssh_key: Option<PathBuf>,
    known_hosts: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Shared {
    config: Config,
    remotes: Remotes,
    /// The configs of the repository and its submodules, if the agent cannot write them.
    frozen_configs: Vec<PathBuf>,
    /// `None` if the user does not sign.
    signing: Option<Signing>,
    network: Option<LiveNetwork>,
    /// The remotes' names, as they were before the agent first saved the config.
    users_remotes: OnceLock<Vec<String>>,
    live: Mutex<HashMap<CallId, RunningGit>>,
    sandbox: OnceCell<Arc<Runtime>>,
}

struct RunningGit {
    /// Such as `push`.
    verb: String,
    /// The URL, once the call has pushed.
    pushed_to: Option<String>,
}

/// The commands that always reach a remote. Any other command is asked about only when it does reach
/// one.
pub(super) const REMOTE_COMMANDS: [&str; 5] = ["push", "fetch", "pull", "clone", "ls-remote"];

struct Live<'a>(&'a Shared, CallId);

impl Shared {
    pub(super) fn new(
        runtime: &RuntimeSpec,
        settings: &Settings,
        planned: &Planned,
    ) -> Result<Self, StartError> {
        let Some(tool) = settings.plugins.iter().find(|tool| tool.is_git()) else {
            return Ok(Self::default());
        };
        let invalid = |why| StartError::new(format!("the config of the plugin git: {why}"));
        let config =
            Config::deserialize(&tool.config).map_err(|cause| invalid(cause.to_string()))?;
        let files: Vec<_> =
            planned.git_folders.iter().map(|folder| folder.join("config")).collect();

        let mut remotes =
            Remotes::new(planned.host.workspace.clone(), planned.host.writable.clone());
        match &config.allowed_remotes {
            Some(listed) => {
                listed.iter().try_for_each(|one| remotes.allow_pattern(one)).map_err(invalid)?
            }
            None => {
                let inherited = settings.child.git_remotes.clone();
                let urls = inherited.unwrap_or_else(|| planned.remotes.clone());
                urls.iter().for_each(|url| remotes.allow_exactly(url));
            }
        }
        let is_frozen = (runtime.has_own_namespaces()
            || matches!(runtime, RuntimeSpec::Container { .. }))
            && settings.allow_git_config != Some(true)
            && !settings.commands_cannot_write;
        let mut signing = planned.signing.clone();
        if let Some(key) = &config.signing_key {
            (signing.key, signing.has_other_key) = (Some(key.clone()), false);
        }
        let is_usual = signing.signs_commits || signing.signs_tags || config.signing_key.is_some();
        let signs = signing.key.is_some()
            && config.sign.unwrap_or(is_usual)
            && *runtime != RuntimeSpec::Host;
        Ok(Self {
            signing: signs.then_some(signing),
            network: planned.network.clone(),
            config,
            remotes,
            frozen_configs: if is_frozen { files } else { Vec::new() },
            ..Self::default()
        })
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        self.0.live.lock().remove(&self.1);
    }
}

impl PluginHost {
    pub(super) async fn run_own_git(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let (args, id) = (as_text(&call.args), admitted.id());
        let verb = words::verb(&args, &call.tool.spec().global_options).unwrap_or_default();
        self.git.live.lock().insert(id, RunningGit { verb: verb.into(), pushed_to: None });
        let _live = Live(&self.git, id);

        let identity = self.git.config.identity.iter();
        let mut settings: Vec<_> =
            identity.map(|(key, value)| (format!("user.{key}"), value.clone())).collect();
        let relays_saves =
            !self.git.frozen_configs.is_empty() && SAVING.split(' ').any(|saver| saver == verb);
        if relays_saves {
            // A detached gc would outlive the launcher, and nothing would then answer its renames.
            settings.extend(
                ["gc", "maintenance"].map(|name| (format!("{name}.autoDetach"), "false".into())),
            );
        }
        // `config` and `remote` print URLs, which should appear as written. So they get no URL
        // rewrites, unless `remote` is to contact the remote.
        let contacts_remote = args
            .iter()
            .any(|arg| ["update", "show", "prune", "set-head", "-f", "--fetch"].contains(&&**arg));
        if verb != "config" && (verb != "remote" || contacts_remote) {
            settings.extend(self.url_rewrites().chain(self.signing_settings()));
        }
        // `clone` checks for a local folder before it applies a URL rewrite, so a path is turned into a
        // URL.
        let as_url = |(arg, text): (&OsString, &String)| match verb == "clone"
            && text.starts_with('/')
            && self.git.remotes.resolve(text).is_some()
        {
            true => format!("file://{text}").into(),
            false => arg.clone(),
        };
        let args = call.args.iter().zip(&args).map(as_url).collect();
        link.send(ToLauncher::RunOwn { call: id.to_string(), args, settings, relays_saves }).await;
        loop {
            match link.inbox.recv().await {
                Some(FromLauncher::Exited(code)) => return Ok(code),
                Some(FromLauncher::Save { path, content }) => {
                    let saved = self.save_git_config(call, admitted, &path, &content).await;
                    link.send(ToLauncher::Saved(saved.err().map(|why| why.to_string()))).await;
                }
                Some(_) => {}
                None => return Err(ToolError::new("the launcher has gone")),
            }
        }
    }

    /// Settings that send git to toolgate's remote helper. If the runtime has an allow list, HTTP URLs
    /// that are not allowed remotes go to the proxy instead.
    fn url_rewrites(&self) -> impl Iterator<Item = (String, String)> {
        let is_closed = match &self.git.network {
            Some(network) => network.now().entries.is_empty(),
            None => self.settings.network.is_closed(),
        };
        let http = ["https://", "http://"].into_iter().filter(move |_| is_closed);
        let schemes = ["ssh://", "git@", "git://"].into_iter().chain(http).map(String::from);
        let rewrite = |start| (format!("url.toolgate::{start}.insteadOf"), start);
        let helpers = [
            ("protocol.toolgate.allow", "always"),
            ("lfs.customtransfer.toolgate.path", LFS_AGENT),
            ("lfs.toolgate::.standalonetransferagent", "toolgate"),
            ("lfs.toolgate::.locksverify", "false"),
        ];
        schemes
            .chain(self.git.remotes.prefixes())
            .map(rewrite)
            .chain(helpers.map(|(key, value)| (key.into(), value.into())))
    }

    /// For a runtime that has no git, runs the host's git in a separate sandbox on the same workspace.
    /// That sandbox's own `PluginHost` judges and records the call.
    pub(super) async fn run_hosts_git(
        &self,
        call: PluginCall,
        command: &AdmittedCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let is_this_machine =
            self.settings.runtime.as_ref().is_none_or(RuntimeSpec::has_own_namespaces);
        let cwd = self.path_on_host(&call.cwd).filter(|_| !is_this_machine).ok_or_else(|| {
            ToolError::new(
                "this runtime has no git, and the host's works only in a workspace on the host",
            )
        })?;
        let role = Role::Git { tool: call.tool, remotes: self.git.remotes.listed.clone() };
        let sandbox = self.git.sandbox.get_or_try_init(|| self.start_child(role)).await?.clone();
        let argv = ["git".into()].into_iter().chain(call.args).collect();
        let context = OperationContext::new(command, Some(cwd));
        let program =
            Program::start(sandbox, &context, Launch { argv, ..Launch::default() }).await?;
        link.attach(program, [Scrubber::none(), Scrubber::none()]).await
    }
}
