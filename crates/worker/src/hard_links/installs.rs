//! Finds the folders of a workspace into which pnpm or uv has installed packages, whatever their names.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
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

/// Bounds the list of one package's files.
const MAX_RECORD_SIZE: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    /// A `node_modules` of pnpm's.
    Pnpm,
    SitePackages,
    /// A venv's programs and data, which lie beside its `site-packages`.
    Venv,
    /// One package's `.dist-info`, in a folder that may hold the user's own files too, as after `uv pip install --target`.
    Package,
}

/// A folder into which an installer has put files.
pub(super) struct Install<'a> {
    folder: &'a Path,
    layout: Layout,
    /// Differs after every change that an installer makes there.
    pub(super) version: String,
}

impl Layout {
    /// The install that `path` is a sign of.
    fn shown_by(path: &Path) -> Option<(PathBuf, Self)> {
        let parent = path.parent()?;
        match path.file_name()?.to_str()? {
            ".pnpm" | ".modules.yaml" if parent.ends_with("node_modules") => {
                Some((parent.into(), Self::Pnpm))
            }
            "site-packages" => Some((path.into(), Self::SitePackages)),
            "pyvenv.cfg" => Some((parent.into(), Self::Venv)),
            name => name.ends_with(".dist-info").then(|| (path.into(), Self::Package)),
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
            Self::SitePackages | Self::Package => vec![folder.into()],
        }
    }
}

impl Install<'_> {
    /// The files and folders that the installer has made.
    pub(super) fn contents(&self) -> Vec<PathBuf> {
        match self.layout {
            Layout::Pnpm | Layout::SitePackages => vec![self.folder.into()],
            Layout::Venv => {
                ["bin", "etc", "include", "share"].map(|name| self.folder.join(name)).into()
            }
            Layout::Package => {
                let record = Some(self.folder.join("RECORD")).filter(|record| record.is_file());
                let text = record.and_then(|record| {
                    io::read_to_string(fs::File::open(record).ok()?.take(MAX_RECORD_SIZE)).ok()
                });
                // Each line has a path, a hash and a size.
                let paths = text
                    .iter()
                    .flat_map(|text| text.lines())
                    .filter_map(|line| line.rsplitn(3, ',').nth(2));
                paths
                    .map(|path| self.folder.with_file_name(path.trim_matches('"')))
                    .filter(|path| path.is_file())
                    .collect()
            }
        }
    }
}

pub(super) struct Finder {
    root: PathBuf,
    max_depth: usize,
    found: BTreeSet<(PathBuf, Layout)>,
    has_walked: bool,
    /// Set once a watch has failed, so that the user's watches are not used up again and again.
    cannot_watch: bool,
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
            cannot_watch: false,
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
        self.watch = if self.has_walked && !self.cannot_watch { EntryWatch::new() } else { None };
        self.has_walked = true;
        self.found.clear();
        self.walk(vec![self.root.clone()]);
    }

    pub(super) fn installs(&self) -> impl Iterator<Item = Install<'_>> {
        self.found.iter().filter_map(|(folder, layout)| {
            let paths = layout.changed_by_installs(folder);
            let version: String = (paths.iter().filter_map(|path| path.metadata().ok()))
                .map(|found| {
                    format!("{layout:?} {} {}.{} ", found.ino(), found.ctime(), found.ctime_nsec())
                })
                .collect();
            (!version.is_empty()).then_some(Install { folder, layout: *layout, version })
        })
    }

    fn walk(&mut self, mut folders: Vec<PathBuf>) {
        while let Some(folder) = folders.pop() {
            // The watch comes before the listing, so that an entry created in between is not missed.
            let failed = self.watch.take_if(|watch| {
                watch.add(0, &folder, WatchFlags::empty()).is_err_and(|why| why != Errno::ACCESS)
            });
            self.cannot_watch |= failed.is_some();
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                folders.extend(self.examine(entry.path(), is_folder));
            }
        }
    }

    /// Notes the install that `path` is a sign of. Returns `path` if it must be listed.
    fn examine(&mut self, path: PathBuf, is_folder: bool) -> Option<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name())?;
        self.found.extend(Layout::shown_by(&path));
        let is_listed = is_folder
            && !NEVER_LISTED.iter().any(|never| name == *never)
            && (parent == self.root || !parent.ends_with("node_modules"))
            && !(name == "target" && path.join(".rustc_info.json").exists())
            && path.strip_prefix(&self.root).ok()?.iter().count() <= self.max_depth;
        is_listed.then_some(path)
    }
}
