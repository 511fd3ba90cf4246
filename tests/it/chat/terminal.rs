//! `toolgate chat` on a terminal.

use serde_json::json;

use super::scripted::Part::{Hold, Say};
use super::scripted::{Model, call, exec};
use super::task;
use crate::harness::{Keyboard, Site, stderr, stdout};

/// Types a line once the prompt is back, so that the line editor gets it.
fn enter(keyboard: &mut Keyboard, line: &str, expected: &str) -> String {
    crate::harness::eventually("the prompt is back", || keyboard.is_raw());
    keyboard.type_until(&format!("{line}\r"), expected)
}

#[test]
fn it_asks_shows_the_diff_stops_and_undoes() {
    let site = Site::new();
    site.put("sub/a", "old\n");
    let model = Model::with(vec![
        vec![call("patch", json!({"path": "a", "oldText": "old", "newText": "new"}))],
        vec![exec("rm a")],
        vec![exec("echo \"beg\"un; sleep 600")],
        vec![Say("Half\u{1b}[2J"), Hold],
        vec![exec("echo \"ali\"ve")],
        vec![Say("Over.")],
    ]);
    let mut keyboard = Keyboard::open(&site, &format!("chat --tools=patch,exec {}", model.flag()));
    keyboard.type_until("", "/help");
    enter(&mut keyboard, "/cwd sub", "project/sub");
    assert_contains!(enter(&mut keyboard, "fix it", "Allow?"), "-old\r\n+new");
    keyboard.type_until("what?\r", "Allow?");
    assert_eq!(site.get("sub/a"), "old\n");
    assert_contains!(keyboard.type_until("y\r", "Allow?"), "modified  sub/a");
    keyboard.type_until("n keep it\r", "Allow?");
    assert_contains!(model.sent(2), "the operator said no: keep it");
    keyboard.type_until("s\r", "| begun");
    keyboard.type_until("\u{3}", "Stopped.");

    enter(&mut keyboard, "more", "Half\\u001b[2J");
    keyboard.type_until("\u{3}", "Stopped.");
    assert_contains!(enter(&mut keyboard, "\u{1b}[A", "Over."), "| alive");
    assert_contains!(model.sent(4), r#"{"role":"user","content":"more"}]"#);

    assert_eq!(site.get("sub/a"), "new\n");
    enter(&mut keyboard, "/undo", "undid call");
    assert_eq!(site.get("sub/a"), "old\n");
    enter(&mut keyboard, "/tools patch exec", "off  exec");
    enter(&mut keyboard, "/cwd", "no tool that is on has a working directory");
    enter(&mut keyboard, "/quit", "--resume");
    assert!(keyboard.child.wait().unwrap().success() && !keyboard.is_raw());
}

#[test]
fn undo_asks_about_a_command_and_a_closed_terminal_settles_the_next() {
    let site = Site::new();
    let turns = [exec("touch first"), Say("Over."), exec("touch second; sleep 600")];
    let model = Model::with(turns.map(|part| vec![part]).into());
    let mut keyboard = Keyboard::open(&site, &format!("chat --yes --tools=exec {}", model.flag()));
    keyboard.type_until("", "/help");
    enter(&mut keyboard, "go", "Over.");
    assert_contains!(enter(&mut keyboard, "/undo", "[y/N]"), "would delete first");
    keyboard.type_until("y\r", "undid call");
    enter(&mut keyboard, "more", "sleep 600");
    crate::harness::eventually("it runs", || site.path("second").exists());
    let Keyboard { master, mut child } = keyboard;
    drop(master);
    child.wait().unwrap();
    site.put("theirs", "");
    site.says(&["undo"]);
    assert_eq!(site.sh("ls"), "theirs\n");
}

#[test]
fn a_script_gets_the_answer_on_stdout_and_the_rest_on_stderr() {
    let (site, model) = (
        Site::new(),
        Model::with(vec![
            vec![Say("Looking."), exec("echo 42 | tee a")],
            vec![Say("It is 42.")],
            vec![Say("Hi.")],
        ]),
    );
    let output = task(&site, &model, &["--yes"]);
    assert_eq!(stdout(&output), "It is 42.\n");
    assert_eq!(
        stderr(&output),
        "Looking.\n● exec echo 42 | tee a\n  | 42\n  | [exit code: 0]\n  created   a\n"
    );

    assert_eq!(
        site.sh(&format!("printf '\\357\\273\\277piped' | $TOOLGATE chat -p - {}", model.flag())),
        "Hi.\n"
    );
    assert_eq!(model.request(2)["messages"][1]["content"], "piped");
}

#[test]
fn with_serve_another_door_can_answer_the_terminals_question() {
    let (site, model) = (Site::new(), Model::with(vec![vec![exec("touch a")], vec![Say("Over.")]]));
    let mut keyboard =
        Keyboard::open(&site, &format!("chat --serve --port=0 --tools=exec {}", model.flag()));
    assert_contains!(keyboard.type_until("", "/help"), "web UI: http://");
    enter(&mut keyboard, "go", "Allow?");
    site.says(&["approvals", "allow", site.last_call()["id"].as_str().unwrap()]);
    assert_contains!(keyboard.type_until("", "Over."), "It no longer waits");
    assert!(site.path("a").exists());
    enter(&mut keyboard, "/quit", "--resume");
    assert!(keyboard.child.wait().unwrap().success());
}

#[test]
fn a_write_through_a_link_names_the_file_that_it_would_reach() {
    let site = Site::new();
    site.sh("mkdir real; ln -s real docs; ln -s docs/.envrc notes");
    let model = Model::with(vec![vec![call("write", json!({"path": "notes", "content": "x"}))]]);
    let mut keyboard = Keyboard::open(&site, &format!("chat --tools=write {}", model.flag()));
    keyboard.type_until("", "/help");
    let reached = format!("notes -> {} (new file)", site.path("real/.envrc").display());
    assert_contains!(enter(&mut keyboard, "go", "Allow?"), reached);
}

#[test]
fn no_answer_writes_over_a_file_that_has_changed_and_no_message_is_taken_for_a_command() {
    let site = Site::new();
    site.put("a", b"\0old");
    let model = Model::with(vec![
        vec![call("write", json!({"path": "a", "content": "new"}))],
        vec![Say("Over.")],
        vec![Say("Fine.")],
    ]);
    let mut keyboard = Keyboard::open(&site, &format!("chat --tools=write {}", model.flag()));
    keyboard.type_until("", "/help");
    assert_contains!(
        enter(&mut keyboard, "/image upload returns 500", "Allow?"),
        "it is a binary file"
    );
    site.put("a", b"\0the user's");
    assert_contains!(keyboard.type_until("s\r", "Allow?"), "The file has changed since");
    assert_eq!(site.get("a"), "\0the user's");
    keyboard.type_until("s\r", "Over.");
    assert_eq!(site.get("a"), "new");
    enter(&mut keyboard, "/tools page is broken", "Fine.");
}

#[test]
fn another_toolgate_shows_the_terminals_diff_and_follows_its_conversation() {
    let site = Site::new();
    site.put("a", "old\n");
    let model = Model::with(vec![
        vec![Say("One.")],
        vec![call("write", json!({"path": "a", "content": "new\n"}))],
        vec![Say("Over.")],
    ]);
    let (server, mut keyboard) = (
        site.serve(&[&model.flag()]),
        Keyboard::open(&site, &format!("chat --tools=write {}", model.flag())),
    );
    keyboard.type_until("", "/help");
    enter(&mut keyboard, "first", "One.");
    let id = server.operate("GET", "/api/conversations", json!(null)).json()[0]["id"].take();
    let route = format!("/api/conversations/{}", id.as_str().unwrap());
    let run = server.operate("GET", &route, json!(null)).json()["run"].take();

    enter(&mut keyboard, "second", "Allow?");
    let call = server.operate("GET", "/api/approvals?all=true", json!(null)).json()[0].take();
    assert_contains!(
        server.answer(&call, json!({"decision": "allow", "state": "of an older file"})).error(409),
        "has changed"
    );
    keyboard.type_until("y looks good\r", "Over.");
    assert_contains!(model.sent(2), "looks good");
    assert_contains!(
        server.operate("POST", &format!("{route}/retry"), json!({"run": run})).error(409),
        "has moved on"
    );
}
