//! The text that several commands print.
//!
//! [`report`] writes errors, warnings and rows. [`calls`] and [`changes`] format what the journal holds.
//! [`banner`] and [`progress`] tell the user how the start is going. [`confirm`] asks before an undo.

pub(crate) mod applied;
pub(crate) mod banner;
pub(crate) mod calls;
pub(crate) mod changes;
pub(crate) mod confirm;
pub(crate) mod folding;
pub(crate) mod pager;
pub(crate) mod picking;
pub(crate) mod progress;
pub(crate) mod report;
pub(crate) mod review;
