//! Chooses changed files by the globs of `--path` and `--keep`.
//!
//! The globs work as git's pathspecs do. A folder's name covers all that is in the folder, and `*` matches `/`
//! too. A name such as `app/[id]` also matches itself, and then `--path` does not take it for a glob.

use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};

/// With no glob at all, every path is chosen.
#[derive(Clone, Default)]
pub struct PathFilter {
    only: Vec<Pattern>,
    except: Vec<Pattern>,
}

#[derive(Clone)]
struct Pattern {
    /// Absolute if it lies outside the workspace, and then it matches nothing.
    literal: PathBuf,
    glob: Option<GlobMatcher>,
}

impl PathFilter {
    /// Each glob is absolute, or relative to `workspace`.
    pub fn new(workspace: &Path, only: &[PathBuf], except: &[PathBuf]) -> Self {
        let pattern = |path: &PathBuf| {
            let literal = path.strip_prefix(workspace).unwrap_or(path).to_owned();
            let glob = literal.to_str().and_then(|text| Glob::new(text).ok());
            Pattern { glob: glob.map(|glob| glob.compile_matcher()), literal }
        };
        Self {
            only: only.iter().map(pattern).collect(),
            except: except.iter().map(pattern).collect(),
        }
    }

    /// A filter for exactly these paths and what is in them, whatever characters their names have.
    pub fn exactly(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let only = paths.into_iter().map(|literal| Pattern { literal, glob: None }).collect();
        Self { only, except: Vec::new() }
    }

    pub fn is_everything(&self) -> bool {
        self.only.is_empty() && self.except.is_empty()
    }

    /// Whether there is a `--path`.
    pub(crate) fn is_narrowed(&self) -> bool {
        !self.only.is_empty()
    }

    /// Takes each `--path` that is the name of one of `paths`, or of a folder around one, for no glob.
    pub(crate) fn preferring_names<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path> + Clone,
    ) -> Self {
        let mut filter = self.clone();
        for Pattern { literal, glob } in &mut filter.only {
            glob.take_if(|_| paths.clone().any(|path| path.starts_with(&*literal)));
        }
        filter
    }

    /// The first `--keep` that matches none of `paths`.
    pub(crate) fn idle_exception<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path> + Clone,
    ) -> Option<&Path> {
        let is_idle = |pattern: &&Pattern| !paths.clone().any(|path| pattern.matches(path));
        self.except.iter().find(is_idle).map(|pattern| &*pattern.literal)
    }

    pub(crate) fn includes(&self, path: &Path) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| pattern.matches(path))
    }

    pub(crate) fn excludes(&self, path: &Path) -> bool {
        self.except.iter().any(|pattern| pattern.matches(path))
    }

    /// The globs that match `path`, as they were typed.
    pub(crate) fn naming(&self, path: &Path) -> impl Iterator<Item = &Path> {
        self.only
            .iter()
            .filter(move |pattern| pattern.matches(path))
            .map(|pattern| &*pattern.literal)
    }
}

impl Pattern {
    fn matches(&self, path: &Path) -> bool {
        let mut line = path.ancestors().filter(|path| path.iter().next().is_some());
        path.starts_with(&self.literal)
            || self.glob.as_ref().is_some_and(|glob| line.any(|path| glob.is_match(path)))
    }
}

#[test]
fn a_glob_covers_folders_any_depth_and_its_own_name() {
    for (glob, path, is_match) in [
        ("src", "src/a/b.rs", true),
        ("src", "src2/a", false),
        ("*.rs", "src/a/b.rs", true),
        ("src/*.rs", "tests/a.rs", false),
        ("te*", "tests/a.rs", true),
        ("app/[id]", "app/[id]/page.tsx", true),
        ("a[", "a[", true),
        ("/project/src", "src/a", true),
        ("/project", "a", true),
        ("/elsewhere/a", "a", false),
    ] {
        let filter = PathFilter::new("/project".as_ref(), &[glob.into()], &[]);
        assert_eq!(filter.includes(path.as_ref()), is_match, "{glob} {path}");
    }
}
