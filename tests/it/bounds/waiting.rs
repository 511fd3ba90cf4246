use std::io::Read;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::clock::{has_unit_test, outlast, serve, skip};
use super::{bounds, stand_in};
use crate::chat::Conversation;
use crate::harness::{Server, descendants, eventually, kill};

const PROXY: &str = "/dev/tcp/127.0.0.1/${http_proxy##*:}";
/// Reads its input to the end, and says nothing.
const MUTE: &str = "touch ~/begun; exec cat 3>&1 >/dev/null";

fn at_once() -> bool {
    true
}

fn has_one(server: &Server, gauge: &str) -> bool {
    server.get("/metrics", &[]).body.contains(&format!("{gauge} 1"))
}

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn exec(server: &Server, command: &str) -> String {
    server.post("exec", json!({"command": command, "timeout": 3600}), &[]).body
}

/// Has the proxy connect to a server, which gets `prepare`d. That connection must close after `limit`.
fn closes_after(
    server: &Server,
    upstream: &TcpListener,
    limit: u64,
    command: String,
    prepare: fn(&TcpStream),
) {
    let _calling =
        server.begin(json!({"tool": "exec", "params": {"command": command, "timeout": 3600}}));
    upstream.set_nonblocking(true).unwrap();
    outlast(
        server,
        limit,
        || server.site.path("begun").exists(),
        || {
            let mut accepted = None;
            eventually("the proxy connects", || {
                accepted = upstream.accept().ok();
                accepted.is_some()
            });
            let (mut accepted, _) = accepted.unwrap();
            prepare(&accepted);
            server.site.put("begun", "");
            accepted.read_to_end(&mut Vec::new()).unwrap();
        },
    );
}

bounds! {
    #[ignore = "needs libfaketime"]
    command: "A command", "120 s, or its `timeout`, up to 3,600 s", "killed", |site| {
        let server = serve(site, &[]);
        assert_contains!(server.text("exec", json!({"command": "sleep 600", "timeout": 0.1})), "timed out");
        // The worker's clock is the kernel's, so here it is the gateway that gives up.
        for (limit, timeout) in [(120, Value::Null), (3600, json!(1e9))] {
            let params = json!({"command": format!("touch {limit}; sleep 600"), "timeout": timeout});
            let has_begun = || site.path(&limit.to_string()).exists();
            assert_contains!(outlast(&server, limit, has_begun, || server.failure("exec", params)), "timed out");
        }
    };
    #[ignore = "needs libfaketime"]
    call: "Any other call", "120 s", "an error", |site| {
        let server = serve(site, &["--no-undo"]);
        server.write("file", "");
        let worker = descendants(server.pid())[1];
        kill(worker, Signal::STOP);
        let failure = outlast(&server, 120, || has_one(&server, "running"), || server.cannot_read("file"));
        kill(worker, Signal::CONT);
        assert_contains!(failure, "given up after 120s");
    };
    input: "Input that a process does not read", "5 s", "an error", |site| {
        let server = super::serve(site, &["--tools=process"]);
        let id = server.call("process", json!({"action": "start", "command": "sleep 600", "timeout": 0.001}))["id"].clone();
        let write = |size: usize| json!({"action": "write", "id": id, "input": "x".repeat(size), "timeout": 0.001});
        server.call("process", write(1));
        let start = Instant::now();
        assert_contains!(server.failure("process", write(2 << 20)), "not reading its input");
        assert!(start.elapsed() >= Duration::from_secs(5));
    };
    approval: "An approval", "5 minutes, or `approvals.timeoutSeconds`", "denied", |_| {
        has_unit_test("gateway/src/admission/approvals/tests.rs", "a_call_waits_five_minutes_for_its_answer");
    };
    #[ignore = "needs libfaketime"]
    journal: "Another process's write to the journal", "5 s", "the call does not run", |site| {
        let (server, rival) = (serve(site, &[]), crate::journal::database(site));
        server.call("get_info", json!({}));
        rival.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_contains!(outlast(&server, 5, at_once, || server.failure("get_info", json!({}))), "database is locked");
    };
    #[ignore = "needs libfaketime"]
    mcp_call: "An MCP server's start, or a call of it", "60 s, or `timeout_ms`", "an error", |site| {
        site.configure(json!({"mcpServers": {"fix": crate::mcp::fixture(site), "mute": {"command": "sleep", "args": ["600"]}}}).to_string());
        let server = serve(site, &["--tools=fix,mute"]);
        // The start began before toolgate was up.
        assert_contains!(outlast(&server, 30, at_once, || server.post("mute_any", json!({}), &[]).body), "within 60s");
        let has_begun = || site.path("~/notes").exists();
        assert_contains!(outlast(&server, 60, has_begun, || server.failure("fix_hang", json!({}))), "no answer in 60s");
    };
    mcp_listing: "A slow MCP server, at start-up; in the first listing", "2 s; 8 s", "listed later", |site| {
        let mut slow = crate::mcp::fixture(site);
        slow["args"] = json!(["-c", "until [ -e $NOTES ]; do sleep 0.1; done; exec sh $0", slow["args"][0]]);
        slow["timeout_ms"] = 3_600_000.into();
        site.configure(json!({"mcpServers": {"fix": slow}}).to_string());
        let start = Instant::now();
        let server = super::serve(site, &["--tools=fix"]);
        assert!(start.elapsed() >= Duration::from_secs(2));
        let listing = || server.get("/tools", &[]).body;
        assert_lacks!(listing(), "fix_add");
        assert!(start.elapsed() >= Duration::from_secs(8));
        site.put("~/notes", "");
        eventually("it is listed", || listing().contains("fix_add"));
    };
    #[ignore = "needs libfaketime"]
    mcp_session: "An idle MCP session", "5 minutes", "closed", |site| {
        let (server, kinds) = (serve(site, &[]), [("content-type", "application/json"), ("accept", "application/json, text/event-stream")]);
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        let opened = server.send("POST", "/mcp", &kinds, json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).to_string());
        let headers = [kinds[0], kinds[1], ("mcp-session-id", opened.headers["mcp-session-id"].to_str().unwrap())];
        let notify = || server.send("POST", "/mcp", &headers, r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#).status;
        assert_eq!(notify(), 202);
        skip(&server, 240.0);
        assert_eq!(notify(), 202);
        eventually("it is forgotten", || {
            skip(&server, 301.0);
            notify() == 404
        });
    };
    #[ignore = "needs libfaketime"]
    connecting: "A connection being made", "30 s", "an error", |site| {
        let (full, port) = listener();
        rustix::net::listen(&full, 0).unwrap();
        let _queued = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let server = serve(site, &[&format!("--allow-net=127.0.0.1:{port}")]);
        let command = format!(r"(printf 'CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n' >&3; touch begun; cat <&3) 3<>{PROXY}");
        assert_contains!(outlast(&server, 30, || site.path("begun").exists(), || exec(&server, &command)), "no answer in 30s");
    };
    #[ignore = "needs libfaketime"]
    first_request: "The first request on a connection to the proxy", "60 s", "closed", |site| {
        let (server, command) = (serve(site, &["--allow-net=a.localhost"]), format!("(touch begun; cat <&3) 3<>{PROXY}"));
        assert_contains!(outlast(&server, 60, || site.path("begun").exists(), || exec(&server, &command)), "[exit code: 0]");
    };
    #[ignore = "needs libfaketime"]
    parted: "A request whose client has closed its half", "5 s", "closed", |site| {
        let (upstream, port) = listener();
        let server = serve(site, &[&format!("--allow-net=127.0.0.1:{port}")]);
        let request = format!(r"printf 'GET http://127.0.0.1:{port}/ HTTP/1.1\r\n\r\n' >{PROXY}; sleep 600");
        closes_after(&server, &upstream, 5, request, |_| {});
    };
    #[ignore = "needs libfaketime"]
    half_open: "Silence in a tunnel that is closed one way", "60 s", "closed", |site| {
        let (upstream, port) = listener();
        let server = serve(site, &[&format!("--allow-net=127.0.0.1:{port}")]);
        let tunnel = format!(r"(printf 'CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n' >&3; sleep 600) 3<>{PROXY}");
        closes_after(&server, &upstream, 60, tunnel, |accepted| accepted.shutdown(Shutdown::Write).unwrap());
    };
    #[ignore = "needs libfaketime"]
    worker: "A worker's start", "120 s", "an error", |site| {
        stand_in(site, "ssh", MUTE);
        let server = serve(site, &["--allow-runtime=ssh:*"]);
        let call = || server.post("get_info", json!({}), &[("x-tool-runtime", "ssh:box")]).body;
        assert_contains!(outlast(&server, 120, || site.path("~/begun").exists(), call), "the worker did not start: timed out");
    };
    #[ignore = "needs libfaketime"]
    pod: "A pod waiting for a node; then starting", "20 s, or for a separate sandbox its `node_wait_seconds`; 10 minutes", "an error", |site| {
        stand_in(site, "kubectl", "case $* in *--watch*) cat ~/status; mv ~/status ~/sent; exec sleep 600;; *create*) cat;; esac");
        let server = serve(site, &["--allow-runtime=k8s:*"]);
        let unschedulable = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node"}]});
        for (limit, status, why) in [(20, unschedulable, "no node"), (600, json!({"phase": "Pending"}), "after ten minutes")] {
            site.put("~/status", format!("{status}\n"));
            let create = || server.send("POST", "/sandboxes", &[], r#"{"runtime": "k8s:image", "node_wait_seconds": 20}"#).body;
            assert_contains!(outlast(&server, limit, || !site.path("~/status").exists(), create), why);
        }
    };
    #[ignore = "needs libfaketime"]
    model: "A model's silence", "10 minutes", "the run ends", |site| {
        let (_silent, port) = listener();
        let server = serve(site, &[&format!("--model-url=http://127.0.0.1:{port}"), "--model=m", "--no-undo"]);
        let chat = Conversation::begin(&server, json!({}));
        outlast(&server, 600, at_once, || {
            chat.send("go");
            chat.entries();
        });
        assert_contains!(chat.get().to_string(), "did not answer in 600s");
    };
}
