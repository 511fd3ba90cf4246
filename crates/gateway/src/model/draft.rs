//! A draft is a private copy of a workspace, which a runtime shows in the workspace's place.
//!
//! A [`DraftName`] is what the user asked for. A [`DraftView`] is where the planner finds that draft's files.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::tree::Tree;

const MAX_NAME_SIZE: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DraftName {
    /// A new draft, with a name that toolgate makes up.
    Generated,
    Given(String),
}

#[derive(Clone)]
pub(crate) struct DraftView {
    /// The copy. The folder around it has the draft's name.
    pub(crate) files: PathBuf,
    /// The folders that are empty in the copy, and show the user's own through an overlay.
    pub(crate) overlays: Vec<PathBuf>,
}

/// The name becomes a folder's, and a part of a git branch's.
impl FromStr for DraftName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            && !name.starts_with(['-', '.'])
            && !name.ends_with('.')
            && !name.ends_with(".lock")
            && !name.contains("..");
        match name.len() {
            0 => Ok(Self::Generated),
            1..=MAX_NAME_SIZE if is_plain => Ok(Self::Given(name.into())),
            _ => Err(format!(
                "a draft's name has up to {MAX_NAME_SIZE} ASCII letters, digits, and . _ - between those"
            )),
        }
    }
}

impl DraftView {
    /// The draft that `tree` is the files of, if it is one's. The view has no overlays, since nothing in an
    /// overlay is tracked.
    pub(crate) fn of(tree: &Tree) -> Option<Self> {
        let is_draft =
            tree.is_on_this_machine() && tree.folder.as_deref() != Some(tree.place.as_ref());
        is_draft.then(|| Self { files: tree.place.clone().into(), overlays: Vec::new() })
    }

    /// The name of the draft whose files are at `place`, if there are a draft's. It works after a discard too.
    pub(crate) fn name_at(place: &str) -> Option<String> {
        match place.rsplit('/').collect::<Vec<_>>()[..] {
            [files, name, "drafts", _, "workspaces", ..] if files.starts_with("files-") => {
                Some(name.into())
            }
            _ => None,
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.files.parent().expect("it lies in the state folder")
    }

    pub(crate) fn name(&self) -> String {
        self.folder().file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Holds all that the agent has changed in the overlay with this index.
    pub(crate) fn upper(&self, index: usize) -> PathBuf {
        self.folder().join(format!("upper/{index}"))
    }

    /// Holds a folder for each mount of an overlay. The kernel keeps nothing lasting there.
    pub(crate) fn work(&self) -> PathBuf {
        self.folder().join("work")
    }
}
