use serde_json::{Value, json};

use super::{FILE, database};
use crate::harness::{Server, Site, eventually};

fn show(site: &Site, call: &Value) -> Value {
    serde_json::from_str(&site.says(&["show", "--json", call["id"].as_str().unwrap()])).unwrap()
}

#[test]
fn a_call_is_recorded_with_who_asked_who_decided_and_the_outcome() {
    let site = Site::new();
    site.configure("{agents: {a: {apiKeys: ['key-1', 'key-2'], permissions: [{tool: 'exec', action: 'allow'}]}}}");
    site.put("src/file", "");
    let headers = [("x-api-key", "key-2"), ("x-tool-cwd", "src")];
    let reply = site.serve(&[]).post("exec", json!({"command": "ls; exit 3"}), &headers);
    let call = site.last_call();
    assert_has!(call, {
        "id": reply.headers["x-call-id"].to_str().unwrap(), "agent": "a", "caller": "http, key 2",
        "tool": "exec", "params": {"command": "ls; exit 3"}, "runtime": "sandbox",
        "cwd": site.path("src"), "parent": null, "decision": "allow",
        "decided_by": "rule agents.a.permissions[0]", "status": "done", "exit_code": 3,
    });
    assert!(call["duration_ms"].is_f64());
    assert_eq!(show(&site, &call)["output"], "file\n\n[exit code: 3]");
}

#[test]
fn refusals_and_failures_are_recorded_too() {
    let server = Site::new().serve(&["--read-only"]);
    server.cannot_write("file");
    server.cannot_read("file");
    server.post("nope", json!({"a": 1}), &[]);
    server.post("read", json!({"path": 1}), &[]);
    server.post("read", json!({"path": "a"}), &[("x-tool-runtime", "ssh:elsewhere")]);
    server.send("POST", "/tools", &[], "{");
    let expected = [
        ("denied", "read-only"),
        ("failed", "file"),
        ("refused", "unknown tool"),
        ("refused", "invalid arguments"),
        ("refused", "not allowed"),
        ("refused", "not valid JSON"),
    ];
    let log = server.site.log(&[]);
    assert_eq!(log.len(), expected.len());
    for (call, (status, error)) in log.iter().zip(expected) {
        assert_has!(call, {"status": status, "decision": if status == "failed" { "allow" } else { "deny" }});
        assert_contains!(call["error"].as_str().unwrap(), error);
    }
    assert_has!(log[0], {"decided_by": "--read-only"});
}

#[test]
fn a_call_is_there_while_it_runs_and_says_if_its_caller_left() {
    let server = Site::new().serve(&[]);
    let params = json!({"command": "echo up; sleep 600"});
    let mut call = server.begin(json!({"tool": "exec", "params": params, "stream": true}));
    Server::read_until(&mut call, "up");
    assert_has!(server.site.last_call(), {"status": "running", "duration_ms": null});
    drop(call);
    eventually("it is cancelled", || server.site.last_call()["status"] == "cancelled");
}

#[test]
fn a_long_read_is_there_while_it_runs() {
    let server = Site::new().serve(&["--no-undo"]);
    server.site.put("long", format!("{}\n", "a".repeat(400)).repeat(50_000));
    let params = json!({"path": "long", "pattern": r"(a+)\1b"});
    let call = server.begin(json!({"tool": "grep_search", "params": params}));
    let statuses =
        || Vec::from_iter(server.site.log(&[]).iter().map(|call| call["status"].clone()));
    eventually("it is running", || statuses() == ["running"]);
    drop(call);
    eventually("it is cancelled", || statuses() == ["cancelled"]);
}

#[test]
fn calls_on_sandboxes_are_recorded() {
    let server = Site::new().serve(&[]);
    let id = server.new_sandbox(json!({"env": {"TOKEN": "unannounced"}}));
    let files = format!("/sandboxes/{id}/files");
    server.send("PUT", &files, &[], server.get(&files, &[]).bytes);
    server.send("DELETE", &format!("/sandboxes/{id}"), &[], "");
    let log = server.site.log(&[]);
    for (call, tool) in
        log.iter().zip(["create_sandbox", "get_files", "put_files", "delete_sandbox"])
    {
        assert_has!(call, {"tool": tool, "status": "done"});
        assert_lacks!(call.to_string(), "unannounced");
    }
    assert_has!(log[3], {"runtime": format!("sandbox ({id})")});
}

#[test]
fn large_values_are_clipped() {
    let server = Site::new().serve(&[]);
    server.write("file", &format!("head{}tail", "€".repeat(1 << 20)));
    let call = server.site.last_call();
    let content = call["params"]["content"].as_str().unwrap();
    assert!(content.starts_with("head") && content.ends_with("tail") && content.len() < 17_000);
    assert_contains!(content, "bytes clipped");
}

#[test]
fn configured_secrets_are_never_stored() {
    let site = Site::new();
    site.configure(
        "{sandbox: {extraEnv: {A: 'Bearer ${FROM_CONFIG}'}}, agents: {a: {apiKeys: ['secret-1']}}}",
    );
    let mut command =
        site.serve_command(&["--api-key=secret-2", "--operator-token=secret-3", "--env=B"]);
    command.env("FROM_CONFIG", "secret-4").env("B", "secret-5");
    let server = Server::start(&site, command);
    let all = "secret-1 secret-2 secret-3 secret-4 secret-5";
    let headers = [("x-api-key", "secret-2"), ("x-conversation", all)];
    let streamed =
        json!({"tool": "exec", "params": {"command": "echo plain ${A#* } $B"}, "stream": true});
    assert_contains!(
        server.send("POST", "/tools", &headers, streamed.to_string()).body,
        "secret-4 secret-5"
    );
    assert_contains!(
        show(&site, &site.last_call())["output"].to_string(),
        "plain [secret: FROM_CONFIG] [secret: B]"
    );
    server.post("read", json!({"path": all}), &[headers[0], ("x-tool-cwd", all)]);
    server.post(all, json!({all: [all]}), &headers);

    assert_eq!(site.log(&[]).len(), 3);
    let stored = site.sh(&format!("cat {FILE}* | tr -cd '[:print:]'"));
    assert_contains!(stored, "echo plain");
    assert_lacks!(stored, "secret-");
}

#[test]
fn no_client_can_read_the_log() {
    let site = Site::new();
    let (file, home) = (site.path(FILE), site.home.to_str().unwrap().to_owned());
    let file = file.to_str().unwrap();
    assert_contains!(site.serve(&["--unsecure"]).sh(&format!("head -c 6 {file}")), "SQLite");

    let server = site.serve(&["--workspace", &home]);
    assert_contains!(server.cannot_read(file), "hid");
    assert_contains!(server.sh_fails(&format!("cat {file}")), "Permission denied");
    assert_contains!(server.get("/api/calls", &[]).error(401), "operator token");
    for route in ["/api/log", "/log"] {
        assert_contains!(server.get(route, &[]).error(404), "no such route");
    }
}

#[test]
fn calls_are_kept_for_as_long_as_their_workspace_was_told() {
    let site = Site::new();
    let places = [("default", ""), ("short", "retentionDays: 10"), ("always", "retentionDays: 0")];
    for (name, setting) in places {
        site.put(&format!("{name}/file"), "");
        site.configure(format!("{{journal: {{{setting}}}}}"));
        for age in ["5", "50", "500"] {
            site.at(name).says(&["run", "echo", age]);
        }
    }
    let age = "UPDATE calls SET time_us = time_us - 86400000000 * (params ->> '$.argv[1]')";
    database(&site).execute(age, []).unwrap();

    site.configure("{}");
    let _server = site.at("always").serve(&[]);
    eventually("old calls are gone", || {
        places.map(|(name, _)| site.at(name).log(&[]).len()) == [2, 1, 3]
    });
}
