//! Finds files by name (`glob`) and by content (`grep`), on all cores.
//!
//! Both searches use the parallel `walk`. `grep` also compiles a `pattern`, and formats its results
//! as a `page`. If a search finds nothing, `skipped` and `similar` say why. `env_files` is the search
//! behind the banner's row of readable `.env` files.

mod env_files;
mod glob;
mod grep;
mod names;
mod page;
mod pattern;
mod similar;
mod skipped;
mod walk;

pub(crate) use env_files::env_files;
pub(crate) use glob::glob;
pub(crate) use grep::grep;
