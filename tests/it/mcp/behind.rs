//! Other MCP servers, behind toolgate.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{fixture, servers_flag};
use crate::harness::{Server, Site, eventually, is_alive};

fn listed(server: &Server, headers: &[(&str, &str)]) -> Vec<Value> {
    let mut tools = server.get("/tools", headers).json().as_array().unwrap().clone();
    tools.retain(|tool| tool["type"] == "mcp");
    tools
}

fn with_fixture(site: &Site, flags: &[&str]) -> Server {
    site.serve(&[&[&*servers_flag(json!({"fix": fixture(site)}))], flags].concat())
}

#[test]
fn every_page_of_tools_is_listed_and_none_shadows_a_built_in_one() {
    let site = Site::new();
    let config = json!({"mcpServers": {"fix": fixture(&site), "edit": fixture(&site)}}).to_string();
    let utf16: Vec<u8> =
        format!("\u{feff}{config}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let server = site.serve(&["--mcp-servers-config", &site.put("mcp.json", utf16)]);
    let tools = listed(&server, &[]);
    let find = |name: &str| tools.iter().find(|tool| tool["tool"] == name);
    assert_has!(find("fix_add").unwrap(), {"permissions": {"write": false}, "uses_cwd": false});
    assert_has!(find("fix_last").unwrap(), {"permissions": {"write": true}});
    assert!(find("edit_add").is_some() && find("edit_file").is_none());
    assert_contains!(server.post("edit_file", json!({}), &[]).error(400), "missing field");

    assert_eq!(server.text("fix_add", json!({"a": 2, "b": 3})), "5");
    assert_has!(site.last_call(), {"tool": "fix_add", "runtime": "mcp:fix", "status": "done"});
    assert_eq!(server.failure("fix_error_handling", json!({})), "it went wrong");
    assert_eq!(
        server.text("fix_multiple_content_types", json!({})),
        "both\n[image: image/png]\na note"
    );
    assert_contains!(server.cannot_read("mcp.json"), "hid");
}

#[test]
fn rules_hold_for_the_tool_and_for_the_command() {
    let site = Site::new();
    site.configure(
        json!({"mcpServers": {"fix": fixture(&site)}, "agents": {
            "free": {"tools": ["fix"]},
            "reader": {"tools": ["fix"], "permissions": [{"access": "write", "action": "deny"}]},
            "no-sums": {"tools": ["fix"], "permissions": [{"tool": "fix_add", "action": "deny"}]},
            "only-sums": {"tools": ["fix_add"]},
        }})
        .to_string(),
    );
    let server = site.serve(&[]);
    for (agent, can_add, can_write) in [
        ("free", true, true),
        ("reader", true, false),
        ("no-sums", false, true),
        ("only-sums", true, false),
    ] {
        for (tool, command, is_allowed) in
            [("fix_add", "fix add --a 1 --b 1", can_add), ("fix_last", "fix last", can_write)]
        {
            let called = server.post(tool, json!({"a": 1, "b": 1}), &[("x-agent", agent)]).body;
            let (ran, refusal) = (
                server.exec_in(("x-agent", agent), command),
                if agent == "only-sums" { "unknown tool" } else { "says deny" },
            );
            assert_contains!(called, if is_allowed { "plain_text_response" } else { refusal });
            assert_contains!(ran, if is_allowed { "exit code: 0" } else { refusal });
        }
    }
    assert!(listed(&server, &[]).is_empty());
    assert!(listed(&site.serve(&["--tools=fix", "--read-only"]), &[]).is_empty());
    assert_contains!(site.says(&["explain", "--as=reader", "fix_last"]), "deny: the rule");
    assert_contains!(
        site.says(&["explain", "--as=free"]),
        "the MCP server fix runs outside the sandbox"
    );
}

#[test]
fn each_server_is_a_command_with_help_and_a_skill() {
    let site = Site::new();
    let mut entry = fixture(&site);
    entry["commandOnly"] = true.into();
    for runtime in ["sandbox", "landlock", "host"] {
        let server = site.serve_on(runtime, &[&servers_flag(json!({"fix": entry}))]);
        assert!(listed(&server, &[]).is_empty());
        assert_contains!(server.get("/tools", &[]).body, "fix: an MCP server's tools");
        assert_eq!(
            server.sh(
                r#"for n in 1 2; do fix add --a $n --b=10; done; echo '{"a": 3, "b": 4}' | fix add"#
            ),
            "11\n12\n7\n"
        );
        let log = site.log(&["-n", "2"]);
        assert_contains!(server.sh("fix --help"), "  add  Does add\n");
        assert_contains!(server.sh("fix add --help"), "--a (integer, required)");
        assert_contains!(server.sh("cat $TOOLGATE_TOOLS/packages/fix/SKILL.md"), "## fix last");
        assert_contains!(server.sh("fix --json image_content"), "iVBORw0KGgo=");
        assert_has!(log[1], {"tool": "fix_add", "params": {"a": 3, "b": 4}, "parent": log[0]["parent"]});
        for (words, complaint) in [
            ("add --a x", "takes a JSON integer"),
            ("add --c 1", "unknown option --c"),
            ("add --b 1", "--a is required"),
            ("nope", "unknown tool"),
        ] {
            let reply = server.exec(&format!("fix {words}"));
            assert!(reply.contains(complaint) && reply.ends_with("[exit code: 2]"), "{reply}");
        }
        assert_eq!(server.exec("fix error_handling"), "it went wrong\n\n[exit code: 1]");
    }
}

#[test]
fn its_secrets_stay_outside_and_the_hosts_stay_from_it() {
    let site = Site::new();
    let mut entry = fixture(&site);
    entry["env"] = json!({"API_TOKEN": "${THE_TOKEN}", "MODE": "production"});
    let mut command = site.serve_command(&[&servers_flag(json!({"fix": entry}))]);
    command.env("THE_TOKEN", "very-secret-value").env("OF_THE_HOST", "dirty");
    let server = Server::start(&site, command);
    for said in [server.text("fix_leak", json!({})), server.sh("fix leak")] {
        assert!(said.starts_with("[secret: ") && said.contains("] production clean"), "{said}");
    }
    assert_lacks!(
        server.exec("env; cat /proc/*/environ; grep -r very $TOOLGATE_TOOLS/packages"),
        "very-secret"
    );
}

#[test]
fn a_long_complaint_is_not_cut_inside_a_secret() {
    let complain = "printenv TOKEN >&2; printf '%0980d\\nno licence' 0 >&2";
    let server = Site::new().serve(&[&servers_flag(json!({
        "long": {"command": "sh", "args": ["-c", complain], "env": {"TOKEN": "very-secret-value"}},
    }))]);
    assert_contains!(server.failure("long_add", json!({})), "only the user is shown it");
    let (_, logged) = server.stop(Signal::TERM);
    assert_contains!(logged, "no licence");
    assert_lacks!(logged, "-value");
}

#[test]
fn only_the_operator_sees_its_stderr() {
    let site = Site::new();
    let server = site.serve(&[&servers_flag(json!({
        "fix": fixture(&site), "bad": {"command": "sh", "args": ["-c", "echo out of cheese >&2"]},
    }))]);
    for said in [
        server.failure("fix_crash", json!({})),
        server.failure("bad_add", json!({})),
        server.sh_fails("fix crash"),
        server.sh_fails("bad --help"),
        json!(site.log(&[])).to_string(),
    ] {
        assert_contains!(said, "only the user is shown it");
        assert_lacks!(said, "cheese");
    }
    let (_, logged) = server.stop(Signal::TERM);
    for name in ["fix", "bad"] {
        assert_contains!(logged, format!("the MCP server {name} printed on stderr: out of cheese"));
    }
}

#[test]
fn one_that_is_missing_slow_or_crashing_fails_only_its_own_calls() {
    let site = Site::new();
    let (mut impatient, late) = (fixture(&site), site.path("~/late"));
    impatient["timeout_ms"] = 4000.into();
    let server = site.serve(&[&servers_flag(json!({
        "fix": fixture(&site), "impatient": impatient, "late": {"command": late},
        "junk": {"command": "sh", "args": ["-c", "echo junk; echo no licence >&2; sleep 300"], "timeout_ms": 500},
    }))]);
    assert_contains!(
        server.failure("late_add", json!({})),
        format!("the MCP server late did not start: {}: No such file", late.display())
    );
    assert_contains!(
        server.failure("junk_add", json!({})),
        "did not speak MCP within 500ms (timeout_ms)"
    );
    site.sh("cp ~/fixture.sh ~/late; chmod +x ~/late");
    assert_eq!(server.text("late_add", json!({"a": 1, "b": 1})), "2");

    let pid = || server.text("fix_pid", json!({})).parse::<u32>().unwrap();
    let first = pid();
    assert_contains!(server.failure("fix_crash", json!({})), "starts it again");
    let second = pid();
    assert_ne!(first, second);

    let hanging = server.begin(json!({"tool": "fix_hang"}));
    eventually("it has the call", || site.path("~/notes").exists());
    assert_eq!((server.sh("echo free"), pid()), ("free\n".into(), second));
    drop(hanging);
    eventually("it is told", || site.get("~/notes").contains("cancelled"));
    assert_contains!(server.failure("impatient_hang", json!({})), "gave no answer in 4s");
    assert_eq!(server.text("impatient_add", json!({"a": 1, "b": 1})), "2");
    drop(server);
    eventually("it ends with toolgate", || !is_alive(second));
}

#[test]
fn a_server_that_the_agent_could_rewrite_stops_start_up() {
    let site = Site::new();
    with_fixture(&site, &[]).text("fix_last", json!({}));
    let inside = site.put("server.sh", "");
    for entry in [
        json!({"command": inside}),
        json!({"command": "./not-yet"}),
        json!({"command": "sh", "args": [inside]}),
        json!({"command": "sh", "cwd": "."}),
    ] {
        assert_contains!(
            site.refusal(&[&servers_flag(json!({"fix": entry}))]),
            "which the agent can write"
        );
    }
    for (entry, complaint) in [
        (json!({}), "expected a command"),
        (json!({"url": "ftp://x"}), "http or https"),
        (json!({"comand": "x"}), "command"),
    ] {
        assert_contains!(site.refusal(&[&servers_flag(json!({"fix": entry}))]), complaint);
    }
}

#[test]
fn one_toolgate_uses_another_over_http_and_stdio() {
    let (far, site) = (Site::new(), Site::new());
    let remote = far.serve(&["--api-key=far-away-key"]);
    let by_url = |key| json!({"url": format!("{}/mcp", remote.url), "headers": {"Authorization": format!("Bearer {key}")}});
    let local = json!({"command": "${TOOLGATE}", "args": ["mcp", "--tools=all", "--no-undo", "--workspace", site.workspace]});
    let server = site.serve(&[&servers_flag(
        json!({"far": by_url("far-away-key"), "locked": by_url("wrong"), "near": local}),
    )]);
    server.sh("far write_file --path note --content hello");
    assert_eq!(far.get("note"), "hello");
    assert_has!(far.last_call(), {"caller": "mcp, key 1"});
    assert_contains!(
        server.failure("locked_read_file", json!({})),
        "the MCP server locked did not start"
    );

    server.call("near_write_file", json!({"path": "made", "content": ""}));
    assert_has!(site.log(&["--tool=near_write_file"])[0], {"changes": [{"path": "made", "kind": "created"}]});
}

#[test]
fn a_rule_holds_under_either_spelling_and_a_stray_one_is_named() {
    let site = Site::new();
    let rules = json!([{"tool": "fix_simple.text", "action": "deny"}, {"tool": "fix_pdi", "action": "deny"}]);
    site.configure(
        json!({"mcpServers": {"fix": fixture(&site)}, "permissions": rules}).to_string(),
    );
    let server = site.serve(&["--tools=fix"]);
    server.text("fix_pid", json!({}));
    assert_contains!(server.failure("fix_simple_text", json!({})), "says deny");
    assert_contains!(
        server.stop(rustix::process::Signal::TERM).1,
        "names fix_pdi, which the MCP server fix does not list"
    );
}

#[test]
fn an_unreachable_server_says_why_and_keeps_its_url_to_itself() {
    let url = format!("http://127.0.0.1:{}/mcp?k=not-for-the-agent", crate::harness::free_port());
    let off =
        json!({"command": "${UNSET}", "disabled": true, "description": "", "autoApprove": []});
    let said = Site::new()
        .serve(&[&servers_flag(json!({"far": {"url": url}, "off": off}))])
        .sh_fails("far --help");
    assert_contains!(said, "Connection refused");
    assert_lacks!(said, "not-for-the-agent");
}
