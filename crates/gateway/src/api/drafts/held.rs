//! Knows which of a draft's files are frozen in the workspace, and so are applied only when they are named.

use std::path::{Path, PathBuf};

use toolgate_protocol::tracking::{Change, Node};

use crate::base::error::StartError;
use crate::base::paths::is_within;
use crate::model::frozen::{self, PROJECT};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::model::tree::Tracking;
use crate::plan::{self, Machine};
use crate::store::drafts::Draft;

/// Holds the paths that are frozen in this workspace alone, such as a folder of git hooks.
pub(super) struct Held(Vec<PathBuf>);

impl Held {
    pub(super) fn of(draft: &Draft, machine: &Machine) -> Result<Self, StartError> {
        // The draft of a workspace that has moved can still be read.
        if !Path::new(draft.workspace()).exists() {
            return Ok(Self(Vec::new()));
        }
        let undoing = Settings::for_undo(draft.record.source.clone())?;
        let working = Settings { tracking: Tracking::Off, ..undoing };
        let mut frozen = plan::make(&RuntimeSpec::Sandbox, &working, machine, None)?.frozen;
        // `obeyed_by` knows these, and which instructions in them are not frozen.
        frozen.retain(|path| PROJECT.iter().all(|entry| path != Path::new(entry.path)));
        Ok(Self(frozen))
    }

    pub(super) fn holds(&self, change: &Change) -> bool {
        self.has(change.path.as_path(), matches!(change.after, Some(Node::Link { .. })))
    }

    /// A link in the place of a folder would decide what is at each path in that folder.
    pub(super) fn has(&self, path: &Path, is_link: bool) -> bool {
        let is_around_frozen = || {
            let folders = PROJECT.iter().flat_map(|entry| Path::new(entry.path).ancestors());
            folders.filter(|folder| *folder != Path::new("")).any(|folder| path.ends_with(folder))
                || self.0.iter().any(|frozen| frozen.starts_with(path))
        };
        frozen::obeyed_by(path, || None).is_some()
            || is_within(path, &self.0)
            || (is_link && is_around_frozen())
    }
}
