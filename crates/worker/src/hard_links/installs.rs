//! Finds the folders of a workspace into which pnpm or uv has installed packages, whatever their names.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::WatchFlags;
use rustix::io::Errno;
use toolgate_protocol::plan::InstallSearch;

use crate::entry_watch::EntryWatch;

/// These hold no install that the walk has not already found above them, and can be large.
const NEVER_LISTED: [&str; 3] = [".git", "site-packages", "__pycache__"];

/// How many folders down [`InstallSearch::NearTheTop`] finds an install, as in `api/.venv`.
const NEAR_THE_TOP: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    Pnpm,
    Venv,
    /// Python packages with no venv around them, from `uv pip install --target`.
    Packages,
}

impl Layout {
    /// The layout of a folder that has an entry with this name.
    fn shown_by(name: &OsStr) -> Option<Self> {
        match name.to_str()? {
            ".pnpm" | ".modules.yaml" => Some(Self::Pnpm),
            "pyvenv.cfg" => Some(Self::Venv),
            name => name.ends_with(".dist-info").then_some(Self::Packages),
        }
    }

    /// The paths that get a new change time whenever a package is installed in `folder`.
    fn changed_by_installs(self, folder: &Path) -> Vec<PathBuf> {
        match self {
            Self::Pnpm => vec![folder.join(".pnpm"), folder.join(".modules.yaml")],
            Self::Venv => {
                let pythons = fs::read_dir(folder.join("lib")).into_iter().flatten().flatten();
                pythons.map(|python| python.path().join("site-packages")).collect()
            }
            Self::Packages => vec![folder.into()],
        }
    }
}

pub(super) struct Finder {
    root: PathBuf,
    max_depth: usize,
    found: BTreeSet<(PathBuf, Layout)>,
    has_walked: bool,
    /// `None` while a new install could go unnoticed.
    watch: Option<EntryWatch>,
}

impl Finder {
    pub(super) fn new(root: &Path, search: InstallSearch) -> Self {
        let max_depth = match search {
            InstallSearch::NearTheTop => NEAR_THE_TOP,
            InstallSearch::Everywhere => usize::MAX,
        };
        Self {
            root: root.into(),
            max_depth,
            found: BTreeSet::new(),
            has_walked: false,
            watch: None,
        }
    }

    /// Whether [`Self::update`] would find nothing new.
    pub(super) fn is_current(&self) -> bool {
        self.watch.as_ref().is_some_and(EntryWatch::is_quiet)
    }

    pub(super) fn update(&mut self) {
        if let Some(changes) = self.watch.as_mut().and_then(EntryWatch::changes) {
            for (_, path) in changes {
                let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
                let folders = Vec::from_iter(self.examine(path, is_folder));
                self.walk(folders);
            }
            return;
        }
        // Watching costs more than a walk, and a run of one command walks only once.
        self.watch = if self.has_walked { EntryWatch::new() } else { None };
        self.has_walked = true;
        self.found.clear();
        self.walk(vec![self.root.clone()]);
    }

    /// Each install's folder, with a text that differs after every change that an installer makes there.
    pub(super) fn installs(&self) -> impl Iterator<Item = (&Path, String)> {
        self.found.iter().filter_map(|(folder, layout)| {
            let paths = layout.changed_by_installs(folder);
            let version: String = (paths.iter().filter_map(|path| path.metadata().ok()))
                .map(|found| format!("{} {}.{} ", found.ino(), found.ctime(), found.ctime_nsec()))
                .collect();
            (!version.is_empty()).then_some((folder.as_path(), version))
        })
    }

    fn walk(&mut self, mut folders: Vec<PathBuf>) {
        while let Some(folder) = folders.pop() {
            // The watch comes before the listing, so that an entry created in between is not missed.
            self.watch.take_if(|watch| {
                watch.add(0, &folder, WatchFlags::empty()).is_err_and(|why| why != Errno::ACCESS)
            });
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                folders.extend(self.examine(entry.path(), is_folder));
            }
        }
    }

    /// Notes the install that `path` is a sign of. Returns `path` if it must be listed.
    fn examine(&mut self, path: PathBuf, is_folder: bool) -> Option<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name())?;
        self.found.extend(Layout::shown_by(name).map(|layout| (parent.into(), layout)));
        let is_listed = is_folder
            && !NEVER_LISTED.iter().any(|never| name == *never)
            && (parent == self.root || !parent.ends_with("node_modules"))
            && !(name == "target" && path.join(".rustc_info.json").exists())
            && path.strip_prefix(&self.root).ok()?.iter().count() <= self.max_depth;
        is_listed.then_some(path)
    }
}
