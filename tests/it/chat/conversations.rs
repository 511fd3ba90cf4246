//! Conversations are stored, stopped and resumed.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::scripted::Part::{Cut, Events, Hold, Refuse, Say, Think};
use super::scripted::{Model, call, exec};
use super::{Conversation, task};
use crate::harness::{Site, descendants, eventually, stderr, stdout};

#[test]
fn stopping_keeps_the_words_so_far_and_kills_the_command() {
    let script = vec![
        vec![Say("So far"), Hold],
        vec![exec("echo begun; sleep 600"), exec("touch next")],
        vec![Say("Over.")],
    ];
    let model = Model::with(script);
    let server = Site::new().serve(&[&model.flag()]);
    let (conversation, idle) = (
        Conversation::begin(&server, json!({"allow_inside": true})),
        descendants(server.pid()).len(),
    );
    conversation.send("one");
    eventually("words come", || conversation.get()["draft"]["blocks"][0]["text"] == "So far");
    let busy = server.operate(
        "POST",
        &format!("{}/messages", conversation.route),
        json!({"text": "more"}),
    );
    assert_contains!(busy.error(409), "stop it first");
    let stopped = conversation.post("/stop", json!({}));
    assert_eq!(
        (&stopped["running"], &stopped["entries"][1]["blocks"][0]["text"]),
        (&json!(false), &json!("So far"))
    );

    conversation.send("two");
    eventually("the command runs", || descendants(server.pid()).len() > idle);
    conversation.post("/stop", json!({}));
    eventually("the command dies", || descendants(server.pid()).len() == idle);
    conversation.post("/retry", json!({}));
    conversation.entries();
    assert_contains!(model.sent(2), "[stopped before it ended]");
    assert_contains!(model.sent(2), "this call was not made");
    assert!(!server.site.path("next").exists());
}

#[test]
fn a_conversation_resumes_after_a_kill_and_no_call_is_made_twice() {
    let (site, model) = (
        Site::new(),
        Model::with(vec![vec![exec("echo >> count; sleep 600")], vec![Say("Back.")]]),
    );
    site.put("sub/count", "");
    let server = site.serve(&[&model.flag()]);
    let conversation = Conversation::begin(&server, json!({"allow_inside": true, "cwd": "sub"}));
    conversation.send("\n  Count once\nplease");
    eventually("the command runs", || site.get("sub/count") == "\n");
    let (route, rival) = (conversation.route, task(&site, &model, &["--resume"]));
    assert_contains!(stderr(&rival), "another toolgate is at work");
    server.stop(Signal::KILL);

    let server = site.serve(&[&model.flag()]);
    assert_has!(server.operate("GET", "/api/conversations", Value::Null).json()[0], {"title": "Count once", "running": false});
    let conversation = Conversation { server: &server, route };
    assert_has!(conversation.get(), {"cwd": site.path("sub"), "allow_inside": false});
    conversation.send("and now?");
    assert_eq!(conversation.entries().len(), 4);
    assert_contains!(model.sent(1), "It may have had effects");
    assert_eq!(site.get("sub/count"), "\n");

    site.put("~/other/file", "");
    let elsewhere = site.at("~/other").serve(&[]);
    assert_contains!(
        elsewhere.operate("GET", &conversation.route, Value::Null).error(404),
        "no conversation here"
    );
    assert_eq!(server.operate("DELETE", &conversation.route, Value::Null).status, 200);
    assert_eq!(site.sh("grep -rl 'and now?' ~/.local/state || true"), "");
}

#[test]
fn retry_replaces_the_last_answer_and_another_model_gets_no_foreign_reasoning() {
    let model = Model::with(vec![
        vec![Say("One.")],
        vec![Think("Private."), Say("Two.")],
        vec![Say("Three.")],
    ]);
    let server = Site::new().serve(&[&model.flag(), "--model-api=anthropic-messages"]);
    let conversation = Conversation::begin(&server, json!({}));
    conversation.send("go");
    conversation.entries();
    conversation.post("/retry", json!({}));
    assert_eq!(conversation.entries().len(), 2);
    assert_eq!(model.request(1), model.request(0));

    conversation.post("", json!({"model": "second"}));
    conversation.send("more");
    conversation.entries();
    assert_eq!(
        (&model.request(0)["model"], &model.request(2)["model"]),
        (&json!("first"), &json!("second"))
    );
    assert_contains!(model.sent(2), "Two.");
    assert_lacks!(model.sent(2), "Private.");
}

#[test]
fn the_model_is_told_once_of_each_undo_and_redo() {
    let write = call("write", json!({"path": "a", "content": ""}));
    let (site, model) =
        (Site::new(), Model::with([vec![vec![write]], vec![vec![Say("Over.")]; 5]].concat()));
    task(&site, &model, &["--yes"]);
    site.says(&["undo"]);
    task(&site, &model, &["--resume"]);
    task(&site, &model, &["--resume"]);
    assert_eq!(model.sent(3).matches("has undone the changes of this call: write a").count(), 1);

    for (request, told) in [(4, [1, 1]), (5, [2, 1])] {
        site.says(&["undo", site.last_call()["id"].as_str().unwrap()]);
        task(&site, &model, &["--resume"]);
        assert_eq!(
            ["has undone", "has brought back"]
                .map(|words| model.sent(request).matches(words).count()),
            told
        );
    }
}

#[test]
fn going_on_keeps_half_an_answer_and_a_failed_retry_keeps_a_whole_one() {
    let script = vec![
        vec![Say("One, two"), Cut],
        vec![Say("three.")],
        vec![Refuse("400 No", "no")],
        vec![Say("Never"), Hold],
    ];
    let model = Model::with(script);
    let server = Site::new().serve(&[&model.flag()]);
    let chat = Conversation::begin(&server, json!({}));
    chat.send("Count");
    chat.entries();
    let seen = json!({"run": chat.get()["run"]});
    chat.post("/continue", seen.clone());
    chat.entries();
    assert!(
        model.sent(1).contains("One, two") && model.sent(1).contains("Go on from where it ended")
    );
    for (action, body) in [
        ("continue", &seen),
        ("retry", &seen),
        ("stop", &seen),
        ("messages", &json!({"text": "Count", "run": seen["run"]})),
    ] {
        assert_contains!(
            server.operate("POST", &format!("{}/{action}", chat.route), body.clone()).error(409),
            "has moved on"
        );
    }

    chat.post("/retry", json!({}));
    chat.entries();
    chat.post("/retry", json!({}));
    eventually("words come", || chat.get()["draft"]["blocks"][0]["text"] == "Never");
    let stored = chat.post("/stop", json!({}))["entries"].to_string();
    assert!(
        stored.contains("One, two") && stored.contains("three.") && !stored.contains("Never"),
        "{stored}"
    );
}

#[test]
fn choices_outlast_another_agent_and_a_restart_before_the_first_message() {
    let site = Site::new();
    site.put("sub/file", "");
    site.configure("{agents: {other: {}}}");
    let flags = ["--model-url=http://127.0.0.1:1"];
    let server = site.serve(&flags);
    let chat = Conversation::begin(
        &server,
        json!({"cwd": "sub", "model": "m", "tools": {"exec": false, "read": false}}),
    );
    chat.post("", json!({"tools": {"read": true}}));
    assert_has!(chat.post("", json!({"agent": "other"})), {"cwd": null, "tools_off": []});

    let (route, again) = (chat.route, site.serve(&flags));
    let chat = Conversation { server: &again, route };
    assert_has!(chat.get(), {"agent": "other"});
    assert_has!(chat.post("", json!({"agent": ""})), {"cwd": site.path("sub"), "model": "url/m", "tools_off": ["exec"]});
    assert_eq!(again.operate("GET", "/api/conversations", Value::Null).json(), json!([]));
}

#[test]
fn the_model_is_told_what_an_undo_did_not_restore() {
    let calls = ["rm -r data", "rm -r cache; touch new"]
        .map(|it| vec![call("exec", json!({"command": it}))]);
    let (site, model) =
        (Site::new(), Model::with([calls.into(), vec![vec![Say("Over.")]; 2]].concat()));
    site.sh("mkdir data cache; echo '*/' > .gitignore");
    task(&site, &model, &["--yes"]);
    site.says(&["undo"]);
    site.complains(&["undo"]);
    task(&site, &model, &["--resume"]);
    assert_eq!(model.sent(3).matches("has undone").count(), 1);
    assert_contains!(model.sent(3), r"touch new\nThese could not be restored: cache");
}

#[test]
fn bad_requests_name_their_cause_and_no_secret_is_stored() {
    let (site, model) = (Site::new(), Model::with(vec![vec![Say("Over.")]]));
    let server = site.serve(&[&model.flag(), "--model-key=open-sesame-1234"]);
    let conversation = Conversation::begin(&server, json!({}));
    let all_off: Vec<_> = server
        .get("/tools", &[])
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["tool"].clone())
        .collect();
    for (action, body, error) in [
        ("/messages", json!({"text": " \n"}), "empty"),
        ("/messages", json!({"text": "a".repeat(2 << 20)}), "larger than 1 MiB"),
        ("/messages", json!({"text": "a", "images": ["bm8="]}), "must be a PNG"),
        ("/messages", json!({"text": "a", "images": ["?"]}), "not valid base64"),
        ("/continue", json!({}), "nothing to go on with"),
        ("/retry", json!({}), "nothing to retry"),
        ("", json!({"agent": "nobody"}), "unknown agent"),
        ("", json!({"cwd": "missing"}), "missing"),
        (
            "",
            json!({"cwd": ".", "tools_off": all_off}),
            "no tool that is on has a working directory",
        ),
    ] {
        assert_contains!(
            server.operate("POST", &format!("{}{action}", conversation.route), body).error(400),
            error
        );
    }
    // The title ends inside the key.
    conversation.send(&format!("my key is {:>72}, remember", "open-sesame-1234"));
    conversation.entries();
    assert_ne!(site.sh("grep -rl ', remember' ~/.local/state"), "");
    assert_eq!(site.sh("grep -rl open-sesame ~/.local/state || true"), "");
}

#[test]
fn a_key_that_is_an_ordinary_word_stays_in_the_text() {
    let (site, model) = (Site::new(), Model::with(vec![vec![Say("Some text.")]; 2]));
    task(&site, &model, &["--model-key=text"]);
    assert!(task(&site, &model, &["--model-key=text", "--resume"]).status.success());
    assert_contains!(model.sent(1), "Some text.");
}

#[test]
fn conversations_of_format_1_open() {
    let (site, model) = (Site::new(), Model::with(vec![vec![Say("Still here.")]]));
    let path = site.put("~/.local/state/toolgate/chat/conversations.db", "");
    let dump = include_str!("format-1.sql").replace("WORKSPACE", site.workspace.to_str().unwrap());
    rusqlite::Connection::open(path).unwrap().execute_batch(&dump).unwrap();
    assert_eq!(stdout(&task(&site, &model, &["--resume=ef70"])), "Still here.\n");
    assert_eq!(
        json!(model.request(0)["messages"].as_array().unwrap()[1..]),
        json!([
            {"role": "user", "content": "List it"},
            {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm.", "tool_calls": [
                {"id": "c1", "type": "function", "function": {"name": "exec", "arguments": "{\"command\":\"ls\"}"}},
            ]},
            {"role": "tool", "tool_call_id": "c1", "content": "listing"},
            {"role": "user", "content": "[Undone]\n\ngo"},
        ])
    );
    assert_eq!(model.request(0)["tools"].as_array().unwrap().len(), 3);
}

#[test]
fn a_body_that_comes_late_does_not_end_the_connection() {
    use std::io::Write;

    let server = Site::new().serve(&[]);
    let route = Conversation::begin(&server, json!({})).route;
    let token = server.banner.split_whitespace().last().unwrap();
    let mut connection = std::net::TcpStream::connect(server.address()).unwrap();
    let head = format!(
        "POST {route}/stop HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: 2\r\n\r\n"
    );
    connection.write_all(head.as_bytes()).unwrap();
    server.get("/health", &[]);
    connection.write_all(b"{}GET /health HTTP/1.1\r\n\r\n").unwrap();
    crate::harness::Server::read_until(&mut connection, r#"{"status":"ok"}"#);
}

#[test]
fn a_retry_that_ends_abnormally_keeps_the_answer_and_a_cut_summary_says_so() {
    let filtered =
        json!({"choices": [{"delta": {"content": "I"}, "finish_reason": "content_filter"}]});
    let model = Model::with(vec![
        vec![Say("Whole.")],
        vec![Events(vec![filtered])],
        vec![Say("So far"), Cut],
    ]);
    let server = Site::new().serve(&[&model.flag()]);
    let chat = Conversation::begin(&server, json!({}));
    chat.send("go");
    chat.entries();
    chat.post("/retry", json!({}));
    let entries = chat.entries();
    assert_eq!(entries[1]["blocks"][0]["text"], "Whole.");
    assert_contains!(entries[2].to_string(), "content_filter");
    chat.post("/compact", json!({}));
    assert_contains!(chat.entries()[3].to_string(), "So far\\n[This summary was cut off");
}

#[test]
fn a_refused_image_costs_neither_later_images_nor_other_conversations() {
    let refusal = Refuse("400 No", r#"{"error": {"message": "the image is corrupt"}}"#);
    let model = Model::with(vec![vec![refusal], vec![Say("No.")], vec![Say("Red.")]]);
    let server = Site::new().serve(&[&model.flag()]);
    let chat = Conversation::begin(&server, json!({}));
    for _ in 0..2 {
        chat.post("/messages", json!({"text": "look", "images": [super::PNG]}));
        chat.entries();
    }
    assert_eq!([0, 1, 2].map(|request| model.sent(request).matches(super::PNG).count()), [1, 0, 1]);
}

#[test]
fn a_failure_after_a_kill_does_not_say_that_the_killed_call_never_ran() {
    let script = vec![
        vec![exec("touch began; sleep 600")],
        vec![Refuse("400 No", "no")],
        vec![Say("Back.")],
    ];
    let (site, model) = (Site::new(), Model::with(script));
    let server = site.serve(&[&model.flag()]);
    Conversation::begin(&server, json!({"allow_inside": true})).send("go");
    eventually("the command runs", || site.path("began").exists());
    server.stop(Signal::KILL);
    for _ in 0..2 {
        task(&site, &model, &["--resume"]);
    }
    assert_contains!(model.sent(2), "may have had effects");
}
