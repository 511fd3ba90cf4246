//! MCP in both directions.

mod behind;
mod borrowed;
mod login;
mod official;
mod passing_on;
mod proxy;
mod sandboxed;
mod serving;

use serde_json::{Value, json};

use crate::harness::Site;

/// The entry for `fixture.sh`, which is put outside the workspace.
pub(crate) fn fixture(site: &Site) -> Value {
    let script = site.put("~/fixture.sh", include_str!("fixture.sh"));
    json!({"command": "sh", "args": [script], "env": {"NOTES": site.path("~/notes")}})
}

/// The folder in which `.ci/run` has installed the official packages.
fn tools() -> String {
    std::env::var("CI_TOOLS").expect("see .ci/run")
}

pub(crate) fn servers_flag(servers: Value) -> String {
    format!("--mcp-servers-json={}", json!({"mcpServers": servers}))
}
