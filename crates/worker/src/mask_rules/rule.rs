//! A [`Rule`] is a compiled [`MaskRule`]. For each path, it makes a [`Selection`]: mask the path,
//! scan the folder for more, or pass over it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{DirEntry, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::WatchFlags;
use rustix::fs::{Mode, OFlags};
use toolgate_protocol::plan::{Mask, MaskMount, MaskRule, Select};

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
        tracked: Option<BTreeSet<OsString>>,
    },
    UnseenWorktrees {
        folder: PathBuf,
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
            Select::Globs { patterns, except, tracked } => {
                let names_folders = |glob: &&String| glob.trim_matches('/').contains('/');
                let by_path: Vec<_> = patterns.iter().filter(names_folders).collect();
                let (globs, by_path) = (Globs::new(patterns)?, Globs::new(&by_path)?.into());
                Test::Globs { globs, by_path, except: except.clone(), tracked: tracked.clone() }
            }
            Select::UnseenWorktrees { folder, except } => {
                Test::UnseenWorktrees { folder: folder.into(), except: except.clone() }
            }
            Select::NotWorldReadable => Test::NotWorldReadable,
        };
        Ok(Self { folder: rule.folder.clone(), mask: rule.mask, test })
    }

    /// The inotify events that matter to this rule, besides those for new entries.
    pub(super) fn more_events(&self) -> WatchFlags {
        match self.test {
            Test::NotWorldReadable => WatchFlags::ATTRIB,
            // A placeholder must be put back.
            Test::Paths(_) => WatchFlags::DELETE | WatchFlags::MOVED_FROM,
            _ => WatchFlags::empty(),
        }
    }

    /// Whether masking a symlink also masks its target. That is so when the rule selects the symlink, but
    /// not when the symlink is merely missing from an `AllBut` list.
    pub(super) fn masks_link_targets(&self) -> bool {
        !matches!(self.test, Test::AllBut(_))
    }

    /// The entries of `folder` that matter, where that is known without listing it.
    pub(super) fn only_names_in(&self, folder: &Path) -> Option<BTreeSet<OsString>> {
        let relative = self.relative(folder);
        match &self.test {
            Test::Paths(PathSet { routes, .. }) => {
                Some(routes.get(relative).cloned().unwrap_or_default())
            }
            Test::UnseenWorktrees { folder, .. } => {
                Some([folder.strip_prefix(relative).ok()?.iter().next()?.to_owned()].into())
            }
            _ => None,
        }
    }

    /// The mount for a `path` that the rule selects.
    ///
    /// Git would take a blank mask for a file that has been emptied. So a file gets a blank mask only if
    /// git is known not to track it, which rules out every file of a nested repository.
    pub(super) fn mount_for(&self, path: &Path) -> MaskMount {
        let relative = self.relative(path);
        let mut folders = path.ancestors().skip(1).take_while(|&folder| folder != self.folder);
        match &self.test {
            Test::Globs { tracked: Some(tracked), .. }
                if self.mask == Mask::Hidden
                    && !tracked.contains(relative.as_os_str())
                    && !folders.any(|folder| folder.join(".git").exists()) =>
            {
                MaskMount::Blank(path.into())
            }
            _ => MaskMount::Mask(path.into(), self.mask),
        }
    }

    /// Whether the rule selects `path` by its name alone.
    pub(crate) fn names(&self, path: &Path) -> bool {
        path.strip_prefix(&self.folder).is_ok_and(|relative| match &self.test {
            Test::Paths(set) => set.locate(relative).0,
            Test::Globs { globs, except, .. } => {
                let is_excepted_folder = || {
                    except.contains(relative.join("").as_os_str())
                        && path.symlink_metadata().is_ok_and(|found| found.is_dir())
                };
                globs.matches(relative)
                    && !except.contains(relative.as_os_str())
                    && !is_excepted_folder()
            }
            Test::AllBut(_) | Test::UnseenWorktrees { .. } | Test::NotWorldReadable => false,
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
            Test::UnseenWorktrees { folder, except } if relative.parent() == Some(folder) => (
                path.file_name().is_some_and(|name| !except.contains(name))
                    && kind()?.is_dir()
                    && !has_work_tree(path),
                false,
            ),
            Test::UnseenWorktrees { folder, .. } => (false, folder.starts_with(relative)),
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
            Test::Paths(_) | Test::UnseenWorktrees { .. } => true,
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

/// Whether the work tree that belongs to this entry of git's `worktrees` folder exists in this runtime.
/// If it does not, git would prune the entry, with that work tree's index and HEAD.
fn has_work_tree(entry: &Path) -> bool {
    // Without `NONBLOCK`, a FIFO in the file's place would stop the worker.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let text = rustix::fs::open(entry.join("gitdir"), flags, Mode::empty())
        .map_err(io::Error::from)
        .and_then(|file| io::read_to_string(File::from(file).take(4096)));
    text.is_ok_and(|dot_git| entry.join(dot_git.trim_end()).is_file())
}
