//! Commands for programs: exact bytes, separate streams, and output that can be read again.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Server, Site, eventually};

in_every_sandbox!(
    a_command_gets_and_gives_exactly_what_was_sent,
    a_megabyte_of_arguments_arrives,
    a_command_is_killed_at_its_time_limit_and_keeps_its_output,
    a_background_command_can_be_attached_to_again_and_killed,
);

fn a_command_gets_and_gives_exactly_what_was_sent(server: &Server) {
    let sandbox = server.separate(json!({}));
    sandbox.sh("mkdir sub");
    let script = r#"cat; printf '%s|' "$@" "$OWN" "${PWD##*/}" >&2; exit 7"#;
    let reply = sandbox.exec(json!({"argv": ["sh", "-c", script, "sh", "$HOME *", ""], "stdin": "a\r\nb", "env": {"OWN": "é '"}, "cwd": "sub"}));
    assert_has!(reply, {"exit_code": 7, "stdout": "a\r\nb", "stderr": "$HOME *||é '|sub|", "timed_out": false, "truncated": false, "notes": []});

    let bytes = BASE64_STANDARD.encode(Vec::from_iter((0..=255).cycle().take(300_000)));
    assert!(
        sandbox.exec(json!({"argv": ["cat"], "stdin": bytes, "encoding": "base64"}))["stdout"]
            == bytes
    );
    let lossy = sandbox.exec(json!({"command": r"printf 'a\377'"}));
    assert_eq!(lossy["stdout"], "a\u{FFFD}");
    assert_contains!(lossy["notes"].to_string(), "base64");
    assert_has!(sandbox.exec(json!({"command": "echo 123456; echo ab >&2", "max_output_bytes": 4})), {"stdout": "1234", "stderr": "ab\n", "truncated": true});
    assert_has!(sandbox.exec(json!({"argv": ["no-such-program"]})), {"exit_code": 127});
    assert_eq!(
        sandbox.try_exec(json!({"argv": ["true"], "cwd": "gone"})).kind(),
        (404, "not_found".into())
    );
    assert_eq!(
        sandbox.try_exec(json!({"argv": ["true"], "user": "4321"})).kind(),
        (400, "unsupported_user".into())
    );

    let body = [&br#"{"argv": ["wc", "-c"]}"#[..], b"\n", &vec![b'\n'; 40 << 20]].concat();
    assert_eq!(sandbox.ok("POST", "/exec?stdin=body", body).json()["stdout"], "41943040\n");
}

fn a_megabyte_of_arguments_arrives(server: &Server) {
    let sandbox = server.separate(json!({}));
    let mut argv =
        vec!["sh".to_owned(), "-c".into(), r#"printf %s "$@" | wc -c"#.into(), "sh".into()];
    argv.extend(vec!["x".repeat(64 << 10); 16]);
    assert_eq!(sandbox.exec(json!({"argv": argv}))["stdout"], "1048576\n");
    assert_eq!(
        sandbox.sh(&format!("wc -c <<'END'\n{}\nEND\necho $#", "$é".repeat(400_000))),
        "1200001\n0\n"
    );
}

fn a_command_is_killed_at_its_time_limit_and_keeps_its_output(server: &Server) {
    let sandbox = server.separate(json!({}));
    let reply = sandbox
        .exec(json!({"command": "echo begun; sleep 600 & sleep 600", "timeout_seconds": 1.5}));
    assert_has!(reply, {"stdout": "begun\n", "timed_out": true, "exit_code": 137});
    eventually("nothing is left", || sandbox.ok("GET", "", "").json()["usage"]["processes"] == 0);
    assert_has!(sandbox.exec(json!({"command": "exit 124", "timeout_seconds": 86400})), {"timed_out": false});

    // What a command leaves running may go on printing.
    sandbox.sh("(until [ -e go ]; do sleep 0.02; done; echo late; touch alive) &");
    sandbox.sh("touch go; until [ -e alive ]; do sleep 0.02; done");
}

fn events(body: &str) -> Vec<Value> {
    body.lines()
        .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
        .collect()
}

fn a_background_command_can_be_attached_to_again_and_killed(server: &Server) {
    let sandbox = server.separate(json!({}));
    let command = "echo one; until [ -e go ]; do sleep 0.02; done; echo two >&2; sleep 600";
    let started = sandbox.exec(json!({"command": command, "background": true}));
    assert_eq!(started["exit_code"], Value::Null);
    let route = format!("/exec/{}", started["id"].as_str().unwrap());
    let read = |query: &str| sandbox.ok("GET", &format!("{route}{query}"), "");
    eventually("it prints", || read("").json()["stdout"] == "one\n");
    sandbox.sh("touch go");
    eventually("it prints more", || read("?offset=4").json()["stderr"] == "two\n");
    assert_has!(read("?offset=4").json(), {"stdout": "", "offset": 8, "exit_code": Value::Null});

    sandbox.ok("DELETE", &route, "");
    assert_has!(read("?offset=8&wait_seconds=60").json(), {"exit_code": 137, "timed_out": false});
    let streamed = events(&read("?stream=true&offset=2").body);
    assert_has!(streamed[0], {"stdout": "e\n", "exit_code": Value::Null});
    assert_has!(streamed[1], {"stderr": "two\n", "exit_code": 137});
    assert_eq!(sandbox.send("GET", "/exec/0", "").kind(), (404, "exec_not_found".into()));
}

#[test]
fn a_streamed_command_is_killed_when_its_client_hangs_up() {
    let server = Site::new().serve(&[]);
    let sandbox = server.separate(json!({}));
    let whole = events(
        &sandbox.ok("POST", "/exec", r#"{"command": "echo a; exit 3", "stream": true}"#).body,
    );
    assert_eq!(
        (&whole[0]["stdout"], &whole.last().unwrap()["exit_code"]),
        (&json!("a\n"), &json!(3))
    );

    let body = r#"{"command": "echo live; sleep 600", "stream": true}"#;
    let mut connection = std::net::TcpStream::connect(server.address()).unwrap();
    let head = format!(
        "POST /sandboxes/{}/exec HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        sandbox.id,
        body.len()
    );
    std::io::Write::write_all(&mut connection, (head + body).as_bytes()).unwrap();
    Server::read_until(&mut connection, "live");
    drop(connection);
    eventually("it is killed", || sandbox.ok("GET", "", "").json()["usage"]["processes"] == 0);
}

#[test]
fn commands_and_files_go_through_the_rules_and_the_log() {
    let site = Site::new();
    let open = site.serve(&[]);
    let sandbox = open.separate(json!({}));
    let reply = sandbox.exec(json!({"argv": ["sh", "-c", "echo out; touch f"], "env": {"A": "unannounced"}, "stdin": "unannounced"}));
    let shown = site.says(&["show", reply["id"].as_str().unwrap()]);
    ["echo out; touch f", "out\n"].iter().for_each(|part| assert_contains!(shown, part));
    assert_lacks!(shown, "unannounced");
    sandbox.ok("GET", "/file?path=f", "");
    sandbox.ok("PUT", "/file?path=f", "");

    site.configure("{permissions: [{tool: 'exec', action: 'deny'}, {tool: 'read', action: 'deny'}, {tool: 'write', action: 'ask'}]}");
    let strict = site.serve(&[]);
    let sandbox = strict.separate(json!({}));
    assert_contains!(
        sandbox.try_exec(json!({"argv": ["true"], "background": true})).error(403),
        "says deny to the tool exec"
    );
    assert_eq!(sandbox.send("GET", "/file?path=f", "").kind(), (403, "denied".into()));
    std::thread::scope(|threads| {
        let writing = threads.spawn(|| sandbox.send("PUT", "/file?path=f", "text").status);
        strict.answer(&strict.waiting(1)[0], json!({"decision": "allow"}));
        assert_eq!(writing.join().unwrap(), 200);
    });

    site.configure("{permissions: [{tool: 'exec', action: 'ask'}]}");
    let asking = site.serve(&[]);
    let sandbox = asking.separate(json!({}));
    std::thread::scope(|threads| {
        threads
            .spawn(|| sandbox.exec(json!({"argv": ["sh"], "stdin": "echo in", "env": {"A": "1"}})));
        let waiting = &asking.waiting(1)[0];
        assert_has!(waiting["params"], {"stdin": "echo in", "env": json!({"A": "1"})});
        asking.answer(waiting, json!({"decision": "allow"}));
    });

    site.configure("{}");
    let reader = Server::start(&site, site.toolgate(&["serve", "--port=0", "--tools=read_file"]));
    assert_contains!(
        reader.separate(json!({})).try_exec(json!({"argv": ["true"]})).error(403),
        "runs no commands"
    );
}

#[test]
fn a_bad_command_is_refused_by_name() {
    let server = Site::new().serve(&[]);
    let sandbox = server.separate(json!({}));
    for (request, why) in [
        (json!({}), "either argv"),
        (json!({"argv": ["true"], "command": "true"}), "either argv"),
        (json!({"argv": ["a\0"]}), "NUL"),
        (json!({"argv": ["true"], "timeout": 1}), "unknown field `timeout`"),
        (json!({"argv": ["true"], "timeout_seconds": 0}), "above 0"),
        (json!({"argv": ["true"], "stdin": "!", "encoding": "base64"}), "stdin is not base64"),
        (json!({"argv": ["true"], "env": {"A=B": ""}}), "no valid variable"),
    ] {
        assert_contains!(sandbox.try_exec(request).error(400), why);
    }
}

#[test]
fn the_models_tool_says_which_arguments_it_lacks() {
    let server = Site::new().serve(&[]);
    let reply = server.text(
        "exec_shell_command",
        json!({"command": "true", "user": "root", "cwd": "/", "description": "a"}),
    );
    assert_contains!(reply, "[note: this tool has no argument cwd, user,");
    assert_lacks!(
        server.text("exec_shell_command", json!({"command": "true", "env": null})),
        "note"
    );
}
