//! What the gateway does for an admitted call: it runs the built-in [`tools`], carries connections through
//! the [`network`] proxy, runs [`plugins`], calls [`mcp`] servers, and loads [`skills`].
//!
//! [`inbound`] connects the proxy and the plugins to a runtime. [`web`] makes the gateway's own HTTP clients.

pub mod executions;
pub(crate) mod inbound;
pub mod mcp;
pub(crate) mod network;
pub(crate) mod plugins;
pub(crate) mod skills;
pub(crate) mod tools;
pub mod web;
