//! `/api/drafts`.

use serde_json::{Value, json};

use super::{pending, work};
use crate::harness::Site;

#[test]
fn the_operator_reviews_and_then_applies_or_discards_by_file() {
    let site = Site::new();
    let server = site.serve(&["--draft=one"]);
    server.sh("echo 1 | tee Makefile wanted unwanted '*'");
    assert_has!(server.operate("GET", "/api/drafts", Value::Null).json()[0], {"name": "one", "files_changed": 4, "in_use": true});
    let show = || server.operate("GET", "/api/drafts/one", Value::Null).json();
    let act =
        |action: &str, body| server.operate("POST", &format!("/api/drafts/one/{action}"), body);
    let first = show();
    assert_eq!(first["flags"], json!([{"path": "Makefile", "reason": "a build script"}]));
    assert_eq!(first["diffs"].as_array().unwrap().len(), 4);

    let discard = json!({"paths": ["unwanted", "*"], "version": first["version"]});
    assert_eq!(act("discard", discard).status, 204);
    assert_eq!(server.sh("ls"), "Makefile\nwanted\n");
    assert_contains!(
        act("apply", json!({"version": first["version"]})).error(409),
        "has changed since it was shown"
    );
    assert_contains!(act("apply", json!({"paths": []})).error(400), "at least one file");
    let applied = act("apply", json!({"paths": ["wanted"], "version": show()["version"]})).json();
    assert_has!(applied["changes"][0], {"path": "wanted"});
    assert_eq!((&*site.sh("ls"), &*pending(&site, "one")), ("wanted\n", "Makefile\n"));
}

#[test]
fn only_the_operator_reaches_drafts_and_only_those_of_the_served_workspace() {
    let site = Site::new();
    site.sh("mkdir ~/other");
    work(&site, "one", "touch file");
    work(&site.at("~/other"), "elsewhere", "touch file");
    let server = site.serve(&[]);
    for (method, route) in [
        ("GET", ""),
        ("GET", "/one"),
        ("POST", "/one/apply"),
        ("POST", "/one/discard"),
        ("DELETE", "/one"),
    ] {
        assert_contains!(
            server.send(method, &format!("/api/drafts{route}"), &[], "{}").error(401),
            "token"
        );
    }
    assert_contains!(
        server.operate("DELETE", "/api/drafts/elsewhere", Value::Null).error(404),
        "no draft elsewhere"
    );
    assert_eq!(server.operate("DELETE", "/api/drafts/one", Value::Null).status, 204);
    assert_eq!(server.operate("GET", "/api/drafts", Value::Null).json(), json!([]));
}

#[test]
fn a_discarded_file_stays_discarded_after_the_server_stops() {
    let site = Site::new();
    let server = site.serve(&["--draft=one"]);
    server.sh("touch wanted unwanted");
    assert_eq!(
        server.operate("POST", "/api/drafts/one/discard", json!({"paths": ["unwanted"]})).status,
        204
    );
    server.stop(rustix::process::Signal::TERM);
    assert_eq!(pending(&site, "one"), "wanted\n");
}
