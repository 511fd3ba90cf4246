//! The gateway's peak memory under requests that are large or never finish, and what it holds afterwards.

use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::harness::load::{
    half_sent_bodies, half_sent_messages, held_mb, peak_mb, small_objects, unread_replies,
};
use crate::harness::{McpClient, Server, Site};
use crate::report::{row, verdict};

/// Long enough for the gateway to notice closed connections, and to return its free memory.
const SETTLE: Duration = Duration::from_secs(3);
const TEN_BODIES: u64 = 320;
/// The budget, and one request more.
const BUDGET: u64 = 400;
const MCP_HEADERS: [(&str, &str); 2] =
    [("content-type", "application/json"), ("accept", "application/json, text/event-stream")];

pub(crate) fn all() {
    let objects = format!(r#"{{"unknown": {}}}"#, small_objects(4_000_000));
    let params = format!(r#"{{"name": "get_info", "arguments": {objects}}}"#);
    let message =
        format!(r#"{{"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {params}}}"#);

    measure("A 32 MB body of four million `{\"a\":0}`", TEN_BODIES, &[], |server| {
        server.send(
            "POST",
            "/tools",
            &[],
            format!(r#"{{"tool": "get_info", "params": {objects}}}"#),
        )
    });
    measure("The same over MCP's HTTP", TEN_BODIES, &[], |server| {
        server.send("POST", "/mcp", &MCP_HEADERS, &message)
    });
    let site = Site::new();
    let command = site.toolgate(&["mcp", "--tools=all"]);
    let mut client = McpClient::start(command, "2025-11-25", json!({}));
    client.process.stdin.as_ref().unwrap().write_all((message + "\n").as_bytes()).unwrap();
    client.answer_to(9);
    report("The same over MCP's stdio", TEN_BODIES, client.process.id());
    measure("32 MB of them inside a string argument", TEN_BODIES, &[], |server| {
        server.post("edit_file", json!({"path": "a", "edits": small_objects(3_200_000)}), &[])
    });
    measure("Write 32 MB", TEN_BODIES, &[], |server| server.write("a", &"x".repeat(32_000_000)));
    measure("The same over MCP's HTTP, in a session", TEN_BODIES, &[], |server| {
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}});
        let request = |method: &str, params| {
            json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).to_string()
        };
        let opened = server.send("POST", "/mcp", &MCP_HEADERS, request("initialize", hello));
        let session = ("mcp-session-id", opened.headers["mcp-session-id"].to_str().unwrap());
        let headers = [MCP_HEADERS[0], MCP_HEADERS[1], session];
        let arguments = json!({"path": "a", "content": "x".repeat(32_000_000)});
        let write = request("tools/call", json!({"name": "write_file", "arguments": arguments}));
        assert!(server.send("POST", "/mcp", &headers, write).body.contains("written successfully"));
    });
    measure("20 half-sent bodies of 32 MB", BUDGET, &[], |server| half_sent_bodies(server, 20));
    measure("10 unread replies of 43 MB", BUDGET, &[], |server| unread_replies(server, 10));
    let flags = ["--tools=git", "--tools-runtime=host"];
    measure("256 half-sent plugin messages of 2 MiB", 128, &flags, |server| {
        half_sent_messages(server, 256, 2 << 20)
    });
}

/// Each load gets a new server, since a peak never falls. What `load` returns is dropped at once.
fn measure<T>(work: &str, target_mb: u64, flags: &[&str], load: impl FnOnce(&Server) -> T) {
    let server = Site::new().serve(flags);
    drop(load(&server));
    report(work, target_mb, server.pid());
}

fn report(work: &str, target_mb: u64, pid: u32) {
    std::thread::sleep(SETTLE);
    let (peak, held) = (peak_mb(pid), held_mb(pid));
    let target = verdict(&format!("< {target_mb} MB"), peak < target_mb);
    row([work, &format!("{peak} MB"), "afterwards", &format!("{held} MB"), "", &target]);
}
