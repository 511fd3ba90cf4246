//! A [`Survey`] is a breadth-first walk with limits on its entries and its time.
//!
//! It serves the work that nobody has asked for, and that must therefore stay cheap in any
//! workspace: explaining a miss, and looking for `.env` files. The shallow paths, which it visits
//! first, are the likeliest to matter.

use std::collections::VecDeque;
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ignore::{IncrementalIgnore, WalkBuilder};

/// Folders that usually hold generated files. Where no `.gitignore` applies, these are listed but
/// not entered.
const GENERATED_FOLDERS: [&str; 13] = [
    ".git",
    ".svn",
    ".hg",
    "node_modules",
    "__pycache__",
    ".venv",
    "venv",
    "dist",
    "build",
    "target",
    ".cache",
    ".idea",
    ".vscode",
];

/// For a slow disk. On a fast one, the limit on entries comes first.
const TIME_LIMIT: Duration = Duration::from_millis(250);

pub(crate) fn is_in_repository(folder: &Path) -> bool {
    folder.ancestors().any(|folder| folder.join(".git").exists())
}

/// Whether searches stay out of this folder because of its name alone.
pub(crate) fn is_generated(folder: &Path, follows_gitignore: bool) -> bool {
    let names = if follows_gitignore { &GENERATED_FOLDERS[..1] } else { &GENERATED_FOLDERS };
    folder.file_name().is_some_and(|own| names.iter().any(|&name| own == name))
}

/// Yields paths relative to the base, each with its type. It lists only the folders that the caller
/// has passed to [`Self::enter`].
pub(crate) struct Survey {
    base: PathBuf,
    gitignore: IncrementalIgnore,
    folders: VecDeque<PathBuf>,
    listed: std::vec::IntoIter<(PathBuf, FileType)>,
    entries_left: usize,
    deadline: Instant,
    is_partial: bool,
}

impl Survey {
    pub(crate) fn new(base: &Path, max_entries: usize) -> Self {
        let mut rules = WalkBuilder::new(base);
        rules.standard_filters(false).parents(true).git_ignore(true).git_exclude(true);
        Self {
            base: base.into(),
            gitignore: rules.build_matchers().remove(0),
            folders: VecDeque::new(),
            listed: Default::default(),
            entries_left: max_entries,
            deadline: Instant::now() + TIME_LIMIT,
            is_partial: false,
        }
    }

    /// Adds a folder to those that will be listed. The empty path is the base.
    pub(crate) fn enter(&mut self, folder: impl Into<PathBuf>) {
        self.folders.push_back(folder.into());
    }

    pub(crate) fn is_ignored(&mut self, relative: &Path, is_folder: bool) -> bool {
        self.gitignore.matched(relative, is_folder).is_ignore()
    }

    /// Whether a limit has kept any entry from being visited.
    pub(crate) fn is_partial(&self) -> bool {
        self.is_partial
    }

    fn list(&mut self, relative: &Path) -> Vec<(PathBuf, FileType)> {
        let folder = self.base.join(relative);
        // Reading the rules from a FIFO or a device might never end.
        if fs::metadata(folder.join(".gitignore")).is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            self.is_partial = true;
            return Vec::new();
        }
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let typed =
            |entry: fs::DirEntry| Some((relative.join(entry.file_name()), entry.file_type().ok()?));
        let mut listed: Vec<_> = entries.by_ref().take(self.entries_left).flat_map(typed).collect();
        self.is_partial |= entries.next().is_some();
        self.entries_left -= listed.len();
        listed.sort_unstable_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
        listed
    }
}

impl Iterator for Survey {
    type Item = (PathBuf, FileType);

    fn next(&mut self) -> Option<Self::Item> {
        while Instant::now() < self.deadline {
            if let Some(entry) = self.listed.next() {
                return Some(entry);
            }
            let folder = self.folders.pop_front()?;
            if self.entries_left == 0 {
                break;
            }
            self.listed = self.list(&folder).into_iter();
        }
        self.is_partial = true;
        None
    }
}
