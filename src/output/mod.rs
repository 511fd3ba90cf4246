//! The text that several commands print.
//!
//! [`report`] writes errors, warnings and rows. [`calls`] and [`changes`] format what the journal holds.
//! [`banner`] and [`progress`] tell the user how the start is going. [`confirm`] asks before an undo.

pub(crate) mod banner;
pub(crate) mod calls;
pub(crate) mod changes;
pub(crate) mod confirm;
pub(crate) mod progress;
pub(crate) mod report;
