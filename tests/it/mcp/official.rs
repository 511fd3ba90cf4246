//! Against the protocol's own SDKs, conformance suite and filesystem server.

use serde_json::json;

use super::{fixture, servers_flag, tools};
use crate::harness::{Site, source_root};

/// The suite's other scenarios need subscriptions to resources, completion, logging, sampling, or a tool's own
/// elicitation.
const SCENARIOS: [&str; 23] = [
    "resources-list",
    "resources-read-text",
    "resources-read-binary",
    "resources-templates-read",
    "prompts-list",
    "prompts-get-simple",
    "prompts-get-with-args",
    "prompts-get-embedded-resource",
    "prompts-get-with-image",
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
    "json-schema-2020-12",
    "server-sse-polling",
];

#[test]
#[ignore = "needs the official SDKs"]
fn both_sdks_list_and_call_over_both_transports() {
    let site = Site::new();
    let (server, tools) = (site.serve(&[]), tools());
    let clients = source_root().join("tests/it/mcp").display().to_string();
    site.sh(&format!("cp {clients}/client.mjs ~; ln -s {tools}/node/node_modules ~"));
    for client in
        [format!("{tools}/python/bin/python {clients}/client.py"), "node ~/client.mjs".into()]
    {
        for target in [format!("{}/mcp", server.url), "$TOOLGATE".into()] {
            for (mode, version) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
                assert_eq!(
                    site.sh(&format!("{client} {mode} {target}")),
                    format!("{version} read_file\n42\n\n[exit code: 0]\n"),
                    "{client} {target}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the official conformance suite"]
fn every_conformance_scenario_for_tools_resources_and_prompts_passes() {
    let site = Site::new();
    let mut with_all_resources = fixture(&site);
    with_all_resources["env"]["TEMPLATE"] = "{name}".into();
    let (server, tools) = (
        site.serve(&[&servers_flag(json!({"test": with_all_resources, "json": fixture(&site)}))]),
        tools(),
    );
    let suite = format!(
        "NODE_COMPILE_CACHE=~/compiled {tools}/node22/bin/node {tools}/node/node_modules/.bin/conformance"
    );
    for scenario in SCENARIOS {
        assert_contains!(
            site.sh(&format!("{suite} server --url {}/mcp --scenario {scenario}", server.url)),
            ", 0 failed"
        );
    }
}

mod backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends and the official filesystem server"]
    fn the_filesystem_server_is_a_tool_and_a_command_in_docker() {
        let site = Site::with_backends();
        let (note, command) = (
            site.put("~/shared/note", "hello"),
            format!("{}/node/node_modules/.bin/mcp-server-filesystem", tools()),
        );
        let entry = json!({"command": command, "args": [site.path("~/shared")], "env": {"FS_TOKEN": "very-secret-value"}});
        let server =
            site.serve_on("docker:localhost/busybox:1", &[&servers_flag(json!({"files": entry}))]);
        assert_eq!(server.text("files_read_text_file", json!({"path": note})), "hello");
        server.sh(&format!(
            r#"files edit_file --path {note} --edits '[{{"oldText": "hello", "newText": "bye"}}]'"#
        ));
        assert_eq!(server.sh(&format!("files read_text_file --path {note} --head 1")), "bye\n");
        assert_contains!(
            server.sh("cat /tools/packages/files/SKILL.md"),
            "## files list_directory"
        );
        assert_contains!(server.sh_fails(&format!("cat {note}")), "No such file");
        assert_lacks!(
            server.exec("env; cat /proc/*/environ; grep -rs very-sec /tools/packages /sandbox"),
            "very-secret"
        );
    }
}
