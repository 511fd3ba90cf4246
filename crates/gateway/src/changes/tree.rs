//! Which folder is tracked, within what bounds, and how to get back to it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolgate_protocol::plan::{Purpose, Restriction};
use toolgate_protocol::tracking::MAX_ENTRIES;

use super::Copies;
use crate::error::StartError;
use crate::plan::Planned;
use crate::runtime::RuntimeSpec;
use crate::settings::{Inherited, Settings, WorkspaceSpec};
use crate::state::State;

/// One workspace may fill this part of the store, which leaves room for others and for history.
const SHARE: u64 = 4;

#[derive(Debug, Clone, Default)]
pub enum Tracking {
    /// Not said yet, or not wanted: a plugin's sandbox is covered by its caller's tracking.
    #[default]
    Unset,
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
    pub(super) fn workspace(self) -> u64 {
        self.store / SHARE
    }
}

/// A folder as one runtime shows it. The journal stores this as JSON, so a new field needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tree {
    /// A hash of the rest.
    pub(crate) id: i64,
    /// The same for all trees that are the same files.
    pub(crate) place: String,
    /// Whether it outlasts its runtime.
    pub(crate) is_lasting: bool,
    pub(crate) runtime: String,
    /// On this machine, unless the runtime is an attached one.
    folder: Option<PathBuf>,
    pub(super) bounds: Bounds,
    pub(super) skipped: Vec<PathBuf>,
    hide: Vec<String>,
    key_files: Vec<PathBuf>,
    allow_git_config: Option<bool>,
    user: Option<String>,
    worker_path: Option<String>,
    k8s_namespace: Option<String>,
    /// The host's folders that the calls could write.
    #[serde(default)]
    writable: Vec<PathBuf>,
}

/// What undo covers.
#[derive(Serialize, JsonSchema)]
pub struct Coverage {
    /// Whether changes are tracked.
    pub enabled: bool,
    /// In words: the kinds of thing, and then those found at the last look. If it is off, why.
    pub left_out: Vec<String>,
    /// Why each call scans the workspace, if it does.
    pub fallback: Option<String>,
}

impl Tree {
    /// The error says why nothing is tracked.
    pub(crate) fn of(
        spec: &RuntimeSpec,
        settings: &Settings,
        planned: &Planned,
        state: &State,
    ) -> Result<Self, &'static str> {
        let bounds = match &settings.tracking {
            Tracking::Resume(tree) => return Ok(*tree.clone()),
            _ if settings.restriction != Restriction::None || settings.commands_cannot_write => {
                return Err("nothing can be written");
            }
            Tracking::On(bounds) => *bounds,
            Tracking::Off | Tracking::Unset => return Err("--no-undo keeps no copies"),
        };
        let folder = if spec.is_attached() { &planned.plan.cwd } else { &planned.workspace };
        let place = match folder {
            Some(folder) if !spec.is_attached() => folder.display().to_string(),
            _ if spec.is_attached() => {
                format!("{spec} {}", folder.clone().unwrap_or_default().display())
            }
            _ => format!("{spec} {:016x}", fastrand::u64(..)),
        };
        let mounts = planned.plan.view().into_iter().flat_map(|view| &view.mounts);
        let inside = mounts.filter(|mount| {
            mount.purpose == Purpose::Requested
                && planned.plan.cwd.as_ref().is_some_and(|cwd| mount.at.starts_with(cwd))
        });
        let tree = Self {
            id: 0,
            place: place.trim_end().into(),
            is_lasting: spec.is_attached() || folder.is_some(),
            runtime: spec.to_string(),
            folder: folder.clone(),
            bounds,
            // Copying the store into itself would never end.
            skipped: inside.map(|mount| mount.at.clone()).chain([state.root.clone()]).collect(),
            hide: settings.hide.clone(),
            key_files: settings.key_files.clone(),
            allow_git_config: settings.allow_git_config,
            user: settings.user.clone(),
            worker_path: settings.worker_path.clone(),
            k8s_namespace: settings.k8s_namespace.clone(),
            writable: planned.writable.clone(),
        };
        let hash = blake3::hash(format!("{tree:?}").as_bytes());
        Ok(Self {
            id: i64::from_le_bytes(*hash.as_bytes().first_chunk().expect("it has 32 bytes")),
            ..tree
        })
    }

    /// An account or a container that was joined with no `--workspace` may start anywhere.
    pub(super) fn is_unchosen(&self) -> bool {
        self.is_lasting && self.folder.is_none()
    }

    /// For a runtime that shows it again, and nothing more.
    pub(crate) fn settings(&self) -> Result<Settings, StartError> {
        let runtime: RuntimeSpec = self.runtime.parse().map_err(StartError::new)?;
        if let Some(folder) = self.folder.as_ref().filter(|_| !runtime.is_attached()) {
            std::fs::create_dir_all(folder).map_err(StartError::cannot("create", folder))?;
        }
        let Self {
            folder,
            hide,
            key_files,
            allow_git_config,
            user,
            worker_path,
            k8s_namespace,
            writable,
            ..
        } = self.clone();
        Ok(Settings {
            runtime: Some(runtime),
            workspace: folder.map_or(WorkspaceSpec::CurrentFolder, WorkspaceSpec::Folder),
            tracking: Tracking::Resume(self.clone().into()),
            has_fresh_home: true,
            inherited: Inherited { writable, git_remotes: None },
            hide,
            key_files,
            allow_git_config,
            user,
            worker_path,
            k8s_namespace,
            ..Settings::default()
        })
    }

    pub(super) fn coverage(&self, state: &State) -> Coverage {
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let (file, all) = (mebibytes(self.bounds.file), mebibytes(self.bounds.workspace()));
        let kinds = [
            "all that is outside the workspace".into(),
            "ignored folders, such as target and node_modules".into(),
            "the contents of hidden files".into(),
            format!("files over {file} MiB"),
            format!("what comes after {all} MiB or {MAX_ENTRIES} entries"),
        ];
        let found =
            Copies::open(state).and_then(|copies| copies.left_out(self.id)).unwrap_or_default();
        Coverage {
            enabled: true,
            left_out: kinds.into_iter().chain(found).collect(),
            fallback: None,
        }
    }
}

impl Coverage {
    pub(crate) fn none(why: &str) -> Self {
        Self { enabled: false, left_out: vec![format!("everything: {why}")], fallback: None }
    }
}
