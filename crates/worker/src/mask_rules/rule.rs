//! A [`Rule`] is a compiled [`MaskRule`]. For each path, it makes a [`Selection`]: mask the path,
//! scan the folder for more, or pass over it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::DirEntry;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Mask, MaskRule, Select};

use crate::globs::Globs;

pub(crate) struct Rule {
    pub(super) folder: PathBuf,
    pub(super) mask: Mask,
    test: Test,
}

enum Test {
    Paths(PathSet),
    AllBut(PathSet),
    Globs {
        globs: Globs,
        /// The globs that would stop matching a file if a folder on the file's path were renamed.
        by_path: Box<Globs>,
        except: BTreeSet<OsString>,
    },
    NotWorldReadable,
}

struct PathSet {
    paths: BTreeSet<OsString>,
    /// For each folder on the way to one of the paths, the names that lead on from there.
    routes: BTreeMap<PathBuf, BTreeSet<OsString>>,
}

impl PathSet {
    fn new(paths: &BTreeSet<OsString>) -> Self {
        let mut routes = BTreeMap::<_, BTreeSet<_>>::new();
        for step in paths.iter().flat_map(|path| Path::new(path).ancestors()) {
            if let Some((folder, name)) = step.parent().zip(step.file_name()) {
                routes.entry(folder.to_owned()).or_default().insert(name.to_owned());
            }
        }
        Self { paths: paths.clone(), routes }
    }

    /// Whether `relative` is one of the paths, and whether it is on the way to one.
    fn locate(&self, relative: &Path) -> (bool, bool) {
        (self.paths.contains(relative.as_os_str()), self.routes.contains_key(relative))
    }
}

pub(super) enum Selection {
    Mask,
    Enter,
    Pass,
}

impl Rule {
    pub(crate) fn new(rule: &MaskRule) -> Result<Self, String> {
        let test = match &rule.select {
            Select::Paths(paths) => Test::Paths(PathSet::new(paths)),
            Select::AllBut(paths) => Test::AllBut(PathSet::new(paths)),
            Select::Globs { patterns, except } => {
                let names_folders = |glob: &&String| glob.trim_matches('/').contains('/');
                let by_path: Vec<_> = patterns.iter().filter(names_folders).collect();
                let (globs, by_path) = (Globs::new(patterns)?, Globs::new(&by_path)?.into());
                Test::Globs { globs, by_path, except: except.clone() }
            }
            Select::NotWorldReadable => Test::NotWorldReadable,
        };
        Ok(Self { folder: rule.folder.clone(), mask: rule.mask, test })
    }

    pub(super) fn depends_on_modes(&self) -> bool {
        matches!(self.test, Test::NotWorldReadable)
    }

    /// Whether hiding a symlink also hides its target. That is so when the rule selects the
    /// symlink, but not when the symlink is merely missing from an `AllBut` list.
    pub(super) fn hides_link_targets(&self) -> bool {
        self.mask == Mask::Hidden && !matches!(self.test, Test::AllBut(_))
    }

    /// The entries of `folder` that matter, where that is known without listing it.
    pub(super) fn only_names_in(&self, folder: &Path) -> Option<BTreeSet<OsString>> {
        let Test::Paths(PathSet { routes, .. }) = &self.test else { return None };
        Some(routes.get(self.relative(folder)).cloned().unwrap_or_default())
    }

    /// Whether the rule selects `path` by its name alone.
    pub(crate) fn names(&self, path: &Path) -> bool {
        path.strip_prefix(&self.folder).is_ok_and(|relative| match &self.test {
            Test::Paths(set) => set.locate(relative).0,
            Test::Globs { globs, except, .. } => {
                globs.matches(relative) && !except.contains(relative.as_os_str())
            }
            Test::AllBut(_) | Test::NotWorldReadable => false,
        })
    }

    /// Pass the folder `entry` for `path` if there is one, because the decision then needs fewer
    /// and cheaper system calls.
    pub(super) fn judge(&self, path: &Path, entry: Option<&DirEntry>) -> io::Result<Selection> {
        let relative = self.relative(path);
        let metadata = || entry.map_or_else(|| path.symlink_metadata(), DirEntry::metadata);
        let kind = || entry.map_or_else(|| Ok(metadata()?.file_type()), DirEntry::file_type);
        let (selected, may_hold_more) = match &self.test {
            Test::Paths(set) => set.locate(relative),
            Test::AllBut(set) => {
                let (is_spared, is_on_the_way) = set.locate(relative);
                (!is_spared && !is_on_the_way, !is_spared)
            }
            Test::Globs { globs, .. } => (self.names(path), globs.may_match_within(relative)),
            Test::NotWorldReadable if kind()?.is_symlink() => (false, false),
            Test::NotWorldReadable => (metadata()?.permissions().mode() & 0o004 == 0, true),
        };
        if selected {
            // This fails if the folder cannot be searched, in which case no mask could be mounted
            // in it either.
            return metadata().map(|_| Selection::Mask);
        }
        Ok(if may_hold_more && kind()?.is_dir() { Selection::Enter } else { Selection::Pass })
    }

    /// The folders above a masked `path` whose renaming would take it out of this rule's reach.
    pub(super) fn folders_to_pin<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        let relative = self.relative(path);
        let depends_on_folders = match &self.test {
            Test::Paths(_) => true,
            Test::Globs { by_path, .. } => by_path.matches(relative),
            Test::AllBut(_) | Test::NotWorldReadable => false,
        };
        let count = if depends_on_folders { relative.iter().count().saturating_sub(1) } else { 0 };
        path.ancestors().skip(1).take(count)
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.folder).unwrap_or(path)
    }
}
