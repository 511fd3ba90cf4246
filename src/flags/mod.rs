//! The flags that several commands share, in one file for each group.
//!
//! A group is a clap struct that holds what was typed. Its methods turn that into a type of the crate
//! that needs it, such as a `GatewayConfig` or a journal's `Filter`.

pub(crate) mod filters;
pub(crate) mod logging;
pub(crate) mod model;
pub(crate) mod runtime;
pub(crate) mod server;

/// The values of a repeatable flag. Its environment variable holds one value a line.
fn lines(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().flat_map(|value| value.lines()).map(str::trim).filter(|line| !line.is_empty())
}
