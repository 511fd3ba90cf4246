//! Finds plugins and reads their manifests.
//!
//! The [`Library`] holds one `Manifest` for each bundled, installed or configured plugin. A manifest
//! keeps its source text, so that an error in a plugin's settings can name a line.

mod configure;
mod library;
mod manifest;

pub(super) use configure::InvalidSetting;
pub use library::{Library, install, remove};
