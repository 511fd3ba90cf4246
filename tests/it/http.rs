use std::io::Write;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, Site};

fn serve_plain(site: &Site, flags: &[&str]) -> Server {
    let mut command = site.toolgate(&["serve"]);
    command.args(flags);
    Server::start(site, command)
}

#[test]
fn the_listing_says_what_each_tool_is_and_may_do() {
    let server = serve_plain(&Site::new(), &["--port=0", "--tools", "all", "--server"]);
    let listing = server.get("/tools", &[]).json();
    let row = |entry: &Value| {
        assert_eq!(entry["type"], "server");
        assert_eq!(entry["tool"], entry["definition"]["function"]["name"]);
        assert_eq!(entry["definition"]["function"]["parameters"]["type"], "object");
        format!("{} {} {}", entry["tool"], entry["permissions"]["write"], entry["uses_cwd"])
    };
    assert_eq!(
        listing.as_array().unwrap().iter().map(row).collect::<Vec<_>>(),
        [
            r#""read_file" false true"#,
            r#""file_glob_search" false true"#,
            r#""grep_search" false true"#,
            r#""exec_shell_command" true true"#,
            r#""write_file" true true"#,
            r#""edit_file" true true"#,
            r#""get_datetime" false false"#,
            r#""get_info" false true"#,
            r#""process" true true"#,
        ]
    );
    assert!(
        server.get("/tools?format=openai", &[]).body.len() < 5000,
        "small models have little room"
    );
}

#[test]
fn only_enabled_tools_run() {
    let site = Site::new();
    let some = serve_plain(&site, &["--port=0", "--tools", "get_info, read"]);
    some.call("get_info", Value::Null);
    let unknown = some.post("exec", json!({"command": "true"}), &[]).error(404);
    assert_eq!(unknown, "unknown tool \"exec\". The tools here are: get_info, read");

    let none = serve_plain(&site, &["--port=0"]);
    for answer in [none.get("/tools", &[]), none.post("get_info", json!({}), &[])] {
        assert_contains!(answer.error(403), "--tools all");
        assert_eq!(answer.json()["error"]["type"], "feature_disabled");
    }
    assert_eq!(none.get("/health", &[]).json(), json!({"status": "ok"}));
}

#[test]
fn a_bad_request_gets_a_clear_error_and_the_next_one_works() {
    let server = Site::new().serve(&[]);
    let streamed_read =
        json!({"tool": "read", "params": {"path": "f"}, "stream": true}).to_string();
    let deep = format!(r#"{{"tool": "read", "params": {}"#, "[".repeat(100_000));
    for (body, status, message) in [
        (&b"{\"tool\": "[..], 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b"{\"tool\": \"get_info\"} x", 400, "trailing characters"),
        (b"\xFF", 400, "not UTF-8"),
        (b"7", 400, "expected an object with tool and params"),
        (b"{}", 400, "missing field `tool`"),
        (b"{\"tool\": 1}", 400, "tool: invalid type"),
        (b"{\"tool\": \"exec\", \"stream\": \"yes\"}", 400, "stream: invalid type"),
        (deep.as_bytes(), 400, "recursion limit"),
        (streamed_read.as_bytes(), 404, "does not support stream"),
        (&vec![b' '; 33 << 20], 413, "larger than 32 MiB"),
    ] {
        let answer = server.send("POST", "/tools", &[], body);
        assert_contains!(answer.error(status), message);
        assert_eq!(answer.headers["x-call-id"].len(), 16);
        server.call("get_info", json!({}));
    }
    assert_contains!(server.get("/tools?format=xml", &[]).error(400), "format must be");
    assert_contains!(server.get("/nowhere", &[]).error(404), "no such route");
    assert_contains!(server.send("DELETE", "/tools", &[], "").error(405), "no such method");
}

#[test]
fn a_reply_that_comes_before_the_body_says_that_the_connection_ends() {
    let server = Site::new().serve(&[]);
    let body = r#"{"tool": "get_datetime", "params": {}}"#;
    let head_of_reply = |route: &str, sent: &str| {
        let (host, size) = (server.address(), body.len());
        let mut connection = TcpStream::connect(host).unwrap();
        let head =
            format!("POST {route} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {size}\r\n\r\n");
        connection.write_all((head + sent).as_bytes()).unwrap();
        Server::read_until(&mut connection, "\r\n\r\n")
    };
    for (route, status) in [("/tools", 200), ("/mcp", 406)] {
        let served = head_of_reply(route, body);
        assert_contains!(served, format!("HTTP/1.1 {status}"));
        assert_lacks!(served, "connection: close");
    }
    for (route, status) in [("/nowhere", 404), ("/health", 405), ("/api/undo", 401)] {
        let early = head_of_reply(route, "");
        assert_contains!(early, format!("HTTP/1.1 {status}"));
        assert_contains!(early, "connection: close");
    }
}

#[test]
fn a_client_that_sends_all_of_a_large_body_first_still_sees_an_early_refusal() {
    let (server, body) = (Site::new().serve(&["--api-key=k"]), vec![b' '; 30 << 20]);
    let key = ("x-api-key", "k");
    for (route, headers, status) in [
        ("/tools", &[][..], 401),
        ("/api/undo", &[key], 401),
        ("/tools", &[key, ("origin", "https://other.example")], 403),
        ("/mcp", &[key, ("x-agent", "nobody")], 404),
        ("/health", &[], 405),
    ] {
        server.send("POST", route, headers, &body).error(status);
    }
}

#[test]
fn a_request_for_another_place_never_runs_in_this_one() {
    let server = Site::new().serve(&[]);
    let touch = |name: &str, headers| {
        server.post("exec", json!({"command": format!("touch {name}")}), headers)
    };
    assert_eq!(touch("here", &[]).status, 200);
    assert_eq!(touch("a", &[("x-tool-runtime", "moon")]).error(500), "unknown tool runtime: moon");
    assert_contains!(touch("b", &[("x-sandbox", "1")]).error(404), "unknown sandbox");
    assert_contains!(touch("c", &[("x-agent", "x")]).error(404), "unknown agent");
    assert_eq!(server.sh("ls"), "here\n");
}

#[test]
fn a_key_is_needed_everywhere_but_health() {
    let server = Site::new().serve(&["--api-key", "one,two"]);
    for header in [("authorization", "Bearer one"), ("authorization", "two"), ("x-api-key", "one")]
    {
        assert_eq!(server.post("get_info", json!({}), &[header]).status, 200);
    }
    for headers in [&[][..], &[("authorization", "Bearer on")], &[("x-api-key", "")]] {
        let calls = server.post("get_info", json!({}), headers);
        for answer in [calls, server.get("/tools", headers), server.get("/openapi.json", headers)] {
            answer.error(401);
            assert_eq!(answer.json()["error"]["type"], "authentication_error");
        }
    }
    assert_eq!(server.get("/health", &[]).status, 200);
}

#[test]
fn every_described_route_exists_and_needs_the_credential_that_it_names() {
    let server = Site::new().serve(&["--api-key", "k"]);
    let key = [("x-api-key", "k")];
    let document = server.get("/openapi.json", &key).json();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, route) = (method.to_uppercase(), path.replace("{id}", "0"));
            let is_for_operator = operation["security"] == json!([{"operator": []}]);
            assert_eq!(is_for_operator, path.starts_with("/api/"), "{method} {path}");
            // An unknown route or method would get 404 or 405, with or without a key.
            let headers = if is_for_operator { &key[..] } else { &[] };
            let expected = if path == "/health" { 200 } else { 401 };
            assert_eq!(
                server.send(&method, &route, headers, "").status,
                expected,
                "{method} {path}"
            );
        }
    }
}

#[test]
fn a_key_file_works_however_it_was_saved() {
    let site = Site::new();
    let text = "\u{FEFF}one\r\n# two\r\n\r\n  three  # for CI\r\n";
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.as_bytes().to_vec(), utf16] {
        let server = site.serve(&["--api-key-file", &site.put("~/keys", saved)]);
        let status = |key| server.get("/tools", &[("x-api-key", key)]).status;
        assert_eq!(["one", "three", "two", "# two"].map(status), [200, 200, 401, 401]);
    }
    assert_contains!(site.refusal(&["--api-key-file", &site.put("~/keys", "# none\n")]), "no key");
    assert_contains!(site.refusal(&["--api-key-file", &site.put("~/keys", "a\nb c")]), "line 2");
    assert_contains!(site.refusal(&["--api-key", ""]), "a key is empty");
}

#[test]
fn a_prefix_moves_every_route() {
    let mut server = Site::new().serve(&["--api-prefix", "api/v1/"]);
    assert!(server.url.ends_with("/api/v1"));
    assert_eq!(server.get("/openapi.json", &[]).json()["servers"][0]["url"], "/api/v1");
    let routes = ["/tools", "/health", "/openapi.json"];
    assert_eq!(routes.map(|route| server.get(route, &[]).status), [200; 3]);
    server.url = format!("http://{}", server.address());
    assert_eq!(routes.map(|route| server.get(route, &[]).status), [404; 3]);
    assert_contains!(server.site.refusal(&["--api-prefix", "/{x}"]), "invalid --api-prefix");
}

#[test]
fn a_foreign_origin_or_host_is_refused() {
    let server = Site::new().serve(&[]);
    let touch = |name: &str, header| {
        server.post("exec", json!({"command": format!("touch {name}")}), &[header])
    };
    let by_name = server.address().replace("127.0.0.1", "localhost");
    let own = [server.url.clone(), format!("http://{by_name}")];
    for header in [("origin", &*own[0]), ("origin", &own[1]), ("host", &by_name)] {
        assert_eq!(touch("own", header).status, 200);
    }
    for origin in
        ["https://evil.example", "null", "http://localhost:1", "http://127.0.0.1.evil.example"]
    {
        assert_contains!(touch("foreign", ("origin", origin)).error(403), "foreign Origin");
    }
    for host in ["evil.example", "localhost.evil.example:80"] {
        assert_contains!(touch("foreign", ("host", host)).error(403), "foreign Host");
    }
    assert_eq!(server.sh("ls"), "own\n");
}

#[test]
fn listed_origins_get_cors_headers_and_need_no_key_to_ask() {
    let site = Site::new();
    let server = site.serve(&["--cors-origins", "https://App.example/", "--api-key", "k"]);
    let preflight = |origin| {
        let asks = [
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", "x-api-key"),
        ];
        server.send("OPTIONS", "/tools", &[("origin", origin), asks[0], asks[1]], "")
    };
    let allowed = preflight("https://app.example");
    assert_eq!(allowed.headers["access-control-allow-origin"], "https://app.example");
    assert_eq!(allowed.headers["access-control-allow-headers"], "x-api-key");
    let refused = preflight("https://other.example");
    assert!(refused.status == 403 && !refused.headers.contains_key("access-control-allow-origin"));

    let foreign = [("origin", "https://other.example"), ("host", "other.example")];
    for open in [site.serve(&["--cors-origins", "*"]), serve_plain(&site, &["--port=0"])] {
        assert_eq!(open.get("/health", &foreign).headers["access-control-allow-origin"], "*");
    }
    assert_contains!(site.refusal(&["--cors-origins", "app.example"]), "invalid origin");
}

/// In a network namespace of its own, so that nothing listens beyond loopback on this machine.
#[test]
fn tools_beyond_loopback_need_a_key() {
    let site = Site::new();
    let start = |flag| {
        let server = site.serve_unshared("-rn", "export TOOLGATE_HOST=0.0.0.0", flag);
        server.map(|server| server.stop(Signal::TERM).1)
    };
    assert_lacks!(start("--api-key=k").unwrap(), "anyone");
    assert_contains!(start("--allow-unauthenticated-tools").unwrap(), "anyone who can reach");
    assert_contains!(start("--server").unwrap_err(), "not loopback, and the tools have no key");
}

#[test]
fn the_default_port_gives_way_and_a_named_one_does_not() {
    let site = Site::new();
    // If this fails, something else holds the port, which serves as well.
    let _default = TcpListener::bind("127.0.0.1:8080");
    let server = serve_plain(&site, &[]);
    let port = server.address().rsplit(':').next().unwrap().to_owned();
    let named = Server::try_start(&site, site.toolgate(&["serve", "--port", &port]));
    assert_contains!(named.err().unwrap(), "Address already in use");
    assert_contains!(server.stop(Signal::TERM).1, format!("port 8080 is taken; using {port}"));
}
