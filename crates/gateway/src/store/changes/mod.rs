//! Presents the changes that calls have made: as a list of [`Changed`] files, as a [`Diff`] to read, or as a
//! patch for `git apply`.

mod patch;
mod summary;

pub use patch::Diff;
pub(crate) use patch::{between, for_git_apply};
pub use summary::{Changed, Kind};
pub(crate) use summary::{fold, renames, summarize};
