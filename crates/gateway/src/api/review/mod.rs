//! Presents a net change for the user to review.
//!
//! A [`ChangeSet`] is the change, from some [`calls`] or from a draft. It lists the files, renders each as a
//! patch or a diff, and has [`Flag`]s for what deserves a second look.

mod calls;
mod flags;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Change;

use super::merge::pick;
pub use super::merge::{Answer, Ask};
use crate::base::error::ToolError;
use crate::model::path_filter::PathFilter;
use crate::store::changes::{self, Changed, Diff};
use crate::store::copies::Copies;
pub use flags::Flag;
pub(crate) use flags::changed_ignored_folders;

pub struct ChangeSet {
    pub flags: Vec<Flag>,
    /// The subjects of the commits that come with the change, oldest first.
    pub commits: Vec<String>,
    /// What the change leaves out, and doubts about whose it is.
    pub notes: Vec<String>,
    /// In order of path, without git's own files, and only where both sides have a copy.
    changes: Vec<Change>,
    copies: Copies,
}

/// The parts of a [`ChangeSet`] that the user has chosen.
pub struct Picked(pub(crate) Vec<Change>);

/// One file's part of the patch.
pub struct FilePatch {
    pub path: String,
    /// For `git apply`.
    pub patch: Vec<u8>,
}

impl ChangeSet {
    /// `changes` has at most one change for each path, and is in order of path.
    pub(crate) fn new(mut changes: Vec<Change>, copies: Copies) -> Self {
        let flags = changes.iter().filter_map(|change| flags::of(change, &copies)).collect();
        changes.retain(|change| !change.path.is_in_git() && changes::has_copies(change));
        Self { flags, commits: Vec::new(), notes: Vec::new(), changes, copies }
    }

    /// Flags ignored folders in which something has changed.
    pub(crate) fn add_untracked(&mut self, folders: Vec<Relative>, paths: &PathFilter) {
        for flag in folders.iter().filter(|it| paths.includes(it.as_path())).map(Flag::untracked) {
            if self.flags.iter().all(|other| other.path != flag.path) {
                self.flags.push(flag);
            }
        }
    }

    /// Whether there is no change at all, tracked or not.
    pub fn is_empty(&self) -> bool {
        !self.has_work() && self.flags.is_empty()
    }

    /// Whether there is more than an install or a build can make again.
    pub fn has_work(&self) -> bool {
        !(self.changes.is_empty() && self.commits.is_empty() && self.notes.is_empty())
            || self.flags.iter().any(|flag| !flag.is_rebuilt)
    }

    /// Lets `ask` choose among the hunks. `None` if it chooses nothing.
    pub fn pick(mut self, ask: &mut Ask) -> Result<Option<Picked>, ToolError> {
        let picked = pick(self.changes, &mut self.copies, ask)?;
        Ok((!picked.is_empty()).then_some(Picked(picked)))
    }

    pub fn files(&self) -> Vec<Changed> {
        changes::summarize(&self.changes)
    }

    pub fn diffs(&self) -> Vec<Diff> {
        Diff::all(&self.changes, &self.copies)
    }

    /// The paths that [`Self::patches`] are for.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.of_files().map(|change| change.path.to_string())
    }

    /// Each file is read only when its turn comes.
    pub fn patches(&self) -> impl Iterator<Item = Result<FilePatch, ToolError>> {
        self.of_files().map(|change| {
            let path = change.path.to_string();
            match changes::for_git_apply(change, &self.copies) {
                Ok(patch) => Ok(FilePatch { path, patch }),
                Err(cause) => Err(ToolError::new(format!("the patch would lack {path}: {cause}"))),
            }
        })
    }

    fn of_files(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| !changes::is_of_folder(change))
    }
}
