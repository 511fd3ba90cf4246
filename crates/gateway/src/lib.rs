//! The tool catalog, the runtimes, and the one path of every call. Internal to toolgate: no stable
//! API.
//!
//! [`Settings`] are what the user asked for. [`Gateway::start`] resolves them once into a plan, has
//! a worker carry it out, and fails if any part cannot be enforced. A door then turns each of its
//! requests into a [`Call`] for [`Gateway::call`]. This crate knows no door.

mod advice;
mod call;
mod error;
mod gateway;
mod grants;
mod lease;
pub mod limits;
mod plan;
mod program;
pub mod protections;
mod reach;
mod runtime;
mod sandboxes;
mod settings;
mod state;
pub mod text;
mod tools;
mod transfer;

pub use call::{Call, CallId, Owner, Place, Refusal, Reply, Running, ToolError};
pub use error::StartError;
pub use gateway::Gateway;
pub use program::{Controller, Input, Output, Outputs, Program};
pub use reach::Reach;
pub use runtime::{Engine, RuntimeSpec, WORKER, read_template};
pub use sandboxes::{SandboxInfo, SandboxRequest};
pub use settings::{EnvSpec, MountSpec, Settings, WorkspaceSpec};
pub use toolgate_protocol::plan::Limits;
pub use tools::{Access, Tool, catalog};
