use std::time::Duration;

use serde_json::json;

use super::{bounds, serve, try_serve};
use crate::harness::{Site, eventually};
use crate::plugins::with_probe;

#[track_caller]
fn refusal(site: &Site, flags: &[&str]) -> String {
    try_serve(site, flags).err().expect("start-up should fail")
}

bounds! {
    config_size: "A config, a manifest or a list of MCP servers", "1 MiB", "start-up fails", |site| {
        site.configure("{}".to_owned() + &" ".repeat((1 << 20) - 2));
        serve(site, &[]);
        site.configure("{}".to_owned() + &" ".repeat(1 << 20));
        assert_contains!(refusal(site, &[]), "larger than 1 MiB");
    };
    config_depth: "Levels in those", "32", "start-up fails", |site| {
        let site = with_probe(site.clone(), "");
        let nested = |depth: usize| format!("{{plugins: {{probe: {{config: {{a: {}{}}}}}}}}}", "[".repeat(depth), "]".repeat(depth));
        site.configure(nested(28));
        serve(&site, &[]);
        site.configure(nested(400_000));
        assert_contains!(refusal(&site, &[]), "deeper than 32 levels");
    };
    name: "An agent's name", "64 characters", "start-up fails", |site| {
        site.configure(json!({"agents": {"a".repeat(64): {}}}).to_string());
        serve(site, &[]);
        site.configure(json!({"agents": {"a".repeat(65): {}}}).to_string());
        assert_contains!(refusal(site, &[]), "invalid name");
    };
    secret: "A secret", "4 bytes to 16 KiB", "start-up fails", |site| {
        let configure = |size| site.configure(json!({"network": {"secrets": {"A": {"value": "x".repeat(size), "hosts": ["a.localhost"]}}}}).to_string());
        configure(16 << 10);
        serve(site, &[]);
        for size in [3, (16 << 10) + 1] {
            configure(size);
            assert_contains!(refusal(site, &[]), "4 to 16384 bytes");
        }
    };
    pages: "A plugin's Markdown files", "4 MiB", "start-up fails", |site| {
        let site = with_probe(site.clone(), "");
        site.put("~/.config/toolgate/plugins/probe/SKILL.md", "x".repeat(4 << 20));
        serve(&site, &["--tools=probe"]);
        site.put("~/.config/toolgate/plugins/probe/MORE.md", "x");
        assert_contains!(refusal(&site, &["--tools=probe"]), "MiB");
    };
    mcp_input: "JSON on stdin, for an MCP server's command", "32 MiB", "exit code 2", |site| {
        site.configure(json!({"mcpServers": {"fix": crate::mcp::fixture(site)}}).to_string());
        let server = serve(site, &["--tools=fix"]);
        let add = |size: usize| server.exec(&format!(r#"{{ echo '{{"a": 1, "b": 2}}'; yes '' | head -c {size}; }} | fix add"#));
        assert_eq!(add(31 << 20), "3\n\n[exit code: 0]");
        assert_contains!(add(33 << 20), "[exit code: 2]");
        let zeros = r#"{ echo '{"a": ['; yes 0, | head -9000000; echo '0]}'; } | fix add"#;
        assert_contains!(server.exec(zeros), "memory budget of 256 MiB is used up");
    };
    mcp_pages: "Pages in an MCP server's list of tools", "200", "it does not start", |site| {
        let listed = |pages: &str| {
            let script = site.put("~/pages.sh", include_str!("pages.sh"));
            site.configure(json!({"mcpServers": {"long": {"command": "sh", "args": [script, pages]}}}).to_string());
            serve(site, &["--tools=long"]).post("long_t200", json!({}), &[]).body
        };
        assert_contains!(listed("200"), "called");
        assert_contains!(listed("201"), "200 pages");
    };
    plugin_calls: "Plugin calls at once, in one runtime", "256", "they wait", |site| {
        let site = with_probe(site.clone(), "");
        let (server, running) = (serve(&site, &["--tools=probe", "--no-undo"]), site.put("~/running", ""));
        let count = || site.get("~/running").lines().count();
        let command = format!("for n in $(seq 257); do probe 'echo $$ >>{running}; exec sleep 600' & done; wait");
        let _calling = server.begin(json!({"tool": "exec", "params": {"command": command}}));
        eventually("all but one run", || count() >= 256);
        std::thread::sleep(Duration::from_millis(500));
        assert_eq!(count(), 256);
        site.sh(&format!("kill $(head -1 {running})"));
        eventually("the last one runs", || count() == 257);
    };
    plugin_memory: "Arguments and input of all plugin calls at once", "128 MiB, with 64 bytes more for an argument and 256 for a JSON value. They count twice against the memory budget", "the call is refused", |site| {
        let site = with_probe(site.clone(), "");
        let (server, running) = (serve(&site, &["--tools=probe", "--no-undo"]), site.put("~/running", ""));
        // A little over 12 MiB each.
        let call = format!("probe 'echo >>{running}; exec sleep 600' $(yes a | head -200000)");
        let _calling = server.begin(json!({"tool": "exec", "params": {"command": format!("for n in $(seq 10); do {call} & done; wait")}}));
        eventually("ten run", || site.get("~/running").lines().count() == 10);
        assert_contains!(server.sh_fails(&call), "memory budget of 256 MiB is used up");
        server.sh("probe true");
    };
    plugin_arguments: "A plugin call's arguments", "2 MiB", "exit code 126", |site| {
        let server = serve(&with_probe(site.clone(), ""), &["--tools=probe"]);
        // With the usual stack, the kernel has the same limit.
        let call = |words| server.exec(&format!("ulimit -s 32768; probe 'echo $#' $(yes $(printf %065536d 0) | head -{words})"));
        assert_eq!(call(30), "29\n\n[exit code: 0]");
        assert_eq!(call(32), "toolgate: cannot call probe: its arguments are larger than 2 MiB\n\n[exit code: 126]");
    };
}
