//! A read over MCP's stdio, beside the official filesystem server.

use serde_json::json;

use crate::harness::{McpClient, Site};
use crate::race::race;

pub(crate) fn read() {
    let (site, text) = (Site::new(), format!("{}\n", "x".repeat(63)).repeat(64));
    let arguments = json!({"path": site.put("file", &text)});
    let mut filesystem = site.program("mcp-server-filesystem");
    filesystem.arg(&site.workspace).stderr(std::process::Stdio::null());
    let [mut ours, mut theirs] = [site.toolgate(&["mcp", "--tools=all"]), filesystem]
        .map(|command| McpClient::start(command, "2025-11-25", json!({})));
    let read = |client: &mut McpClient, tool| {
        assert_eq!(client.call(tool, arguments.clone())["content"][0]["text"], text)
    };
    race("Read 4 KB over MCP, sandboxed", 3000, || read(&mut ours, "read_file")).against(
        "server-filesystem",
        1.0,
        || read(&mut theirs, "read_text_file"),
    );
}
