//! Finds plugins and reads their manifests.
//!
//! The [`Library`] holds one `Manifest` for each bundled, installed or configured plugin. A manifest
//! keeps its source text, so that an error in a plugin's settings can name a line.

mod beige;
mod configure;
mod fetch;
mod install;
mod library;
mod manifest;

pub(super) use configure::InvalidSetting;
pub use install::{Installation, install, remove};
pub use library::Library;
