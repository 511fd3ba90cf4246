//! Makes git work in the sandbox, without letting it carry code or secrets across.

mod config;
mod folders;
pub(super) mod index;
mod repository;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, Mask, MaskRule, Mount, Purpose, Restriction, Select};

use super::draft::Draft;
use super::untrusted;
use crate::error::StartError;
use crate::settings::Settings;
use crate::state;
use folders::Folders;
use index::Index;
use repository::Repository;

const MAX_INDEX_SIZE: u64 = 512 << 20;
const MAX_HASHED_SIZE: u64 = 64 << 20;

pub(super) struct Git {
    repository: Option<Repository>,
    folders: Folders,
    first_index: PathBuf,
    /// The index as it is now, and as it first was. Parsed only if a question needs them.
    indexes: OnceCell<(Index, Index)>,
}

impl Git {
    pub(super) fn find(draft: &Draft) -> Result<Self, StartError> {
        let repository = draft
            .workspace
            .as_ref()
            .map(|at| Repository::around(at, draft).unwrap_or_else(|| Repository::yet_to_come(at)));
        let git = Self {
            folders: repository.as_ref().map(|it| Folders::of(&it.common_dir)).unwrap_or_default(),
            repository,
            first_index: draft.own_state.join("first-index"),
            indexes: OnceCell::new(),
        };
        if draft.workspace.is_some() && !git.first_index.exists() {
            state::put(&git.first_index, &[git.label(), git.read_index()].concat(), 0o600)?;
        }
        Ok(git)
    }

    /// Forgets a repository that the workspace is only a subfolder of.
    pub(super) fn unless_above(self, draft: &Draft) -> Self {
        if self.is_above(draft) { Self { repository: None, ..self } } else { self }
    }

    fn is_above(&self, draft: &Draft) -> bool {
        self.repository.as_ref().is_some_and(|repository| repository.work_tree != draft.cwd)
    }

    /// Where commits go, which the agent must be able to write.
    pub(super) fn shared_folder(&self) -> Option<&Path> {
        self.repository.as_ref().map(|repository| repository.common_dir.as_path())
    }

    pub(super) fn folders(&self) -> Vec<PathBuf> {
        self.folders.found.clone()
    }

    /// Whether git tracks `path`, and not merely on the agent's word.
    ///
    /// The agent can add any name to the index. So the file must have been there before any agent
    /// ran, or the index must hold its hash, which only one who knew the content could put there.
    pub(super) fn vouches_for(&self, path: &Path) -> bool {
        let (now, first) = self.indexes();
        let is_in = |index: &Index| self.hash_in(index, path).is_some();
        // A link has no content to know, so its target's stands for it.
        is_in(now) && (is_in(first) || path.canonicalize().is_ok_and(|end| self.is_as_staged(&end)))
    }

    fn is_as_staged(&self, path: &Path) -> bool {
        self.hash_in(&self.indexes().0, path).is_some_and(|hash| {
            untrusted::read(path, MAX_HASHED_SIZE).is_some_and(|c| index::hash(&c) == hash)
        })
    }

    fn hash_in<'a>(&self, index: &'a Index, path: &Path) -> Option<&'a [u8]> {
        index.get(path.strip_prefix(&self.repository.as_ref()?.work_tree).ok()?)
    }

    pub(super) fn ask_for_identity(&self, draft: &Draft) -> config::Query {
        config::Query::start(draft, self.repository.as_ref())
    }

    pub(super) fn add(&self, draft: &mut Draft, identity: config::Query, settings: &Settings) {
        config::add(draft, identity, self.repository.as_ref(), settings);
        let (Some(repository), Some(workspace)) = (&self.repository, draft.workspace.clone())
        else {
            return;
        };
        if !repository.common_dir.starts_with(&workspace) {
            draft.mounts.push(Mount::host(
                &repository.common_dir,
                Access::Write,
                Purpose::Repository,
            ));
        }
        if settings.restriction == Restriction::None {
            freeze_what_the_host_runs(
                draft,
                repository,
                &self.folders,
                &workspace,
                settings.allow_git_config.unwrap_or(false),
            );
        }
    }

    /// If it were missing, `git commit -a` would record its deletion. Only tracked files show,
    /// and the repository holds those anyway.
    pub(super) fn add_rest_of_work_tree(&self, draft: &mut Draft) {
        let Some(Repository { work_tree, .. }) =
            self.repository.as_ref().filter(|_| self.is_above(draft))
        else {
            return;
        };
        let workspace = &draft.cwd.clone();
        draft.warnings.push(format!(
            "only this folder of {} is writable, so switching branches inside would leave the rest behind",
            work_tree.display()
        ));
        let tracked = self.indexes().0.paths().filter(|path| {
            let path = work_tree.join(path);
            !path.starts_with(workspace) && (path.is_symlink() || self.vouches_for(&path))
        });
        let own = [Path::new(".git")].into_iter().chain(workspace.strip_prefix(work_tree));
        let select = Select::AllBut(tracked.chain(own).map(OsString::from).collect());
        draft.mounts.push(Mount::host(work_tree, Access::Read, Purpose::Repository));
        draft.mask_rules.push(MaskRule { folder: work_tree.into(), select, mask: Mask::Hidden });
    }

    fn indexes(&self) -> &(Index, Index) {
        self.indexes.get_or_init(|| {
            let first = fs::read(&self.first_index).unwrap_or_default();
            let first = first.strip_prefix(&*self.label()).unwrap_or_default();
            (Index::parse(&self.read_index()), Index::parse(first))
        })
    }

    /// An index's names hold only for its own work tree, and the agent can begin another.
    fn label(&self) -> Vec<u8> {
        let work_tree = self.repository.as_ref().map(|one| one.work_tree.as_os_str());
        [work_tree.unwrap_or_default().as_encoded_bytes(), b"\0"].concat()
    }

    fn read_index(&self) -> Vec<u8> {
        let path = self.repository.as_ref().map(|repository| repository.git_dir.join("index"));
        path.and_then(|path| untrusted::read(&path, MAX_INDEX_SIZE)).unwrap_or_default()
    }
}

fn freeze_what_the_host_runs(
    draft: &mut Draft,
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
        paths.extend(Some(repository.git_dir.join("config.worktree")).filter(|path| path.exists()));
    }

    // Counted from a mount point, so that each folder on the way, `.git` included, is pinned.
    let outside = Some(repository.common_dir.as_path()).filter(|at| !at.starts_with(workspace));
    for folder in [workspace].into_iter().chain(outside) {
        let inside = paths.iter().filter_map(|path| path.strip_prefix(folder).ok());
        let select = Select::Paths(inside.map(OsString::from).collect::<BTreeSet<_>>());
        draft.mask_rules.push(MaskRule { folder: folder.into(), select, mask: Mask::ReadOnly });
    }

    let hooks = repository.common_dir.join("hooks");
    if repository.git_dir.exists() && !hooks.exists() {
        let hooks = hooks.display();
        draft.warnings.push(format!(
            "{hooks} does not exist, so the agent can create hooks there; `mkdir` it to prevent that"
        ));
    }
}
