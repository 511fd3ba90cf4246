//! Response headers that several parts of the server use.

use axum::http::{HeaderName, header};

pub(crate) const CALL_ID: &str = "x-call-id";
pub(crate) const MCP_SESSION_ID: &str = "mcp-session-id";

/// For relaying another server's response. A browser treats that response as coming from toolgate's
/// origin, where the operator's pages are, so these headers stop it from running any script.
pub(crate) const UNTRUSTED_CONTENT: [(HeaderName, &str); 2] = [
    (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];
