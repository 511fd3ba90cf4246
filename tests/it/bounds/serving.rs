use rustix::process::Signal;
use serde_json::json;
use toolgate_protocol::handshake::GREETING;

use super::{bounds, serve, stand_in};
use crate::harness::{Website, descendants, eventually, kill};

bounds! {
    body: "A request's body, or an MCP message", "32 MiB", "413", |site| {
        let (server, call) = (serve(site, &[]), r#"{"tool": "get_info"}"#);
        let padded = |size: usize| call.to_owned() + &" ".repeat(size - call.len());
        assert_eq!(server.send("POST", "/tools", &[], padded(32 << 20)).status, 200);
        server.send("POST", "/tools", &[], padded((32 << 20) + 1)).error(413);
        let headers = [("content-type", "application/json"), ("accept", "application/json, text/event-stream")];
        assert_contains!(server.send("POST", "/mcp", &headers, padded(60 << 20)).error(413), "larger than 32 MiB");
    };
    depth: "Levels of JSON in a request", "127", "400", |site| {
        let server = serve(site, &[]);
        let nested = |depth: usize| format!(r#"{{"tool": "get_info", "params": {{"a": {}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(server.send("POST", "/tools", &[], nested(125)).status, 200);
        for depth in [126, 1_000_000] {
            assert_contains!(server.send("POST", "/tools", &[], nested(depth)).error(400), "recursion limit");
        }
    };
    calls: "Calls at once in one runtime, counting transfers and the commands that plugins run there", "256", "a call waits 2 s for its turn; then 429", |site| {
        let server = serve(site, &["--no-undo"]);
        let mut running: Vec<_> = (0..256).map(|n| server.begin(json!({"tool": "exec", "params": {"command": format!("touch {n}; exec sleep 600")}}))).collect();
        eventually("all run", || site.sh("ls").lines().count() == 256);
        let refused = server.post("get_info", json!({}), &[]);
        assert_contains!(refused.error(429), "256 calls are running");
        assert_eq!((refused.headers["retry-after"].to_str().unwrap(), server.get("/health", &[]).status), ("1", 200));
        running.pop();
        server.call("get_info", json!({}));
    };
    controls: "Calls that kill or list processes, and signals, beside those", "64", "the same", |site| {
        let server = serve(site, &["--no-undo"]);
        server.call("process", json!({"action": "start", "command": "exec sleep 600", "timeout": 0}));
        let _running: Vec<_> = (0..256).map(|n| server.begin(json!({"tool": "exec", "params": {"command": format!("touch {n}; exec sleep 600")}}))).collect();
        eventually("all run", || site.sh("ls").lines().count() == 256);
        assert_contains!(server.post("process", json!({"action": "read", "id": 1}), &[]).error(429), "256 calls are running");
        assert_contains!(server.text("process", json!({"action": "list"})), "1: running");
        assert_contains!(server.text("process", json!({"action": "kill", "id": 1})), "[process 1: exit code");

        // A stopped worker answers no call, so each keeps its slot.
        let worker = descendants(server.pid())[1];
        kill(worker, Signal::STOP);
        let _listing: Vec<_> = (0..64).map(|_| server.begin(json!({"tool": "process", "params": {"action": "list"}}))).collect();
        eventually("all wait", || server.get("/metrics", &[]).body.contains("toolgate_calls_running 320"));
        let refused = server.post("process", json!({"action": "list"}), &[]);
        kill(worker, Signal::CONT);
        assert_contains!(refused.error(429), "64 calls are running");
    };
    mcp_calls: "Calls at once, of one MCP server", "256", "the same", |site| {
        site.configure(json!({"mcpServers": {"fix": crate::mcp::fixture(site)}}).to_string());
        let server = serve(site, &["--tools=fix", "--no-undo"]);
        server.call("fix_pid", json!({}));
        let _running: Vec<_> = (0..256).map(|_| server.begin(json!({"tool": "fix_hang"}))).collect();
        eventually("all run", || server.get("/metrics", &[]).body.contains("toolgate_calls_running 256"));
        assert_contains!(server.post("fix_pid", json!({}), &[]).error(429), "256 calls are running");
    };
    approvals: "Calls that wait for approval", "256", "denied", |site| {
        site.configure("{permissions: [{tool: 'exec', action: 'ask'}]}");
        let (server, sleep) = (serve(site, &[]), json!({"tool": "exec", "params": {"command": "sleep 600"}}));
        let _waiting: Vec<_> = (0..256).map(|_| server.begin(sleep.clone())).collect();
        let first = server.waiting(256).remove(0);
        assert_contains!(server.failure("exec", json!({"command": "true"})), "256 calls wait for approval");
        server.call("get_info", json!({}));
        server.answer(&first, json!({"decision": "allow", "always": true}));
        eventually("they fill the runtime", || server.post("get_info", json!({}), &[]).status == 429);
    };
    sandboxes: "Separate sandboxes", "64, or `--max-sandboxes`", "429", |site| {
        let server = serve(site, &[]);
        (0..64).for_each(|_| drop(server.new_sandbox(json!({}))));
        server.send("POST", "/sandboxes", &[], "{}").error(429);
    };
    lifetime: "A sandbox's `ttl_seconds`", "30 days", "400", |site| {
        let server = serve(site, &[]);
        server.new_sandbox(json!({"ttl_seconds": 2_592_000}));
        assert_contains!(server.send("POST", "/sandboxes", &[], r#"{"ttl_seconds": 2592001}"#).error(400), "2592000");
    };
    labels: "A sandbox's labels; its `allow_net`", "64, of 256 bytes each; 256 hosts", "400", |site| {
        let server = serve(site, &["--allow-net=all"]);
        let labels = |count, size| serde_json::Map::from_iter((0..count).map(|n| (format!("{n}"), json!("x".repeat(size)))));
        server.separate(json!({"labels": labels(64, 256), "allow_net": vec!["a.test"; 256]}));
        for past in [json!({"labels": labels(65, 1)}), json!({"labels": labels(1, 257)}), json!({"allow_net": vec!["a.test"; 257]})] {
            assert_contains!(server.try_separate(past).error(400), "at most");
        }
    };
    sessions: "MCP sessions over HTTP", "1,024", "429", |site| {
        let (server, headers) = (serve(site, &[]), [("content-type", "application/json"), ("accept", "application/json, text/event-stream")]);
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
        let open = || server.send("POST", "/mcp", &headers, json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).to_string());
        (0..1024).for_each(|_| assert_eq!(open().status, 200));
        assert_contains!(open().error(429), "1024 MCP sessions");
    };
    proxy_head: "The head of a request to the proxy", "64 KiB, and 100 headers", "400", |site| {
        let website = Website::plain();
        let server = serve(site, &[&format!("--allow-net=a.localhost:{}", website.port)]);
        let fetch = |headers: String| {
            site.put("request", format!("GET http://a.localhost:{}/ HTTP/1.1\r\n{headers}Connection: close\r\n\r\n", website.port));
            server.exec("(cat request >&3; cat <&3) 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}")
        };
        assert_contains!(fetch(format!("A: {}\r\n", "x".repeat(60 << 10)) + &"B: x\r\n".repeat(98)), "hello");
        assert_contains!(fetch(format!("A: {}\r\n", "x".repeat(64 << 10))), "over 64 KiB");
        assert_contains!(fetch("B: x\r\n".repeat(100)), "too many headers");
    };
    redirects: "Redirects that `/cors-proxy` follows", "5, within one origin", "502", |site| {
        let (website, other) = (Website::plain(), Website::plain());
        let server = serve(site, &["--ui-mcp-proxy", "--ui-mcp-proxy-allow-private-urls"]);
        let fetch = |path: String| server.get(&format!("/cors-proxy?url=http://127.0.0.1:{}{path}", website.port), &[]);
        assert_eq!(fetch("/to/".repeat(5) + "/").body, "hello\n");
        assert_contains!(fetch("/to/".repeat(6) + "/").error(502), "too many redirects");
        assert_contains!(fetch(format!("/to/http://127.0.0.1:{}/", other.port)).error(502), "another origin");
    };
    connections: "Connections out of one runtime", "256", "they wait", |site| {
        let website = Website::plain();
        let server = serve(site, &[&format!("--allow-net=a.localhost:{}", website.port)]);
        let script = format!(
            r"proxy=/dev/tcp/127.0.0.1/${{http_proxy##*:}}
            ask() {{ printf 'GET http://a.localhost:{}/ HTTP/1.1\r\n\r\n' >&$1; }}
            for n in $(seq 256); do exec {{held}}<>$proxy; done; ask $held; head -1 <&$held
            exec {{extra}}<>$proxy; ask $extra; read -t 1 -u $extra || echo waits
            exec {{held}}>&-; head -1 <&$extra", website.port);
        assert_eq!(server.sh(&script), "HTTP/1.1 200 OK\r\nwaits\nHTTP/1.1 200 OK\r\n");
    };
    names: "Names that one runtime has looked up", "16,384", "a further name does not resolve", |site| {
        let script = r#"perl -e 'print scalar grep { gethostbyname "$_.a.test" } 1..16385'; getent hosts 1.a.test > /dev/null"#;
        assert_eq!(serve(site, &["--allow-net=*.a.test"]).sh(script), "16384");
    };
    signed: "A commit or a tag to sign", "1 MiB", "an error", |site| {
        let sign = |size: usize| serve(site, &["--tools=git"]).sh_fails(&format!("head -c {size} /dev/zero | toolgate-git-sign"));
        assert_contains!(sign(1 << 20), "signing needs user.signingKey");
        assert_contains!(sign((1 << 20) + 1), "over 1 MiB");
    };
    attached: "Attached runtimes", "64", "an idle one is let go; then 429", |site| {
        stand_in(site, "ssh", "case $* in *slow*) echo >>~/started; exec cat 3>&1 >/dev/null;; esac; echo no route >&2; exit 255");
        let server = serve(site, &["--allow-runtime=ssh:*"]);
        let attach = |name: String| server.post("get_info", json!({}), &[("x-tool-runtime", &format!("ssh:{name}"))]);
        (0..65).for_each(|n| assert_contains!(attach(format!("quick{n}")).body, "no route"));
        site.put("~/started", "");
        let _starting: Vec<_> = (0..64).map(|n| server.begin_with(&format!("x-tool-runtime: ssh:slow{n}\r\n"), json!({"tool": "get_info"}))).collect();
        eventually("all are starting", || site.get("~/started").len() == 64);
        assert_contains!(attach("quick".into()).error(429), "64 other runtimes");
    };
    worker_message: "A message from a worker", "40 MiB", "the call fails", |site| {
        stand_in(site, "ssh", "cat ~/answer; exec cat 3>&1 >/dev/null");
        let server = serve(site, &["--allow-runtime=ssh:*"]);
        let failure = |size: u32| {
            site.put("~/answer", [GREETING, &size.to_le_bytes(), &vec![0xFF; 40 << 20]].concat());
            server.post("get_info", json!({}), &[("x-tool-runtime", "ssh:box")]).body
        };
        assert_contains!(failure(40 << 20), "a malformed message");
        assert_contains!(failure((40 << 20) + 1), "past the limit of 41943040");
    };
}
