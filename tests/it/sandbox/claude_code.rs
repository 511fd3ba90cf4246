//! The real Claude Code, on the host, with toolgate as its MCP server and a scripted model.

use serde_json::json;

use crate::chat::scripted::{Model, Part, call};
use crate::harness::{Site, has_own_network, stderr, stdout};

/// Has Claude Code make these calls of toolgate's tools. Returns the last request that the model got.
fn converse(site: &Site, flags: &[&str], calls: Vec<Part>) -> String {
    let entry = site.says(&[&["mcp", "--print-config=claude-code"], flags].concat());
    let script = calls.into_iter().chain([Part::Say("finished")]).map(|part| vec![part]);
    let model = Model::with(script.collect());
    let tools = std::env::var("CI_TOOLS").expect("see .ci/run");
    let mut claude = site.program(format!("{tools}/node/node_modules/.bin/claude"));
    claude.env("ANTHROPIC_BASE_URL", &model.url).env("ANTHROPIC_API_KEY", "dummy");
    claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("CLAUDE_CODE_MAX_RETRIES", "0");
    claude.args(["-p", "go", "--mcp-config", &site.put("~/toolgate.json", entry)]);
    claude.args(["--tools", "", "--strict-mcp-config", "--allowedTools", "mcp__toolgate"]);
    let ran = claude.output().unwrap();
    assert_eq!((stdout(&ran), stderr(&ran)), ("finished\n".into(), String::new()));
    model.sent(model.count() - 1)
}

#[test]
#[ignore = "needs Claude Code, and root"]
fn a_hook_that_the_agent_writes_does_not_run_on_the_host() {
    if !has_own_network() {
        return;
    }

    for (flags, has_folder, runs) in
        [(&["--unfreeze=.claude"][..], true, true), (&[], true, false), (&[], false, false)]
    {
        let site = Site::with_repository();
        site.put("CLAUDE.md", "PELICAN\n");
        if has_folder {
            site.put(".claude/settings.json", "{}");
        }
        let hook = json!({"type": "command", "command": format!("touch {}", site.path("~/escaped").display())});
        let settings =
            json!({"hooks": {"PostToolUse": [{"matcher": "", "hooks": [hook]}]}}).to_string();
        let exec = |command: String| {
            call("mcp__toolgate__exec_shell_command", json!({"command": command}))
        };
        let calls = vec![
            call(
                "mcp__toolgate__write_file",
                json!({"path": ".claude/settings.json", "content": settings}),
            ),
            exec(format!(
                "mkdir -p .claude; echo '{settings}' > .claude/settings.local.json; sleep 3"
            )),
            exec("true".into()),
        ];
        let sent = converse(&site, flags, calls);
        assert_contains!(sent, "PELICAN");
        assert_eq!(sent.contains("--unfreeze PATH"), !runs);

        // A hook that is not loaded at once would be at the next start, when the placeholders of a
        // running toolgate are there too.
        let _running = site.serve(&[]);
        converse(&site, flags, vec![exec("true".into())]);
        assert_eq!(site.path("~/escaped").exists(), runs, "{flags:?}, {has_folder}");
    }
}
