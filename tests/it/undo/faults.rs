//! Crashes, full disks and a full store.

use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use super::{changes, last_id, tree};
use crate::harness::{Server, Site, eventually, stderr, stdout};

const COPIES: &str = "~/.local/state/toolgate/copies/copies.db";

fn stored_bytes(site: &Site) -> i64 {
    let copies = rusqlite::Connection::open(site.path(COPIES)).unwrap();
    copies
        .query_row("SELECT total(length(bytes)) FROM bodies", [], |row| row.get::<_, f64>(0))
        .unwrap() as i64
}

#[test]
fn a_call_whose_gateway_was_killed_is_undone_only_by_its_id() {
    let site = Site::new();
    site.put("d/precious", "1");
    let server = site.serve(&[]);
    server.write("earlier", "");
    let mut running = server.begin(json!({"tool": "exec", "params": {"command": "rm -r d; echo up; sleep 300"}, "stream": true}));
    Server::read_until(&mut running, "up");
    server.stop(Signal::KILL);
    assert_has!(site.last_call(), {"status": "unfinished", "attribution": "pending"});
    let id = last_id(&site);
    assert_contains!(
        site.complains(&["undo"]),
        "nothing was undone, because the last call was cut off"
    );
    assert_contains!(site.says(&["undo", "--since=1h"]), "undo them by that id");
    assert_eq!(site.sh("ls"), "");
    assert_contains!(site.says(&["undo", &id]), "found only at a later start");
    assert_eq!(site.sh("ls -A; cat d/precious"), "d\n1");
}

#[test]
fn a_clean_stop_leaves_nothing_to_blame_later_edits_on() {
    let site = Site::new();
    let server = site.serve(&[]);
    let mut running = server.begin(json!({"tool": "exec", "params": {"command": "touch ours; echo up; sleep 300"}, "stream": true}));
    Server::read_until(&mut running, "up");
    server.stop(Signal::TERM);
    site.put("theirs", "");
    site.says(&["run", "true"]);
    assert_eq!(changes(&site.log(&[])[0]), ["created ours"]);
}

#[test]
fn killing_a_first_copy_or_an_undo_loses_nothing() {
    let site = Site::new();
    (0..1500)
        .for_each(|n| drop(site.put(&format!("d{}/f{n}", n % 10), n.to_string().repeat(2000))));
    let before = tree(&site.workspace);
    let kill_when = |args: &[&str], is_under_way: &dyn Fn() -> bool| {
        let mut child = site.toolgate(args).stdout(Stdio::null()).spawn().unwrap();
        while !is_under_way() && child.try_wait().unwrap().is_none() {}
        child.kill().and_then(|()| child.wait()).unwrap();
    };
    kill_when(&["run", "true"], &|| {
        site.path(&format!("{COPIES}-wal")).metadata().is_ok_and(|log| log.len() > 1 << 20)
    });
    site.says(&["run", "sh", "-c", "rm -r d*"]);
    let id = last_id(&site);
    kill_when(&["undo"], &|| site.path("d1").exists());
    // Its worker may outlive it for a moment.
    eventually("the undo is complete", || {
        let output = site.toolgate(&["undo", &id]).output().unwrap();
        output.status.success() || stdout(&output).contains("nothing to change")
    });
    let mut after = tree(&site.workspace);
    after.retain(|path, _| !path.to_string_lossy().contains(".toolgate-"));
    assert!(after == before);
}

#[test]
fn an_undo_that_fills_the_disk_is_completed_by_running_it_again() {
    let site = Site::new();
    let script = r#"mount -t tmpfs -o size=4m none . && cd "$PWD"
        for name in a b c; do head -c 1000000 /dev/urandom > $name; done; sum=$(cksum a b c)
        $TOOLGATE run --unsecure -- sh -c 'rm a c; echo short > b'
        head -c 2500000 /dev/zero > filler
        $TOOLGATE undo || cat b
        rm filler; $TOOLGATE undo >/dev/null && test "$sum" = "$(cksum a b c)" && ls -A"#;
    let output = site.program("unshare").args(["-Urm", "sh", "-c", script]).output().unwrap();
    assert_contains!(stderr(&output), "cannot restore b: No space left on device. Nothing is lost");
    assert_eq!(stdout(&output), "short\na\nb\nc\n");
}

#[test]
fn when_the_store_cannot_be_written_no_call_runs_and_nothing_is_lost() {
    let site = Site::new();
    site.put("precious", "1");
    let mut command = site.program("sh");
    command.args(["-c", "trap '' XFSZ; exec $TOOLGATE serve --port=0 --tools=all"]);
    let server = Server::start(&site, command);
    server.sh("true");
    let limit = |current| {
        prlimit(
            Pid::from_raw(server.pid() as i32),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
        .unwrap()
    };
    limit(Some(2 << 20));
    server.sh("rm precious; head -c 5000000 /dev/urandom > big");
    let id = last_id(&site);
    assert_contains!(
        server.cannot_write("next"),
        "the call did not run: a copy of the workspace cannot be kept"
    );
    assert!(!site.path("next").exists());
    server.text("file_glob_search", json!({"path": "."}));

    limit(None);
    server.write("next", "");
    site.says(&["undo", &id]);
    assert_eq!(site.sh("ls"), "next\nprecious\n");
}

#[test]
fn a_full_store_drops_the_oldest_copies_first() {
    let site = Site::new();
    site.configure("{undo: {maxStoreSize: '16m'}}");
    site.put("kept", "all along");
    let server = site.serve(&[]);
    (0..12).for_each(|_| drop(server.sh("head -c 2000000 /dev/urandom > data")));
    assert!(stored_bytes(&site) <= 16 << 20);
    server.sh("rm kept");
    for _ in 0..3 {
        site.says(&["undo"]);
    }
    assert_eq!(site.get("kept"), "all along");
    let second = site.log(&[])[1]["time"].as_str().unwrap().to_owned();
    assert_contains!(
        site.complains(&["undo", "--since", &second]),
        "data: its copy has been pruned"
    );
}

#[test]
fn copies_go_when_their_calls_do() {
    let site = Site::new();
    site.put("kept", "12345");
    site.put("old", "1234567890");
    site.says(&["run", "rm", "old"]);
    assert_eq!(stored_bytes(&site), 15);
    let age = |file: &str, sql: &str| {
        rusqlite::Connection::open(site.path(file)).unwrap().execute(sql, []).unwrap()
    };
    age(COPIES, "UPDATE pieces SET seen_us = 0");
    age("~/.local/state/toolgate/journal/journal.db", "UPDATE calls SET time_us = 0");
    let _server = site.serve(&[]);
    eventually("the deleted file's copy goes", || stored_bytes(&site) == 5);
}
