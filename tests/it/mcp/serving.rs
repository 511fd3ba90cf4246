//! toolgate as an MCP server.

use serde_json::{Value, json};

use super::{fixture, servers_flag};
use crate::harness::{McpClient, Site, eventually, is_alive};

const LAST_WITH_SESSIONS: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const ASK: &str = "{permissions: [{access: 'execute', action: 'ask'}]}";

fn connect(site: &Site, version: &str, flags: &[&str]) -> McpClient {
    McpClient::start(
        site.toolgate(&[&["mcp", "--tools=all"], flags].concat()),
        version,
        json!({"elicitation": {}}),
    )
}

fn exec(command: &str) -> Value {
    json!({"name": "exec_shell_command", "arguments": {"command": command}})
}

#[test]
fn every_revision_lists_and_calls_through_the_journal() {
    let site = Site::new();
    site.put("note", "hello\n");
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", LAST_WITH_SESSIONS, STATELESS] {
        let mut client = connect(&site, version, &["--log-level=info"]);
        let tools = &client.ask("tools/list", json!({}))["result"]["tools"];
        assert_has!(tools[0]["annotations"], {"readOnlyHint": true, "destructiveHint": false});
        assert_has!(tools[3]["annotations"], {"readOnlyHint": false, "destructiveHint": true, "openWorldHint": false});
        assert_has!(client.call("read_file", json!({"path": "note"})), {"content": [{"type": "text", "text": "hello\n"}]});
        assert_has!(site.last_call(), {"tool": "read_file", "caller": "mcp", "status": "done"});
        assert_has!(client.call("read_file", json!({"path": "missing"})), {"isError": true});
        assert_contains!(client.call("read_file", json!({})).to_string(), "missing field `path`");
        assert_has!(client.ask("tools/call", json!({"name": "nope"}))["error"], {"code": -32602});
    }
    assert_contains!(site.complains(&["mcp"]), "no tool is enabled");
}

#[test]
fn reading_an_image_returns_an_image() {
    let site = Site::new();
    site.put("picture", b"\x89PNG\r\n\x1a\n\0");
    site.put("other.png", b"\0\0");
    let mut client = connect(&site, STATELESS, &[]);
    let image = json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgoA"});
    assert_has!(client.call("read_file", json!({"path": "picture"})), {"content": [image]});
    assert_contains!(
        client.call("read_file", json!({"path": "other.png"})).to_string(),
        "binary file"
    );
}

#[test]
fn a_long_command_reports_progress_and_can_be_cancelled() {
    let site = Site::new();
    let mut client = connect(&site, LAST_WITH_SESSIONS, &["--unsecure"]);
    let mut begin = |command| {
        let mut params = exec(command);
        params["_meta"] = json!({"progressToken": command});
        let id = client.begin("tools/call", params);
        client.until(|message| {
            message["params"]["message"] == "working"
                && message["params"]["progressToken"] == command
        });
        id
    };
    let (kept, cancelled) = (
        begin("echo working; until test -e go; do sleep 0.01; done; echo done"),
        begin("echo $$ > pid; echo working; sleep 300"),
    );
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": cancelled}}));
    eventually("it is killed", || !is_alive(site.get("pid").trim().parse().unwrap()));
    site.put("go", "");
    assert_eq!(
        client.answer_to(kept)["result"]["content"][0]["text"],
        "working\ndone\n\n[exit code: 0]"
    );
    assert_has!(site.last_call(), {"status": "cancelled"});
}

#[test]
fn a_question_goes_to_the_client_only_if_the_operator_chose_that() {
    let site = Site::new();
    site.configure(ASK);
    let mut client = connect(&site, LAST_WITH_SESSIONS, &["--mcp-elicit"]);
    for (action, is_error) in [("decline", true), ("accept", false)] {
        let id = client.begin("tools/call", exec("touch made"));
        let question = client.receive();
        assert_contains!(question["params"]["message"].as_str().unwrap(), "| touch made");
        client.send(json!({"id": question["id"], "result": {"action": action, "content": {}}}));
        assert_has!(client.answer_to(id)["result"], {"isError": is_error});
        assert_eq!(site.path("made").exists(), !is_error);
        assert_has!(site.last_call(), {"decided_by": "operator (mcp)"});
    }

    let mut client = connect(&site, LAST_WITH_SESSIONS, &[]);
    let id = client.begin("tools/call", exec("true"));
    eventually("it waits", || site.last_call()["status"] == "waiting");
    site.says(&["approvals", "allow", site.last_call()["id"].as_str().unwrap()]);
    assert_has!(client.receive(), {"id": id});
}

#[test]
fn a_stateless_answer_is_good_once_and_only_for_its_own_call() {
    let site = Site::new();
    site.configure(ASK);
    let mut client = connect(&site, STATELESS, &["--mcp-elicit"]);
    let mut retry = |asked: &str, answered: &str| {
        let question = client.ask("tools/call", exec(asked))["result"].take();
        assert_has!(question, {"resultType": "input_required"});
        let mut params = exec(answered);
        (params["requestState"], params["inputResponses"]) =
            (question["requestState"].clone(), json!({"approval": {"action": "accept"}}));
        [client.ask("tools/call", params.clone()), client.ask("tools/call", params)]
    };
    let [first, replayed] = retry("echo 1 >> log", "echo 1 >> log");
    assert_has!(first["result"], {"isError": false});
    for refused in [&replayed, &retry("true", "echo 2 >> log")[0]] {
        assert_contains!(refused["error"].to_string(), "nothing ran");
    }
    assert_eq!((site.get("log"), site.log(&[]).len()), ("1\n".into(), 2));
}

#[test]
fn a_change_to_the_tools_behind_is_passed_on() {
    let site = Site::new();
    let flag = servers_flag(json!({"fix": fixture(&site)}));
    for version in [LAST_WITH_SESSIONS, STATELESS] {
        let mut client = connect(&site, version, &[&flag]);
        assert_lacks!(client.ask("tools/list", json!({})).to_string(), "fix_new");
        if version == STATELESS {
            client.begin(
                "subscriptions/listen",
                json!({"notifications": {"toolsListChanged": true}}),
            );
            client.receive();
        }
        client.begin("tools/call", json!({"name": "fix_grow"}));
        client.until(|message| message["method"] == "notifications/tools/list_changed");
        assert_contains!(client.ask("tools/list", json!({})).to_string(), "fix_new");
    }
}

#[test]
fn over_http_it_has_the_same_keys_and_origin_checks() {
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": LAST_WITH_SESSIONS, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
    }});
    let (site, key) = (Site::new(), ("x-api-key", "the-key"));
    let server = site.serve(&["--api-key=the-key"]);
    let post = |headers: &[(&str, &str)]| {
        let usual = [
            ("accept", "application/json, text/event-stream"),
            ("content-type", "application/json"),
        ];
        server.send("POST", "/mcp", &[&usual, headers].concat(), hello.to_string())
    };
    assert_contains!(post(&[key]).body, "toolgate");
    assert_contains!(post(&[]).error(401), "invalid API key");
    assert_contains!(post(&[key, ("origin", "https://evil.example")]).error(403), "foreign Origin");
    assert_contains!(post(&[key, ("host", "evil.example")]).error(403), "foreign Host");
}

#[test]
fn a_printed_config_starts_a_server() {
    let site = Site::new();
    let entry = |client| site.says(&["mcp", "--read-only", "--print-config", client]);
    assert_contains!(entry("codex"), "[mcp_servers.toolgate]\ncommand = \"/");
    assert_contains!(
        site.says(&["mcp", "--print-config=codex", "--workspace", "."]),
        site.workspace.to_str().unwrap()
    );
    assert_contains!(
        site.sh("TOOLGATE_READ_ONLY=1 $TOOLGATE mcp --print-config 2>&1 || true"),
        "TOOLGATE_READ_ONLY is set"
    );
    assert_contains!(entry("vscode"), "\"servers\"");
    assert_contains!(entry("cursor"), "--workspace=${workspaceFolder}");
    let config =
        &serde_json::from_str::<Value>(&entry("claude-code")).unwrap()["mcpServers"]["toolgate"];
    let mut command = site.program(config["command"].as_str().unwrap());
    command.args(config["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    let refusal = McpClient::start(command, STATELESS, json!({}))
        .call("write_file", json!({"path": "a", "content": ""}));
    assert_contains!(refusal.to_string(), "read-only");
}

#[test]
fn the_handshake_does_not_wait_for_the_runtime() {
    let site = Site::new();
    site.put("~/bin/ssh", "#!/bin/sh\ncat > /dev/null; exit");
    site.sh("chmod +x ~/bin/ssh");
    let mut command = site.toolgate(&["mcp", "--tools=all", "--tools-runtime=ssh:slow"]);
    command.env("PATH", format!("{}:/usr/bin:/bin", site.path("~/bin").display()));
    let mut client = McpClient::start(command, "2025-06-18", json!({}));
    assert_eq!(client.ask("ping", json!({}))["result"], json!({}));
    client.process.kill().unwrap();
}

#[test]
fn two_windows_share_a_config_that_publishes_a_port() {
    let site = Site::new();
    site.configure(format!("{{network: {{publish: [{}]}}}}", crate::harness::free_port()));
    let _windows = [(); 2].map(|()| {
        let mut client =
            McpClient::start(site.toolgate(&["mcp", "--tools=all"]), "2025-06-18", json!({}));
        assert_contains!(client.ask("tools/list", json!({})).to_string(), "read_file");
        client
    });
    assert_contains!(site.complains(&["run", "true"]), "cannot publish");
}
