//! `/metrics`, and the logs on stderr.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::Site;

#[test]
fn metrics_count_calls_by_tool_and_status() {
    let site = Site::new();
    site.configure(
        "{permissions: [{tool: 'write', action: 'deny'}, {tool: 'read', action: 'ask'}]}",
    );
    let server = site.serve(&[]);
    server.sh("true");
    server.cannot_write("file");
    server.post("chosen-by-the-caller", json!({}), &[]);
    let _waiting = server.begin(json!({"tool": "read", "params": {"path": "file"}}));
    server.waiting(1);

    let metrics = server.get("/metrics", &[]).body;
    for line in [
        r#"toolgate_calls_total{tool="exec_shell_command",status="done"} 1"#,
        r#"toolgate_calls_total{tool="write_file",status="denied"} 1"#,
        r#"toolgate_calls_total{tool="unknown",status="refused"} 1"#,
        r#"toolgate_call_duration_seconds_count{tool="exec_shell_command"} 1"#,
        "toolgate_approvals_waiting 1",
        "toolgate_calls_running 0",
    ] {
        assert_contains!(metrics, format!("\n{line}\n"));
    }
    assert_lacks!(metrics, "chosen-by-the-caller");
}

#[test]
fn metrics_take_a_key_or_the_operator_token() {
    let server = Site::new().serve(&["--api-key=key"]);
    assert_eq!(server.get("/metrics", &[("x-api-key", "key")]).status, 200);
    assert_eq!(server.operate("GET", "/metrics", Value::Null).status, 200);
    assert_contains!(server.get("/metrics", &[]).error(401), "invalid API key");
}

#[test]
fn each_call_is_one_structured_line_without_its_arguments() {
    let server = Site::new().serve(&["--log-level=info", "--log-format=json"]);
    let id = server.post("exec", json!({"command": "exit 3 # private"}), &[]).headers["x-call-id"]
        .clone();
    let (_, logged) = server.stop(Signal::TERM);
    let line: Value = serde_json::from_str(&logged).expect(&logged);
    assert_has!(line, {"level": "INFO", "id": id.to_str().unwrap(), "tool": "exec", "status": "done", "exit_code": 3});
    assert_lacks!(logged, "private");
}
