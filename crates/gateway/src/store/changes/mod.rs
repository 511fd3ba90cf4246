//! Presents the changes that calls have made: as a list of [`Changed`] files, as a [`Diff`] to read, or as a
//! patch for `git apply`.

mod hunks;
mod patch;
mod selection;
mod summary;

pub(crate) use hunks::Hunks;
pub use patch::Diff;
pub(crate) use patch::{between, for_git_apply};
pub(crate) use selection::{has_copies, is_of_folder, select, with_their_folders};
pub use summary::{Changed, Kind};
pub(crate) use summary::{fold, summarize};
