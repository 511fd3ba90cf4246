//! A stdio server in a sandbox of its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{fixture, servers_flag, tools};
use crate::harness::{Server, Site, Website, descendants, eventually, is_alive};

fn flag(site: &Site, sandbox: Value) -> String {
    let mut entry = fixture(site);
    entry["sandbox"] = sandbox;
    servers_flag(json!({"fix": entry}))
}

/// What a script prints when the server runs it.
fn run(server: &Server, script: &str) -> String {
    server.text("fix_run", json!({"script": BASE64_STANDARD.encode(script)}))
}

#[test]
fn one_key_takes_away_the_users_files_the_workspace_and_the_network() {
    let (site, website) = (Site::new(), Website::plain());
    let (key, note) = (site.put("~/.ssh/key", "private"), site.put("note", "of the project"));
    let probes = [
        (format!("cat {key}"), "private", "No such file"),
        (format!("cat {note}"), "of the project", "No such file"),
        (format!("curl -sS http://127.0.0.1:{}/", website.port), "hello", "connect"),
    ];
    let [open, closed] =
        [false, true].map(|is_on| site.serve(&[&flag(&site, is_on.into()), "--hide=secrets/**"]));
    for (script, allowed, refusal) in probes {
        assert_contains!(run(&open, &script), allowed);
        assert_contains!(run(&closed, &script), refusal);
    }
    assert_contains!(closed.banner, "tools), in a sandbox of its own");
    assert_contains!(open.banner, "tools), outside the sandbox");
    assert_has!(site.log(&["--tool=fix:start"])[0], {"runtime": "mcp:fix", "status": "done"});

    let processes = descendants(closed.pid());
    drop(closed);
    eventually("it ends with toolgate", || !processes.iter().any(|pid| is_alive(*pid)));
}

#[test]
fn it_has_only_the_mounts_hosts_and_placeholders_that_it_is_granted() {
    let (site, api, other) = (Site::new(), Website::plain(), Website::plain());
    site.sh("mkdir ~/read ~/write; echo shown > ~/read/file");
    let grants = json!({
        "mounts": ["~/read", "~/write:/out:rw"],
        "secrets": {"API_TOKEN": {"value": "very-secret-value", "hosts": [format!("localhost:{}", api.port)]}},
    });
    let server = site.serve(&[&flag(&site, grants)]);
    let read = site.path("~/read").display().to_string();
    assert_contains!(run(&server, &format!("cat {read}/file; echo made > /out/file")), "shown");
    assert_eq!(site.get("~/write/file"), "made\n");
    assert_contains!(run(&server, &format!("touch {read}/file")), "Read-only file system");

    let fetch =
        |port| format!("curl -sS -H \"Authorization: $API_TOKEN\" http://localhost:{port}/");
    assert_contains!(run(&server, &fetch(api.port)), "hello");
    assert_contains!(api.requests(), "very-secret-value");
    let start = site.log(&["--tool=fix:start"]).remove(0);
    assert_has!(site.log(&["--tool=connect"])[0], {"parent": start["id"]});
    assert_eq!(
        run(&server, "cat /proc/*/environ | grep -c very-secr").trim().rsplit(' ').next(),
        Some("0")
    );
    assert_contains!(
        run(&server, "curl -sS http://other.example/"),
        "toolgate: blocked other.example:80: its own sandbox may not reach it. The user can add other.example to `allow`"
    );
    assert_lacks!(run(&server, &fetch(other.port)), "hello");
    assert_lacks!(server.exec(&fetch(api.port)), "hello");
}

#[test]
fn a_granted_workspace_keeps_the_agents_masks_and_its_changes_are_tracked() {
    let site = Site::with_repository();
    site.put(".env", "KEY=hidden");
    let at = site.workspace.display();
    let reader = site.serve(&[&flag(&site, json!({"workspace": "read"}))]);
    assert_contains!(run(&reader, &format!("cat {at}/tracked.txt")), "one");
    assert_contains!(run(&reader, &format!("touch {at}/new")), "Read-only file system");
    assert_contains!(run(&reader, "touch ~/kept && pwd"), "/sandbox/home");
    drop(reader);

    let writer = site.serve(&[&flag(&site, json!({"workspace": "write"}))]);
    assert_contains!(run(&writer, &format!("ls ~; touch {at}/new")), "kept");
    assert_has!(site.last_call(), {"tool": "fix_run", "changes": [{"path": "new", "kind": "created"}]});
    assert_eq!(run(&writer, &format!("cat {at}/.env {at}/tracked.txt")), "one ");
    assert_contains!(
        run(&writer, &format!("touch {at}/.git/hooks/pre-commit")),
        "Read-only file system"
    );
    assert_eq!(writer.sh("ls ~"), "");
    drop(writer);

    site.says(&["run", &flag(&site, json!({"workspace": "write"})), "--", "fix", "pid"]);
    assert_eq!(site.sh("ls -A"), ".env\n.git\nnew\ntracked.txt\n");
}

#[test]
fn a_crash_fails_the_call_with_its_cause_and_the_next_call_has_a_new_sandbox() {
    let site = Site::new();
    let server = site.serve(&[&flag(&site, true.into())]);
    assert_contains!(run(&server, "touch /tmp/mark; ls /tmp"), "mark");
    let crash = server.failure("fix_crash", json!({}));
    assert_contains!(crash, "(it exited with code 1). The next call starts it again");
    assert_lacks!(crash, "cheese");
    assert_lacks!(run(&server, "ls /tmp"), "mark");
    assert_contains!(server.stop(rustix::process::Signal::TERM).1, "out of cheese");
}

#[test]
fn explain_says_which_servers_are_sandboxed() {
    let site = Site::new();
    let mut boxed = fixture(&site);
    boxed["sandbox"] = json!({"workspace": "read", "allow": ["api.example.com"]});
    let flag = servers_flag(json!({"boxed": boxed, "open": fixture(&site)}));
    let text = site.says(&["explain", &flag]);
    assert_contains!(
        text,
        "mcp       boxed, in a sandbox of its own\n  mcp       open, outside the sandbox"
    );
    assert_contains!(text, "(files: the workspace (read-only); hosts: api.example.com)");
    let call: Value =
        serde_json::from_str(&site.says(&["explain", "--json", &flag, "boxed_last"])).unwrap();
    assert_has!(call, {"network": ["api.example.com"], "write": ["its own home and temporary folders"]});
    assert_eq!(
        (&call["read"][0], &call["mcp_servers"][0]["sandboxed"]),
        (&json!(site.workspace), &json!(true))
    );
}

#[test]
fn a_grant_that_would_not_hold_stops_start_up() {
    let site = Site::new();
    for (grants, complaint) in [
        (json!({"mounts": ["${workspaceFolder}:rw"]}), "overlaps the workspace"),
        (json!({"mounts": ["~"]}), "overlaps the workspace"),
        (
            json!({"workspace": "read", "mounts": ["${workspaceFolder}:/data:rw"]}),
            "overlaps the workspace",
        ),
        (json!({"mounts": ["a:b"]}), "sandbox.mounts[0]: expected PATH[:DEST][:rw]"),
        (json!({"workspace": true}), "sandbox.workspace"),
        (json!({"alow": []}), "did you mean \"allow\""),
        (json!("yes"), "expected true, false or an object"),
        (
            json!({"secrets": {"K": {"value": "fixture.sh", "hosts": ["a.example"]}}}),
            "would carry the secret K into its sandbox",
        ),
    ] {
        assert_contains!(site.refusal(&[&flag(&site, grants)]), complaint);
    }
    let remote = json!({"far": {"url": "https://example.com/mcp", "sandbox": true}});
    assert_contains!(site.refusal(&[&servers_flag(remote)]), "expected a command");
}

#[test]
#[ignore = "needs npm, and the official filesystem server"]
fn npx_downloads_a_server_into_its_sandbox_and_an_installed_one_runs_too() {
    let site = Site::new();
    let (registry, shared) = (site.path("~/registry"), site.put("~/shared/note", "hello"));
    site.put(
        "~/package/package.json",
        r#"{"name": "fix", "version": "1.0.0", "bin": "fixture.sh"}"#,
    );
    site.put("~/package/fixture.sh", include_str!("fixture.sh"));
    site.sh(
        "mkdir ~/registry; chmod +x ~/package/fixture.sh; tar -czf ~/registry/fix.tgz -C ~ package",
    );
    let mirror = Website::of_files(registry);
    let url = format!("http://localhost:{}", mirror.port);
    let version = json!({"name": "fix", "version": "1.0.0", "bin": {"fix": "fixture.sh"}, "dist": {"tarball": format!("{url}/fix.tgz")}});
    site.put(
        "~/registry/fix",
        json!({"name": "fix", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
            .to_string(),
    );
    site.put("~/.npmrc", format!("registry={url}/"));

    let files = format!("{}/node/node_modules/.bin/mcp-server-filesystem", tools());
    let server = site.serve(&[&servers_flag(json!({
        "fix": {"command": "npx", "args": ["-y", "fix"], "sandbox": true},
        "files": {"command": files, "args": ["/"], "sandbox": {"mounts": ["~/shared"]}},
    }))]);
    assert_eq!(server.text("fix_add", json!({"a": 1, "b": 2})), "3");
    assert!(!site.path("~/.npm").exists());
    assert_eq!(server.text("files_read_text_file", json!({"path": shared})), "hello");
    assert_contains!(
        server.failure("files_read_text_file", json!({"path": site.path("~/.npmrc")})),
        "ENOENT"
    );
}

#[test]
fn what_a_sandboxed_server_can_write_is_not_run_on_the_host() {
    let site = Site::new();
    let script = site.put("~/tools/server.sh", "");
    let servers = |mount: &str| {
        let mut writer = fixture(&site);
        writer["sandbox"] = json!({"mounts": [mount]});
        servers_flag(json!({"fix": writer, "other": {"command": "sh", "args": [script]}}))
    };
    site.serve(&[&servers("~/tools")]);
    assert_contains!(site.refusal(&[&servers("~/tools:rw")]), "server.sh");
}

#[test]
fn its_home_is_one_projects_alone() {
    let site = Site::new();
    site.put("~/other/file", "");
    let serve = |folder: &str| site.serve(&[&flag(&site, true.into()), "--workspace", folder]);
    run(&serve("."), "echo left > ~/note");
    assert_contains!(run(&serve("."), "cat ~/note"), "left");
    assert_contains!(
        run(&serve(site.path("~/other").to_str().unwrap()), "cat ~/note"),
        "No such file"
    );
}

#[test]
fn an_env_file_is_hidden_even_while_its_server_is_off() {
    let site = Site::new();
    site.put("server.keys", "KEY=private\n");
    assert_eq!(site.serve(&[]).read("server.keys"), "KEY=private\n");
    site.configure(
        "{mcpServers: {off: {command: 'true', envFile: '${workspaceFolder}/server.keys'}}}",
    );
    assert_contains!(site.serve(&[]).sh_fails("cat server.keys"), "Permission denied");
    // A server that is off stops no run, even one that cannot hide its file.
    for flag in ["--mount=server.keys", "--tools-runtime=landlock"] {
        assert_eq!(site.serve(&[flag]).read("server.keys"), "KEY=private\n");
    }
}
