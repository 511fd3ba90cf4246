//! Makes git work in the sandbox, without letting it carry code or secrets across, or damage what it
//! cannot see.
//!
//! [`Git`] finds the repository, mounts it, and lists the files through which git on the host would run
//! the agent's code. A [`Query`] gets the host's settings, from which [`config`] generates those that git
//! sees inside. [`guard`] keeps git from failing halfway on a frozen file.

mod config;
mod guard;
mod query;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, Mask, MaskRule, Mount, Purpose, Restriction, Select};

use super::builder::PlanBuilder;
use super::{Preparation, Warning, frozen};
use crate::hostfs::git::{Folders, Repository, TrackedFiles, worktree_was_temporary};
use crate::hostfs::untrusted::Route;
use crate::hostfs::workspace;
use crate::model::frozen::{GIT, IfMissing};
use crate::model::settings::Settings;
use crate::model::trust::Claim;
pub(super) use config::variables_for_remote_draft;
use query::HostConfig;
pub(super) use query::Query;

#[derive(Default)]
pub(super) struct Git {
    /// This and `tracked` are present whenever there is a workspace, even one with no repository yet.
    repository: Option<Repository>,
    pub(super) tracked: Option<TrackedFiles>,
    folders: Folders,
}

/// How a runtime shows the workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// At its own path, with mounts.
    Mounted,
    /// Only at `/workspace`, above which there is no room for the rest of a work tree.
    Relocated,
    /// As the host has it. Nothing can be made read-only.
    Unmounted,
}

impl Git {
    pub(super) fn find(builder: &mut PlanBuilder) -> Self {
        let Some(workspace) = builder.workspace.clone() else { return Self::default() };
        builder.trust.examine(&Claim::Repository { git_folder: PathBuf::new() });
        let repository =
            Repository::around(&workspace, builder.machine.home.as_deref(), &builder.writable)
                .filter(|found| is_trusted(found, &workspace, builder))
                .unwrap_or_else(|| Repository::not_yet_created(&workspace));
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

    fn is_above(&self, builder: &PlanBuilder) -> bool {
        self.repository.as_ref().is_some_and(|repository| repository.work_tree != builder.cwd)
    }

    pub(super) fn is_linked_worktree(&self, workspace: &Path) -> bool {
        self.repository
            .as_ref()
            .is_some_and(|it| it.git_dir != it.common_dir && it.work_tree == workspace)
    }

    /// Where commits go, which the agent must be able to write.
    pub(super) fn shared_folder(&self) -> Option<&Path> {
        self.repository.as_ref().map(|repository| repository.common_dir.as_path())
    }

    pub(super) fn folders(&self) -> Vec<PathBuf> {
        self.folders.found.clone()
    }

    pub(super) fn query(&self, builder: &PlanBuilder) -> Query {
        let git_dir = self.repository.as_ref().map(|repository| repository.git_dir.as_path());
        Query::start(builder.machine, &builder.writable, git_dir)
    }

    /// Also freezes the project's files, since git's configuration depends on what is frozen.
    pub(super) fn add(
        &self,
        builder: &mut PlanBuilder,
        query: Query,
        settings: &Settings,
        layout: Layout,
    ) {
        let host = query.finish();
        builder.signing = host.signing();
        if let (Some(repository), Some(_)) = (&self.repository, &settings.draft) {
            // No program on the host obeys a draft's files, so nothing there is frozen.
            builder.remotes = trusted_remotes(builder, &host, repository);
            let own = Repository::not_yet_created(&builder.cwd);
            return config::add(builder, &host, Some(&own), settings);
        }
        let is_left_out = layout == Layout::Relocated && self.is_above(builder);
        let shown = self.repository.as_ref().filter(|_| !is_left_out);
        if let Some(repository) = &self.repository {
            builder.remotes = trusted_remotes(builder, &host, repository);
            if layout != Layout::Unmounted {
                let paths = self.obeyed_paths(builder, &host, repository, settings);
                frozen::add(
                    builder,
                    settings,
                    paths,
                    shown.map(|repository| &*repository.common_dir),
                );
            }
        }
        config::add(builder, &host, shown, settings);
        let Some(repository) = shown else { return };

        if !repository.common_dir.starts_with(&builder.cwd) {
            builder.mounts.push(Mount::host(
                &repository.common_dir,
                Access::Write,
                Purpose::Repository,
            ));
        }
        if settings.restriction == Restriction::None && !settings.commands_cannot_write {
            let config = repository.common_dir.join("config");
            if !(builder.freeze.paths.contains(&config) && workspace::has(&config)) {
                builder.exposed_config = Some(config);
            }
            if layout != Layout::Unmounted {
                freeze_other_worktrees(builder, repository, &self.folders.found);
                guard::add(builder, repository, layout == Layout::Relocated);
            }
        }
    }

    /// Every file and folder from which the host's git takes settings or hooks for this repository.
    fn obeyed_paths(
        &self,
        builder: &PlanBuilder,
        host: &HostConfig,
        Repository { work_tree, git_dir, common_dir }: &Repository,
        settings: &Settings,
    ) -> Vec<(PathBuf, IfMissing)> {
        let allows_config = settings.allow_git_config == Some(true);
        // Where `commondir` exists, git ignores `core.bare` and `core.worktree`. A linked worktree does
        // not see those settings if they are in the main worktree's `config.worktree`. Git also opens a
        // reftable twice then, and waits for its own lock.
        let value =
            |key| host.0.iter().rfind(|setting| setting.key == key).map(|setting| &*setting.value);
        let is_ordinary = common_dir.ends_with(".git")
            && !workspace::has(&common_dir.join("reftable"))
            && value("core.worktree").is_none()
            && value("core.bare")
                .map_or(!workspace::has(&common_dir.join("config")), |bare| bare == "false");
        let mut paths = Vec::new();
        for folder in BTreeSet::from_iter(self.folders.found.iter().chain([git_dir])) {
            for entry in
                GIT.iter().filter(|entry| !(allows_config && entry.path.starts_with("config")))
            {
                let has_placeholder = match entry.path {
                    "commondir" => folder == common_dir && is_ordinary,
                    "config.worktree" => folder == common_dir || folder == git_dir,
                    _ => self.folders.found.contains(folder),
                };
                let if_missing =
                    if has_placeholder { entry.if_missing } else { IfMissing::Unprotected };
                paths.push((folder.join(entry.path), if_missing));
            }
        }

        let repository = self.repository.iter().flat_map(Repository::pointers);
        paths.extend(
            repository
                .chain(self.folders.locked.clone())
                .map(|path| (path, IfMissing::Unprotected)),
        );
        for setting in &host.0 {
            let value = builder.machine.in_home(setting.value.as_ref());
            let (path, if_missing) = match setting.parts() {
                // Husky's hooks are in `.husky/_`, and run the scripts beside that folder.
                ("core", None, "hookspath") if value.ends_with("_") => {
                    (work_tree.join(value.with_file_name("")), IfMissing::Folder)
                }
                ("core", None, "hookspath") => (work_tree.join(value), IfMissing::Folder),
                ("include" | "includeif", _, "path") if !allows_config => {
                    (setting.file.with_file_name("").join(value), IfMissing::File(""))
                }
                _ => continue,
            };
            let Ok(Route { end, links }) = Route::once_created(&path) else { continue };

            let all = links
                .into_iter()
                .map(|(link, _)| (link, IfMissing::Unprotected))
                .chain([(end, if_missing)]);
            let is_inside = |path: &Path| {
                [&builder.cwd, common_dir].iter().any(|top| path.starts_with(top) && path != *top)
            };
            paths.extend(all.filter(|(path, _)| is_inside(path)));
        }
        paths
    }

    /// If the workspace is a subfolder, shows the rest of the work tree read-only. Otherwise
    /// `git commit -a` would record those files as deleted. Only tracked files are shown, which the
    /// repository holds anyway.
    pub(super) fn add_rest_of_work_tree(&self, builder: &mut PlanBuilder, settings: &Settings) {
        let Some(Repository { work_tree, .. }) =
            self.repository.as_ref().filter(|_| settings.draft.is_none() && self.is_above(builder))
        else {
            return;
        };
        let workspace = &builder.cwd.clone();
        builder.warnings.push(Warning::new(format!(
            "only this folder of {} is writable, so switching branches inside would leave the rest behind",
            work_tree.display() )));
        let tracked = self.tracked.iter().flat_map(|tracked| tracked.outside(workspace));
        let own = [Path::new(".git")].into_iter().chain(workspace.strip_prefix(work_tree));
        let select = Select::AllBut(tracked.chain(own).map(OsString::from).collect());
        builder.mounts.push(Mount::host(work_tree, Access::Read, Purpose::Repository));
        builder.mask_rules.push(MaskRule { folder: work_tree.into(), select, mask: Mask::Hidden });
    }
}

/// A repository outside the workspace is mounted writable, so it counts only if no agent chose it.
fn is_trusted(found: &Repository, workspace: &Path, builder: &mut PlanBuilder) -> bool {
    let trust = &mut builder.trust;
    let claim = Claim::Repository { git_folder: found.common_dir.clone() };
    if found.common_dir.starts_with(workspace) {
        trust.accept(claim);
        return true;
    }
    // By removing the workspace's own `.git`, an agent would make it part of the repository around it.
    let was_uncovered = found.work_tree != workspace
        && trust.earlier_repository().is_some()
        && trust.activity.could_write(workspace, trust.checked_at(), i64::MAX);
    let is_suspect = was_uncovered || found.pointers().iter().any(|file| trust.is_agents(file));
    trust.allows(claim, is_suspect)
}

/// The remotes that the git plugin may use by default, since they get the user's credentials.
///
/// The config's change time proves nothing, because the user's git rewrites the file with the agent's lines
/// in it. So a new remote counts only if no agent could write the config since the remotes were last judged.
fn trusted_remotes(
    builder: &mut PlanBuilder,
    host: &HostConfig,
    repository: &Repository,
) -> Vec<String> {
    let (trust, folder) = (&mut builder.trust, &repository.common_dir);
    let since = trust.checked_at().max(workspace::created_at(folder).unwrap_or(0));
    // An agent in the work tree itself has the config frozen, unless it was given the config by name.
    let around = folder.parent().and_then(Path::parent);
    let is_suspect = trust.activity.was_given(&folder.join("config"), since, i64::MAX)
        || around.is_some_and(|around| trust.activity.could_write(around, since, i64::MAX));
    if is_suspect && !host.0.is_empty() && workspace::has(folder) {
        trust.set_checked_at(builder.machine.now);
    }
    if !host.0.is_empty() {
        trust.examine(&Claim::Remote { url: String::new() });
    }
    let is_allowed =
        |url: &&str| trust.allows(Claim::Remote { url: without_credentials(url) }, is_suspect);
    host.remotes().filter(is_allowed).map(Into::into).collect()
}

/// An HTTP URL may hold a token, which must not be stored or printed.
fn without_credentials(url: &str) -> String {
    let stripped = url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")).and_then(
        |(scheme, rest)| {
            let at = rest.split('/').next()?.rfind('@')?;
            Some(format!("{scheme}://{}", &rest[at + 1..]))
        },
    );
    stripped.unwrap_or_else(|| url.into())
}

/// The user's other worktrees are not shown, so `git worktree prune` would delete their index and HEAD.
/// `git_folders` has those of the repository and of its submodules.
fn freeze_other_worktrees(
    builder: &mut PlanBuilder,
    Repository { git_dir, common_dir, .. }: &Repository,
    git_folders: &[PathBuf],
) {
    let top = if common_dir.starts_with(&builder.cwd) { &builder.cwd } else { common_dir };
    for list in git_folders.iter().map(|folder| folder.join("worktrees")) {
        let is_agents = |name: &OsString| {
            let entry = list.join(name);
            entry == *git_dir || worktree_was_temporary(&entry)
        };
        let select = Select::UnseenWorktrees {
            folder: list.strip_prefix(top).unwrap_or(&list).into(),
            except: workspace::names(&list).filter(is_agents).collect(),
        };
        builder.mask_rules.push(MaskRule { folder: top.clone(), select, mask: Mask::ReadOnly });
    }
}
