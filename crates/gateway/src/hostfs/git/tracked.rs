//! Says which files git tracks, in a way that the agent cannot forge.
//!
//! The agent can add any name to the index. So [`TrackedFiles`] compares the present index with the
//! *first index*: a copy in toolgate's state, taken before any agent ran in the workspace.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::index::{Index, blob_hash};
use super::repository::Repository;
use crate::hostfs::untrusted;

const MAX_INDEX_SIZE: u64 = 512 << 20;
const MAX_HASHED_SIZE: u64 = 64 << 20;

pub(crate) struct TrackedFiles {
    work_tree: PathBuf,
    index: PathBuf,
    first_index: PathBuf,
    /// The present index and the first. They are parsed only if a question needs them.
    parsed: OnceCell<(Index, Index)>,
}

impl TrackedFiles {
    pub(crate) fn new(repository: &Repository, first_index: PathBuf) -> Self {
        let (work_tree, index) = (repository.work_tree.clone(), repository.git_dir.join("index"));
        Self { work_tree, index, first_index, parsed: OnceCell::new() }
    }

    /// The bytes to store as the first index, if none has been stored yet.
    pub(crate) fn first_index_to_store(&self) -> Option<Vec<u8>> {
        (!self.first_index.exists()).then(|| [self.label(), self.read_index()].concat())
    }

    /// Whether git tracks `path`, by evidence that the agent cannot forge. The first index must list the
    /// file, or the present index must hold the hash of its content, which the agent could not have
    /// known.
    pub(crate) fn is_provably_tracked(&self, path: &Path) -> bool {
        (self.is_listed(path) && self.hash_in(&self.indexes().1, path).is_some())
            || self.has_content_of(path)
    }

    /// Whether the present index lists `path`. The agent can have added it.
    pub(crate) fn is_listed(&self, path: &Path) -> bool {
        self.hash_in(&self.indexes().0, path).is_some()
    }

    /// Whether the present index lists `path`, and holds the hash of the content that it leads to.
    pub(crate) fn has_content_of(&self, path: &Path) -> bool {
        self.is_listed(path) && path.canonicalize().is_ok_and(|end| self.is_as_staged(&end))
    }

    /// The files that the present index lists in `folder`, relative to that folder.
    pub(crate) fn within(&self, folder: &Path) -> impl Iterator<Item = &Path> {
        let prefix = folder.strip_prefix(&self.work_tree).ok();
        self.indexes().0.paths().filter_map(move |path| path.strip_prefix(prefix?).ok())
    }

    /// The tracked files outside `workspace` that are safe to show, relative to the work tree.
    pub(crate) fn outside(&self, workspace: &Path) -> impl Iterator<Item = &Path> {
        self.indexes().0.paths().filter(move |path| {
            let path = self.work_tree.join(path);
            !path.starts_with(workspace) && (path.is_symlink() || self.is_provably_tracked(&path))
        })
    }

    fn is_as_staged(&self, path: &Path) -> bool {
        self.hash_in(&self.indexes().0, path).is_some_and(|hash| {
            untrusted::read(path, MAX_HASHED_SIZE)
                .is_some_and(|content| blob_hash(&content) == hash)
        })
    }

    fn hash_in<'a>(&self, index: &'a Index, path: &Path) -> Option<&'a [u8]> {
        index.get(path.strip_prefix(&self.work_tree).ok()?)
    }

    fn indexes(&self) -> &(Index, Index) {
        self.parsed.get_or_init(|| {
            // The present index is read first. If no first index exists after that, no agent has run yet.
            let now = self.read_index();
            let first = match fs::read(&self.first_index) {
                Ok(stored) => Index::parse(stored.strip_prefix(&*self.label()).unwrap_or_default()),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Index::parse(&now),
                Err(_) => Index::default(),
            };
            (Index::parse(&now), first)
        })
    }

    /// The prefix of the stored first index, which ties it to this work tree. The agent can create
    /// another work tree, in which the same names would mean other files.
    fn label(&self) -> Vec<u8> {
        [self.work_tree.as_os_str().as_encoded_bytes(), b"\0"].concat()
    }

    fn read_index(&self) -> Vec<u8> {
        untrusted::read(&self.index, MAX_INDEX_SIZE).unwrap_or_default()
    }
}

/// Whether the index of the repository around `path` lists it. An agent can have added it.
pub(crate) fn is_in_index(path: &Path) -> bool {
    let folder = path.parent().filter(|folder| folder.iter().all(|name| name != ".git"));
    let repository = folder.and_then(|folder| Repository::around(folder, None, &[]));
    repository
        .is_some_and(|repository| TrackedFiles::new(&repository, PathBuf::new()).is_listed(path))
}
