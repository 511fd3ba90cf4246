//! Performs a [`Glob`]: lists the paths that a [`Walk`] visits. [`Found`] counts them all, but
//! keeps only the first few in order of path, so memory stays bounded.

use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::path::Path;

use parking_lot::Mutex;
use toolgate_protocol::call::{Entry, Failure, Glob, Listing};

use super::skipped::{self, Wanted};
use super::walk::{self, Walk};
use crate::cancel::Cancel;
use crate::paths::{self, Folder};

#[derive(Default)]
struct Found {
    /// A max-heap, so the path that sorts last is the one to evict.
    first: BinaryHeap<(OsString, bool)>,
    total: u64,
}

pub(crate) fn glob(request: Glob, folder: &Folder, cancel: &Cancel) -> Result<Listing, Failure> {
    let walk = Walk::new(folder, &request.scope)?
        .with_folders(request.folders)
        .with_max_depth(request.max_depth);
    let found = Mutex::new(Found::default());
    walk.run(cancel, || {
        |&walk::Entry { path, relative, kind, .. }: &walk::Entry| {
            // A link counts as what it leads to.
            let is_folder = kind.is_dir() || kind.is_symlink() && path.is_dir();
            // A placeholder is no part of the project. Its name almost always starts with a dot.
            let is_placeholder = || {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
                    && toolgate_jail::is_placeholder(path)
            };
            let is_wanted =
                if is_folder { request.folders && !is_placeholder() } else { request.files };
            if is_wanted {
                found.lock().add(relative, is_folder, request.limit);
            }
        }
    });

    let Found { first, total } = found.into_inner();
    let entry =
        |(path, is_folder): (OsString, _)| Entry { path: paths::spell(path.as_ref()), is_folder };
    let entries = first.into_sorted_vec().into_iter().map(entry).collect();
    let wanted = Wanted {
        unmatched_glob: request.scope.include.as_deref(),
        files: request.files,
        folders: request.folders,
        has_match: None,
        unread: Vec::new(),
    };
    let notes = if total == 0 { skipped::explain(&walk, wanted) } else { Vec::new() };
    Ok(Listing { base: paths::spell(&walk.base), entries, total, notes })
}

impl Found {
    fn add(&mut self, path: &Path, is_folder: bool, limit: usize) {
        self.total += 1;
        if self.first.len() == limit {
            if self.first.peek().is_none_or(|(last, _)| last.as_os_str() < path.as_os_str()) {
                return;
            }
            self.first.pop();
        }
        self.first.push((path.into(), is_folder));
    }
}
