//! Makes git work in the sandbox, without letting it carry code or secrets across.
//!
//! [`Git`] finds the repository, mounts it, and makes read-only the files through which git on the host
//! would run the agent's code. [`config`] generates the configuration that git sees inside.

mod config;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, Mask, MaskRule, Mount, Purpose, Restriction, Select};

use super::Preparation;
use super::builder::PlanBuilder;
use crate::hostfs;
use crate::hostfs::git::{Folders, Repository, TrackedFiles};
use crate::model::settings::Settings;

#[derive(Default)]
pub(super) struct Git {
    /// This and `tracked` are present whenever there is a workspace, even one with no repository yet.
    repository: Option<Repository>,
    tracked: Option<TrackedFiles>,
    folders: Folders,
}

impl Git {
    pub(super) fn find(builder: &mut PlanBuilder) -> Self {
        let Some(workspace) = &builder.workspace else { return Self::default() };
        let repository =
            Repository::around(workspace, builder.machine.home.as_deref(), &builder.writable)
                .unwrap_or_else(|| Repository::not_yet_created(workspace));
        let path = builder.own_state.join("first-index");
        let tracked = TrackedFiles::new(&repository, path.clone());
        if let Some(content) = tracked.first_index_to_store() {
            builder.preparations.push(Preparation::File { path, content, mode: 0o600 });
        }
        Self {
            folders: Folders::of(&repository.common_dir),
            repository: Some(repository),
            tracked: Some(tracked),
        }
    }

    /// Whether git tracks `path`, by evidence that the agent cannot have forged.
    pub(super) fn is_provably_tracked(&self, path: &Path) -> bool {
        self.tracked.as_ref().is_some_and(|tracked| tracked.is_provably_tracked(path))
    }

    /// Drops the repository if the workspace is only a subfolder of its work tree.
    pub(super) fn unless_above(self, builder: &PlanBuilder) -> Self {
        if self.is_above(builder) {
            Self { folders: self.folders, ..Self::default() }
        } else {
            self
        }
    }

    fn is_above(&self, builder: &PlanBuilder) -> bool {
        self.repository.as_ref().is_some_and(|repository| repository.work_tree != builder.cwd)
    }

    /// Where commits go, which the agent must be able to write.
    pub(super) fn shared_folder(&self) -> Option<&Path> {
        self.repository.as_ref().map(|repository| repository.common_dir.as_path())
    }

    pub(super) fn folders(&self) -> Vec<PathBuf> {
        self.folders.found.clone()
    }

    pub(super) fn ask_for_identity(&self, builder: &PlanBuilder) -> config::Query {
        config::Query::start(builder, self.repository.as_ref())
    }

    pub(super) fn add(
        &self,
        builder: &mut PlanBuilder,
        identity: config::Query,
        settings: &Settings,
    ) {
        config::add(builder, identity, self.repository.as_ref(), settings);
        let (Some(repository), Some(workspace)) = (&self.repository, builder.workspace.clone())
        else {
            return;
        };
        if !repository.common_dir.starts_with(&workspace) {
            builder.mounts.push(Mount::host(
                &repository.common_dir,
                Access::Write,
                Purpose::Repository,
            ));
        }
        if settings.restriction == Restriction::None {
            freeze_what_the_host_runs(
                builder,
                repository,
                &self.folders,
                &workspace,
                settings.allow_git_config.unwrap_or(false),
            );
        }
    }

    /// If the workspace is a subfolder, shows the rest of the work tree read-only. Otherwise
    /// `git commit -a` would record those files as deleted. Only tracked files are shown, which the
    /// repository holds anyway.
    pub(super) fn add_rest_of_work_tree(&self, builder: &mut PlanBuilder) {
        let Some(Repository { work_tree, .. }) =
            self.repository.as_ref().filter(|_| self.is_above(builder))
        else {
            return;
        };
        let workspace = &builder.cwd.clone();
        builder.warnings.push(format!(
            "only this folder of {} is writable, so switching branches inside would leave the rest behind",
            work_tree.display()
        ));
        let tracked = self.tracked.iter().flat_map(|tracked| tracked.outside(workspace));
        let own = [Path::new(".git")].into_iter().chain(workspace.strip_prefix(work_tree));
        let select = Select::AllBut(tracked.chain(own).map(OsString::from).collect());
        builder.mounts.push(Mount::host(work_tree, Access::Read, Purpose::Repository));
        builder.mask_rules.push(MaskRule { folder: work_tree.into(), select, mask: Mask::Hidden });
    }
}

fn freeze_what_the_host_runs(
    builder: &mut PlanBuilder,
    repository: &Repository,
    Folders { found, locked }: &Folders,
    workspace: &Path,
    allow_config: bool,
) {
    let mut paths = repository.pointers();
    paths.extend_from_slice(locked);
    for git_dir in found {
        paths.push(git_dir.join("hooks"));
        if !allow_config {
            paths.push(git_dir.join("config"));
        }
    }
    if !allow_config {
        paths.extend(
            Some(repository.git_dir.join("config.worktree"))
                .filter(|path| hostfs::workspace::has(path)),
        );
    }

    // The paths are relative to a mount point, so that each folder on the way, `.git` included, is
    // pinned.
    let outside = Some(repository.common_dir.as_path()).filter(|at| !at.starts_with(workspace));
    for folder in [workspace].into_iter().chain(outside) {
        let inside = paths.iter().filter_map(|path| path.strip_prefix(folder).ok());
        let select = Select::Paths(inside.map(OsString::from).collect::<BTreeSet<_>>());
        builder.mask_rules.push(MaskRule { folder: folder.into(), select, mask: Mask::ReadOnly });
    }

    let hooks = repository.common_dir.join("hooks");
    if hostfs::workspace::has(&repository.git_dir) && !hostfs::workspace::has(&hooks) {
        let hooks = hooks.display();
        builder.warnings.push(format!(
            "{hooks} does not exist, so the agent can create hooks there; `mkdir` it to prevent that"
        ));
    }
}
