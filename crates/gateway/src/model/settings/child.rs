//! Derives the settings of every runtime that starts after an agent's own.
//!
//! [`Settings::child`] takes the parent's settings, the [`HostAccess`] that the parent's plan gave it, and
//! the [`Role`] of the new runtime. A child keeps its parent's restrictions, except for `--hide` globs that
//! name only files which the child does not show.

use std::path::PathBuf;
use std::sync::Arc;

use toolgate_protocol::plan::{Access, Limits, Restriction, WORKSPACE_ALIAS};

use super::specs::{EnvSpec, MountSpec, WorkspaceSpec};
use super::{ChildSettings, Settings};
use crate::base::error::StartError;
use crate::base::paths::{SYSTEM_FOLDERS, home, in_home, is_in_system_folder, may_name_host_path};
use crate::model::draft::DraftView;
use crate::model::network::{HostPattern, NetworkSpec};
use crate::model::plugin::ConfiguredTool;
use crate::model::policy::Policy;
use crate::model::protections::takes_flag;
use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::SandboxSettings;
use crate::model::server_sandbox::ServerSandbox;
use crate::model::tree::{Tracking, Tree};

/// What a runtime can touch on this machine, as its plan says.
#[derive(Clone, Default)]
pub(crate) struct HostAccess {
    /// The workspace, if it is a folder of this machine.
    pub(crate) workspace: Option<PathBuf>,
    /// The folders that the agent can write, or could in a run with other flags.
    pub(crate) writable: Vec<PathBuf>,
    /// The user's mounts that make a part of the workspace read-only.
    pub(crate) protecting_mounts: Vec<MountSpec>,
}

/// Why a child runtime starts.
pub(crate) enum Role {
    /// A running container, pod or ssh target that a request has chosen.
    Attached(RuntimeSpec),
    /// A separate sandbox, with a workspace of its own. The caller has checked its record, and the `limits` and the hosts
    /// that come from that record, against the parent's.
    Sandbox { own: Box<SandboxSettings>, limits: Limits, only_hosts: Option<Vec<HostPattern>> },
    /// A sandbox that copies the folder of a separate sandbox or a snapshot into that of another, and sees nothing else.
    Copy { from: PathBuf, to: Box<SandboxSettings> },
    /// A sandbox for one call of a wrapped host program, with only that program's variables and hosts.
    Wrapper { env: Vec<EnvSpec>, files: Vec<PathBuf>, network: Box<NetworkSpec> },
    /// The sandbox of an MCP server or a Beige plugin, with only what the user has granted to that program.
    Server {
        id: String,
        grants: Box<ServerSandbox>,
        mounts: Vec<MountSpec>,
        env: Vec<EnvSpec>,
        files: Vec<PathBuf>,
    },
    /// A sandbox that runs the host's git for a runtime that has none.
    Git { tool: Arc<ConfiguredTool>, remotes: Vec<String> },
    /// A runtime that shows a tracked folder again, to undo calls there.
    Undo { runtime: RuntimeSpec, tree: Box<Tree> },
    /// A sandbox that can only read the workspace, and copies it into a new draft's folder.
    Export { to: PathBuf },
}

impl Settings {
    /// The host's folders that the agent can write by way of another runtime: the parent's, and its sandboxed servers'.
    pub(crate) fn writable_elsewhere(&self) -> Vec<PathBuf> {
        let of_servers = self.mcp.iter().filter_map(|server| server.spec.sandbox());
        let of_plugins =
            self.plugins.iter().filter_map(|tool| tool.hosting.as_ref()?.sandbox.as_ref());
        let mounts = of_servers
            .chain(of_plugins)
            .flat_map(|it| &it.mounts)
            .flat_map(|text| text.parse::<MountSpec>());
        let sources = mounts
            .filter(|mount| mount.access == Access::Write)
            .map(|mount| crate::base::paths::in_home(&mount.source));
        let granted = sources.map(|source| source.canonicalize().unwrap_or(source));
        self.child.parent_writable.iter().cloned().chain(granted).collect()
    }

    pub(crate) fn child(&self, parent: &HostAccess, role: Role) -> Self {
        let mut settings = match &role {
            Role::Attached(runtime) => self.moved_to(runtime),
            Role::Sandbox { own, .. } => self.moved_to(own.record.spec.runtime()),
            Role::Copy { .. } => Self::default(),
            Role::Wrapper { .. }
            | Role::Server { .. }
            | Role::Git { .. }
            | Role::Undo { .. }
            | Role::Export { .. } => self.restrictions_only(parent),
        };
        settings.child.parent_writable = parent.writable.clone();
        match role {
            Role::Attached(_) => settings.workspace = WorkspaceSpec::CurrentFolder,
            Role::Sandbox { own, limits, only_hosts } => {
                settings.workspace = WorkspaceSpec::Disposable;
                settings.hide.retain(|glob| !self.covers_a_mount(glob));
                (settings.limits, settings.network.only) = (limits, only_hosts);
                // Always with a value: a bare name would read the host's.
                let variable = |(name, value)| EnvSpec { name, value: Some(value) };
                settings.env.extend(own.record.spec.env.clone().into_iter().map(variable));
                settings.child.sandbox = Some(*own);
            }
            Role::Copy { from, to } => {
                settings.runtime = to.record.spec.runtime.clone();
                settings.tracking = self.tracking.clone();
                (settings.child.copy_from, settings.child.sandbox) = (Some(from), Some(*to));
            }
            Role::Wrapper { env, files, network } => {
                settings.env = env;
                settings.child.plugin_files = files;
                settings.network = *network;
            }
            Role::Server { id, grants, mounts, env, files } => {
                let ServerSandbox { workspace, network, key_files, .. } = *grants;
                if workspace.is_none() {
                    (settings.workspace, settings.draft) = (WorkspaceSpec::None, None);
                    (settings.mounts, settings.unfreeze) = (Vec::new(), Vec::new());
                    settings
                        .hide
                        .retain(|glob| !mounts.is_empty() || self.hides_outside_workspace(glob));
                    settings.hide.retain(|glob| !self.covers_a_mount(glob));
                }
                settings.mounts.splice(..0, mounts);
                settings.key_files.extend(key_files);
                (settings.env, settings.network) = (env, network);
                // Neither another project nor another separate sandbox may find what this agent has left there.
                let project = parent.workspace.clone().unwrap_or_else(|| self.workspace.folder());
                let project = blake3::hash(project.as_os_str().as_encoded_bytes()).to_hex();
                settings.child.server_home =
                    Some(format!("{}-{project:.16}-home", id.replace(':', "-")));
                settings.child.has_fresh_home = self.child.sandbox.is_some();
                settings.child.only_reads_workspace = workspace == Some(Access::Read);
                settings.child.server_code = files;
            }
            Role::Git { tool, remotes } => {
                settings.secrets = tool.secrets();
                settings.plugins = vec![tool];
                settings.policy = self.policy.clone();
                settings.child.git_remotes = Some(remotes);
            }
            Role::Undo { runtime, tree } => {
                settings.runtime = Some(runtime);
                settings.workspace =
                    tree.folder.clone().map_or(WorkspaceSpec::CurrentFolder, WorkspaceSpec::Folder);
                settings.draft = DraftView::of(&tree);
                settings.tracking = Tracking::Resume(tree);
                settings.user = self.user.clone();
                settings.worker_path = self.worker_path.clone();
                settings.k8s_namespace = self.k8s_namespace.clone();
            }
            Role::Export { to } => {
                // With no runtime named, a machine that forbids the sandbox gets the Landlock tier.
                settings.runtime = self.runtime.clone().filter(|own| *own == RuntimeSpec::Landlock);
                (settings.restriction, settings.limits) = (Restriction::None, Limits::default());
                settings.commands_cannot_write = true;
                settings.tracking = self.tracking.clone();
                settings.child.export_to = Some(to);
            }
        }
        settings
    }

    /// The settings for undoing calls in `tree`. The tree holds those of the calls' settings that undo
    /// needs.
    pub(crate) fn for_undo(tree: Tree) -> Result<Self, StartError> {
        let runtime = tree.runtime.parse().map_err(StartError::new)?;
        let Tree {
            hide,
            key_files,
            allow_git_config,
            user,
            worker_path,
            k8s_namespace,
            writable,
            ..
        } = tree.clone();
        let parent = Self {
            hide,
            key_files,
            allow_git_config,
            user,
            worker_path,
            k8s_namespace,
            ..Self::default()
        };
        let access = HostAccess { writable, ..HostAccess::default() };
        Ok(parent.child(&access, Role::Undo { runtime, tree: tree.into() }))
    }

    /// The same agent in another runtime. Restrictions and limits stay, so a runtime that cannot enforce
    /// one fails to start. Settings that only add access are dropped where that runtime cannot use them.
    fn moved_to(&self, runtime: &RuntimeSpec) -> Self {
        let mut settings =
            Self { runtime: Some(runtime.clone()), draft_name: None, draft: None, ..self.clone() };
        if !takes_flag(runtime, "--mount") {
            settings.mounts.clear();
        }
        if settings.mounts.is_empty() {
            settings.hide.retain(|glob| runtime.is_local() && self.hides_outside_workspace(glob));
        }
        if !takes_flag(runtime, "--allow-net") {
            settings.network = NetworkSpec::default();
        }
        if !takes_flag(runtime, "--user") {
            settings.user = None;
        }
        // A port of the host can be published only once.
        settings.network.publish.clear();
        settings
    }

    /// A sandbox on this machine that shows the workspace as the parent does, and nothing else of the
    /// parent's. Every field is named, so that a new setting does not compile until it is decided here.
    fn restrictions_only(&self, parent: &HostAccess) -> Self {
        Self {
            name: self.name.clone(),
            runtime: Some(RuntimeSpec::Sandbox),
            workspace: parent.workspace.clone().map_or(WorkspaceSpec::None, WorkspaceSpec::Folder),
            draft_name: None,
            draft: self.draft.clone(),
            child: ChildSettings {
                has_fresh_home: true,
                is_runtime_implied: true,
                ..ChildSettings::default()
            },

            mounts: parent.protecting_mounts.clone(),
            hide: self.hide.clone(),
            key_files: self.key_files.clone(),
            spare_key_files: self.spare_key_files.clone(),
            allow_git_config: self.allow_git_config,
            unfreeze: self.unfreeze.clone(),
            commands_cannot_write: self.commands_cannot_write,
            restriction: self.restriction,
            limits: self.limits,

            model: None,
            api_keys: Vec::new(),
            secrets: Vec::new(),
            tools: Vec::new(),
            plugins: Vec::new(),
            mcp: Vec::new(),
            skills: Vec::new(),
            skill_copies: None,
            plugin_folders: Vec::new(),
            policy: Policy::default(),
            always_allow: Vec::new(),
            client: None,
            env_files: self.env_files.clone(),
            allow_runtime: Vec::new(),
            allow_root: false,
            env: Vec::new(),
            network: NetworkSpec::default(),
            tracking: Tracking::Off,
            user: None,
            worker_path: None,
            k8s_namespace: None,
            k8s_pod_template: None,
        }
    }

    /// Whether `glob`, as a path of the host, would cover all of a folder that this runtime shows. The
    /// planner accepts such a glob, say `/etc`, only as the workspace's own folder of that name.
    fn covers_a_mount(&self, glob: &str) -> bool {
        let is_local = self.runtime.as_ref().is_none_or(RuntimeSpec::is_local);
        let system = SYSTEM_FOLDERS.iter().map(PathBuf::from).chain(home()).filter(|_| is_local);
        let requested = self.mounts.iter().flat_map(|it| it.destination.iter().chain([&it.source]));
        let mut shown = system.chain(requested.map(|path| in_home(path)));
        glob.starts_with('/') && shown.any(|folder| folder.starts_with(glob))
    }

    /// Whether `glob` may name something in a system folder or a toolchain.
    fn hides_outside_workspace(&self, glob: &str) -> bool {
        let path = in_home(glob.as_ref());
        let is_in_workspace = self.workspace != WorkspaceSpec::None
            && (path.starts_with(self.workspace.folder()) || path.starts_with(WORKSPACE_ALIAS));
        may_name_host_path(glob) && (!is_in_workspace || is_in_system_folder(&path))
    }
}
