//! What calls change in a workspace.
//!
//! ```text
//! worker ══ snapshots ══▶ Tracker ─▶ Store ─┬▶ copies.db    contents, and the last picture of each tree
//!                                           └▶ journal.db   each change, and the calls behind it
//! ```
//!
//! They are written in an order that a crash cannot harm: contents, then changes, then the picture. A
//! call stays *unsettled* in the journal until its changes are stored, and the next look at its tree
//! is then put down to it.

mod claim;
mod copies;
mod patch;
mod prune;
mod store;
mod summary;
mod tracker;
mod tree;

pub(crate) use copies::{Copies, StoreError};
pub use patch::Diff;
pub(crate) use patch::{between, for_git_apply};
pub(crate) use store::Store;
pub use summary::{Changed, Kind};
pub(crate) use summary::{fold, renames, summarize};
pub use tracker::Progress;
pub(crate) use tracker::{Tracker, Window};
pub use tree::{Bounds, Coverage, Tracking, Tree};
