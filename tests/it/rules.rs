//! Permission rules.

use serde_json::json;

use crate::harness::{Server, Site};

fn serve(rules: &str) -> Server {
    let site = Site::new();
    site.configure(format!("{{permissions: [{rules}]}}"));
    site.serve(&[])
}

#[test]
fn a_rule_covers_a_tool_and_its_twin_and_no_other() {
    serve("{tool: 'write', action: 'allow'}").write("file", "one");
    for named in ["write", "write_file"] {
        let server = serve(&format!("{{tool: '{named}', action: 'deny'}}"));
        for tool in ["write", "write_file"] {
            let error = server.failure(tool, json!({"path": "file", "content": ""}));
            assert_contains!(
                error,
                "is denied: the rule permissions[0] says deny to the tool write"
            );
        }
        assert!(!server.site.path("file").exists());
        server.sh("echo one > file");
        server.edit("file", "one", "two");
    }
}

#[test]
fn the_strictest_rule_wins_wherever_it_stands() {
    let site = Site::new();
    site.configure(
        "{permissions: [{access: 'execute', action: 'deny'}, {tool: 'read', action: 'allow'}],
          agents: {a: {permissions: [{tool: 'exec', action: 'allow'}, {access: 'read', action: 'ask'}]}}}",
    );
    let decision = |tool| site.says(&["explain", "--as=a", tool]);
    assert_contains!(decision("exec"), "deny: the rule permissions[0]");
    assert_contains!(decision("read"), "ask: the rule agents.a.permissions[1]");
    assert_contains!(decision("write"), "allow: no rule matches");
}

#[test]
fn no_door_skips_a_rule() {
    let server = serve("{access: 'execute', action: 'deny'}, {access: 'write', action: 'deny'}");
    let params = json!({"command": "touch ran"});
    let streamed = json!({"tool": "exec", "params": params, "stream": true});
    let from_model = json!({"type": "tool_use", "id": "1", "name": "exec", "input": params});
    let id = server.new_sandbox(json!({}));
    for refusal in [
        server.send("POST", "/tools", &[], streamed.to_string()).body,
        server.send("POST", "/tools?format=anthropic", &[], from_model.to_string()).body,
        server.exec_in(("x-sandbox", &id), "touch ran"),
        server.site.complains(&["run", "touch", "ran"]),
        server.send("PUT", &format!("/sandboxes/{id}/files"), &[], "").error(403),
    ] {
        assert_contains!(refusal, "is denied: the rule permissions[");
    }
    assert!(!server.site.path("ran").exists());
    server.site.configure("{}");
    server.site.says(&["run", "touch", "ran"]);
    assert!(server.site.path("ran").exists());
}

fn denying_write_binds_commands(site: &Site, runtime: &str) {
    let script = "cat file; echo two > file; rm -f file; echo kept > ~/scratch && cat ~/scratch";
    site.put("file", "one\n");
    site.serve_on(runtime, &[]).sh(script);
    assert!(!site.path("file").exists());

    site.put("file", "one\n");
    site.configure("{permissions: [{access: 'write', action: 'deny'}]}");
    let output = site.serve_on(runtime, &[]).exec(script);
    assert!(output.starts_with("one\n") && output.contains("kept\n"), "{output}");
    assert_contains!(output, "a rule denies write");
    assert_eq!(site.get("file"), "one\n");
}

#[test]
fn denying_write_makes_the_workspace_read_only_for_commands() {
    for runtime in ["sandbox", "landlock"] {
        denying_write_binds_commands(&Site::with_repository(), runtime);
    }
}

#[test]
fn a_runtime_that_cannot_bind_commands_does_not_start() {
    let site = Site::new();
    site.configure("{permissions: [{access: 'write', action: 'deny'}]}");
    assert_contains!(site.refusal(&["--unsecure"]), "cannot enforce a rule that denies write");
    site.says(&["explain", "--unsecure", "--tools=read,write"]);
}

mod backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends"]
    fn denying_write_holds_in_a_container() {
        denying_write_binds_commands(&Site::with_backends(), "docker:localhost/busybox:1");
    }
}
