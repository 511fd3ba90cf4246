//! `/cors-proxy`.

use crate::harness::{Site, Website};

#[test]
fn it_is_off_by_default_and_keeps_to_public_addresses() {
    let (site, website) = (Site::new(), Website::plain());
    let route = |host: &str| format!("/cors-proxy?url=http://{host}:{}/mcp", website.port);
    let open = site.serve(&["--agent", "--ui-mcp-proxy-allow-private-urls", "--api-key=ours"]);
    let headers = [
        ("authorization", "Bearer ours"),
        ("cookie", "ours"),
        ("x-llama-server-proxy-header-x-api-key", "theirs"),
    ];
    let answer = open.send("POST", &route("localhost"), &headers, "{}");
    assert_eq!(
        (answer.status, answer.headers["content-security-policy"].to_str().unwrap()),
        (200, "sandbox; default-src 'none'")
    );
    assert_contains!(website.requests(), "x-api-key: theirs");
    assert_lacks!(website.requests(), "ours");
    open.get(&route("localhost"), &[]).error(401);

    let guarded = site.serve(&["--ui-mcp-proxy"]);
    for host in ["localhost", "127.0.0.1", "2130706433", "[::ffff:127.0.0.1]"] {
        assert_contains!(guarded.get(&route(host), &[]).error(403), "is a private address");
    }
    assert_contains!(
        guarded.get("/cors-proxy?url=file:///etc/passwd", &[]).error(400),
        "http or https"
    );
    assert_has!(site.serve(&[]).get(&route("localhost"), &[]).json()["error"], {"code": 403, "type": "feature_disabled"});
    assert_eq!(website.connections(), 1);
}
