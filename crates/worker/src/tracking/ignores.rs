//! Decides which folders hold generated files, and so are left out of the snapshot. [`Ignores`]
//! follows git's ignore rules, and falls back on a few well-known folder names.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;
use toolgate_protocol::relative::Relative;

pub(super) const FILE: &str = ".gitignore";
const ALWAYS_GENERATED: [&[u8]; 3] = [b"node_modules", b"__pycache__", b".venv"];
/// Some projects keep source in `target`, so it counts as generated only where there are no ignore
/// rules.
const USUALLY_GENERATED: &[u8] = b"target";
const MAX_FILE_SIZE: u64 = 1 << 20;

/// Caches the ignore rules for one scan, so that each file of rules is read once.
#[derive(Default)]
pub(super) struct Ignores {
    /// The top of the repository, or else the tracked folder.
    top: OnceLock<PathBuf>,
    rules: Mutex<HashMap<PathBuf, Arc<Gitignore>>>,
}

impl Ignores {
    pub(super) fn covers(&self, root: &Path, folder: &Relative) -> bool {
        // Nothing in `.git` is ignored: a branch called `build/x` is stored in a folder called
        // `build`.
        if folder.is_in_git() {
            return false;
        }
        let repository = || root.ancestors().find(|parent| parent.join(".git").exists());
        let top = self.top.get_or_init(|| repository().unwrap_or(root).into());
        let (path, name, mut has_rules) = (root.join(folder.as_path()), folder.split().1, false);
        for parent in path.ancestors().skip(1).take_while(|parent| parent.starts_with(top)) {
            let rules = self.rules_in(parent);
            match rules.matched(&path, true) {
                ignore::Match::None => has_rules |= !rules.is_empty(),
                decided => return decided.is_ignore(),
            }
        }
        ALWAYS_GENERATED.contains(&name) || (name == USUALLY_GENERATED && !has_rules)
    }

    fn rules_in(&self, folder: &Path) -> Arc<Gitignore> {
        let mut known = self.rules.lock();
        known.entry(folder.into()).or_insert_with(|| read(folder).into()).clone()
    }
}

fn read(folder: &Path) -> Gitignore {
    let mut rules = GitignoreBuilder::new(folder);
    for name in [".git/info/exclude", FILE] {
        let mut bytes = Vec::new();
        let _ = crate::files::open(&folder.join(name))
            .and_then(|(file, _)| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
        for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
            let _ = rules.add_line(None, line);
        }
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
