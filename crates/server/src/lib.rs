//! The HTTP and MCP frontends, and the web UI. Internal to toolgate: no stable API.
//!
//! A request passes the Host and Origin checks, then its route's key check, and is then translated
//! into a call for the gateway. A frontend only translates: every decision that another frontend
//! would also need is made in the gateway.

// HTTP plumbing, and the options from the command line.
mod http;
mod options;

// Who may make a request.
mod access;

// How a route is declared, described and dispatched.
mod routing;

// The routes of the HTTP API.
mod api;

// The other frontends, which reuse parts of the API.
pub mod mcp;
mod ui;

// Start-up and shutdown.
mod server;

pub use options::{Options, Proxy};
pub use server::Server;
