//! Finds files by name (`glob`) and by content (`grep`), on all cores.
//!
//! Both searches use the parallel `walk`, over `listings` that `gitignore` has filtered.
//! `grep` also compiles a `pattern`, and formats its results
//! as a `page`. If a search finds nothing, `skipped` and `similar` say why. `env_files` is the search
//! behind the banner's row of readable `.env` files.

mod env_files;
mod gitignore;
mod glob;
mod grep;
mod listings;
mod names;
mod page;
mod pattern;
mod similar;
mod skipped;
mod walk;

pub(crate) use env_files::env_files;
pub(crate) use glob::glob;
pub(crate) use grep::grep;
pub(crate) use listings::{forget_listings, forget_listings_when_idle};
