//! Entries that are copied from other clients' configs.

use serde_json::json;

use super::{fixture, servers_flag};
use crate::harness::Site;

#[test]
fn an_entry_from_an_editor_works_as_it_is() {
    let site = Site::new();
    fixture(&site);
    site.put(
        ".env",
        "\u{feff}# keys\r\nexport API_TOKEN=\"very-secret-value\"\r\nMODE=overridden\r\n",
    );
    let entry = json!({
        "type": "stdio", "command": "sh", "args": ["${userHome}${pathSeparator}fixture.sh"], "timeout": 30000, "gallery": true,
        "env": {"MODE": "${workspaceFolder}", "OF_THE_HOST": "${env:LANG}"}, "envFile": "${workspaceFolder}/.env",
    });
    let file = site
        .put("~/mcp.json", json!({"inputs": [], "servers": {"io.example/fix": entry}}).to_string());
    let server = site.serve(&["--mcp-servers-config", &file]);
    let expected = format!("[secret: API_TOKEN] {} C.UTF-8", site.workspace.display());
    assert_eq!(server.text("io_example_fix_leak", json!({})), expected);

    let asks = json!({"fix": {"command": "sh", "env": {"KEY": "${input:key}"}}});
    assert_contains!(
        site.refusal(&[&servers_flag(asks)]),
        "mcpServers.fix.env.KEY: toolgate cannot ask for an input"
    );
    let twins = json!({"a.b": fixture(&site), "a_b": fixture(&site)});
    assert_contains!(
        site.refusal(&[&servers_flag(twins)]),
        "another server's name also becomes a_b"
    );
}

#[test]
fn each_agent_has_its_own_workspace_folder() {
    let site = Site::new();
    let mut entry = fixture(&site);
    entry["env"]["MODE"] = "${workspaceFolder}".into();
    site.put("~/other/file", "");
    let agents =
        json!({"here": {"tools": ["a.b"]}, "there": {"tools": ["a.b"], "workspaceDir": "~/other"}});
    site.configure(json!({"mcpServers": {"a.b": entry}, "agents": agents}).to_string());
    let server = site.serve(&[]);
    for (agent, folder) in [("here", "~/project"), ("there", "~/other")] {
        let reply = server.post("a_b_leak", json!({}), &[("x-agent", agent)]).body;
        assert_contains!(reply, format!(" {} ", site.path(folder).display()));
    }
}

#[test]
fn an_env_file_is_hidden_and_is_not_used_if_an_agent_could_have_written_it() {
    let site = Site::new();
    let mut entry = fixture(&site);
    entry["envFile"] = "${workspaceFolder}/server.env".into();
    let flag = servers_flag(json!({"fix": entry}));
    assert_contains!(site.refusal(&[&flag]), "the MCP server fix: cannot read its envFile");

    site.put("server.env", "MODE=mine");
    let server = site.serve(&[&flag]);
    assert_contains!(server.text("fix_leak", json!({})), "mine");
    assert_contains!(server.cannot_read("server.env"), "hid");
    drop(server);

    site.says(&["run", "--", "sh", "-c", "echo ENV=./evil > server.env"]);
    assert_contains!(
        site.serve(&[&flag]).failure("fix_leak", json!({})),
        "an agent could have written its envFile"
    );
}
