//! What a frontend talks to.
//!
//! A [`gateway::Gateway`] starts each [`agent::Agent`] with its runtime. [`calls`] turns a frontend's
//! requests into pending calls, and executes them. An agent's [`grants`] say which other runtimes a request
//! may choose, and [`sandboxes`] keeps the separate ones. [`explanation`] and [`preview`] say what a call
//! would do, [`env_files`] names the secrets that are left readable, and [`undo`] takes calls back.

pub(crate) mod agent;
pub(crate) mod calls;
pub mod drafts;
pub(crate) mod env_files;
pub(crate) mod explanation;
pub(crate) mod gateway;
mod instructions;
mod launch;
mod mcp_servers;
mod merge;
pub mod operator;
mod other_runtimes;
pub(crate) mod preview;
pub mod review;
pub(crate) mod sandboxes;
pub mod undo;
