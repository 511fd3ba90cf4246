//! A view in the making: the steps that the sandbox, the Landlock tier and containers share.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{
    Access, Isolation, MaskRule, Mount, Plan, Purpose, Restriction, Source, View, WORKSPACE_ALIAS,
};

use super::git::Git;
use super::untrusted::Route;
use super::{Planned, in_home, requested};
use crate::error::StartError;
use crate::lease::Lease;
use crate::settings::{Settings, WorkspaceSpec};
use crate::state::{self, State};

/// Where a view that we build has its private home and generated files. A path of its own means that
/// a workspace or toolchain under the user's home needs no mount point where the agent can write.
const OWN_FOLDER: &str = "/sandbox";

pub(super) struct Draft {
    pub(super) workspace: Option<PathBuf>,
    /// This workspace's folder in toolgate's state.
    pub(super) own_state: PathBuf,
    /// The user's home on the host.
    pub(super) home: Option<PathBuf>,
    /// As seen inside: the workspace, the private home, and the folder for generated files.
    pub(super) cwd: PathBuf,
    pub(super) private_home: PathBuf,
    pub(super) own_folder: PathBuf,
    /// The host's folders that the agent can write, or could in a run with other flags.
    pub(super) writable: Vec<PathBuf>,
    pub(super) mounts: Vec<Mount>,
    pub(super) mask_rules: Vec<MaskRule>,
    pub(super) env: BTreeMap<String, OsString>,
    pub(super) warnings: Vec<String>,
    requested: Vec<Mount>,
    git_folders: Vec<PathBuf>,
}

impl Draft {
    pub(super) fn new(workspace: Option<PathBuf>, state: &State) -> Result<Self, StartError> {
        if workspace.as_deref() == Some(Path::new("/")) {
            let error =
                StartError::new("an isolated runtime cannot have all of / as its workspace");
            return Err(error.hint("name folders with --workspace and --mount, or use --unsecure"));
        }
        Ok(Self {
            own_state: state.for_workspace(workspace.as_deref())?,
            home: state::home(),
            cwd: workspace.clone().unwrap_or_else(|| WORKSPACE_ALIAS.into()),
            private_home: Path::new(OWN_FOLDER).join("home"),
            own_folder: OWN_FOLDER.into(),
            writable: workspace.iter().cloned().chain(state.private_folders()).collect(),
            workspace,
            mounts: Vec::new(),
            mask_rules: Vec::new(),
            env: BTreeMap::new(),
            warnings: Vec::new(),
            requested: Vec::new(),
            git_folders: Vec::new(),
        })
    }

    /// Finds all that the agent can write. Nothing on the host may be followed or run before this.
    pub(super) fn survey(&mut self, settings: &Settings) -> Result<Git, StartError> {
        self.writable.extend_from_slice(&settings.inherited.writable);
        self.requested = requested::resolve(&settings.mounts, self)?;
        self.check_way_to(&settings.workspace)?;
        let git = Git::find(self)?;
        self.git_folders = git.folders();
        self.writable.extend(git.shared_folder().map(Into::into));
        Ok(git)
    }

    fn check_way_to(&self, workspace: &WorkspaceSpec) -> Result<(), StartError> {
        let WorkspaceSpec::Folder(named) = workspace else { return Ok(()) };
        let route = std::path::absolute(in_home(named)).and_then(|path| Route::of(&path));
        let route = route.map_err(StartError::cannot("use the workspace", named))?;
        let Some(link) = route.link_within(&self.writable) else { return Ok(()) };
        let message = format!(
            "{} leads to the workspace, and is a link that the agent can change",
            link.display()
        );
        Err(StartError::new(message).hint(format!("if you mean it, name {}", route.end.display())))
    }

    /// The lasting folder for a private home. Agents share none: one could leave traps in it, and
    /// so act with another's rights.
    pub(super) fn lasting_home(
        &self,
        kind: &str,
        settings: &Settings,
        state: &State,
    ) -> Result<PathBuf, StartError> {
        let agent = settings.name.as_ref().map(|name| format!("@{name}")).unwrap_or_default();
        state.folder(self.own_state.join(format!("{kind}{agent}")))
    }

    /// Puts the user's own choices on top. `empty` stands in if there is no workspace.
    pub(super) fn add_chosen(&mut self, empty: Source) {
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

    /// For a runtime whose worker cannot make files of its own: puts those texts in the lease.
    pub(super) fn write_texts(&mut self, lease: &Lease) -> Result<(), StartError> {
        for mount in &mut self.mounts {
            if let (Source::Text(text), Some(name)) = (&mount.source, mount.at.file_name()) {
                let path = lease.path.join(name);
                state::put(&path, text.as_bytes(), 0o644)?;
                mount.source = Source::Host(path);
            }
        }
        Ok(())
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

    /// Whether showing `folder` would show the user's whole home.
    pub(super) fn holds_home(&self, folder: &Path) -> bool {
        folder == Path::new("/") || self.home.as_ref().is_some_and(|home| home.starts_with(folder))
    }

    pub(super) fn finish(
        self,
        settings: &Settings,
        isolation: impl FnOnce(View) -> Isolation,
    ) -> Planned {
        let Self {
            mut mounts,
            mask_rules,
            env,
            warnings,
            cwd,
            writable,
            workspace,
            git_folders,
            ..
        } = self;
        // Stable, so that of two mounts at one place the later stays on top.
        mounts.sort_by_key(|mount| mount.at.iter().count());
        if settings.restriction >= Restriction::ReadOnly {
            mounts.iter_mut().for_each(|mount| mount.access = Access::Read);
        }
        if settings.commands_cannot_write {
            let is_frozen =
                |mount: &&mut Mount| mount.purpose != Purpose::Private || mount.at == cwd;
            mounts.iter_mut().filter(is_frozen).for_each(|mount| mount.access = Access::Read);
        }
        let isolation = isolation(View { mounts, aliased: None, mask_rules });
        Planned {
            plan: Plan { isolation, cwd: Some(cwd), env, ..Plan::default() },
            warnings,
            writable,
            workspace,
            git_folders,
            ..Planned::default()
        }
    }
}
