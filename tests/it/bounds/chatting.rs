use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{bounds, capped, conversation, serve};
use crate::harness::{Site, Website, eventually, stderr, stdout};

fn event(delta: Value) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}))
}

fn call(index: usize, tool: &str, arguments: Value) -> String {
    event(
        json!({"tool_calls": [{"index": index, "function": {"name": tool, "arguments": arguments.to_string()}}]}),
    )
}

fn saying(events: String) -> (String, Vec<u8>) {
    ("200 OK".into(), (events + "data: [DONE]\n\n").into())
}

/// A model that answers with `events`, and from then on with "fine".
fn once(events: String) -> Website {
    let is_first = AtomicBool::new(true);
    let next = move || {
        if is_first.swap(false, Relaxed) {
            events.clone()
        } else {
            event(json!({"content": "fine"}))
        }
    };
    Website::scripted(Box::new(move |_, _| saying(next())))
}

fn flag(model: &Website) -> String {
    format!("--model-url=http://127.0.0.1:{}", model.port)
}

/// All that `toolgate chat -p` prints.
fn task(site: &Site, model: &Website) -> String {
    let output =
        capped(site, &["chat", "-p", "go", "--yes", "--tools=all", "--model=m", &flag(model)])
            .output()
            .unwrap();
    stdout(&output) + &stderr(&output)
}

bounds! {
    message: "A message in chat", "1 MiB", "400", |site| {
        let model = Website::plain();
        let server = serve(site, &[&flag(&model)]);
        let send = |size| server.operate("POST", &(conversation(&server) + "/messages"), json!({"text": "x".repeat(size)}));
        assert_eq!(send(1 << 20).status, 200);
        assert_contains!(send((1 << 20) + 1).error(400), "larger than 1 MiB");
    };
    guide: "`AGENTS.md` in the prompt", "16 KiB", "cut", |site| {
        site.put("AGENTS.md", (1..=17).map(|n| format!("{:-<1023}\n", format!("rule {n}."))).collect::<String>());
        let model = once(event(json!({"content": "fine"})));
        task(site, &model);
        let sent = model.requests();
        assert_contains!(sent, "rule 16.");
        assert_lacks!(sent, "rule 17.");
    };
    answer: "Calls and other parts in one answer of a model", "1,000", "the run ends, and none is made", |site| {
        assert_contains!(task(site, &once((0..1001).map(|n| call(n, "get_info", json!({}))).collect())), "more than 1000 parts");
        assert!(site.log(&[]).is_empty());
    };
    stream: "A model's stream", "128 MiB", "broken off, and asked for again", |site| {
        let said = task(site, &once(format!(": {}\n\n", "x".repeat(64 << 10)).repeat(2048)));
        assert_contains!(said, "longer than 128 MiB");
        assert_contains!(said, "fine");
    };
    outcome: "One tool result", "1 MiB", "the middle is left out", |site| {
        let model = once(call(0, "exec_shell_command", json!({"command": "yes wide | head -c 1500000 | tr '\n' ' '", "max_output_size": 2 << 20})));
        task(site, &model);
        let sent = model.requests();
        assert_contains!(sent, "bytes left out");
        assert!((1_048_000..=1 << 20).contains(&(sent.matches("wide ").count() * 5)));
    };
    attempts: "Attempts at one answer", "6", "the run ends", |site| {
        let model = Website::scripted(Box::new(|_, _| ("503 Busy\r\nRetry-After: 0".into(), "overloaded".into())));
        assert_contains!(task(site, &model), "answered 503: overloaded");
        assert_eq!(model.requests().matches("POST /").count(), 6);
    };
    turns: "A model's turns for one message", "50, or `--max-turns`", "the run pauses", |site| {
        let model = Website::scripted(Box::new(|_, _| saying(call(0, "get_datetime", json!({})))));
        assert_contains!(task(site, &model), "Paused after 50 turns");
        assert_eq!(site.log(&[]).len(), 50);
    };
    conversations: "Conversations in the list", "500", "the latest are listed", |site| {
        let model = once(event(json!({"content": "fine"})));
        let server = serve(site, &[&flag(&model), "--model=m"]);
        let route = conversation(&server);
        server.operate("POST", &format!("{route}/messages"), json!({"text": "latest"}));
        eventually("the run ends", || server.operate("GET", &route, Value::Null).json()["running"] == false);
        let store = rusqlite::Connection::open(site.sh("printf %s ~/.local/state/toolgate/chat/*.db")).unwrap();
        let older = "INSERT INTO conversations SELECT value, workspace, value, options, value FROM conversations, json_each(?)";
        store.execute(older, [(1..=500).collect::<Value>().to_string()]).unwrap();
        let listed = server.operate("GET", "/api/conversations", Value::Null).json();
        assert_eq!([&listed[0]["title"], &listed[499]["title"], &listed[500]], [&json!("latest"), &json!("2"), &Value::Null]);
    };
    folders: "Folders in the picker", "500", "the rest are counted", |site| {
        site.sh("mkdir $(seq 503)");
        let server = serve(site, &[]);
        let route = conversation(&server).replace("conversations", "ui") + "/folder";
        assert_contains!(server.operate("GET", &route, Value::Null).body, ">3 more");
    };
}
