//! [`Indexes`] says which paths git tracks. Such a path is kept even inside an ignored folder, and is
//! among the first to be kept when room is short.
//!
//! An agent can write the index, so the answer is only ever used to track more.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use toolgate_protocol::git_index;

use crate::stamp::stamp;

const MAX_INDEX_SIZE: u64 = 256 << 20;
const MAX_GIT_FILE_SIZE: u64 = 8 << 10;

/// The index of each work tree that a scan has asked about.
#[derive(Default)]
pub(super) struct Indexes(Mutex<HashMap<PathBuf, Index>>);

struct Index {
    file: PathBuf,
    version: Option<u64>,
    /// Sorted.
    names: Vec<Vec<u8>>,
}

impl Indexes {
    /// Whether git tracks `path`, or anything beneath it.
    pub(super) fn tracks(&self, work_tree: &Path, path: &Path) -> bool {
        let Ok(name) = path.strip_prefix(work_tree) else { return false };
        let mut known = self.0.lock();
        let names = &known.entry(work_tree.into()).or_insert_with(|| Index::read(work_tree)).names;
        let name = name.as_os_str().as_bytes();
        let prefix = [name, b"/"].concat();
        let next = names.get(names.partition_point(|other| *other < prefix));
        next.is_some_and(|next| next.starts_with(&prefix))
            || names.binary_search_by(|other| other[..].cmp(name)).is_ok()
    }

    /// Forgets each index that has changed on disk. Returns whether there was one.
    pub(super) fn forget_changed(&mut self) -> bool {
        self.0.get_mut().extract_if(|_, index| index.version != version(&index.file)).count() > 0
    }
}

impl Index {
    /// An index that cannot be read counts as empty.
    fn read(work_tree: &Path) -> Self {
        // In a linked worktree or a submodule, `.git` is a file that names the git folder.
        let named = read(&work_tree.join(".git"), MAX_GIT_FILE_SIZE);
        let folder = named.strip_prefix(b"gitdir: ").map_or(&b".git"[..], <[u8]>::trim_ascii);
        let file = work_tree.join(OsStr::from_bytes(folder)).join("index");
        let (version, bytes) = (version(&file), read(&file, MAX_INDEX_SIZE));
        let mut names: Vec<_> =
            git_index::staged(&bytes).into_iter().flatten().map(|entry| entry.name).collect();
        names.sort();
        Self { file, version, names }
    }
}

fn version(file: &Path) -> Option<u64> {
    rustix::fs::stat(file).ok().map(|stat| stamp(&stat, Duration::ZERO).content)
}

fn read(path: &Path, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = crate::files::open(path).and_then(|(file, _)| file.take(limit).read_to_end(&mut bytes));
    bytes
}
