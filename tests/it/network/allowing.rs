use serde_json::{Value, json};

use super::{PROXY, fetch, request, send, tunnel};
use crate::harness::{Server, Site, Website, stderr};

behind_every_proxy!(only_a_listed_server_is_reached_as_explain_says);

fn only_a_listed_server_is_reached_as_explain_says(site: &Site, runtime: &str) {
    let websites = [Website::plain(), Website::plain()];
    let [listed, unlisted] = [0, 1].map(|index| format!("api.localhost:{}", websites[index].port));
    let server = site.serve_on(runtime, &["--allow-net", &listed]);
    let claims = server.send("POST", "/tools/explain", &[], r#"{"tool": "exec"}"#).json();
    assert_eq!(claims["network"], json!([listed]));

    assert_contains!(fetch(&server, &format!("GET http://{listed}/page?q")), "hello");
    assert_contains!(websites[0].requests(), "GET /page?q HTTP/1.1\r\n");
    assert_contains!(server.sh(&tunnel(&listed)), "hello");
    for refused in
        [fetch(&server, &format!("GET http://{unlisted}/")), server.exec(&tunnel(&unlisted))]
    {
        assert_contains!(refused, "403 Forbidden");
        assert_contains!(refused, format!("[note: blocked {unlisted}: "));
        assert_contains!(refused, format!("--allow-net {unlisted}]"));
    }
    assert_eq!(websites[1].connections(), 0);

    let log = site.log(&[]);
    let decisions = ["allow", "allow", "deny", "deny"];
    assert_eq!(log.len(), 2 * decisions.len());
    for (pair, decision) in log.chunks(2).zip(decisions) {
        assert_has!(pair[1], {"tool": "connect", "parent": pair[0]["id"], "decision": decision});
    }
    let shown = site.says(&["show", log[0]["id"].as_str().unwrap()]);
    assert_contains!(shown, format!("connect  GET {listed}/page\n"));
}

#[test]
fn a_wildcard_does_not_reach_a_near_address() {
    let (site, website) = (Site::new(), Website::plain());
    let target = format!("api.localhost:{}", website.port);
    for wide in ["all", "*.localhost"] {
        let refused = site.serve(&["--allow-net", wide]).exec(&tunnel(&target));
        assert_contains!(
            refused,
            format!("needs an exact entry. The user can allow it with --allow-net {target}")
        );
        assert_has!(site.last_call(), {"decision": "deny", "status": "denied"});
    }
    assert_eq!(website.connections(), 0);
    assert_contains!(site.serve(&["--allow-net=all,api.localhost"]).sh(&tunnel(&target)), "hello");
}

#[test]
fn toolgate_itself_is_never_reached() {
    let (server, website) = (Site::new().serve(&["--allow-net=127.0.0.1"]), Website::plain());
    assert_contains!(fetch(&server, &format!("GET http://127.0.0.1:{}/", website.port)), "hello");
    assert_contains!(
        fetch(&server, &format!("GET {}/health", server.url)),
        "that is toolgate itself"
    );
}

#[test]
fn an_entry_can_be_limited_to_methods_and_paths() {
    let (site, website) = (Site::new(), Website::plain());
    let host = format!("localhost:{}", website.port);
    site.configure(format!(
        "{{network: {{allow: ['all', {{host: '{host}', methods: ['get'], paths: ['/repos/*/issues']}}]}}}}"
    ));
    let server = site.serve(&[]);
    let overriding = request(
        &format!("GET http://{host}/repos/a/issues/1"),
        "X-HTTP-Method-Override: DELETE\r\nHost: other\r\n",
    );
    assert_contains!(server.sh(&send(PROXY, &overriding)), "hello");
    let seen = website.requests();
    assert!(seen.contains(&host) && !seen.contains("DELETE") && !seen.contains("other"), "{seen}");

    for (method, path) in
        [("POST", "/repos/a/issues"), ("GET", "/keys"), ("GET", "/repos/a/issues/%2e%2e/keys")]
    {
        let bare = request(&format!("{method} {path}"), "");
        for command in [
            send(PROXY, &request(&format!("{method} http://{host}{path}"), "")),
            send(PROXY, &format!("CONNECT {host} HTTP/1.1\r\n\r\n{bare}")),
            send(website.port, &bare),
        ] {
            assert_contains!(
                server.exec(&command),
                format!("{method} {path} is not allowed there")
            );
        }
    }
    assert_eq!(website.requests(), "");
}

#[test]
fn a_malformed_request_gets_a_clear_error() {
    let server = Site::new().serve(&[]);
    for (text, expected) in [
        ("\u{5}\u{1}\u{2}".into(), "This is a plain HTTP proxy"),
        ("GET http://a.localhost/ HTTP/9\r\n\r\n".into(), "invalid HTTP version"),
        (request("GET /page", ""), "a proxy takes a whole http: or https: URL"),
        (request("GET ftp://a.localhost/", ""), "a proxy takes a whole http: or https: URL"),
        (request("GET http://2130706433:1/", ""), "invalid host or port"),
        (request("CONNECT a.localhost", ""), "CONNECT takes HOST:PORT"),
        (request("CONNECT a.localhost:99999", ""), "CONNECT takes HOST:PORT"),
        (
            request("GET http://a.localhost/", "A: $(printf %070000d 0)\r\n"),
            "its head is over 64 KiB",
        ),
    ] {
        let reply = server.exec(&send(PROXY, &text));
        assert_contains!(reply, "HTTP/1.1 400 Bad Request");
        assert_contains!(reply, expected);
    }
}

#[test]
fn a_server_that_is_down_is_named() {
    let target = format!("localhost:{}", crate::harness::free_port());
    let server = Site::new().serve(&["--allow-net", &target]);
    assert_contains!(
        server.exec(&tunnel(&target)),
        format!("[note: cannot reach {target}: Connection refused")
    );
}

#[test]
fn calls_that_overlap_each_get_their_own_connections() {
    let server = Site::new().serve(&[]);
    let script = |name| {
        format!(
            "touch {name}; until test -e a -a -e b; do sleep 0.01; done; {}",
            tunnel(&format!("{name}.localhost:9"))
        )
    };
    std::thread::scope(|scope| {
        for (name, other) in [("a", "b"), ("b", "a")] {
            let (server, script) = (&server, script(name));
            scope.spawn(move || {
                let reply = server.exec(&script);
                assert_contains!(reply, format!("[note: blocked {name}.localhost"));
                assert_lacks!(reply, format!("{other}.localhost"));
            });
        }
    });
    let log = server.site.log(&[]);
    let command = |id: &Value| {
        log.iter().find(|call| call["id"] == *id).unwrap()["params"]["command"].to_string()
    };
    for connection in &log[2..] {
        assert_contains!(
            command(&connection["parent"]),
            connection["params"]["host"].as_str().unwrap()
        );
    }
}

#[test]
fn the_hosts_own_proxy_is_used() {
    let (site, upstream) = (Site::new(), Website::plain());
    // In namespaces where only the hosts file knows names, so that no DNS server is asked.
    let set_up = "echo 'hosts: files' > ~/nss && mount --bind ~/nss /etc/nsswitch.conf";
    let args = ["serve", "--port=0", "--tools=all", "--allow-net=*.test"];
    let mut command = site.unshared("-Urm", set_up, &args);
    let url = format!("http://user:word@127.0.0.1:{}", upstream.port);
    command.env("http_proxy", &url).env("https_proxy", &url);
    let server = Server::start(&site, command);

    assert_contains!(fetch(&server, "GET http://a.test/page"), "hello");
    assert_contains!(server.sh(&tunnel("b.test:443")), "200 Connection established");
    let seen = upstream.requests();
    assert!(
        seen.starts_with("GET http://a.test/page ") && seen.contains("CONNECT b.test:443 "),
        "{seen}"
    );
    assert_eq!(seen.matches("Basic dXNlcjp3b3Jk").count(), 2);
    assert_lacks!(server.sh("env"), "word");
    assert_contains!(fetch(&server, "GET http://a.invalid/"), "--allow-net a.invalid]");
    assert_contains!(fetch(&server, "TRACE http://a.test/"), "would echo the login");
    assert_eq!(upstream.requests(), "");
}

#[test]
fn what_cannot_be_enforced_or_understood_stops_start_up() {
    let site = Site::new();
    for runtime in ["host", "landlock"] {
        assert_contains!(
            site.refusal(&["--tools-runtime", runtime, "--allow-net=a.test"]),
            "cannot enforce --allow-net"
        );
    }
    for entry in ["https://a.test", "a.test/path", "a.*.test", "a.test:0"] {
        assert_contains!(
            site.refusal(&["--allow-net", entry]),
            format!("--allow-net {entry}: expected a host")
        );
    }
    for (entry, expected) in [
        (
            "{host: 'a.test', method: ['GET']}",
            "allow[0].method: unknown key\nhint: did you mean \"methods\"?",
        ),
        ("{host: 'a.test', paths: []}", "allow[0].paths: it is empty"),
        ("{host: 'a.test', paths: ['x']}", "allow[0].paths[0]: expected a path"),
    ] {
        site.configure(format!("{{network: {{allow: [{entry}]}}}}"));
        assert_contains!(site.refusal(&[]), format!(":1: network.{expected}"));
    }
}

#[test]
fn run_names_a_blocked_host_too() {
    let output =
        Site::new().toolgate(&["run", "bash", "-c", &tunnel("a.localhost:9")]).output().unwrap();
    assert_contains!(stderr(&output), "toolgate: note: blocked a.localhost:9");
}

#[test]
fn abandoned_requests_do_not_use_the_proxy_up() {
    let website = Website::plain();
    let url = format!("http://api.localhost:{}", website.port);
    let server = Site::new().serve(&["--allow-net=api.localhost"]);
    let silent = request(&format!("GET {url}/silent"), "").replace("Connection: close\r\n", "");
    server.sh(&format!(
        "for n in $(seq 256); do printf '{silent}' > /dev/tcp/127.0.0.1/{PROXY}; done"
    ));
    assert_contains!(fetch(&server, &format!("GET {url}/")), "hello");
}

#[test]
#[ignore = "needs curl"]
fn names_that_share_a_port_are_told_apart() {
    let (site, website) = (Site::new(), Website::plain());
    let port = website.port;
    site.configure(format!(
        "{{network: {{allow: ['b.localhost:{port}'], secrets: {{TOKEN: {{value: 'real-value', hosts: ['a.localhost']}}}}}}}}"
    ));
    let server = site.serve(&[]);
    for (name, has_it) in [("a", true), ("b", false)] {
        server.sh(&format!("curl -fH \"A: $TOKEN\" {name}.localhost:{port}"));
        assert_eq!(website.requests().contains("real-value"), has_it);
    }
}
