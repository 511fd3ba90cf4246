use serde_json::json;

use super::{bounds, serve, try_serve};
use crate::harness::Site;
use crate::plugins::with_probe;

#[track_caller]
fn refusal(site: &Site, flags: &[&str]) -> String {
    try_serve(site, flags).err().expect("start-up should fail")
}

fn left_out(site: &Site) -> String {
    site.last_call()["changes"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|change| change["left_out"].as_str())
        .collect()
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
    };
    logged_text: "A string in the log; all of a call's arguments there", "16 KiB; about 64 KiB", "the middle is left out", |site| {
        let server = serve(site, &[]);
        let logged = |size: usize| {
            server.write("f", &"x".repeat(size));
            site.last_call()["params"]["content"].as_str().unwrap().len()
        };
        assert_eq!(logged(16 << 10), 16 << 10);
        assert!(logged(1 << 20) < 17 << 10);
        server.post("edit_file", json!({"path": "f", "edits": vec![json!({"old_text": "y".repeat(9999), "new_text": ""}); 999]}), &[]);
        assert!(site.last_call()["params"].to_string().len() < 80 << 10);
    };
    copied_file: "A file that undo keeps a copy of", "256 MiB, or `undo.maxFileSize`", "listed as left out", |site| {
        let server = serve(site, &[]);
        server.sh("truncate -s 1M fits");
        assert_eq!(left_out(site), "");
        server.sh("truncate -s 257M long");
        assert_eq!(left_out(site), "too large");
    };
    copied_workspace: "A workspace's copy", "2 GiB, or a quarter of `undo.maxStoreSize`", "listed as left out", |site| {
        site.configure("{undo: {maxStoreSize: '32m'}}");
        let server = serve(site, &[]);
        server.sh("truncate -s 7M fits");
        assert_eq!(left_out(site), "");
        server.sh("truncate -s 2M more");
        assert_eq!(left_out(site), "past the workspace's limit");
    };
    copied_path: "A tracked folder's path", "3,000 bytes", "listed as left out", |site| {
        let (server, path) = (serve(site, &[]), |depth| format!("{}/", "d".repeat(99)).repeat(depth));
        server.sh(&format!("mkdir -p {}", path(30)));
        assert_eq!(left_out(site), "");
        server.sh(&format!("mkdir -p {}", path(31)));
        assert_eq!(left_out(site), "too deep");
    };
    merged_file: "A file in which undo keeps later edits", "4 MiB", "a conflict", |site| {
        let server = serve(site, &[]);
        let undo = |size: usize| {
            site.put("f", format!("first\n{}last\n", format!("{}\n", "x".repeat(1023)).repeat(size >> 10)));
            server.edit("f", "first", "FIRST");
            site.sh("echo later >> f");
            server.operate("POST", "/api/undo", json!({}))
        };
        assert_eq!(undo(3 << 20).status, 200);
        assert_contains!(undo(4 << 20).error(409), "too large to merge");
    };
}
