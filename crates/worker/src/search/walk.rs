//! [`Walk`] is the parallel directory walk that both searches share. It applies the include and
//! exclude globs and `.gitignore`.

use std::cell::OnceCell;
use std::fs::{self, File, FileType};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, open, openat};
use toolgate_protocol::call::{Failure, Scope};

use super::gitignore::Rules;
use super::listings::{Lister, Listing};
use crate::cancel::Cancel;
use crate::globs::Globs;
use crate::paths::Folder;
use crate::{parallel, survey};

const MAX_GLOB_SIZE: usize = 16 << 10;
/// A folder is visited in parts of this many entries, so that threads can share a large one.
const PART_SIZE: usize = 32;

pub(super) struct Walk {
    pub(super) base: PathBuf,
    pub(super) include: Option<Globs>,
    pub(super) exclude: Option<Globs>,
    pub(super) follows_gitignore: bool,
    pub(super) max_depth: Option<usize>,
    is_own_user: bool,
}

pub(super) struct Entry<'a> {
    pub(super) path: &'a Path,
    /// From the walk's base.
    pub(super) relative: &'a Path,
    pub(super) kind: FileType,
    folder: &'a OnceCell<rustix::io::Result<OwnedFd>>,
}

impl Entry<'_> {
    /// Opens the file by way of its folder, which spares the kernel a walk of the whole path. A FIFO that has taken the
    /// file's place does not block.
    pub(super) fn open(&self) -> io::Result<File> {
        let (parent, name) =
            self.path.parent().zip(self.path.file_name()).expect("it is beneath the base");
        let folder =
            self.folder.get_or_init(|| open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()));
        let flags =
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(folder.as_ref().map_err(|&cause| cause)?, name, flags, Mode::empty())?.into())
    }
}

/// A task's path is that of a folder, from the walk's base.
enum Task {
    List(PathBuf, Rules),
    Visit(PathBuf, Arc<Listing>, Range<usize>),
}

impl Walk {
    pub(super) fn new(folder: &Folder, scope: &Scope) -> Result<Self, Failure> {
        let target = folder.resolve(&scope.path);
        let base = match target.is_hidden() {
            true => Err(io::ErrorKind::PermissionDenied.into()),
            false => fs::read_dir(&target.path).and_then(|_| target.tidy()),
        };
        let base = base.map_err(|cause| target.failure("search", &cause))?;
        let compile = |glob: &Option<String>| {
            let glob = glob.as_ref().filter(|glob| !glob.is_empty());
            if glob.is_some_and(|glob| glob.len() > MAX_GLOB_SIZE) {
                let why = format!("invalid glob: it is longer than {MAX_GLOB_SIZE} bytes");
                return Err(Failure::new(why));
            }
            glob.map(|glob| Globs::new(&[glob])).transpose().map_err(Failure::new)
        };
        Ok(Self {
            follows_gitignore: survey::is_in_repository(&base),
            base,
            include: compile(&scope.include)?,
            exclude: compile(&scope.exclude)?,
            max_depth: None,
            is_own_user: folder.user().is_none(),
        })
    }

    /// A listing of folders shows ignored ones too, as a file manager does.
    pub(super) fn with_folders(self, folders: bool) -> Self {
        Self { follows_gitignore: self.follows_gitignore && !folders, ..self }
    }

    pub(super) fn with_max_depth(self, max_depth: Option<usize>) -> Self {
        Self { max_depth, ..self }
    }

    /// Each thread makes one visitor, which gets entries roughly in order of path.
    /// Links are not followed, and what cannot be read is passed over.
    pub(super) fn run<V: FnMut(&Entry)>(&self, cancel: &Cancel, visitor: impl Fn() -> V + Sync) {
        let lister = &Lister::new(&self.base, self.follows_gitignore, self.is_own_user);
        parallel::depth_first(Task::List(PathBuf::new(), lister.rules_above(&self.base)), || {
            let mut visit = visitor();
            move |task| match task {
                _ if cancel.is_set() => Vec::new(),
                Task::List(folder, rules) => self.list(lister, &folder, &rules),
                Task::Visit(folder, listing, part) => {
                    self.visit(folder, &listing, part, &mut visit)
                }
            }
        });
    }

    fn list(&self, lister: &Lister, folder: &Path, inherited: &Rules) -> Vec<Task> {
        let is_too_deep = self.max_depth.is_some_and(|max| folder.iter().count() >= max);
        let path: PathBuf = self.base.iter().chain(folder).collect();
        let Some(listing) = (!is_too_deep).then(|| lister.list(&path, inherited)).flatten() else {
            return Vec::new();
        };
        let size = listing.entries.len();
        let parts = (0..size).step_by(PART_SIZE).map(|start| start..size.min(start + PART_SIZE));
        parts.map(|part| Task::Visit(folder.into(), listing.clone(), part)).collect()
    }

    /// Returns the subfolders to enter.
    fn visit(
        &self,
        folder: PathBuf,
        listing: &Listing,
        part: Range<usize>,
        visit: &mut impl FnMut(&Entry),
    ) -> Vec<Task> {
        let (mut subfolders, mut relative, handle) = (Vec::new(), PathBuf::new(), OnceCell::new());
        for (name, kind) in &listing.entries[part] {
            relative.clone_from(&folder);
            relative.push(name);
            if self.exclude.as_ref().is_some_and(|exclude| exclude.matches(&relative)) {
                continue;
            }
            if self.include.as_ref().is_none_or(|include| include.matches(&relative)) {
                visit(&Entry {
                    path: &self.base.join(&relative),
                    relative: &relative,
                    kind: *kind,
                    folder: &handle,
                });
            }
            if kind.is_dir() && !survey::is_generated(&relative, self.follows_gitignore) {
                subfolders.push(Task::List(relative.clone(), listing.rules.clone()));
            }
        }
        subfolders
    }
}
