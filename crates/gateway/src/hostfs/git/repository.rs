//! Finds the repository that a workspace belongs to, without running git in it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::paths::holds_home;
use crate::hostfs::untrusted::{self, Route};

pub(crate) struct Repository {
    pub(crate) work_tree: PathBuf,
    /// Holds the index and HEAD.
    pub(crate) git_dir: PathBuf,
    /// Holds objects, refs, config and hooks. Linked worktrees share one.
    pub(crate) common_dir: PathBuf,
}

impl Repository {
    /// `home` is the user's home folder, and `writable` holds the folders that the agent can write.
    pub(crate) fn around(
        workspace: &Path,
        home: Option<&Path>,
        writable: &[PathBuf],
    ) -> Option<Self> {
        // A repository of dotfiles does not make the whole home one project.
        let folders =
            workspace.ancestors().take_while(|&at| at == workspace || !holds_home(at, home));
        let (work_tree, found) = folders
            .filter_map(|folder| Some((folder, folder.join(".git").symlink_metadata().ok()?)))
            .next()?;
        // As in git itself: anyone could have made /tmp/.git.
        if work_tree != workspace && found.uid() != rustix::process::geteuid().as_raw() {
            return None;
        }
        let dot_git = work_tree.join(".git");
        let (git_dir, common_dir) = match found.is_dir() {
            true => dot_git.join("HEAD").is_file().then(|| (dot_git.clone(), dot_git))?,
            false => follow_pointer(work_tree, home, writable)?,
        };
        Some(Self { work_tree: work_tree.into(), git_dir, common_dir })
    }

    /// The repository that `git init` would create, so that it is protected as soon as it exists.
    pub(crate) fn not_yet_created(workspace: &Path) -> Self {
        let git_dir = workspace.join(".git");
        Self { work_tree: workspace.into(), common_dir: git_dir.clone(), git_dir }
    }

    /// The files that tell git where the rest of the repository is.
    pub(crate) fn pointers(&self) -> Vec<PathBuf> {
        // A `.git` file is listed even if toolgate rejected its target, because the host's git still
        // follows it.
        let is_pointer = |path: &PathBuf| path.symlink_metadata().is_ok_and(|it| !it.is_dir());
        let dot_git = Some(self.work_tree.join(".git")).filter(is_pointer);
        let is_linked = self.git_dir != self.common_dir;
        let linked = ["commondir", "gitdir"].map(|name| self.git_dir.join(name));
        dot_git.into_iter().chain(linked.into_iter().filter(|_| is_linked)).collect()
    }
}

/// Whether this entry of a `worktrees` folder is for a work tree in `/tmp` that the host does not have. An
/// earlier sandbox has then made the work tree in its own `/tmp`.
pub(crate) fn worktree_was_temporary(entry: &Path) -> bool {
    let dot_git = untrusted::read_text(&entry.join("gitdir")).unwrap_or_default();
    let dot_git = Path::new(dot_git.trim_end());
    dot_git.starts_with("/tmp") && dot_git.try_exists().is_ok_and(|exists| !exists)
}

/// Follows a `.git` file, and returns the git folder and the common folder. The file could name any of
/// the user's repositories, so that repository must also point back to this work tree.
fn follow_pointer(
    work_tree: &Path,
    home: Option<&Path>,
    writable: &[PathBuf],
) -> Option<(PathBuf, PathBuf)> {
    let pointer = untrusted::read_text(&work_tree.join(".git"))?;
    let named = work_tree.join(pointer.strip_prefix("gitdir:")?.trim());
    let git_dir = Route::of(&named).ok()?.end;
    let common_dir = common_dir_if_mutual(&git_dir, work_tree)?;
    // For a child runtime, `writable` already lists the repository itself, which must not disqualify it.
    let others: Vec<_> = writable.iter().filter(|at| **at != common_dir).cloned().collect();
    let is_outside = Route::outside(&named, &others).is_some_and(|route| route.end == git_dir);
    // Any folder may be named `worktrees`, so its parent must also look like a repository.
    let is_repository = common_dir.join("objects").is_dir()
        && common_dir.join("config").is_file()
        && !holds_home(&common_dir, home);
    (is_outside && is_repository && !common_dir.starts_with(work_tree))
        .then_some((git_dir, common_dir))
}

fn common_dir_if_mutual(git_dir: &Path, work_tree: &Path) -> Option<PathBuf> {
    let leads_to =
        |text: &str, to: &Path| git_dir.join(text.trim()).canonicalize().is_ok_and(|p| p == to);
    if let Some(back) = untrusted::read_text(&git_dir.join("gitdir")) {
        let common_dir =
            git_dir.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?;
        return leads_to(&back, &work_tree.join(".git")).then(|| common_dir.into());
    }
    let config = untrusted::read_text(&git_dir.join("config"))?;
    let mut settings = config.lines().filter_map(|line| line.split_once('='));
    let is_submodule =
        settings.any(|(key, to)| key.trim() == "worktree" && leads_to(to, work_tree));
    is_submodule.then(|| git_dir.into())
}
