//! Describes the folders whose changes are tracked.
//!
//! [`Tracking`] is the setting, and [`Bounds`] limits how much is copied. A [`Tree`] is one tracked
//! folder, with the settings that undo needs to open that folder again. [`Coverage`] tells the user what
//! undo leaves out.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::MAX_ENTRIES;

/// One workspace may fill `1 / SHARE` of the store, which leaves room for others and for history.
const SHARE: u64 = 4;

/// Whether a runtime's changes are tracked.
#[derive(Clone, Default)]
pub enum Tracking {
    /// A plugin's sandbox has this too, because the runtime that called the plugin finds its changes.
    #[default]
    Off,
    On(Bounds),
    /// For an undo, which must see the folder as the calls did.
    Resume(Box<Tree>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Bounds {
    pub(crate) file: u64,
    pub(crate) store: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { file: 256 << 20, store: 8 << 30 }
    }
}

impl Bounds {
    pub(crate) fn workspace(self) -> u64 {
        self.store / SHARE
    }
}

/// A folder as one runtime shows it. The journal stores this as JSON, so a new field needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tree {
    /// A hash of the other fields.
    pub(crate) id: i64,
    /// Identifies the files themselves. Trees that show the same folder with different settings share
    /// it.
    pub(crate) place: String,
    /// Whether the folder outlasts its runtime.
    pub(crate) is_lasting: bool,
    pub(crate) runtime: String,
    /// On this machine, unless the runtime is an attached one.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) bounds: Bounds,
    pub(crate) skipped: Vec<PathBuf>,
    pub(crate) hide: Vec<String>,
    pub(crate) key_files: Vec<PathBuf>,
    pub(crate) allow_git_config: Option<bool>,
    pub(crate) user: Option<String>,
    pub(crate) worker_path: Option<String>,
    pub(crate) k8s_namespace: Option<String>,
    /// The host's folders that the calls could write.
    #[serde(default)]
    pub(crate) writable: Vec<PathBuf>,
}

/// What undo covers.
#[derive(Serialize, JsonSchema)]
pub struct Coverage {
    /// Whether changes are tracked.
    pub enabled: bool,
    /// What has no copy, in words: first the general kinds, and then the paths found by the last scan.
    /// If tracking is off, the reason.
    pub left_out: Vec<String>,
    /// Why each call scans the workspace, if it does.
    pub fallback: Option<String>,
}

impl Tree {
    /// Sets the id. It names the tree's stored snapshot and is a hash of the `Debug` text, so renaming
    /// a field or a type here would have every workspace copied again.
    pub(crate) fn with_id(self) -> Self {
        let hash = blake3::hash(format!("{:?}", Self { id: 0, ..self.clone() }).as_bytes());
        Self {
            id: i64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes")),
            ..self
        }
    }

    /// `found` lists what the last scan took no copy of.
    pub(crate) fn coverage(&self, found: Vec<String>) -> Coverage {
        let (file, all) = (mebibytes(self.bounds.file), mebibytes(self.bounds.workspace()));
        let kinds = [
            "all that is outside the workspace".into(),
            "ignored folders, such as target and node_modules".into(),
            "the contents of hidden files".into(),
            format!("files over {file} MiB"),
            format!("what comes after {all} MiB or {MAX_ENTRIES} entries"),
        ];
        Coverage {
            enabled: true,
            left_out: kinds.into_iter().chain(found).collect(),
            fallback: None,
        }
    }

    /// Tells the user that `count` entries, of which `first` is one, do not fit in the workspace's limit.
    pub(crate) fn shortfall(&self, count: usize, first: &Relative) -> String {
        let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        format!(
            "undo has no copy of {first:.200}{more}, because a workspace's copy is limited to {} MiB and \
             {MAX_ENTRIES} entries. Raise undo.maxStoreSize, or add large folders to .gitignore",
            mebibytes(self.bounds.workspace())
        )
    }

    /// Whether the folder is one of the host's.
    pub(crate) fn is_on_this_machine(&self) -> bool {
        self.place.starts_with('/')
    }

    /// Whether the user named no folder. An ssh account or a container that was joined with no
    /// `--workspace` may start in any folder.
    pub(crate) fn has_no_named_folder(&self) -> bool {
        self.is_lasting && self.folder.is_none()
    }
}

impl Coverage {
    pub(crate) fn none(why: &str) -> Self {
        Self { enabled: false, left_out: vec![format!("everything: {why}")], fallback: None }
    }
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
