//! What commands and plugin calls add to the programs that they run.

use serde_json::json;

use crate::harness::{McpClient, Server, Site};
use crate::peers::command;
use crate::race::Target::{PlusMs, Times};
use crate::race::{race, succeed};

const CALLS: u32 = 200;
const IDLE_SERVER: &str = r#"
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "idle", "version": "1"}},
    "tools/list": {"tools": [{"name": "call", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}))
"#;

pub(crate) fn all() {
    let site = Site::with_repository();
    let (server, mut bash) = (site.serve(&[]), command(&site, "/bin/bash -c true"));
    race("`exec true;`, which needs bash", 2000, || drop(server.sh("true;")))
        .against("`bash -c true`", Times(1.5), || succeed(&mut bash))
        .run();
    measure(&Site::new(), "sandbox", "200 plugin calls");
    measure(&Site::with_backends(), "docker:localhost/debian:12", "The same in Docker");
    beige();
    sandboxed_server();
}

/// The handler does nothing, so all of the time beyond the loop's own is toolgate's.
fn beige() {
    let site = Site::new();
    let code = "export const createPlugin = () => ({ register: (it) => it.tool({ name: 'idle', handler: () => ({ output: 'done', exitCode: 0 }) }) });";
    site.put("~/idle/plugin.json", "{name: 'idle'}");
    site.put("~/idle/index.ts", code);
    site.sh("$TOOLGATE plugins install ~/idle");
    let mut serve = site.serve_command(&["--tools=idle"]);
    serve.env(
        "PATH",
        format!("{}/node22/bin:/usr/bin:/bin", std::env::var("CI_TOOLS").expect("see .ci/bench")),
    );
    let (server, count) = (Server::start(&site, serve), format!("{CALLS}\n"));
    let run = |program: &str| {
        assert_eq!(
            server.sh(&format!("for n in $(seq {CALLS}); do {program}; done | grep -c done")),
            count
        )
    };
    race("200 calls of a warm Beige plugin", 9, || run("idle"))
        .against("the shell's own `echo`", PlusMs(5.0 * f64::from(CALLS)), || run("echo done"))
        .run();
}

fn sandboxed_server() {
    let site = Site::new();
    let script = site.put("~/server.py", IDLE_SERVER);
    let entry = json!({"command": "/usr/bin/python3", "args": ["-u", script], "sandbox": true});
    let server =
        site.serve(&[&format!("--mcp-servers-json={}", json!({"mcpServers": {"idle": entry}}))]);
    let mut python = site.program("/usr/bin/python3");
    python.args(["-u", &script]);
    let mut direct = McpClient::start(python, "2025-11-25", json!({}));
    race("A call of a sandboxed MCP server, over HTTP", 2000, || {
        assert_eq!(server.text("idle_call", json!({})), "done")
    })
    .against("that server on a pipe", PlusMs(5.0), || {
        assert_eq!(direct.call("call", json!({}))["content"][0]["text"], "done")
    })
    .run();
}

/// Both sides run the same script from a loop in bash: one as a plugin, the other directly.
fn measure(site: &Site, runtime: &str, work: &str) {
    site.put("~/idle/plugin.json", "{name: 'idle', tools: {idle: {run: ['./handler']}}}");
    let handler = site.put("~/idle/handler", "#!/bin/sh\necho done\n");
    site.sh(&format!("chmod +x {handler}; $TOOLGATE plugins install ~/idle"));
    let server = site.serve_on(runtime, &["--tools=idle"]);
    let script =
        |program: &str| format!("for n in $(seq {CALLS}); do {program}; done | grep -c done");
    let (direct, count) = (format!("bash -c '{}'", script(&handler)), format!("{CALLS}\n"));
    race(work, 9, || assert_eq!(server.sh(&script("idle")), count))
        .against("their handler alone", PlusMs(3.0 * f64::from(CALLS)), || {
            assert_eq!(site.sh(&direct), count)
        })
        .run();
}
