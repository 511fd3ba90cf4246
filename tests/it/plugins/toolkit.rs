//! The plugins of Beige's own toolkit, installed from npm's package and run unchanged against stand-in APIs.

use serde_json::{Value, json};

use super::beige::with_new_node;
use crate::harness::{Server, Site, Website};

const PACKAGE: &str = "@matthias-hausberger/beige-toolkit";

/// Serves the copy that `.ci/run` has installed from a registry of the test's own, and returns what the install printed.
fn install(site: &Site) -> String {
    let tools = std::env::var("CI_TOOLS").expect("see .ci/run");
    site.sh(&format!("mkdir ~/registry; cp -r {tools}/node/node_modules/{PACKAGE} ~/package; tar -czf ~/registry/kit.tgz -C ~ package"));
    let registry = Website::of_files(site.path("~/registry"));
    let url = format!("http://127.0.0.1:{}", registry.port);
    let version =
        json!({"name": PACKAGE, "version": "1.0.0", "dist": {"tarball": format!("{url}/kit.tgz")}});
    let index =
        json!({"name": PACKAGE, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
            .to_string();
    for slash in ["%2f", "%2F"] {
        site.put(&format!("~/registry/{}", PACKAGE.replace('/', slash)), &index);
    }
    site.put("~/.npmrc", format!("registry={url}/"));
    site.says(&["plugins", "install", &format!("npm:{PACKAGE}")])
}

fn as_json(value: Value) -> (String, Vec<u8>) {
    ("200 OK\r\nContent-Type: application/json".into(), value.to_string().into())
}

#[test]
#[ignore = "needs Node 22, npm and Beige's toolkit"]
fn the_manual_lists_the_plugins_that_are_installed_and_those_that_are_refused() {
    let site = Site::new();
    let (said, manual) = (install(&site), include_str!("../../../docs/beige.md"));
    let names = |start: &str| {
        Vec::from_iter(
            said.lines().filter_map(|line| line.strip_prefix(start)?.split([':', '.']).next()),
        )
    };
    let (installed, refused) = (names("installed "), names("left out "));
    assert_eq!(
        installed,
        [
            "apple-calendar",
            "brave-search",
            "chrome",
            "confluence",
            "beige-git",
            "slack",
            "beige-wrangler"
        ]
    );
    assert_eq!(refused, ["github", "image", "schedule", "sessions", "spawn", "telegram"]);
    for name in installed.iter().chain(&refused) {
        assert_contains!(manual, format!("`{name}`"));
    }
    assert_contains!(
        site.says(&["plugins", "remove", &format!("npm:{PACKAGE}")]),
        "removed apple-calendar, beige-git, "
    );
    assert_eq!(site.says(&["plugins", "list"]).lines().count(), 3);
}

#[test]
#[ignore = "needs Node 22, npm, wrangler and Beige's toolkit"]
fn five_of_its_plugins_do_their_work() {
    let site = Site::with_repository();
    install(&site);
    let hosts = ["api.search.brave.com", "api.cloudflare.com", "slack.com", "wiki.example.com"];
    let api = Website::posing_as(
        &hosts,
        Box::new(|request, _| match request.lines().next().unwrap() {
            line if line.contains("/web/search?q=rust") => as_json(
                json!({"web": {"results": [{"title": "Rust", "url": "https://rust.example"}]}}),
            ),
            line if line.contains("&page=") => as_json(json!({"success": true, "result": []})),
            line if line.contains("/storage/kv") => as_json(
                json!({"success": true, "errors": [], "result": [{"id": "1", "title": "sessions"}], "result_info": {"page": 1, "total_pages": 1}}),
            ),
            line => as_json(json!({"asked": line})),
        }),
    );
    // These two plugins wrap a program, and each stand-in for such a program passes its words on to the API.
    for (program, host) in [("slackcli", "slack.com"), ("confluence", "wiki.example.com")] {
        let path = site.put(
            &format!("~/tools/bin/{program}"),
            format!("#!/bin/sh\ncurl -sS https://{host}/\"$1\"/\"$2\"\n"),
        );
        site.sh(&format!("chmod +x {path}"));
    }
    let secret = |value: &str, host: &str| json!({"KEY": {"value": value, "hosts": [host]}});
    site.configure(json!({"plugins": {
        "brave-search": {"config": {"apiKey": "brave-key-123"}, "sandbox": {"secrets": secret("brave-key-123", hosts[0])}},
        "beige-wrangler": {
            "config": {"apiToken": "cloudflare-key-123", "accountId": "a1"},
            "env": {"WRANGLER_SEND_METRICS": "false"},
            "sandbox": {"workspace": "write", "secrets": secret("cloudflare-key-123", hosts[1])},
        },
        "beige-git": {"config": {"identity": {"name": "Agent", "email": "agent@example.com"}}, "sandbox": {"workspace": "write"}},
        "slack": {"config": {"denyCommands": "messages send"}, "sandbox": {"allow": [hosts[2]]}},
        "confluence": {"sandbox": {"allow": [hosts[3]]}},
    }}).to_string());
    let mut command =
        site.serve_command(&["--tools=brave-search,beige-wrangler,beige-git,slack,confluence"]);
    command.env(
        "PATH",
        format!("{}:{}", site.path("~/tools/bin").display(), std::env::var("PATH").unwrap()),
    );
    command
        .env("https_proxy", format!("http://127.0.0.1:{}", api.port))
        .env("SSL_CERT_FILE", site.put("~/api.pem", &api.certificate));
    let server = Server::start(&site, with_new_node(command));

    assert_contains!(server.sh("brave-search search rust"), "1. Rust\n   https://rust.example");
    assert_contains!(api.requests(), "brave-key-123");
    assert_contains!(server.sh("beige-wrangler kv namespace list"), "\"title\": \"sessions\"");
    assert_contains!(api.requests(), "Bearer cloudflare-key-123");
    assert_contains!(server.sh("slack conversations list"), "GET /conversations/list");
    assert_contains!(server.sh_fails("slack messages send"), "is in its deniedCommands");
    assert_contains!(server.sh("confluence read 123"), "GET /read/123");
    server.sh("echo two > tracked.txt; beige-git add tracked.txt; beige-git commit -m second");
    assert_eq!(site.sh("git log -1 --format='%an %s'"), "Agent second\n");
}
