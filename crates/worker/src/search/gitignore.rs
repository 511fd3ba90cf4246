//! [`Rules`] are git's ignore rules, as they apply in one folder.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::{files, repository};

/// The entries that give a folder rules of its own.
pub(super) const SOURCES: [&str; 2] = [".git", ".gitignore"];
const MAX_FILE_SIZE: u64 = 1 << 20;
/// About how much memory compiled rules take, for each byte of their text.
const COMPILED_SIZE: usize = 64;

/// Clones share the compiled rules, and compare equal.
#[derive(Clone, Default)]
pub(super) struct Rules(Option<Arc<Layer>>);

/// The rules from the files of one folder.
struct Layer {
    text: String,
    compiled: Gitignore,
    outer: Rules,
}

impl Rules {
    /// The rules in `folder`, whose parent has these rules. Returns `earlier` if its text and its outer rules are unchanged.
    pub(super) fn inside(&self, folder: &Path, earlier: Option<&Self>) -> Self {
        let (mut text, mut outer) = (read(&folder.join(".gitignore")), self.clone());
        let git = folder.join(".git");
        if git.exists() {
            let common = repository::outer_git_folders(folder).map_or(git, |(_, common)| common);
            // Of two lines that match, the later wins.
            text = read(&common.join("info/exclude")) + "\n" + &text;
            outer = Self::default();
        }
        let is_same = |layer: &Layer| layer.text == text && layer.outer == outer;
        if let Some(earlier) = earlier.filter(|earlier| earlier.0.as_deref().is_some_and(is_same)) {
            return earlier.clone();
        }
        let mut builder = GitignoreBuilder::new(folder);
        for line in text.lines() {
            // Git skips a line that is no valid pattern.
            let _ = builder.add_line(None, line);
        }
        match builder.build() {
            Ok(compiled) if !compiled.is_empty() => {
                Self(Some(Arc::new(Layer { text, compiled, outer })))
            }
            _ => outer,
        }
    }

    /// An estimate of the memory that the innermost folder's rules take.
    pub(super) fn size(&self) -> usize {
        self.0.as_ref().map_or(0, |layer| layer.text.len() * COMPILED_SIZE)
    }

    pub(super) fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let layers = std::iter::successors(self.0.as_deref(), |layer| layer.outer.0.as_deref());
        let mut verdicts = layers.map(|layer| layer.compiled.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

/// What cannot be read, or is no regular file, has no rules.
fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ =
        files::open(path).and_then(|(file, _)| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    encoding_rs::UTF_8.decode(&bytes).0.into()
}
