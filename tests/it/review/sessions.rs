//! Each call's session and client, and the log that folds child calls.

use serde_json::json;

use crate::harness::{McpClient, Site, Website};

#[test]
fn each_run_server_and_mcp_connection_is_a_session() {
    let site = Site::new();
    site.says(&["run", "touch", "a"]);
    let server = site.serve(&[]);
    server.write("b", "b");
    server.read("b");
    for version in ["2025-11-25", "2026-07-28"] {
        let mut client =
            McpClient::start(site.toolgate(&["mcp", "--tools=all"]), version, json!({}));
        client.call("read_file", json!({"path": "b"}));
        client.call("read_file", json!({"path": "a"}));
    }

    let sessions = site.log(&["--sessions"]);
    assert_eq!(Vec::from_iter(sessions.iter().map(|it| it["calls"].clone())), [1, 2, 2, 2]);
    assert_eq!([&sessions[2]["client"], &sessions[3]["client"]], ["test", "test"]);
    assert_eq!(site.says(&["log", "--sessions"]).lines().count(), 4);

    let id = sessions[1]["id"].as_str().unwrap();
    let tools =
        |filters: &[&str]| Vec::from_iter(site.log(filters).iter().map(|it| it["tool"].clone()));
    assert_eq!(tools(&["--session", &id[..8]]), ["write_file", "read_file"]);
    assert_eq!(tools(&["--session", id, "--changed"]), ["write_file"]);
    assert_has!(site.log(&["--session=last"])[0], {"client": "test", "session": sessions[3]["id"]});
    assert_contains!(site.complains(&["log", "--session=ffffffffffff"]), "no session");
}

#[test]
fn the_plain_log_folds_connections_into_their_call_and_json_keeps_every_row() {
    let (site, website) = (Site::new(), Website::plain());
    let allowed = format!("127.0.0.1:{}", website.port);
    let server = site.serve(&[&format!("--allow-net={allowed}")]);
    server.sh(&format!(
        r#"for host in {allowed} {allowed} {allowed} 127.0.0.1:1; do
            exec 3<> /dev/tcp/127.0.0.1/${{HTTP_PROXY##*:}}
            printf 'GET http://%s/ HTTP/1.0\r\n\r\n' $host >&3; cat <&3 > /dev/null
        done"#
    ));
    let rows = site.log(&[]);
    assert_eq!(rows.len(), 5);
    assert!(rows.iter().all(|row| row["session"] == rows[0]["session"]));
    let plain = site.says(&["log"]);
    assert_eq!(plain.lines().count(), 1, "{plain}");
    assert_contains!(plain, "+4 ");
    assert_contains!(plain, "1 denied");
    assert_contains!(site.says(&["log", "--denied"]), "127.0.0.1:1");
}
