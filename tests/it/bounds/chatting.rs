use serde_json::{Value, json};

use super::{bounds, capped, serve};
use crate::chat::scripted::{Model, Part, call};
use crate::chat::{Conversation, PNG};
use crate::harness::{Site, stderr, stdout};

/// A model that answers with `parts`, and then with "fine".
fn once(parts: Vec<Part>) -> Model {
    Model::with(vec![parts, vec![Part::Say("fine")]])
}

/// All that `toolgate chat -p` prints.
fn task(site: &Site, model: &Model) -> String {
    let output =
        capped(site, &["chat", "-p", "go", "--yes", "--tools=all", "--model=m", &model.flag()])
            .output()
            .unwrap();
    stdout(&output) + &stderr(&output)
}

bounds! {
    message: "A message in chat", "1 MiB", "400", |site| {
        let model = Model::with(Vec::new());
        let server = serve(site, &[&model.flag()]);
        let send = |size| server.operate("POST", &(Conversation::begin(&server, json!({})).route + "/messages"), json!({"text": "x".repeat(size)}));
        assert_eq!(send(1 << 20).status, 200);
        assert_contains!(send((1 << 20) + 1).error(400), "larger than 1 MiB");
    };
    guide: "`AGENTS.md` in the prompt", "16 KiB", "cut", |site| {
        site.put("AGENTS.md", (1..=17).map(|n| format!("{:-<1023}\n", format!("rule {n}."))).collect::<String>());
        let model = Model::with(vec![vec![Part::Say("fine")]]);
        task(site, &model);
        let sent = model.sent(0);
        assert_contains!(sent, "rule 16.");
        assert_lacks!(sent, "rule 17.");
    };
    answer: "Calls and other parts in one answer of a model", "1,000", "the run ends, and none is made", |site| {
        assert_contains!(task(site, &once(vec![call("get_info", json!({})); 1001])), "more than 1000 parts");
        assert!(site.log(&[]).is_empty());
    };
    stream: "A model's stream", "128 MiB", "broken off, and asked for again", |site| {
        let said = task(site, &once(vec![Part::Padding; 2048]));
        assert_contains!(said, "longer than 128 MiB");
        assert_contains!(said, "fine");
    };
    outcome: "One tool result", "1 MiB", "the middle is left out", |site| {
        let model = once(vec![call("exec_shell_command", json!({"command": "yes wide | head -c 1500000 | tr '\n' ' '", "max_output_size": 2 << 20}))]);
        task(site, &model);
        let sent = model.sent(1);
        assert_contains!(sent, "bytes left out");
        assert!((1_048_000..=1 << 20).contains(&(sent.matches("wide ").count() * 5)));
    };
    images: "Images in a message", "4, of 5 MiB each", "400", |site| {
        let model = Model::with(Vec::new());
        let server = serve(site, &[&model.flag()]);
        let send = |count: usize, size: usize| {
            let image = site.sh(&format!("echo {PNG} | base64 -d > dot; truncate -s {size} dot; base64 -w0 dot"));
            server.operate("POST", &(Conversation::begin(&server, json!({})).route + "/messages"), json!({"text": "", "images": vec![image; count]}))
        };
        assert_eq!([send(4, 100).status, send(1, 5 << 20).status], [200; 2]);
        assert_contains!(send(5, 100).error(400), "4 images at most");
        assert_contains!(send(1, (5 << 20) + 1).error(400), "5 MiB at most");
    };
    attempts: "Attempts at one answer", "16, with 15 minutes of pauses in all", "the run ends", |site| {
        let model = Model::with(vec![vec![Part::Refuse("503 Busy\r\nRetry-After: 0", "overloaded")]; 17]);
        assert_contains!(task(site, &model), "answered 503: overloaded");
        assert_eq!(model.count(), 16);
        assert_contains!(task(site, &once(vec![Part::Refuse("429 Busy\r\nRetry-After: 901", "later")])), "It asks to wait 901 s");
    };
    turns: "A model's turns for one message", "50, or `--max-turns`", "the run pauses", |site| {
        let model = Model::with(vec![vec![call("get_datetime", json!({}))]; 51]);
        assert_contains!(task(site, &model), "Paused after 50 turns");
        assert_eq!(site.log(&[]).len(), 50);
    };
    conversations: "Conversations in the list", "500", "the latest are listed", |site| {
        let model = Model::with(vec![vec![Part::Say("fine")]]);
        let server = serve(site, &[&model.flag(), "--model=m"]);
        let chat = Conversation::begin(&server, json!({}));
        chat.send("latest");
        chat.entries();
        let store = rusqlite::Connection::open(site.sh("printf %s ~/.local/state/toolgate/chat/*.db")).unwrap();
        let older = "INSERT INTO conversations SELECT value, workspace, value, options, value, extras FROM conversations, json_each(?)";
        store.execute(older, [(1..=500).collect::<Value>().to_string()]).unwrap();
        let listed = server.operate("GET", "/api/conversations", Value::Null).json();
        assert_eq!([&listed[0]["title"], &listed[499]["title"], &listed[500]], [&json!("latest"), &json!("2"), &Value::Null]);
    };
    folders: "Folders in the picker", "500", "the rest are counted", |site| {
        site.sh("mkdir $(seq 503)");
        let server = serve(site, &[]);
        let route = Conversation::begin(&server, json!({})).route.replace("conversations", "ui") + "/folder";
        assert_contains!(server.operate("GET", &route, Value::Null).body, ">3 more");
    };
}
