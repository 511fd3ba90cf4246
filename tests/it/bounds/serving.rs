use std::io::Read;

use serde_json::json;

use super::{bounds, serve};
use crate::harness::{Server, Site, Website, eventually};

fn conversation(server: &Server) -> String {
    format!(
        "/api/conversations/{}",
        server.operate("POST", "/api/conversations", json!({})).json()["id"].as_str().unwrap()
    )
}

bounds! {
    body: "A request's body, or an MCP message", "32 MiB", "413", |site| {
        let (server, call) = (serve(site, &[]), r#"{"tool": "get_info"}"#);
        let padded = |size: usize| call.to_owned() + &" ".repeat(size - call.len());
        assert_eq!(server.send("POST", "/tools", &[], padded(32 << 20)).status, 200);
        server.send("POST", "/tools", &[], padded((32 << 20) + 1)).error(413);
        let headers = [("content-type", "application/json"), ("accept", "application/json, text/event-stream")];
        assert_eq!(server.send("POST", "/mcp", &headers, padded((32 << 20) + 1)).status, 413);
    };
    depth: "Levels of JSON in a request", "128", "400", |site| {
        let server = serve(site, &[]);
        let nested = |depth: usize| format!(r#"{{"tool": "get_info", "params": {{"a": {}{}}}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(server.send("POST", "/tools", &[], nested(125)).status, 200);
        assert_contains!(server.send("POST", "/tools", &[], nested(1_000_000)).error(400), "recursion limit");
    };
    calls: "Calls at once, in one runtime", "256", "a call waits 2 s for its turn; then 429", |site| {
        let server = serve(site, &["--no-undo"]);
        let mut running: Vec<_> = (0..256).map(|n| server.begin(json!({"tool": "exec", "params": {"command": format!("touch {n}; exec sleep 600")}}))).collect();
        eventually("all run", || std::fs::read_dir(&site.workspace).unwrap().count() == 256);
        let refused = server.post("get_info", json!({}), &[]);
        assert_contains!(refused.error(429), "256 calls are running");
        assert_eq!((refused.headers["retry-after"].to_str().unwrap(), server.get("/health", &[]).status), ("1", 200));
        running.pop();
        server.call("get_info", json!({}));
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
    message: "A message in chat", "1 MiB", "400", |site| {
        let model = Website::plain();
        let server = serve(site, &[&format!("--model-url=http://127.0.0.1:{}", model.port)]);
        let send = |size| server.operate("POST", &(conversation(&server) + "/messages"), json!({"text": "x".repeat(size)}));
        assert_eq!(send(1 << 20).status, 200);
        assert_contains!(send((1 << 20) + 1).error(400), "larger than 1 MiB");
    };
    answer: "Calls and other parts in one answer of a model", "1,000", "the run ends, and none is made", |site| {
        let part = |n| format!("data: {}\n\n", json!({"choices": [{"delta": {"tool_calls": [{"index": n, "function": {"name": "get_info"}}]}}]}));
        let model = Website::scripted(Box::new(move |_, _| ("200 OK".into(), (0..1001).map(part).collect::<String>().into())));
        let flag = format!("--model-url=http://127.0.0.1:{}", model.port);
        let (mut said, args) = (String::new(), ["chat", "-p", "go", "--yes", "--tools=all", "--model=m", &flag]);
        super::capped(site, &args).output().unwrap().stderr.as_slice().read_to_string(&mut said).unwrap();
        assert_contains!(said, "more than 1000 parts");
        assert!(site.log(&[]).is_empty());
    };
}
