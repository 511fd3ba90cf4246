//! Finding files by name and by content, on all cores.

mod glob;
mod grep;
mod page;
mod pattern;
mod walk;

pub(crate) use glob::glob;
pub(crate) use grep::grep;
