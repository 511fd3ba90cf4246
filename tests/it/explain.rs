//! What `explain` claims, checked by trying it.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use serde_json::{Value, json};

use crate::chat::Conversation;
use crate::harness::{Server, Site};

on_every_runtime!(what_is_claimed_is_what_a_command_finds);

fn explain(server: &Server, tool: &str, headers: &[(&str, &str)]) -> Value {
    server.send("POST", "/tools/explain", headers, json!({"tool": tool}).to_string()).json()
}

fn list<'a>(claims: &'a Value, name: &str) -> Vec<&'a str> {
    claims[name].as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

fn what_is_claimed_is_what_a_command_finds(server: &Server) {
    let claims = explain(server, "exec", &[]);
    let (read, write) = (list(&claims, "read"), list(&claims, "write"));
    let works = |command: &str| server.exec(command).ends_with("[exit code: 0]");
    let covers =
        |places: &[&str], path: &str| places.iter().any(|at| Path::new(path).starts_with(at));
    let is_open = |name| list(&claims, "not_enforced").iter().any(|gap| gap.starts_with(name));
    let runtime = claims["runtime"].as_str().unwrap();
    let is_this_machine = runtime == "host" || runtime.starts_with("ssh:");

    let cwd = claims["cwd"].as_str().unwrap();
    assert_eq!(server.sh("pwd").trim(), cwd);
    assert!(covers(&write, cwd) && works("touch probe && cat probe"));
    for place in read.iter().filter(|place| place.starts_with('/') && **place != "/") {
        assert!(
            works(&format!("if test -d {place}; then ls {place}; else head -c1 {place}; fi")),
            "{place}"
        );
        let can_write = works(&format!("rm $(mktemp {place}/probe-XXXXXX)"));
        assert_eq!(can_write, write.contains(place), "{place}");
    }

    // The sandbox's own /tmp covers the path, but not the host's file.
    let secret = server.site.put("~/secret", "of the host");
    assert_eq!(works(&format!("cat {secret}")), is_this_machine);
    assert_eq!(read.contains(&"/"), is_open("no other files of yours") && runtime != "landlock");
    assert!(!is_this_machine || read.contains(&"/"));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().for_each(|client| drop(client.unwrap().write_all(b"reached")));
    });
    let connect = format!("cat </dev/tcp/127.0.0.1/{port} || nc -w 5 127.0.0.1 {port}");
    assert_eq!(server.exec(&connect).contains("reached"), is_this_machine);
    let can = |words: &str| list(&claims, "can").iter().any(|ability| ability.starts_with(words));
    assert_eq!(
        (can("reach all your files"), can("reach any host")),
        (read.contains(&"/"), is_open("no network"))
    );

    // The web UI says the same.
    let panel = server
        .operate(
            "GET",
            &(Conversation::begin(server, json!({})).route.replace("conversations", "ui")
                + "/runtime"),
            Value::Null,
        )
        .body;
    assert_eq!(panel.contains("<dd>reach any host"), is_open("no network"), "{panel}");
    assert!(
        !is_this_machine
            || (panel.contains("<dd>reach all your files")
                && panel.contains("network</dt><dd>any host")),
        "{panel}"
    );
    assert!(is_open("no network") || panel.contains("network</dt><dd>none"), "{panel}");
    match list(&claims, "network")[..] {
        [] => assert!(!is_this_machine),
        _ => assert!(is_open("no network") && claims["network"] == json!(["all"])),
    }
}

#[test]
fn mounts_hidden_files_and_rules_are_explained_as_they_act() {
    let site = Site::with_repository();
    let data = site.put("~/data/file", "data").replace("/file", "");
    site.put("key.pem", "key");
    site.configure(
        "{permissions: [{access: 'write', action: 'deny'}, {tool: 'read', action: 'ask'}]}",
    );
    let flags = ["--mount", &data, "--hide=*.pem"];
    let server = site.serve(&flags);
    let claims = explain(&server, "exec", &[]);
    let (read, write, workspace) =
        (list(&claims, "read"), list(&claims, "write"), site.workspace.to_str().unwrap());

    assert!(read.contains(&&*data) && read.contains(&workspace) && read.contains(&"/workspace"));
    assert_eq!(server.sh(&format!("cat {data}/file tracked.txt")), "dataone\n");
    assert!(!write.contains(&&*data) && !write.contains(&workspace));
    assert_contains!(server.sh_fails("touch new"), "Read-only file system");
    assert!(list(&claims, "hidden").contains(&&*format!("{workspace}/**/*.pem")));
    assert_eq!(server.sh("cat key.pem"), "");
    assert_eq!(
        claims["not_enforced"],
        json!(["the rule permissions[1] (commands can still read)"])
    );

    let command =
        [&["explain", "--json", "--tools=all,read,write,patch,exec", "exec"], &flags[..]].concat();
    assert_eq!(serde_json::from_str::<Value>(&site.says(&command)).unwrap(), claims);
}

#[test]
fn a_call_is_explained_by_its_own_tool_and_headers() {
    let server = Site::new().serve(&["--unsecure"]);
    assert_has!(explain(&server, "exec", &[]), {"decision": "allow", "write": ["/"], "network": ["all"]});
    let reading = explain(&server, "read", &[("x-tool-cwd", "src")]);
    assert_has!(reading, {"read": ["/"], "write": [], "network": [], "cwd": server.site.path("src")});
    assert_has!(explain(&server, "get_datetime", &[]), {"read": []});
    let id = server.new_sandbox(json!({}));
    assert_has!(explain(&server, "exec", &[("x-sandbox", &id)]), {"runtime": "sandbox", "network": []});
    assert_eq!(explain(&server, "nope", &[])["error"]["code"], 404);
}

#[test]
fn explaining_runs_nothing() {
    let site = Site::new();
    let params = json!({"command": "touch ran"});
    let body = json!({"tool": "exec", "params": params}).to_string();
    assert_eq!(
        site.serve(&[]).send("POST", "/tools/explain", &[], body).json()["decision"],
        "allow"
    );
    let text = site.says(&["explain", "--tools=exec", "exec", &params.to_string()]);
    assert_contains!(text, "decision  allow: no rule matches");
    assert!(!site.path("ran").exists() && site.log(&[]).is_empty());

    site.put("~/bin/docker", "#!/bin/sh\ntouch ~/engine-ran");
    let text = site
        .sh("chmod +x ~/bin/docker; PATH=~/bin:$PATH $TOOLGATE explain --tools-runtime docker:x");
    assert_contains!(text, "folder    /workspace");
    assert!(!site.path("~/engine-ran").exists());

    assert_contains!(site.says(&["explain", "exec"]), "deny: the tool is off");
    assert_contains!(site.complains(&["explain", "exec", "{}x"]), "not valid JSON");
}

#[test]
fn readable_env_files_are_named_with_flags_that_hide_them() {
    let site = Site::with_repository();
    site.put(".gitignore", ".env*\nnode_modules\n!.env.shared\n");
    let readable = [".env.production", "apps/[a] $(b)'\u{202E}/.env.local", "apps/web/.env"];
    let unnamed = [".env", ".env.example", ".env.shared", "node_modules/x/.env", "venv/.env/a"];
    for file in readable.iter().chain(&unnamed) {
        site.put(file, "TOKEN=1\n");
    }
    let row =
        |text: &str| text.lines().find(|line| line.starts_with("  readable")).map(String::from);
    let server = site.serve(&[]);
    let named = row(&server.banner).unwrap();
    assert_eq!(row(&site.says(&["explain"])).unwrap(), named);
    let (names, flags) = named.split_once(", which git ignores; hide with ").unwrap();
    assert_eq!(
        names,
        format!("  readable  {}", readable.join(", ").replace('\u{202E}', "\\u202e"))
    );
    readable.iter().for_each(|file| assert_eq!(server.read(file), "TOKEN=1\n"));

    let flags = site.sh(&format!("printf '%s\\n' {flags}"));
    let server = site.serve(&flags.lines().collect::<Vec<_>>());
    assert_eq!(row(&server.banner), None);
    readable.iter().for_each(|file| assert_contains!(server.cannot_read(file), "it is hidden"));
    assert!(site.log(&[]).iter().all(|call| call["tool"] == "read_file"));
}

#[test]
fn a_name_cannot_reorder_or_fake_what_is_printed() {
    let name = "a\u{202E}b\u{1B}[2J\n  network   open";
    let site = Site::new().at(&format!("~/{name}"));
    site.put("f", "");
    let server = site.serve(&["--log-level=info"]);
    server.post(name, json!({}), &[]);
    let banner = server.banner.clone();
    let logs = server.stop(rustix::process::Signal::TERM).1;
    assert_contains!(logs, "refused");
    let error = site.complains(&["explain", "--mount", "gone\u{202E}"]);
    for text in [&banner, &site.says(&["explain"]), &logs, &error] {
        assert!(!text.contains(['\u{202E}', '\u{1B}']), "{text:?}");
        assert_lacks!(text, "\n  network   open");
    }
    assert_contains!(banner, r"a\u202eb\u001b[2J\n  network   open");
    assert_contains!(error, r"gone\u202e");
}
