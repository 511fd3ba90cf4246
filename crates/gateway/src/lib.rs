//! Judges, records and runs every call. Internal to toolgate: no stable API.
//!
//! A [`GatewayConfig`] is what the user asked for, in flags and in the [`config`] file. [`Gateway::start`]
//! plans a runtime for each agent, has a worker carry the plan out, and fails if any part cannot be
//! enforced. A frontend then turns each of its requests into a [`Call`] for [`Gateway::call`]. This crate
//! knows no frontend.
//!
//! The modules below are layers, the lowest first. Each imports only from those before it.

// Errors, toolgate's own folders, secrets, text and host processes.
mod base;

// Settings, rules, tools and calls, as plain data.
mod model;

// Careful reading of a workspace on the host.
mod hostfs;

// From flags and files to settings.
pub mod config;

// The journal, and the copies of files.
mod store;

// Recording and approving a call before it runs.
mod admission;

// From settings to a plan, with no side effects.
mod plan;

// Starting a worker, and sending it operations.
mod runtime;

// The tools, the proxy, plugins and the MCP client.
mod services;

// What frontends call.
mod api;

pub use admission::approvals;
pub use api::agent::Agent;
pub use api::calls::executions::Attachment;
pub use api::calls::transfers::{Chunks, Form, Transfer};
pub use api::env_files::ReadableEnvFiles;
pub use api::explanation::Explanation;
pub use api::gateway::Gateway;
pub use api::preview::{ApprovalPreview, Folder};
pub use api::sandboxes::{SandboxChange, SandboxInfo, SandboxRequest, SandboxStatus, SnapshotInfo};
pub use api::{drafts, operator, review, undo};
pub use base::call_id::{CallId, IdPrefix};
pub use base::error::{StartError, ToolError};
pub use base::paths::without_dots;
pub use base::secrets::Secret;
pub use base::state::doctor_folder;
pub use base::{budget, database, json, keys, printable, process, text, time_arg};
pub use model::approval_mode::ApprovalMode;
pub use model::call::{Call, Caller, Client, Place, Principal, Refusal, Reply, Running, Step};
pub use model::draft::DraftName;
pub use model::gateway_config::GatewayConfig;
pub use model::mcp::Catalog;
pub use model::path_filter::PathFilter;
pub use model::plugin::{ConfiguredTool, Plugin};
pub use model::policy::{Decision, Rule};
pub use model::profile::ClientSetup;
pub use model::record::{BACKGROUND, LAUNCH, STEP};
pub use model::runtime::{Engine, RuntimeSpec};
pub use model::settings::{EnvSpec, MountSpec, Settings, WorkspaceSpec};
pub use model::tools::{Access, Hints, Offer, Tool, catalog};
pub use model::tree::{Coverage, Tracking};
pub use model::trust::Claim;
pub use model::{caches, frozen, image, limits, llm, network, protections, sandbox, second_look};

pub use plan::reach::{Isolation, Reach};
pub use runtime::WorkerProgram;
pub use runtime::program::{Controller, Input, Output, Outputs};
pub use runtime::tracker::Progress;
pub use services::{executions, mcp, web};
pub use store::trust::TrustRecord;
pub use store::{changes, journal};
pub use toolgate_protocol::call::ErrorKind;
pub use toolgate_protocol::plan::Limits;
