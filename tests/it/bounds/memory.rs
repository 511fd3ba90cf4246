//! The memory budget, and the limits that keep a slow client from holding it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::clock::{self, has_unit_test, outlast, skip};
use super::{bounds, capped, serve};
use crate::harness::load::{
    at_once, half_sent_bodies, half_sent_messages, held_mb, peak_mb, small_objects, unread_replies,
};
use crate::harness::{McpClient, Server, Site, Website, eventually};
use crate::plugins::with_probe;

const MCP_HEADERS: [(&str, &str); 2] =
    [("content-type", "application/json"), ("accept", "application/json, text/event-stream")];
const TOO_MANY: &str = "the JSON has more than";

fn with_unknown_argument(value: &str) -> String {
    format!(r#"{{"tool": "get_info", "params": {{"unknown": {value}}}}}"#)
}

fn mcp_call(tool: &str, arguments: &str) -> String {
    let params = format!(r#"{{"name": "{tool}", "arguments": {arguments}}}"#);
    format!(r#"{{"jsonrpc": "2.0", "method": "tools/call", "params": {params}, "id": 77}}"#)
}

fn connect(server: &Server, sent: &str) -> TcpStream {
    let mut connection = TcpStream::connect(server.address()).unwrap();
    connection.write_all(sent.as_bytes()).unwrap();
    connection
}

/// All that comes until the server ends the connection, in either way.
fn rest_of(mut connection: impl Read) -> String {
    let mut rest = Vec::new();
    let _ = connection.read_to_end(&mut rest);
    String::from_utf8(rest).unwrap()
}

#[track_caller]
fn assert_peak_under(pid: u32, limit_mb: u64) {
    assert!(peak_mb(pid) < limit_mb, "it took {} MB", peak_mb(pid));
    eventually("the memory is given back", || held_mb(pid) < 24);
}

bounds! {
    values: "Values in a request's JSON, and again in the JSON inside its strings", "131,072", "413; inside a string, 400", |site| {
        let server = serve(site, &[]);
        // The request around the array has three values.
        let zeros = |count: usize| with_unknown_argument(&format!("[{}0]", "0,".repeat(count - 4)));
        assert_eq!(server.send("POST", "/tools", &[], zeros(131_072)).status, 200);
        assert_contains!(server.send("POST", "/tools", &[], zeros(131_073)).error(413), "more than 131072 values");
        let edits = vec![small_objects(50_000); 2];
        assert_contains!(server.post("edit_file", json!({"path": "a", "edits": edits}), &[]).error(400), "more than 131072 values");
    };
    envelope: "An MCP message, apart from white space and the objects `arguments` and `_meta`", "1 MiB", "413, or an error on stdio", |site| {
        let (server, long) = (serve(site, &[]), format!(r#""{}""#, "\x7F".repeat(4_000_000)));
        let hello = |rest: String| format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {{"protocolVersion": "2025-11-25", "clientInfo": {{"name": "t", "version": "1"}}, {rest}}}}}"#);
        let send = |message| server.send("POST", "/mcp", &MCP_HEADERS, message);
        assert_eq!(send(hello(format!(r#""capabilities": {{}}, "_meta": {{"a": {long}}}"#))).status, 200);
        for message in [hello(format!(r#""capabilities": {long}"#)), mcp_call("get_info", &long), long.clone()] {
            assert_contains!(send(message).error(413), "larger than 1 MiB");
        }
        assert_peak_under(server.pid(), 40);
    };
    budget: "Memory for all bodies, parsed values, replies and plugin calls at once. A text counts four times, and a JSON value as 256 bytes", "256 MiB, and one request more. Requests of up to 4 MiB in all have another 32 MiB, and those of up to 512 KiB never wait", "a request waits 30 s for room; then 429, or an error", |site| {
        let server = serve(site, &["--no-undo"]);
        let stalled = half_sent_bodies(&server, 20);
        server.write("small", "a");
        drop(stalled);
        let content = "x".repeat(30_000_000);
        at_once(4, || server.write("large", &content));
        assert_peak_under(server.pid(), 400);
    };
    plugin_backlog: "Plugin messages of over 128 KiB that wait for that memory, in one runtime. Each counts eight times", "64", "exit code 126", |site| {
        let server = serve(&with_probe(site.clone(), ""), &["--tools=probe", "--tools-runtime=host", "--no-undo"]);
        let mut stalled = half_sent_messages(&server, 256, 2 << 20);
        let is_refused = |connection: &mut std::os::unix::net::UnixStream| {
            let mut said = Vec::new();
            connection.set_nonblocking(true).unwrap();
            let _ = connection.read_to_end(&mut said);
            String::from_utf8_lossy(&said).contains("memory budget of 256 MiB is used up")
        };
        eventually("all but those that fit or wait are refused", || {
            stalled.retain_mut(|connection| !is_refused(connection));
            stalled.len() <= 16 + 64
        });
        assert_eq!(server.sh("probe 'echo small'"), "small\n");
        drop(stalled);
        assert_peak_under(server.pid(), 128);
    };
    head_size: "A request's head", "408 KiB", "431", |site| {
        let server = serve(site, &[]);
        let answer = |size: usize| rest_of(connect(&server, &format!("GET /health HTTP/1.0\r\nA: {}\r\n\r\n", "x".repeat(size))));
        assert_contains!(answer(407 << 10), " 200 OK");
        assert_contains!(answer(1 << 20), " 431 ");
    };
    drained: "A body that is read and discarded after an early refusal", "256 MiB, within 20 s", "the connection is reset", |site| {
        let server = serve(site, &["--api-key=k"]);
        let send = |mebibytes: usize| {
            let mut connection = connect(&server, "POST /tools HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n");
            (0..mebibytes).try_for_each(|_| connection.write_all(&[0; 1 << 20])).map(|()| rest_of(connection))
        };
        assert_contains!(send(255).unwrap(), " 401 ");
        assert!(send(400).is_err());
    };
    #[ignore = "needs libfaketime"]
    head_time: "The time to send a request's head", "20 s", "closed", |site| {
        let server = clock::serve(site, &["--api-key=k"]);
        for sent in ["", "POST /tools HTTP/1.1\r\nHost: local"] {
            assert_eq!(outlast(&server, 20, || true, || rest_of(connect(&server, sent))), "");
        }
    };
    #[ignore = "needs libfaketime"]
    idle: "An idle connection, between two requests", "1 hour", "closed", |site| {
        let server = clock::serve(site, &[]);
        let request = format!("GET /health HTTP/1.1\r\nHost: {}\r\n\r\n", server.address());
        let [mut idle, mut resumed] = [(); 2].map(|()| connect(&server, &request));
        for connection in [&mut idle, &mut resumed] {
            Server::read_until(connection, "\"ok\"}");
        }
        skip(&server, 3000.0);
        idle.write_all(request.as_bytes()).unwrap();
        Server::read_until(&mut idle, "\"ok\"}");
        // The limit on a head applies to every request, and not only to the first.
        outlast(&server, 20, || true, || {
            resumed.write_all(b"GET /").unwrap();
            rest_of(resumed)
        });
        assert_eq!(outlast(&server, 3400, || true, || rest_of(idle)), "");
    };
    #[ignore = "needs libfaketime"]
    body_time: "A pause in a body, other than an archive. A client earns the time back at 1 s for each 16 KiB", "20 s", "408", |site| {
        has_unit_test("server/src/http/pace.rs", "a_trickle_runs_out_of_time_and_a_slow_link_does_not");
        let (server, sent) = (clock::serve(site, &[]), "POST /tools HTTP/1.0\r\nContent-Length: 9\r\n\r\n{");
        assert_contains!(outlast(&server, 20, || true, || rest_of(connect(&server, sent))), " 408 ");
    };
    #[ignore = "needs libfaketime"]
    reply_time: "A pause in reading a reply, by the same rule", "20 s", "closed", |site| {
        let server = clock::serve(site, &["--no-undo"]);
        let unread = unread_replies(&server, 1).remove(0);
        assert!(held_mb(server.pid()) > 40);
        eventually("the reply is dropped", || {
            skip(&server, 5.0);
            held_mb(server.pid()) < 24
        });
        assert!(rest_of(unread).len() < 32_000_000);
    };
    #[ignore = "needs libfaketime"]
    message_time: "The time to finish a plugin message", "10 s", "closed", |site| {
        let server = clock::serve(&with_probe(site.clone(), ""), &["--tools=probe", "--tools-runtime=host"]);
        assert_eq!(outlast(&server, 10, || true, || rest_of(&half_sent_messages(&server, 1, 100)[0])), "");
    };
}

#[test]
fn no_route_takes_ten_times_the_size_of_a_body_of_small_objects() {
    let model =
        Website::scripted(Box::new(|_, body| ("200 OK".into(), body.len().to_string().into())));
    let url = format!("--model-url=http://127.0.0.1:{}", model.port);
    let server = serve(&Site::new(), &[&url, "--model=m", "--no-undo"]);
    let objects = small_objects(1_000_000);
    let body = with_unknown_argument(&objects);
    for route in ["/tools", "/tools?format=anthropic", "/tools/explain", "/sandboxes"] {
        assert_contains!(server.send("POST", route, &[], &body).error(413), TOO_MANY);
    }
    let over_mcp = mcp_call("get_info", &format!(r#"{{"unknown": {objects}}}"#));
    assert_contains!(server.send("POST", "/mcp", &MCP_HEADERS, over_mcp).error(413), TOO_MANY);
    let in_utf16 = format!(
        "\u{FEFF}{}",
        with_unknown_argument(&format!(r#"["\"", {}]"#, small_objects(500_000)))
    );
    let in_utf16: Vec<_> = in_utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_contains!(server.send("POST", "/tools", &[], in_utf16).error(413), TOO_MANY);

    let inner = format!(r#"{{"unknown": {}}}"#, small_objects(500_000));
    let twice = Value::from(&*inner).to_string();
    for params in [json!(inner), json!(twice), json!({"path": "a", "edits": inner})] {
        assert_contains!(server.post("edit_file", params, &[]).error(400), TOO_MANY);
    }

    // A body that is only relayed may have any number of values.
    let relayed = server.send("POST", "/v1/chat/completions", &[], &body);
    assert_eq!(relayed.body, (body.len() + r#","model":"m""#.len()).to_string());
    assert_peak_under(server.pid(), 80);
}

#[test]
fn an_error_that_quotes_a_large_argument_stays_under_ten_times_its_size() {
    let server = serve(&Site::new(), &["--no-undo"]);
    // The parser's message spells this character with six.
    let long = "\x7F".repeat(8_000_000);
    let refused = server.post("read_file", json!({"path": "a", "end_line": long}), &[]);
    assert_contains!(refused.error(400), "end_line: invalid type");
    assert!(server.post(&long, json!({}), &[]).error(404).len() < 1000);
    assert_peak_under(server.pid(), 80);
}

#[test]
fn mcp_on_stdio_refuses_small_objects_and_takes_a_large_file() {
    let site = Site::new();
    let command = capped(&site, &["mcp", "--tools=all", "--no-undo"]);
    let mut client = McpClient::start(command, "2025-11-25", json!({}));
    let mut ask = |line: String| {
        client.process.stdin.as_ref().unwrap().write_all((line + "\n").as_bytes()).unwrap();
        client.answer_to(77).to_string()
    };
    let objects = format!(r#"{{"unknown": {}}}"#, small_objects(4_000_000));
    assert_contains!(ask(mcp_call("get_info", &objects)), TOO_MANY);
    let write = |size| format!(r#"{{"path": "a", "content": "{}"}}"#, "x".repeat(size));
    assert_contains!(ask(mcp_call("write_file", &write(32_000_000))), "written successfully");
    let oversized = format!(r#"{{"id": 77, "method": "ping", "params": {}}}"#, write(34_000_000));
    assert_contains!(ask(oversized), "-32600");
    assert_contains!(ask(mcp_call("get_info", "{}")), "cwd");
    assert_peak_under(client.process.id(), 320);
}

#[test]
fn unread_replies_stay_within_the_budget_and_hold_up_no_small_read() {
    let server = serve(&Site::new(), &["--no-undo"]);
    server.write("small", "a");
    let unread = unread_replies(&server, 10);
    assert_eq!(server.bytes("small"), b"a");
    drop(unread);
    assert_eq!(server.bytes("large").len(), 32_000_000);
    assert_peak_under(server.pid(), 400);
}

/// The kernel's buffers decide when the server sees progress, so this needs a real socket and real time.
#[test]
fn a_slow_reader_that_never_pauses_gets_the_whole_reply() {
    let server = serve(&Site::new(), &["--no-undo"]);
    let params =
        json!({"command": "head -c 8000000 /dev/zero | tr '\\0' a", "max_output_size": 8 << 20});
    let body = json!({"tool": "exec_shell_command", "params": params}).to_string();
    let head = format!("POST /tools HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    let mut connection = connect(&server, &(head + &body));
    for _ in 0..250 {
        connection.read_exact(&mut [0; 3200]).unwrap();
        sleep(Duration::from_millis(100));
    }
    let rest = rest_of(connection);
    assert!(rest.contains("[exit code: 0]"), "the reply ends after {} more bytes", rest.len());
}

#[test]
fn idle_commands_with_much_output_do_not_pause_the_others() {
    let server = serve(&Site::new(), &["--no-undo"]);
    // Four copies of what these have sent would not fit in the budget.
    let command = "head -c 5000000 /dev/zero | tr '\\0' a; echo >> printed; sleep 600";
    let params = json!({"command": command, "max_output_size": 8 << 20, "timeout": 600});
    let _idle =
        at_once(20, || server.begin(json!({"tool": "exec_shell_command", "params": params})));
    server.sh("touch printed; until test $(wc -l < printed) = 20; do sleep 0.2; done");
}

#[test]
fn a_command_that_times_out_after_waiting_for_memory_names_the_budget() {
    let server = serve(&Site::new(), &["--no-undo"]);
    let run = |command: &str| {
        let params = json!({"command": command, "max_output_size": 8 << 20, "timeout": 2});
        server.text("exec_shell_command", params).replace('\u{FFFD}', "")
    };
    assert_eq!(run("sleep 60"), "\n[exit code: 137] [exit due to timed out]");

    let stalled = half_sent_bodies(&server, 20);
    std::thread::scope(|threads| {
        // Each of these bytes becomes three bytes of text.
        let reply = threads.spawn(|| run("head -c 8000000 /dev/zero | tr '\\0' '\\377'"));
        sleep(Duration::from_secs(5));
        drop(stalled);
        let reply = reply.join().unwrap();
        assert_contains!(reply, "paused while toolgate's memory budget was used up");
        assert_contains!(reply, "[exit due to timed out]");
    });
}
