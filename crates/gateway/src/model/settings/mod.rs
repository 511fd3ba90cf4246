//! The settings of one runtime: its tools, rules, files, network and limits.
//!
//! [`Settings`] are resolved once, from the layers in `config`, and never change afterwards. They are
//! checked for form, but not against the machine, which is the planner's job. A runtime that starts on an
//! agent's behalf gets its settings from [`Settings::child`].

mod child;
mod specs;

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use toolgate_protocol::plan::{Limits, Restriction};

use super::draft::{DraftName, DraftView};
use super::mcp::EnabledServer;
use super::network::NetworkSpec;
use super::plugin::ConfiguredTool;
use super::policy::Policy;
use super::runtime::RuntimeSpec;
use super::sandbox::{SandboxSettings, SandboxSpec};
use super::skill::{SkillCopies, SkillSource};
use super::tools::Tool;
use super::tree::Tracking;
use crate::base::secrets::Secret;
use crate::model::approval::SavedAnswer;
pub(crate) use child::{HostAccess, Role};
pub use specs::{EnvSpec, MountSpec, WorkspaceSpec};

#[derive(Clone, Default)]
pub struct Settings {
    pub name: Option<String>,
    /// As `PROVIDER/MODEL`.
    pub model: Option<String>,
    pub api_keys: Vec<String>,
    /// Every value here that must not be stored, the keys included.
    pub(crate) secrets: Vec<Secret>,

    pub(crate) tools: Vec<&'static Tool>,
    pub(crate) plugins: Vec<Arc<ConfiguredTool>>,
    pub(crate) mcp: Vec<EnabledServer>,
    pub(crate) skills: Vec<SkillSource>,
    /// Present once the agent has started, if it may have skills.
    pub(crate) skill_copies: Option<Arc<SkillCopies>>,
    /// The folders of all the config's plugins, even of those that are off: any manifest can claim a
    /// name that a rule uses.
    pub(crate) plugin_folders: Vec<(String, PathBuf)>,
    pub(crate) policy: Policy,
    pub(crate) always_allow: Vec<SavedAnswer>,
    /// Whether a rule that denies writes must also hold for commands.
    pub(crate) commands_cannot_write: bool,
    /// Globs for the runtimes that a request may choose.
    pub(crate) allow_runtime: Vec<String>,
    /// Whether a request may ask for a sandbox with `root`.
    pub(crate) allow_root: bool,

    /// `None` is the sandbox, or the best tier that a machine without it can give.
    pub(crate) runtime: Option<RuntimeSpec>,
    pub(crate) workspace: WorkspaceSpec,
    /// The draft that the user has asked for.
    pub(crate) draft_name: Option<DraftName>,
    /// That draft, once it has been opened.
    pub(crate) draft: Option<DraftView>,
    pub(crate) restriction: Restriction,
    pub(crate) mounts: Vec<MountSpec>,
    pub(crate) hide: Vec<String>,
    /// Further files to hide unless git tracks them, each with a glob for it. Both are relative to the workspace.
    pub(crate) env_files: Vec<(PathBuf, String)>,
    pub(crate) env: Vec<EnvSpec>,
    pub(crate) allow_git_config: Option<bool>,
    /// Frozen paths that the agent may write, relative to the workspace.
    pub(crate) unfreeze: Vec<PathBuf>,
    /// Files that hold toolgate's own keys. An isolating runtime never shows them.
    pub(crate) key_files: Vec<PathBuf>,
    /// The key files of servers that may be off. They are hidden where the runtime can, and never stop a start.
    pub(crate) spare_key_files: Vec<PathBuf>,
    pub(crate) network: NetworkSpec,
    pub(crate) limits: Limits,
    pub(crate) tracking: Tracking,
    pub(crate) user: Option<String>,
    pub(crate) worker_path: Option<String>,
    pub(crate) k8s_namespace: Option<String>,
    pub(crate) k8s_pod_template: Option<Value>,
    /// The program that is launched, whose whole installation a sandbox shows.
    pub(crate) client: Option<String>,

    pub(crate) child: ChildSettings,
}

/// The settings that no flag or config sets, because only [`Settings::child`] has a use for them.
#[derive(Clone, Default)]
pub(crate) struct ChildSettings {
    /// The host's folders that the parent's agent can write. No program in them may be run.
    pub(crate) parent_writable: Vec<PathBuf>,
    /// Present for a separate sandbox, and for the runtime that fills a sandbox's or a snapshot's folder.
    pub(crate) sandbox: Option<SandboxSettings>,
    /// The folder that such a runtime copies.
    pub(crate) copy_from: Option<PathBuf>,
    /// Whether toolgate has chosen the runtime and the user has not, so that it may do without Landlock.
    pub(crate) is_runtime_implied: bool,
    /// Whether the home starts empty, so that the agent can have left nothing in it.
    pub(crate) has_fresh_home: bool,
    /// Present for the sandbox of an MCP server or a Beige plugin. It names that sandbox's own lasting home.
    pub(crate) server_home: Option<String>,
    /// Whether the workspace and its repository are read-only, while other mounts may be writable.
    pub(crate) only_reads_workspace: bool,
    /// The program and the other code of such a server.
    pub(crate) server_code: Vec<PathBuf>,
    /// A wrapper's own folders. They are shown even if they lie in the config folder.
    pub(crate) plugin_files: Vec<PathBuf>,
    /// The parent's `allowedRemotes`, as they were before the agent could change the repository.
    pub(crate) git_remotes: Option<Vec<String>>,
    /// The folder of a new draft, which the worker is to fill.
    pub(crate) export_to: Option<PathBuf>,
    /// Whether a runtime for undo scans the whole folder, and not only the paths that it is asked about.
    pub(crate) scans_everything: bool,
}

impl Settings {
    /// Whether the programs inside are this machine's own.
    pub fn has_hosts_programs(&self) -> bool {
        self.runtime.as_ref().is_none_or(RuntimeSpec::is_local)
    }
    /// What was asked of this runtime, if it is a separate sandbox.
    pub(crate) fn sandbox_spec(&self) -> Option<&SandboxSpec> {
        self.child.sandbox.as_ref().map(|sandbox| &sandbox.record.spec)
    }

    /// Whether the runtime is started only to undo calls, and so runs no command.
    pub(crate) fn is_for_undo(&self) -> bool {
        matches!(self.tracking, Tracking::Resume(_))
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty() || !self.mcp.is_empty()
    }

    /// The folder under which the log lists its calls. For work on another machine, that is the folder
    /// that toolgate was started in.
    pub(crate) fn logged_workspace(&self) -> String {
        let is_elsewhere = self.runtime.as_ref().is_some_and(RuntimeSpec::is_attached)
            && self.draft_name.is_none();
        let workspace = if is_elsewhere { &WorkspaceSpec::CurrentFolder } else { &self.workspace };
        workspace.folder().display().to_string()
    }
}
