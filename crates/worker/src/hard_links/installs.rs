//! Finds the folders into which packages are installed, at any depth and whichever installer made them.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::inotify::WatchFlags;
use rustix::io::Errno;

use crate::entry_watch::EntryWatch;

/// These hold no install that the walk has not already found above them, and can be large.
const NEVER_LISTED: [&str; 3] = [".git", "site-packages", "__pycache__"];

/// An install in `node_modules` changes one of these, even if it leaves the top-level entries as they are. They are
/// the stores and records of pnpm, Bun, Deno and Yarn, and the lock files beside the folder.
const NODE_RECORDS: [&str; 7] =
    [".pnpm", ".modules.yaml", ".bun", ".deno", ".yarn-state.yml", "../bun.lock", "../bun.lockb"];

/// Bounds the list of one package's files.
const MAX_RECORD_SIZE: u64 = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    NodeModules,
    /// A folder of packages: `site-packages`, or a scope such as `node_modules/@types`.
    Packages,
    /// An environment of conda's or pixi's.
    Conda,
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
            "node_modules" => Some((path.into(), Self::NodeModules)),
            name if name.starts_with('@') && parent.ends_with("node_modules") => {
                Some((path.into(), Self::Packages))
            }
            "site-packages" => Some((path.into(), Self::Packages)),
            "conda-meta" => Some((parent.into(), Self::Conda)),
            "pyvenv.cfg" => Some((parent.into(), Self::Venv)),
            name => name.ends_with(".dist-info").then(|| (path.into(), Self::Package)),
        }
    }

    /// The paths that get a new change time whenever a package is installed in `folder`.
    fn changed_by_installs(self, folder: &Path) -> Vec<PathBuf> {
        match self {
            Self::NodeModules => {
                NODE_RECORDS.iter().map(|name| folder.join(name)).chain([folder.into()]).collect()
            }
            Self::Conda => vec![folder.join("conda-meta"), folder.join("conda-meta/history")],
            Self::Venv => {
                let pythons = fs::read_dir(folder.join("lib")).into_iter().flatten().flatten();
                pythons.map(|python| python.path().join("site-packages")).collect()
            }
            Self::Packages | Self::Package => vec![folder.into()],
        }
    }
}

impl Install<'_> {
    /// The files and folders that the installer has made.
    pub(super) fn contents(&self) -> Vec<PathBuf> {
        match self.layout {
            Layout::NodeModules | Layout::Conda => vec![self.folder.into()],
            // A wheel can also put files anywhere under the prefix around `site-packages`.
            Layout::Packages => {
                let packages = fs::read_dir(self.folder)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path());
                let records = packages
                    .filter(|path| path.extension().is_some_and(|ending| ending == "dist-info"));
                let outside = records
                    .flat_map(|record| recorded_files(&record, |path| path.starts_with("..")));
                outside.chain([self.folder.into()]).collect()
            }
            Layout::Venv => {
                ["bin", "etc", "include", "share"].map(|name| self.folder.join(name)).into()
            }
            Layout::Package => recorded_files(self.folder, |_| true),
        }
    }
}

/// The files that a Python package's `.dist-info` lists, if their relative paths are `wanted`.
fn recorded_files(folder: &Path, wanted: fn(&str) -> bool) -> Vec<PathBuf> {
    let record = Some(folder.join("RECORD")).filter(|record| record.is_file());
    let text = record.and_then(|record| {
        io::read_to_string(fs::File::open(record).ok()?.take(MAX_RECORD_SIZE)).ok()
    });
    // Each line has a path, a hash and a size.
    let paths =
        text.iter().flat_map(|text| text.lines()).filter_map(|line| line.rsplitn(3, ',').nth(2));
    let paths = paths.map(|path| path.trim_matches('"')).filter(|path| wanted(path));
    paths.map(|path| folder.with_file_name(path)).filter(|path| path.is_file()).collect()
}

pub(super) struct Finder {
    roots: Vec<PathBuf>,
    found: BTreeSet<(PathBuf, Layout)>,
    has_walked: bool,
    /// Set once a watch has failed, so that the user's watches are not used up again and again.
    cannot_watch: bool,
    /// `None` while a new install could go unnoticed.
    watch: Option<EntryWatch>,
}

impl Finder {
    pub(super) fn new(roots: Vec<PathBuf>) -> Self {
        Self { roots, found: BTreeSet::new(), has_walked: false, cannot_watch: false, watch: None }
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
        self.walk(self.roots.clone());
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
            for entry in self.open(&folder).into_iter().flatten().flatten() {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                folders.extend(self.examine(entry.path(), is_folder));
            }
        }
    }

    /// Watches `folder`, and opens it if it can hold an install.
    fn open(&mut self, folder: &Path) -> Option<fs::ReadDir> {
        let mode = folder.metadata().ok()?.mode();
        let set_mode = |mode| fs::set_permissions(folder, Permissions::from_mode(mode));
        // An installer can work in a folder that a command has made unlistable.
        let is_unlocked = mode & 0o500 == 0o100 && set_mode(mode | 0o400).is_ok();
        // The watch comes before the listing, so that an entry created in between is not missed.
        let failed = self.watch.take_if(|watch| {
            watch.add(0, folder, WatchFlags::empty()).is_err_and(|why| why != Errno::ACCESS)
        });
        self.cannot_watch |= failed.is_some();
        // An install has subfolders. Most file systems count those as links, which spares listing a folder of data.
        let is_leaf = folder.metadata().is_ok_and(|found| found.nlink() == 2);
        let entries = if is_leaf { None } else { fs::read_dir(folder).ok() };
        if is_unlocked {
            let _ = set_mode(mode);
        }
        entries
    }

    /// Notes the install that `path` is a sign of. Returns `path` if it must be listed.
    fn examine(&mut self, path: PathBuf, is_folder: bool) -> Option<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name())?;
        self.found.extend(Layout::shown_by(&path));
        let is_listed = is_folder
            && !NEVER_LISTED.iter().any(|never| name == *never)
            && (!parent.ends_with("node_modules") || self.roots.iter().any(|root| root == parent))
            // Cargo's own output is large, and changes all the time.
            && !(parent.ancestors().take(2).any(|around| around.ends_with("target")) && path.join(".fingerprint").exists());
        is_listed.then_some(path)
    }
}
