//! The git folders of a repository: its own, and that of each submodule.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

const MAX_DEPTH: usize = 12;
/// The parts of a git folder that are too large to search.
const BULK: [&str; 4] = ["objects", "refs", "logs", "lfs"];

#[derive(Default)]
pub(crate) struct Folders {
    /// The repository's own comes first.
    pub(crate) found: Vec<PathBuf>,
    /// The folders that could not be searched. The agent could remove a folder's permissions in one run,
    /// and restore them in the next.
    pub(crate) locked: Vec<PathBuf>,
}

impl Folders {
    pub(crate) fn of(common_dir: &Path) -> Self {
        let mut folders = Self { found: vec![common_dir.into()], locked: Vec::new() };
        // A linked worktree has submodules of its own.
        for name in ["modules", "worktrees"] {
            folders.search(common_dir.join(name), MAX_DEPTH, false);
        }
        folders
    }

    /// Recognises a git folder by its `config` file, which the agent cannot remove. The agent can add a
    /// `config` to a folder above a real git folder, so the search continues inside each match.
    fn search(&mut self, folder: PathBuf, depth: usize, is_in_git_folder: bool) {
        if depth == 0 || folder.is_symlink() {
            return;
        }
        // With the `.`, this fails without permission to enter the folder, as well as without permission
        // to list it.
        let entries = match fs::read_dir(folder.join(".")) {
            Ok(entries) => entries.flatten(),
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                return self.locked.push(folder);
            }
            Err(_) => return,
        };
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = folder.join(entry.file_name());
            let is_git_folder = path.join("config").is_file();
            self.found.extend(is_git_folder.then(|| path.clone()));
            if is_git_folder || !is_in_git_folder || !BULK.iter().any(|name| path.ends_with(name)) {
                self.search(path, depth - 1, is_git_folder);
            }
        }
    }
}
