//! What a worker may reach, as plain data.
//!
//! The gateway makes a [`Plan`] once. The same value builds the sandbox and describes it to the
//! user, so the two cannot disagree.
//!
//! A plan's [`Isolation`] holds a [`View`] of the file system, which is a list of [`Mount`]s and
//! [`MaskRule`]s. A *mask* is a mount that hides a file or makes it read-only. The worker turns
//! each mask rule into a [`MaskMount`] for every file that the rule selects.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::launcher::ToolsFolder;
use crate::network::Listeners;
use crate::sandbox::DiskPlan;

/// The search path to use where `PATH` is not set.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The variable in which a worker repeats `PATH`, for [`Plan::login_script`].
pub const PATH_COPY_VARIABLE: &str = "TOOLGATE_PATH";

/// The second place where a sandbox shows its workspace, the same on every machine.
pub const WORKSPACE_ALIAS: &str = "/workspace";
/// The mode of a [`MaskMount::Blank`]. The sticky bit, which means nothing on a file, tells it from an
/// ordinary empty file.
pub const BLANK_MODE: u32 = 0o1444;
/// Where a clean-up container finds the files that it must delete.
pub const LEFTOVERS_FOLDER: &str = "/.toolgate/leftovers";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub isolation: Isolation,
    pub restriction: Restriction,
    /// The working directory. By default, the folder where the worker was started.
    pub cwd: Option<PathBuf>,
    /// Whether a sandbox does without Landlock, its second line of defence.
    pub skips_landlock: bool,
    /// Whether to create the working directory if it is missing.
    pub makes_cwd: bool,
    /// Whether the working directory exists only for this worker, which may then be asked to delete it.
    pub is_cwd_temporary: bool,
    /// Set for every command, on top of the worker's own environment.
    pub env: BTreeMap<String, OsString>,
    /// Also set, for as long as no host is allowed. They tell package managers to work from their caches.
    pub offline_env: BTreeMap<String, OsString>,
    /// A folder with a `git` script, to put first on `PATH` if the runtime has git.
    pub git_guard: Option<PathBuf>,
    /// A script for `BASH_ENV`, where `/etc/profile` cannot be kept from resetting `PATH`.
    pub login_script: Option<PathBuf>,
    /// The writable folders in which installed packages may be hard links into the user's caches.
    pub install_roots: Vec<PathBuf>,
    /// Present where the worker is root, and can act as any user. Calls that name no user act as this one.
    pub default_user: Option<String>,
    /// Folders that the runtime makes writable for all, and in which only root may write. Root runs what they hold.
    pub root_folders: Vec<PathBuf>,
    /// Whether to delete what an image has in the working directory.
    pub empties_cwd: bool,
    pub disk: DiskPlan,
    /// The home to use if the runtime's user has none that it can write.
    pub spare_home: Option<PathBuf>,
    /// The runtime sets these limits. The worker checks that they are in force, and reports a
    /// command that reaches one.
    pub limits: Limits,
    /// The worker's cgroups, where it finds those limits.
    pub cgroups: Vec<PathBuf>,
    /// Present where the gateway is the way out to the network.
    pub listeners: Option<Listeners>,
    /// Present where the agent has plugins.
    pub tools_folder: Option<ToolsFolder>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub pids: Option<u64>,
}

/// What the worker builds around itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Isolation {
    #[default]
    None,
    /// Namespaces, Landlock and seccomp.
    Sandbox(View),
    /// Landlock and seccomp only. Nothing is mounted: each mount becomes a Landlock rule that
    /// allows access to the mount's source. There are no mask rules.
    Landlock(View),
    /// A container engine has built the view. The worker cannot mount, so it only checks that the
    /// masks are in place.
    Container(View),
}

/// What the worker may not do, even to files that it can see. Each level includes the levels before
/// it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Restriction {
    #[default]
    None,
    /// No writes and no new processes.
    ReadOnly,
    /// Reads reach only the workspace and the user's mounts.
    ConfinedReads,
}

/// The file system as seen from inside. What is not listed does not exist.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct View {
    /// In mounting order: a folder comes before what lies in it.
    pub mounts: Vec<Mount>,
    /// A folder to show again at [`WORKSPACE_ALIAS`].
    pub aliased: Option<PathBuf>,
    pub mask_rules: Vec<MaskRule>,
    /// Paths that stay writable although a read-only mask covers a folder around them.
    pub unmasked: Vec<PathBuf>,
    pub placeholders: Vec<Placeholder>,
    /// Present where some mount is a [`Source::Cache`].
    pub caches: Option<CacheFolders>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CacheFolders {
    /// The host's folder for the changes to the caches.
    pub changes: PathBuf,
    /// The user's home. The caches in it can share one overlay.
    pub home: Option<PathBuf>,
}

/// A folder or file that is created where a path is missing, because a mount needs something to cover.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placeholder {
    pub path: PathBuf,
    /// A file's content, or `None` for an empty folder.
    pub content: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub at: PathBuf,
    pub source: Source,
    pub access: Access,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A file or folder of the host, by a path with no link in it.
    Host(PathBuf),
    /// The host's folder `lower`, with all changes kept in `upper`. `work` is an empty folder beside `upper`.
    Overlay { lower: PathBuf, upper: PathBuf, work: PathBuf },
    /// The user's cache `lower`, if there is one, with all changes kept under `name` in [`View::caches`].
    Cache { lower: Option<PathBuf>, name: String },
    /// An empty folder in memory or, in a container, among the container's own files.
    Scratch,
    /// A file with this content. It is executable if the content starts with `#!`.
    Text(String),
    /// A symbolic link to this target.
    Link(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
}

/// Why a mount is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    System,
    Toolchain,
    /// The sandbox's own home and temporary folders.
    Private,
    /// The copies of the agent's skills.
    Skills,
    /// Parts of the workspace's repository that lie outside the workspace.
    Repository,
    Workspace,
    /// Named by the user.
    Requested,
}

/// Selects files in a folder that must be masked, including files that appear later.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MaskRule {
    pub folder: PathBuf,
    pub select: Select,
    pub mask: Mask,
}

/// Which files a [`MaskRule`] selects. Paths are relative to the rule's folder. They are
/// `OsString`s, because they need not be UTF-8.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Select {
    Paths(BTreeSet<OsString>),
    Globs {
        patterns: Vec<String>,
        /// A path that ends in `/` is an exception only while it is a folder.
        except: BTreeSet<OsString>,
        /// The files that git tracks, if they are known. Any other hidden file gets a
        /// [`MaskMount::Blank`].
        tracked: Option<BTreeSet<OsString>>,
    },
    /// The entries of git's `worktrees` folder whose work tree is not visible, apart from those in `except`.
    UnseenWorktrees {
        folder: OsString,
        except: BTreeSet<OsString>,
    },
    AllBut(BTreeSet<OsString>),
    /// Every file or folder whose mode does not let other users read it.
    NotWorldReadable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mask {
    /// The name is still listed, but the content cannot be read.
    Hidden,
    ReadOnly,
}

/// One mount that a [`MaskRule`] requires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MaskMount {
    Mask(OsString, Mask),
    /// Hides a file behind an empty read-only one, so that programs which copy or load it still work.
    Blank(OsString),
    /// Makes a folder a mount point, so that it cannot be renamed or removed. Renaming the folder
    /// would move a mask inside it away from the path that the rule names.
    Pin(OsString),
}

impl MaskMount {
    pub fn path(&self) -> &Path {
        let (Self::Mask(path, _) | Self::Blank(path) | Self::Pin(path)) = self;
        Path::new(path)
    }

    pub fn hides(&self) -> bool {
        matches!(self, Self::Mask(_, Mask::Hidden) | Self::Blank(_))
    }
}

impl Plan {
    pub fn view(&self) -> Option<&View> {
        match &self.isolation {
            Isolation::None => None,
            Isolation::Sandbox(view) | Isolation::Landlock(view) | Isolation::Container(view) => {
                Some(view)
            }
        }
    }
}

impl Restriction {
    pub fn of(read_only: bool, confine_reads: bool) -> Self {
        match (confine_reads, read_only) {
            (true, _) => Self::ConfinedReads,
            (_, true) => Self::ReadOnly,
            _ => Self::None,
        }
    }

    pub fn flag(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::ReadOnly => Some("--read-only"),
            Self::ConfinedReads => Some("--confine-reads"),
        }
    }
}

impl View {
    /// The mounts that are visible. Where two mounts have the same path, the later one covers the
    /// earlier.
    pub fn uppermost(&self) -> impl Iterator<Item = &Mount> {
        let is_on_top = |&(index, mount): &(usize, &Mount)| {
            self.mounts[index + 1..].iter().all(|later| later.at != mount.at)
        };
        self.mounts.iter().enumerate().filter(is_on_top).map(|(_, mount)| mount)
    }
}

impl Source {
    /// The mode of a [`Self::Text`].
    pub fn mode_of(text: &str) -> u32 {
        if text.starts_with("#!") { 0o755 } else { 0o644 }
    }
}

impl Mount {
    pub fn host_path(&self) -> Option<&Path> {
        match &self.source {
            Source::Host(path) => Some(path),
            _ => None,
        }
    }

    /// Shows `path` of the host under its own name.
    pub fn host(path: impl Into<PathBuf>, access: Access, purpose: Purpose) -> Self {
        let at = path.into();
        Self { source: Source::Host(at.clone()), at, access, purpose }
    }
}
