//! OAuth, against the official SDK's authorization server and the conformance suite.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{fixture, tools};
use crate::harness::{Site, free_port, source_root, stderr, stdout};

/// The suite's other scenarios are for elicitation, and for logins in which no user takes part. One more,
/// `auth/2025-03-26-oauth-metadata-backcompat`, has metadata that names another issuer, which RFC 8414 says to refuse.
const SCENARIOS: [&str; 21] = [
    "initialize",
    "tools_call",
    "sse-retry",
    "auth/metadata-default",
    "auth/metadata-var1",
    "auth/metadata-var2",
    "auth/metadata-var3",
    "auth/basic-cimd",
    "auth/scope-from-www-authenticate",
    "auth/scope-from-scopes-supported",
    "auth/scope-omitted-when-undefined",
    "auth/scope-step-up",
    "auth/scope-retry-limit",
    "auth/token-endpoint-auth-basic",
    "auth/token-endpoint-auth-post",
    "auth/token-endpoint-auth-none",
    "auth/pre-registration",
    "auth/2025-03-26-oauth-endpoint-fallback",
    "auth/resource-mismatch",
    "auth/offline-access-scope",
    "auth/offline-access-not-supported",
];

/// It ends when this is dropped, since its stdin then closes.
struct Guarded {
    _process: Child,
    url: String,
}

impl Guarded {
    fn start(site: &Site, oauth: Value) -> Self {
        let script = site.put("~/authorizing.mjs", include_str!("authorizing.mjs"));
        site.sh(&format!("ln -sfn {}/node/node_modules ~/node_modules", tools()));
        let mut node = site.program("node");
        node.args([script, oauth["callbackPort"].to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = node.spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        site.configure(json!({"mcpServers": {"far": {"url": url, "oauth": oauth}}}).to_string());
        Self { _process: process, url }
    }

    fn control(&self, site: &Site, action: &str) {
        site.sh(&format!("curl -sf -X POST {}", self.url.replace("mcp", action)));
    }
}

fn log_in(site: &Site) {
    assert_contains!(site.sh("BROWSER='curl -sL' $TOOLGATE mcp login far"), "logged in to far");
}

#[test]
#[ignore = "needs the official SDK"]
fn a_login_is_used_refreshed_and_kept_from_the_agent() {
    let site = Site::new();
    let guarded = Guarded::start(&site, json!({}));
    let server = site.serve(&["--tools=far"]);
    let advice = "The user can log in with `toolgate mcp login far`";
    assert_contains!(server.failure("far_whoami", json!({})), advice);

    log_in(&site);
    assert_eq!(server.text("far_whoami", json!({})), "[secret: OAuth token] after 0");
    assert_eq!(site.sh("stat -c %a ~/.local/state/toolgate/mcp-logins/*.json"), "600\n");
    assert_contains!(
        server.sh_fails(&format!("ls {}", site.path("~/.local/state").display())),
        "No such file"
    );

    // Each refresh token works once, so two processes must not lose each other's.
    let other = site.serve(&["--tools=far"]);
    for (count, server) in [(1, &server), (2, &other), (3, &server)] {
        guarded.control(&site, "expire");
        assert_eq!(
            server.text("far_whoami", json!({})),
            format!("[secret: OAuth token] after {count}")
        );
    }
    guarded.control(&site, "revoke");
    assert_contains!(server.failure("far_whoami", json!({})), advice);
    log_in(&site);
    server.text("far_whoami", json!({}));
    assert_eq!(site.says(&["mcp", "logout", "far"]), "logged out of far\n");
    assert_contains!(server.failure("far_whoami", json!({})), advice);
}

#[test]
#[ignore = "needs the official SDK"]
fn a_registered_client_logs_in_from_a_browser_on_another_machine() {
    let (site, port) = (Site::new(), free_port());
    let guarded = Guarded::start(
        &site,
        json!({"clientId": "known", "clientSecret": "known-secret", "callbackPort": port}),
    );
    let mut command = site.toolgate(&["mcp", "login", "far"]);
    let mut login =
        command.env("BROWSER", "").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(login.stdout.take().unwrap()).lines().map(Result::unwrap);
    let page = lines.nth(1).unwrap();

    let stray = site.sh(&format!("curl -s 'http://127.0.0.1:{port}/callback?code=x&state=y'"));
    assert_contains!(stray, "not the login that toolgate waits for");
    let address =
        site.sh(&format!("curl -s -o /dev/null -w '%{{redirect_url}}' '{}'", page.trim()));
    writeln!(login.stdin.take().unwrap(), "{address}").unwrap();
    assert_eq!(
        (lines.next().unwrap(), login.wait().unwrap().success()),
        ("logged in to far".into(), true)
    );
    guarded.control(&site, "expire");
    assert_contains!(site.says(&["run", "--tools=far", "--", "far", "whoami"]), "after 1");
}

#[test]
fn only_a_server_with_a_url_and_no_key_of_its_own_has_a_login() {
    let site = Site::new();
    let url = format!("http://127.0.0.1:{}/mcp?key=not-to-be-shown", free_port());
    let servers = json!({"fix": fixture(&site), "down": {"url": url}, "keyed": {"url": url, "headers": {"Authorization": "x"}}});
    site.configure(json!({"mcpServers": servers}).to_string());
    for (name, complaint) in [
        ("fix", "only a server with a url has a login"),
        ("keyed", "has an Authorization header"),
        ("dwon", "did you mean \"down\""),
        ("down", "the login failed"),
    ] {
        let said = site.complains(&["mcp", "login", name]);
        assert_contains!(said, complaint);
        assert_lacks!(said, "not-to-be-shown");
    }
    assert_eq!(site.says(&["mcp", "logout", "down"]), "there was no login to down\n");
}

#[test]
#[ignore = "needs the official conformance suite"]
fn the_conformance_suites_client_scenarios_pass() {
    let (site, tools) = (Site::new(), tools());
    let client = source_root().join("tests/it/mcp/conforming.sh");
    let fails = |scenario: &&str| {
        let mut suite = site.program(format!("{tools}/node22/bin/node"));
        suite
            .arg(format!("{tools}/node/node_modules/.bin/conformance"))
            .env("NODE_COMPILE_CACHE", site.path("~/compiled"));
        suite
            .args(["client", "--scenario", scenario, "--timeout=120000", "--command"])
            .arg(format!("sh {}", client.display()));
        let ran = suite.output().unwrap();
        if !ran.status.success() {
            println!("{scenario}: {}{}", stdout(&ran), stderr(&ran));
        }
        !ran.status.success()
    };
    assert_eq!(Vec::from_iter(SCENARIOS.into_iter().filter(fails)), [""; 0]);
}
