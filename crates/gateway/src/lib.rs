//! The tool catalog, the runtimes, and the one path of every call. Internal to toolgate: no stable
//! API.
//!
//! A [`GatewayConfig`] is what the user asked for, in flags and [`config`]. [`Gateway::start`] resolves each
//! agent's [`Settings`] once into a plan, has a worker carry it out, and fails if any part cannot be
//! enforced. A door then turns each of its requests into a [`Call`] for [`Gateway::call`]. This crate
//! knows no door.

mod admission;
mod advice;
mod agent;
mod approval_mode;
pub mod approvals;
mod call;
mod call_id;
pub mod changes;
mod commands;
pub mod config;
pub mod database;
mod error;
mod explanation;
mod gateway;
mod glances;
mod grants;
mod intent;
pub mod journal;
pub mod keys;
mod lease;
pub mod limits;
pub mod llm;
pub mod mcp;
mod mcp_calls;
mod metrics;
pub mod network;
mod plan;
pub mod plugins;
mod policy;
pub mod printable;
mod program;
pub mod protections;
mod reach;
mod runtime;
mod sandbox_calls;
mod sandboxes;
mod scrubber;
mod seats;
mod secrets;
mod settings;
mod state;
pub mod text;
pub mod time_arg;
mod tool_calls;
mod tools;
mod transfer;
pub mod undo;
pub mod web;

pub use agent::Agent;
pub use approval_mode::ApprovalMode;
pub use call::{Call, Caller, Place, Principal, Refusal, Reply, Running, Step, ToolError};
pub use call_id::{CallId, IdPrefix};
pub use error::StartError;
pub use explanation::Explanation;
pub use gateway::Gateway;
pub use glances::{ApprovalPreview, Folder};
pub use intent::without_dots;
pub use policy::Decision;
pub use program::{Controller, Input, Output, Outputs, Program};
pub use reach::{Isolation, Reach};
pub use runtime::{Engine, RuntimeSpec, WORKER, read_template};
pub use sandboxes::{SandboxInfo, SandboxRequest};
pub use secrets::Secret;
pub use settings::{EnvSpec, GatewayConfig, MountSpec, Settings, WorkspaceSpec};
pub use toolgate_protocol::plan::Limits;
pub use tools::{Access, Hints, Offer, Tool, catalog};
