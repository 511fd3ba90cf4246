//! The routes of the HTTP API, one module for each resource.
//!
//! Each module's `add_routes` lists its routes with their guards and descriptions, above the handlers.

mod approvals;
mod conversations;
mod cors_proxy;
pub(crate) mod drafts;
mod formats;
mod grants;
pub(crate) mod journal;
mod monitoring;
mod passthrough;
mod sandboxes;
pub(crate) mod tools;

use toolgate_gateway::web::FilteredClient;

use crate::routing::Routes;

/// `proxy` is the client for `/cors-proxy`, or `None` if that route is switched off.
pub(crate) fn add_routes(routes: &mut Routes, proxy: Option<FilteredClient>) {
    tools::add_routes(routes);
    cors_proxy::add_routes(routes, proxy);
    sandboxes::add_routes(routes);
    passthrough::add_routes(routes);
    conversations::add_routes(routes);
    journal::add_routes(routes);
    drafts::add_routes(routes);
    approvals::add_routes(routes);
    grants::add_routes(routes);
    monitoring::add_routes(routes);
}
