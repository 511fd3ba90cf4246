//! MCP in both directions.

mod behind;
mod official;
mod proxy;
mod serving;

use serde_json::{Value, json};

use crate::harness::Site;

/// The entry for `fixture.sh`, which is put outside the workspace.
pub(crate) fn fixture(site: &Site) -> Value {
    let script = site.put("~/fixture.sh", include_str!("fixture.sh"));
    json!({"command": "sh", "args": [script], "env": {"NOTES": site.path("~/notes")}})
}

fn servers_flag(servers: Value) -> String {
    format!("--mcp-servers-json={}", json!({"mcpServers": servers}))
}
