//! Collects the mounts, mask rules and variables of one plan.
//!
//! The sandbox, the Landlock tier and containers each fill a [`PlanBuilder`] in an order of their own, from the
//! steps in the modules beside this one. [`PlanBuilder::finish`] turns it into a [`Planned`].

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{
    Access, CacheFolders, Isolation, MaskRule, Mount, Plan, Purpose, Restriction, Source, View,
    WORKSPACE_ALIAS,
};

use super::frozen::Freeze;
use super::git::Git;
use super::machine::Machine;
use super::trust::Trust;
use super::{Planned, Preparation, Warning, caches, draft, requested};
use crate::base::error::StartError;
use crate::base::state;
use crate::hostfs::untrusted::Route;

use crate::model::network::NetworkSpec;
use crate::model::sandbox::{FOLDERS, SandboxSettings};
use crate::model::settings::{HostAccess, MountSpec, Settings, WorkspaceSpec};
use crate::model::signing::Signing;
use crate::model::trust::Claim;

/// Holds the private home and the generated files, as seen inside. It is apart from the user's home, so
/// that a workspace or toolchain under that home needs no mount point in a folder that the agent can
/// write.
const OWN_FOLDER: &str = "/sandbox";

pub(super) struct PlanBuilder<'a> {
    pub(super) machine: &'a Machine,
    pub(super) workspace: Option<PathBuf>,
    /// This workspace's folder in toolgate's state.
    pub(super) own_state: PathBuf,

    /// As seen inside: the workspace, the private home, and the folder for generated files.
    pub(super) cwd: PathBuf,
    pub(super) private_home: PathBuf,
    pub(super) own_folder: PathBuf,
    /// The host's folders that the agent can write, or could in a run with other flags.
    pub(super) writable: Vec<PathBuf>,
    pub(super) mounts: Vec<Mount>,
    pub(super) mask_rules: Vec<MaskRule>,
    pub(super) env: BTreeMap<String, OsString>,
    pub(super) offline_env: BTreeMap<String, OsString>,
    pub(super) caches: Option<CacheFolders>,
    pub(super) login_script: Option<PathBuf>,
    pub(super) warnings: Vec<Warning>,
    pub(super) preparations: Vec<Preparation>,
    pub(super) protecting_mounts: Vec<MountSpec>,
    pub(super) trust: Trust,
    pub(super) freeze: Freeze,
    pub(super) git_guard: Option<PathBuf>,
    pub(super) remotes: Vec<String>,
    pub(super) signing: Signing,
    /// The repository's config, if the agent can write or create it.
    pub(super) exposed_config: Option<PathBuf>,
    requested: Vec<Mount>,
    git_folders: Vec<PathBuf>,
}

impl<'a> PlanBuilder<'a> {
    pub(super) fn new(
        workspace: Option<PathBuf>,
        machine: &'a Machine,
    ) -> Result<Self, StartError> {
        if workspace.as_deref() == Some(Path::new("/")) {
            let error =
                StartError::new("an isolated runtime cannot have all of / as its workspace");
            return Err(error.hint("name folders with --workspace and --mount, or use --unsecure"));
        }
        let own_state = state::workspace_folder(&machine.state_root, workspace.as_deref());
        Ok(Self {
            machine,
            preparations: vec![Preparation::PrivateFolder(own_state.clone())],
            trust: Trust::load(machine, &own_state)?,
            own_state,
            freeze: Freeze::default(),
            git_guard: None,
            remotes: Vec::new(),
            signing: Signing::default(),
            exposed_config: None,
            protecting_mounts: Vec::new(),
            cwd: workspace.clone().unwrap_or_else(|| WORKSPACE_ALIAS.into()),
            private_home: Path::new(OWN_FOLDER).join("home"),
            own_folder: OWN_FOLDER.into(),
            writable: workspace
                .iter()
                .cloned()
                .chain(state::private_folders(&machine.state_root))
                .collect(),
            workspace,
            mounts: Vec::new(),
            mask_rules: Vec::new(),
            env: BTreeMap::new(),
            offline_env: BTreeMap::new(),
            caches: None,
            login_script: None,
            warnings: Vec::new(),
            requested: Vec::new(),
            git_folders: Vec::new(),
        })
    }

    /// Finds every folder that the agent can write. This must come before the planner follows a link or
    /// runs a program on the host, since either could be the agent's.
    pub(super) fn find_writable(&mut self, settings: &Settings) -> Result<Git, StartError> {
        self.writable.extend(settings.writable_elsewhere());
        self.requested = requested::resolve(&settings.mounts, self)?;
        self.check_workspace_route(&settings.workspace)?;
        let git = Git::find(self);
        self.git_folders = git.folders();
        self.writable.extend(git.shared_folder().map(Into::into));
        let held = self.trust.held_path_folders(self.machine, &self.writable);
        self.writable.extend(held);
        Ok(git)
    }

    /// The first link on `route` that the agent can change, or that an earlier agent could have made.
    pub(super) fn untrusted_link<'r>(&self, route: &'r Route) -> Option<&'r Path> {
        route.link_within(&self.writable).or_else(|| self.trust.agents_link(route))
    }

    fn check_workspace_route(&self, workspace: &WorkspaceSpec) -> Result<(), StartError> {
        let WorkspaceSpec::Folder(named) = workspace else { return Ok(()) };
        let route = self.machine.absolute(named).and_then(|path| Route::of(&path));
        let route = route.map_err(StartError::cannot("use the workspace", named))?;
        let Some(link) = self.untrusted_link(&route) else { return Ok(()) };
        let message = format!(
            "{} leads to the workspace, and is a link that the agent can change",
            link.display()
        );
        Err(StartError::new(message).hint(format!("if you mean it, name {}", route.end.display())))
    }

    /// A private home that lasts from run to run. Each agent has its own, since one agent could
    /// otherwise leave code there that runs with another agent's rights.
    pub(super) fn persistent_home(&mut self, kind: &str, settings: &Settings) -> PathBuf {
        let agent = settings.name.as_ref().map(|name| format!("@{name}")).unwrap_or_default();
        let home = self.own_state.join(format!("{kind}{agent}"));
        self.preparations.push(Preparation::PrivateFolder(home.clone()));
        home
    }

    /// A folder that is deleted with the runtime.
    pub(super) fn leased_folder(&mut self, lease: &Path, name: &str) -> PathBuf {
        self.preparations.push(Preparation::OpenFolder(lease.join(name)));
        lease.join(name)
    }

    /// A separate sandbox's [`FOLDERS`].
    pub(super) fn sandbox_folders(&mut self, sandbox: &SandboxSettings) -> [PathBuf; 3] {
        FOLDERS.map(|name| self.leased_folder(&sandbox.folder, name))
    }

    /// Mounts the workspace and the `--mount` paths, on top of earlier mounts. If there is no
    /// workspace, `empty` is mounted in its place.
    pub(super) fn add_workspace_and_mounts(&mut self, empty: Source) {
        match self.workspace.clone() {
            Some(folder) => {
                self.mask_rules.extend(requested::pins(&self.requested, &folder));
                self.mounts.push(Mount::host(folder, Access::Write, Purpose::Workspace));
            }
            None => self.add_private(self.cwd.clone(), empty),
        }
        self.mounts.append(&mut self.requested);
    }

    pub(super) fn add_private(&mut self, at: PathBuf, source: Source) {
        self.mounts.push(Mount { at, source, access: Access::Write, purpose: Purpose::Private });
    }

    /// Adds a read-only file that exists only inside.
    pub(super) fn add_text(&mut self, at: impl Into<PathBuf>, text: String) {
        let (at, source) = (at.into(), Source::Text(text));
        self.mounts.push(Mount { at, source, access: Access::Read, purpose: Purpose::System });
    }

    /// Adds the files that lead programs to the user's mirrors. A relative path is in the private home.
    pub(super) fn add_mirror_files(&mut self, network: &NetworkSpec) {
        for (path, text) in &network.mirrors.files {
            self.add_text(self.private_home.join(path), text.clone());
        }
    }

    /// Turns each generated file into a file in the lease, for a runtime whose worker cannot create one.
    pub(super) fn write_texts(&mut self, lease: &Path) {
        for mount in &mut self.mounts {
            if let (Source::Text(text), Some(name)) = (&mount.source, mount.at.file_name()) {
                let (path, content, mode) =
                    (lease.join(name), text.clone().into_bytes(), Source::mode_of(text));
                self.preparations.push(Preparation::File { path: path.clone(), content, mode });
                mount.source = Source::Host(path);
            }
        }
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.to_owned(), value.into());
    }

    /// Whether `path` of the host is already seen inside under its own name.
    pub(super) fn shows(&self, path: &Path) -> bool {
        let around = self.mounts.iter().filter(|mount| path.starts_with(&mount.at));
        around.max_by_key(|mount| mount.at.iter().count()).is_some_and(|nearest| {
            nearest.host_path() == Some(&nearest.at) || matches!(nearest.source, Source::Link(_))
        })
    }

    pub(super) fn finish(
        mut self,
        settings: &Settings,
        isolation: impl FnOnce(View) -> Isolation,
    ) -> Planned {
        if let Some(draft) = &settings.draft {
            draft::replace_workspace(&mut self, draft);
            self.git_folders.clear();
        }
        if let Some(folder) = &settings.child.export_to {
            // At its own path, a mask over toolgate's state or the user's home could cover the folder. The `landlock`
            // runtime has no masks, and cannot show the folder anywhere else.
            let can_mount = self.own_folder == Path::new(OWN_FOLDER);
            let at = if can_mount { self.own_folder.join("export") } else { folder.clone() };
            self.add_private(at, Source::Host(folder.clone()));
        }
        let install_roots = caches::install_roots(&self, settings);
        let Self {
            mut mounts,
            mask_rules,
            env,
            offline_env,
            caches,
            login_script,
            mut warnings,
            cwd,
            trust,
            freeze,
            git_guard,
            remotes,
            signing,
            exposed_config,
            writable,
            workspace,
            git_folders,
            mut preparations,
            protecting_mounts,
            ..
        } = self;
        // The sort is stable, so of two mounts at one path the later one stays on top.
        mounts.sort_by_key(|mount| mount.at.iter().count());
        if settings.restriction >= Restriction::ReadOnly {
            mounts.iter_mut().for_each(|mount| mount.access = Access::Read);
        }
        if settings.commands_cannot_write {
            let is_frozen =
                |mount: &&mut Mount| mount.purpose != Purpose::Private || mount.at == cwd;
            mounts.iter_mut().filter(is_frozen).for_each(|mount| mount.access = Access::Read);
        }

        if settings.child.only_reads_workspace {
            let is_projects = |mount: &&mut Mount| {
                matches!(mount.purpose, Purpose::Workspace | Purpose::Repository)
            };
            mounts.iter_mut().filter(is_projects).for_each(|mount| mount.access = Access::Read);
        }

        let (mut held, store) = trust.finish();
        preparations.extend(store);
        let has_git_plugin = settings.plugins.iter().any(|plugin| plugin.is_git());
        held.retain(|claim| has_git_plugin || !matches!(claim, Claim::Remote { .. }));
        warnings.extend(held.iter().map(|claim| {
            Warning::urgent(format!(
                "held back: {claim}. An agent could have set that up; `toolgate trust` allows it"
            ))
        }));

        let is_users =
            |mount: &&Mount| mount.access == Access::Write && mount.purpose != Purpose::Private;
        let written = mounts.iter().filter(is_users).filter_map(Mount::host_path).map(Into::into);
        let written = written.chain(exposed_config).collect();
        let relative =
            |path: &PathBuf| Some(path.strip_prefix(workspace.as_ref()?).ok()?.to_owned());
        let frozen = freeze.paths.iter().filter_map(relative).collect();

        let (unmasked, placeholders) = (freeze.exceptions.clone(), freeze.placeholders.clone());
        let isolation =
            isolation(View { mounts, aliased: None, mask_rules, unmasked, placeholders, caches });
        Planned {
            plan: Plan {
                isolation,
                cwd: Some(cwd),
                env,
                offline_env,
                git_guard,
                login_script,
                install_roots,
                ..Plan::default()
            },
            warnings,
            host: HostAccess { workspace, writable, protecting_mounts },
            git_folders,
            preparations,
            remotes,
            signing,
            written,
            frozen,
            placeholders: freeze.placeholders,
            ..Planned::default()
        }
    }
}
