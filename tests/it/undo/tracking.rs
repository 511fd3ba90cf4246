//! What the log says that each call changed.

use serde_json::{Value, json};

use super::{changes, last_id};
use crate::harness::{Server, Site, eventually};

on_every_runtime!(every_kind_of_change_is_listed_and_taken_back);

fn every_kind_of_change_is_listed_and_taken_back(server: &Server) {
    server.sh(
        "mkdir d; echo 1 > d/edit; echo 2 > gone; echo 3 > old; echo 4 > tool; ln -s gone link",
    );
    let look = "find . -mindepth 1 | sort | xargs stat -c '%N %a'; cat d/edit gone old tool";
    let before = server.sh(look);
    server.sh(
        "sed -i s/1/one/ d/edit; rm gone; mv old new; chmod +x tool; ln -sfn d link; mkdir -p e/f",
    );
    assert_eq!(
        changes(&server.site.last_call()),
        [
            "modified d/edit",
            "created e/f/",
            "deleted gone",
            "modified link",
            "renamed new",
            "mode tool"
        ]
    );
    let undone = server.operate("POST", "/api/undo", json!({})).json();
    assert_has!(undone, {"conflicts": [], "left": []});
    assert_eq!(server.sh(look), before);
}

#[test]
fn edits_between_calls_are_not_blamed_on_the_agent() {
    let site = Site::with_repository();
    let server = site.serve(&[]);
    server.write("a/ours", "1");
    assert_eq!(changes(&site.last_call()), ["created a/ours"]);
    site.put("a/theirs", "2");
    server.sh("touch tracked.txt; git status");
    server.read("a/ours");
    let log = site.log(&[]);
    assert_eq!(log.len(), 3);
    log[1..].iter().for_each(|call| assert_has!(call, {"changes": [], "attribution": "exact"}));
    site.says(&["run", "rm", "a/theirs"]);
    assert_eq!(changes(&site.last_call()), ["deleted a/theirs"]);
    assert_eq!(site.log(&["--path", "a/theirs"]).len(), 1);
}

#[test]
fn calls_that_overlap_are_said_to() {
    let site = Site::new();
    let server = site.serve(&[]);
    for (name, other) in [("one", &server), ("two", &site.serve(&[]))] {
        std::thread::scope(|threads| {
            threads.spawn(|| {
                server.sh(&format!("touch {name}; until test -e {name}.go; do sleep 0.01; done"))
            });
            eventually("it runs", || site.path(name).exists());
            other.write(&format!("{name}.go"), "");
        });
        site.log(&["-n", "2"])
            .iter()
            .for_each(|call| assert_has!(call, {"attribution": "overlapping"}));
        assert_contains!(site.says(&["show", &last_id(&site)]), "cannot be told apart");
    }
    std::thread::scope(|threads| {
        (0..8).for_each(|n| {
            drop(threads.spawn({
                let server = &server;
                move || server.write(&format!("f{n}"), "")
            }))
        });
    });
    for call in site.log(&["-n", "8"]) {
        assert_has!(call, {"attribution": "exact", "changes": [{"path": call["params"]["path"], "kind": "created"}]});
    }
}

#[test]
fn a_background_process_and_a_cancelled_call_leave_a_record() {
    let site = Site::new();
    site.put("precious", "1");
    let server = site.serve(&[]);
    server.sh("(until test -e go; do sleep 0.01; done; rm precious go) &");
    site.put("go", "");
    let deleted = |call: &Value| changes(call).contains(&"deleted precious".into());
    eventually("it is on record", || site.log(&["--tool", "background"]).iter().any(deleted));
    assert_contains!(site.complains(&["undo"]), "by a background process or by you");
    site.says(&["undo", &last_id(&site)]);
    assert_eq!(site.get("precious"), "1");

    let mut running = server.begin(json!({"tool": "exec", "params": {"command": "rm precious; echo up; sleep 300"}, "stream": true}));
    Server::read_until(&mut running, "up");
    drop(running);
    eventually("it is settled", || site.last_call()["attribution"] == "exact");
    assert!(deleted(&site.last_call()));
}

#[test]
fn what_is_left_out_is_named_and_never_stored_or_removed() {
    let site = Site::with_repository();
    site.configure("{undo: {maxFileSize: '64k'}}");
    site.put(".gitignore", "\u{feff}out/\r\n*.local\r\n");
    site.put("my.local", "ignored, but kept");
    site.put(".env", "HIDDEN_VALUE");
    site.put("out/a", "IGNORED_VALUE");
    let server = site.serve(&[]);
    server.sh("true");
    site.sh("echo HIDDEN_VALUE_TOO > new; mv new .env");
    server.sh("echo x > out/b; mkdir -p sub/node_modules; head -c 70000 /dev/zero > big; rm my.local; git branch out/x");
    let (call, id) = (site.last_call(), last_id(&site));
    assert_has!(call["changes"].as_array().unwrap().iter().find(|change| change["path"] == "big").unwrap(), {"left_out": "too large"});
    assert!(changes(&call).contains(&"created .git/refs/heads/out/x".into()));
    for told in [site.says(&["show", &id]), site.says(&["explain", "--tools=all"])] {
        for part in [".env (hidden)", "out (ignored folder)", "big (too large)"] {
            assert_contains!(told, part);
        }
    }
    let stored = site.sh("cat ~/.local/state/toolgate/copies/* | tr -cd '[:print:]'");
    assert_contains!(stored, "ignored, but kept");
    assert_lacks!(stored, "_VALUE");

    assert_contains!(site.says(&["undo"]), "left      big: no copy is kept (too large)");
    assert!(site.path("big").exists() && site.path("sub/node_modules").exists());
    assert_eq!(site.get("my.local"), "ignored, but kept");
}

#[test]
fn a_call_cannot_hide_its_changes_by_ignoring_them_or_by_a_hard_link() {
    let site = Site::new();
    site.put("src/a", "1");
    site.sh("ln src/a twin");
    let server = site.serve(&[]);
    server.sh("echo src > .gitignore; echo 2 >> twin");
    assert_eq!(
        changes(&site.last_call()),
        ["created .gitignore", "modified src/a", "modified twin"]
    );
    site.put(".gitignore", "src/\n");
    server.sh("rm src/a");
    assert_has!(site.last_call(), {"changes": []});
}

#[test]
fn without_events_or_past_their_queue_it_scans() {
    let site = Site::new();
    site.put("a/b/c", "1");
    let few_watches = "echo 2 > /proc/sys/user/max_inotify_watches";
    let server = site.serve_unshared("-Ur", few_watches, "--tools-runtime=host").unwrap();
    server.sh("echo 2 > a/b/c");
    server.sh("echo 3 > a/b/c");
    assert_eq!(changes(&site.last_call()), ["modified a/b/c"]);
    let explained = server.send("POST", "/tools/explain", &[], r#"{"tool": "write_file"}"#).json();
    assert_has!(explained["undo"], {"fallback": "fs.inotify.max_user_watches is used up"});

    let queue: u32 = site.sh("cat /proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
    site.serve(&[]).sh(&format!("for n in $(seq {}); do : > x; : > y; done; rm a/b/c", queue / 3));
    assert_eq!(changes(&site.last_call()), ["deleted a/b/c", "created x", "created y"]);
}

#[test]
fn no_undo_keeps_nothing() {
    let site = Site::new();
    site.says(&["run", "--no-undo", "touch", "a"]);
    assert_has!(site.last_call(), {"changes": null});
    assert_contains!(site.complains(&["undo", &last_id(&site)]), "no changes were tracked");
    assert!(!site.path("~/.local/state/toolgate/copies").exists());
    assert_contains!(site.says(&["explain", "--no-undo"]), "undo      off");
}

#[test]
fn a_file_that_grew_too_large_comes_back_once_it_is_moved_away() {
    let site = Site::new();
    site.configure("{undo: {maxFileSize: '64k'}}");
    site.put("f", "small");
    site.serve(&[]).sh("truncate -s 70000 f");
    let id = last_id(&site);
    assert_contains!(site.complains(&["undo"]), "(too large); move that away, and undo again");
    site.sh("mv f ~/large");
    site.says(&["undo", &id]);
    assert_eq!(site.get("f"), "small");
}
