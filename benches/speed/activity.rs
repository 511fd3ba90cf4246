//! How long the web UI's Activity view takes to find one call.

use std::io::Write;
use std::net::TcpStream;
use std::time::Instant;

use serde_json::json;

use crate::harness::{Server, Site};
use crate::race::ms;
use crate::report::{row, verdict};

const CALLS: u32 = 100_000;
const ROUNDS: usize = 5;

pub(crate) fn all() {
    let site = Site::new();
    site.configure("{permissions: [{tool: 'patch', action: 'deny'}], agents: {helper: {}}}");
    site.says(&["run", "--as=helper", "sh", "-c", "echo rare-word; touch rare-file"]);
    let server = site.serve(&[]);
    server.post("patch", json!({"path": "rare-word", "oldText": "a", "newText": "b"}), &[]);
    server.sh("seq 300; touch common-file");
    add_calls(&site);

    let first = site.log(&["--as=helper"]).remove(0);
    let conversation = server.operate("POST", "/api/conversations", json!({})).json();
    let route = format!("/api/ui/{}/events?activity=100", conversation["id"].as_str().unwrap());
    for (by, filter) in [
        ("text", "text=rare-word".to_owned()),
        ("file", "file=rare-file".into()),
        ("session", format!("session={}", first["session"].as_str().unwrap())),
        ("agent", "agent=helper".into()),
        ("decision", "decision=deny".into()),
        ("time", format!("until={}", first["time"].as_str().unwrap())),
    ] {
        let slowest = (0..ROUNDS)
            .map(|_| time_to_show(&server, &format!("{route}&{filter}")))
            .fold(0.0, f64::max);
        let work = format!("Find the oldest of 100,000 calls by {by}");
        row([&work, &ms(slowest), "", "", "", &verdict("≤ 1000 ms", slowest <= 1000.0)]);
    }
}

/// From the request until the row has arrived.
fn time_to_show(server: &Server, route: &str) -> f64 {
    let (token, start) = (server.banner.split_whitespace().last().unwrap(), Instant::now());
    let mut connection = TcpStream::connect(server.address()).unwrap();
    write!(connection, "GET {route} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    Server::read_until(&mut connection, "rare-word");
    start.elapsed().as_secs_f64() * 1000.0
}

/// Copies the last call, with its kilobyte of output and its changed file.
fn add_calls(site: &Site) {
    let same = "workspace, writer, caller, tool, runtime, cwd, decision, decided_by, status, params, output, tree";
    let sql = format!(
        "WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {CALLS})
        INSERT INTO calls (seq, id, time_us, {same})
        SELECT seq + n, id + (n << 11), time_us + n, {same} FROM counter, (SELECT * FROM calls ORDER BY seq DESC LIMIT 1);
        INSERT OR IGNORE INTO blame SELECT seq, (SELECT max(id) FROM snapshots) FROM calls WHERE seq > 3"
    );
    let path = site.path("~/.local/state/toolgate/journal/journal.db");
    rusqlite::Connection::open(path).unwrap().execute_batch(&sql).unwrap();
}
