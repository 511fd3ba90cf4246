//! [`Walk`] is the parallel directory walk that both searches share. It applies the include and
//! exclude globs and `.gitignore`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::{DirEntry, WalkBuilder, WalkState};
use toolgate_protocol::call::{Failure, Scope};

use crate::cancel::Cancel;
use crate::globs::Globs;
use crate::paths::Target;
use crate::survey;

const MAX_GLOB_SIZE: usize = 16 << 10;
/// More threads than this only fight over the disk.
const MAX_THREADS: usize = 12;

pub(super) struct Walk {
    pub(super) base: PathBuf,
    pub(super) include: Option<Globs>,
    pub(super) exclude: Option<Globs>,
    pub(super) follows_gitignore: bool,
    pub(super) max_depth: Option<usize>,
}

impl Walk {
    pub(super) fn new(target: &Target, scope: &Scope) -> Result<Self, Failure> {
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
        })
    }

    /// A listing of folders shows ignored ones too, as a file manager does.
    pub(super) fn with_folders(self, folders: bool) -> Self {
        Self { follows_gitignore: self.follows_gitignore && !folders, ..self }
    }

    pub(super) fn with_max_depth(self, max_depth: Option<usize>) -> Self {
        Self { max_depth, ..self }
    }

    /// Each thread makes one visitor, which gets entries with their paths relative to the base.
    /// Links are not followed, and what cannot be read is passed over.
    pub(super) fn run<'a, V>(&'a self, cancel: &'a Cancel, visitor: impl Fn() -> V)
    where
        V: FnMut(&DirEntry, &Path) + Send + 'a,
    {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let mut walk = WalkBuilder::new(&self.base);
        walk.standard_filters(false)
            .parents(self.follows_gitignore)
            .git_ignore(self.follows_gitignore)
            .git_exclude(self.follows_gitignore)
            .max_depth(self.max_depth)
            .threads(threads.min(MAX_THREADS));
        walk.build_parallel().run(|| {
            let mut visit = visitor();
            Box::new(move |entry| match entry {
                _ if cancel.is_set() => WalkState::Quit,
                Ok(entry) if entry.depth() > 0 => self.step(&entry, &mut visit),
                _ => WalkState::Continue,
            })
        });
    }

    fn step(&self, entry: &DirEntry, visit: &mut impl FnMut(&DirEntry, &Path)) -> WalkState {
        let relative = entry.path().strip_prefix(&self.base).unwrap_or(entry.path());
        if self.exclude.as_ref().is_some_and(|exclude| exclude.matches(relative)) {
            return WalkState::Skip;
        }
        if self.include.as_ref().is_none_or(|include| include.matches(relative)) {
            visit(entry, relative);
        }
        if survey::is_generated(relative, self.follows_gitignore) {
            return WalkState::Skip;
        }
        WalkState::Continue
    }
}
