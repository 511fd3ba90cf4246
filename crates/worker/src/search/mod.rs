//! Finds files by name (`glob`) and by content (`grep`), on all cores.
//!
//! Both searches use the parallel `walk`. `grep` also compiles a `pattern`, and formats its results
//! as a `page`.

mod glob;
mod grep;
mod page;
mod pattern;
mod walk;

pub(crate) use glob::glob;
pub(crate) use grep::grep;
