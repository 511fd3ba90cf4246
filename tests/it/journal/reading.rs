use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{FILE, database};
use crate::harness::{Server, Site};

fn paths(site: &Site, filters: &[&str]) -> String {
    let log = site.log(filters);
    log.iter().map(|call| call["params"]["path"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_filter_narrows_the_log() {
    let site = Site::new();
    site.put("~/other/file", "");
    site.configure(
        "{journal: {retentionDays: 0}, agents: {near: {}, far: {workspaceDir: '~/other'}}}",
    );
    let server = site.serve(&[]);
    let write = |path, headers| server.post("write", json!({"path": path, "content": ""}), headers);
    write("src/a", &[]);
    write("b", &[("x-agent", "near"), ("x-tool-cwd", "src")]);
    write("/workspace/src2", &[("x-conversation", "talk")]);
    write("d", &[("x-agent", "far")]);
    server.read("src/../src2");
    database(&site).execute("UPDATE calls SET time_us = 1e15 WHERE seq = 1", []).unwrap();

    let all_here = "src/a b /workspace/src2 src/../src2";
    assert_eq!(
        (paths(&site, &[]), paths(&site.at("src"), &[])),
        (all_here.into(), all_here.into())
    );
    for (filters, expected) in [
        (&["--as=near"][..], "b"),
        (&["--as=far"], "d"),
        (&["--workspace=../other"], "d"),
        (&["--all", "-n2"], "d src/../src2"),
        (&["--conversation=talk"], "/workspace/src2"),
        (&["--path=src"], "src/a b"),
        (&["--path=./src2", "--tool=read_file"], "src/../src2"),
        (&["--until=yesterday"], "src/a"),
        (&["--since=2001-09-09T01:46:40Z", "--until=2001-09-11"], "src/a"),
        (&["--since=1h", "--path=src/"], "b"),
        (&["--since=2 days ago", "--until=1h"], ""),
    ] {
        assert_eq!(paths(&site, filters), expected, "{filters:?}");
    }
    assert_contains!(site.complains(&["log", "--since=10"]), "expected a time");
}

#[test]
fn follow_prints_each_call_once_it_has_ended() {
    let site = Site::new();
    let mut follower =
        site.toolgate(&["log", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let server = site.serve(&[]);
    let params = json!({"command": "echo up; until test -e go; do sleep 0.02; done; exit 4"});
    let mut slow = server.begin(json!({"tool": "exec", "params": params, "stream": true}));
    Server::read_until(&mut slow, "up");
    server.sh("true");
    assert_has!(next(), {"exit_code": 0});
    site.put("go", "");
    assert_has!(next(), {"exit_code": 4});
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn show_takes_the_first_digits_of_an_id() {
    let site = Site::new();
    site.serve(&[]).exec("echo hello; exit 2");
    let line = site.says(&["log"]);
    assert_contains!(line, "exit 2      exec_shell_command  echo hello; exit 2\n");
    let shown = site.says(&["show", &line[..6]]);
    assert_contains!(shown, "decision  allow, by default\n");
    assert_contains!(shown, "output\n  | hello\n");
    assert_contains!(site.complains(&["show", "0000000000000000"]), "no call has the id");
    assert_contains!(site.complains(&["show", "wxyz"]), "hex digits");
}

/// The dump is never edited: it stands for what users have stored.
#[test]
fn a_journal_of_format_1_opens_whole() {
    let site = Site::new();
    site.put(FILE, "");
    database(&site).execute_batch(include_str!("format-1.sql")).unwrap();
    site.says(&["run", "true"]);
    let log = site.log(&["--all"]);
    assert_has!(log[0], {
        "id": "ef7000a9d5437923", "time": "2026-05-28T20:26:40.000000Z", "agent": "a", "tool": "exec",
        "params": {"command": "ls"}, "exit_code": 0, "duration_ms": 1.5, "workspace": "/project",
    });
    assert_has!(log[1], {"status": "unfinished", "parent": "ef7000a9d5437923"});
    assert_has!(log[2], {"tool": "run"});
    assert_contains!(site.says(&["show", "ef7000a9"]), "| listing");
}

#[test]
fn a_journal_of_format_2_opens_whole_and_its_calls_have_sessions() {
    let site = Site::new();
    site.put(FILE, "");
    database(&site).execute_batch(include_str!("format-2.sql")).unwrap();
    site.says(&["run", "true"]);
    assert_has!(site.log(&["--all"])[0], {
        "tool": "run", "params": {"argv": ["sh", "-c", "echo new > file"]}, "exit_code": 0,
        "changes": [{"path": "file", "kind": "modified"}], "session": "9e490a256a15e83f", "client": "cli",
    });
    assert_has!(site.log(&["--all", "--sessions"])[0], {"calls": 1, "files_changed": 1});
}
