//! The gateway's vocabulary as plain data, with the rules that need nothing but that data.
//!
//! [`settings`] says what one agent may do, and [`gateway_config`] holds the settings of all agents. A
//! [`call`] names one of the [`tools`], the [`policy`] gives a verdict on it, and its [`record`] is what
//! the journal keeps. Nothing here starts a process, makes a connection or writes a file.

pub(crate) mod approval;
pub(crate) mod approval_mode;
pub mod caches;
pub(crate) mod call;
pub(crate) mod draft;
pub mod frozen;
pub(crate) mod gateway_config;
pub mod image;
pub mod limits;
pub mod llm;
pub(crate) mod mcp;
pub mod network;
pub(crate) mod path_filter;
pub(crate) mod plugin;
pub(crate) mod policy;
pub(crate) mod profile;
pub mod protections;
pub(crate) mod record;
pub(crate) mod runtime;
pub mod sandbox;
pub mod second_look;
pub(crate) mod server_sandbox;
pub(crate) mod settings;
pub(crate) mod signing;
pub(crate) mod skill;
pub(crate) mod step;
pub(crate) mod tools;
pub(crate) mod tree;
pub(crate) mod trust;
