//! The store of copies: damage, loss, growth and its earlier format.

use rusqlite::Connection;
use serde_json::json;

use super::{changes, last_id};
use crate::harness::Site;

const FOLDER: &str = "~/.local/state/toolgate/copies";

fn database(site: &Site) -> Connection {
    Connection::open(site.path(FOLDER).join("copies.db")).unwrap()
}

fn number(site: &Site, sql: &str) -> i64 {
    database(site).query_row(sql, [], |row| row.get(0)).unwrap()
}

fn stored_bytes(site: &Site) -> i64 {
    number(site, "SELECT sum(length(bytes)) FROM bodies")
}

/// Changes the first byte of the copy of `content`.
fn damage(site: &Site, content: &str) {
    let damaged = format!("?{}", &content[1..]);
    let sql = "UPDATE bodies SET bytes = ? WHERE bytes = ?";
    assert_eq!(database(site).execute(sql, [damaged.as_bytes(), content.as_bytes()]), Ok(1));
}

#[test]
fn a_damaged_copy_is_never_restored_merged_or_shown() {
    let site = Site::new();
    let (original, edited) = ("one\ntwo\nthree\n", "ONE\ntwo\nthree\n");
    site.put("f", original);
    site.says(&["run", "sed", "-i", "s/one/ONE/", "f"]);
    let id = last_id(&site);
    assert_contains!(site.says(&["show", &id]), "-one");

    damage(&site, original);
    let shown = site.says(&["show", &id]);
    assert_contains!(shown, "its copy is damaged");
    assert_lacks!(shown, "?ne");
    for content in [edited, "ONE\ntwo\nthree\nfour\n"] {
        site.put("f", content);
        assert_contains!(site.complains(&["undo", &id]), "its copy is damaged");
        assert_eq!(site.get("f"), content);
    }

    site.put("twin", original);
    site.says(&["run", "true"]);
    site.says(&["undo", &id]);
    assert_eq!(site.get("f"), "one\ntwo\nthree\nfour\n");
}

#[test]
fn the_next_start_repairs_a_damaged_copy_from_a_file_that_has_not_changed() {
    let site = Site::new();
    site.put("a", "the same");
    site.put("b", "the same");
    site.sh("sleep 0.1");
    site.says(&["run", "rm", "a"]);
    let id = last_id(&site);
    damage(&site, "the same");
    assert_contains!(site.says(&["show", &id]), "its copy is damaged");
    site.says(&["run", "true"]);
    site.says(&["undo", &id]);
    assert_eq!(site.get("a"), "the same");
    assert_eq!(number(&site, "SELECT count(*) FROM damaged"), 0);
}

#[test]
fn calls_stop_when_the_store_is_deleted() {
    let site = Site::new();
    site.put("precious", "1");
    let server = site.serve(&[]);
    server.sh("true");
    site.sh(&format!("rm -r {FOLDER}"));
    for _ in 0..2 {
        let refusal = server.failure("exec", json!({"command": "rm precious"}));
        assert_contains!(refusal, "copies.db was deleted or replaced");
        assert_contains!(refusal, "restart toolgate");
        // Another toolgate makes a new store in its place.
        site.says(&["run", "true"]);
    }
    assert_contains!(server.read("precious"), "1");
}

#[test]
fn appending_stores_only_what_was_appended() {
    let site = Site::new();
    let log: String = (0..104_850).map(|line| format!("{line:09}\n")).collect();
    site.put("log", &log);
    let server = site.serve(&[]);
    // The file passes the size of one piece on the way.
    (0..10).for_each(|_| drop(server.sh("echo 12345678901234 >> log")));
    assert_eq!(stored_bytes(&site), log.len() as i64 + 150);
    assert!(site.path(FOLDER).join("copies.db").metadata().unwrap().len() < 1_200_000);

    for appended in (0..10).rev() {
        server.operate("POST", "/api/undo", json!({})).json();
        assert!(site.get("log") == log.clone() + &"12345678901234\n".repeat(appended));
    }
    // A different end cannot share the longer versions' bytes.
    server.sh("echo other >> log");
    server.sh("rm log");
    site.says(&["undo"]);
    assert!(site.get("log") == log + "other\n");
}

#[test]
fn pruning_a_longer_version_keeps_the_shorter() {
    let site = Site::new();
    site.put("log", "12345");
    site.says(&["run", "sh", "-c", "printf 67890 >> log"]);
    site.says(&["undo"]);
    assert_eq!(stored_bytes(&site), 10);
    database(&site).execute("UPDATE pieces SET seen_us = 0", []).unwrap();
    crate::journal::database(&site).execute("UPDATE calls SET time_us = 0", []).unwrap();
    let server = site.serve(&[]);
    crate::harness::eventually("the longer version goes", || stored_bytes(&site) == 5);
    server.sh("rm log");
    site.says(&["undo"]);
    assert_eq!(site.get("log"), "12345");
}

#[test]
fn a_long_listing_is_amended_and_still_read_whole() {
    let site = Site::new();
    site.sh("mkdir wide; cd wide; touch $(seq 400); sleep 0.1");
    let amendments = || number(&site, "SELECT count(*) FROM amendments");
    site.says(&["run", "sh", "-c", "rm wide/1; echo new > wide/new"]);
    assert_eq!(amendments(), 2);

    // After a crash, whatever the stored snapshot lacked would be put down to the call.
    let server = site.serve(&[]);
    let command = "rm wide/new; echo up; sleep 300";
    let mut running =
        server.begin(json!({"tool": "exec", "params": {"command": command}, "stream": true}));
    crate::harness::Server::read_until(&mut running, "up");
    server.stop(rustix::process::Signal::KILL);
    let id = last_id(&site);
    site.says(&["run", "true"]);
    let call = site.log(&[]).into_iter().find(|call| call["id"] == id).unwrap();
    assert_eq!(changes(&call), ["deleted wide/new"]);

    // The other listings are those of the workspace and of the sandbox's placeholders.
    let listings = || number(&site, "SELECT count(*) FROM folders");
    let others = number(&site, "SELECT count(*) FROM folders WHERE CAST(path AS TEXT) != 'wide'");
    assert_eq!(listings(), others + 1);
    site.says(&["run", "rm", "-r", "wide"]);
    assert_eq!((amendments(), listings()), (0, others));
}

#[test]
fn an_agents_ignore_rules_go_with_their_folder_and_never_fill_the_store() {
    let site = Site::new();
    site.configure("{undo: {maxStoreSize: '32MB'}}");
    site.put("users/.gitignore", "out/\n");
    let rows = || number(&site, "SELECT count(*) FROM ignore_rules");
    let server = site.serve(&[]);
    let create = "for n in $(seq 6); do mkdir d$n; yes '# a comment' | head -c 900000 > d$n/.gitignore; done";
    for _ in 0..2 {
        server.sh(create);
        assert_eq!(rows(), 7);
        assert!(number(&site, "SELECT sum(length(seen)) FROM ignore_rules") < 1 << 20);
        server.sh("rm -rf d? users");
        assert_eq!(rows(), 1);
    }
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let site = Site::new();
    site.put("old", "stored by format 1\n");
    site.says(&["run", "rm", "old"]);
    site.sh(&format!("rm {FOLDER}/copies.db*"));
    database(&site).execute_batch(include_str!("copies-1.sql")).unwrap();
    let tree = number(&site, "SELECT tree FROM folders");
    let rows = || {
        let sql = format!(
            "SELECT group_concat(hex(path) || quote(left_out) || hex(listing)) FROM folders WHERE tree = {tree}"
        );
        database(&site).query_row(&sql, [], |row| row.get::<_, String>(0)).unwrap()
    };
    let before = rows();

    site.says(&["undo"]);
    assert_eq!(site.get("old"), "stored by format 1\n");
    assert_eq!((number(&site, "PRAGMA user_version"), rows()), (3, before));
}
