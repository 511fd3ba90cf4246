//! What the log says that each call changed.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{changes, last_id, tree};
use crate::harness::{Server, Site, eventually, stderr};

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

#[test]
fn a_write_through_a_new_hard_link_is_found_under_every_name() {
    let site = Site::new();
    site.put("a/first", "1");
    let server = site.serve(&[]);
    server.sh("mkdir b; ln a/first b/second; echo 2 >> b/second");
    assert_eq!(changes(&site.last_call()), ["modified a/first", "created b/second"]);
    server.sh("mv a moved");
    server.sh("ln b/second third; echo 3 >> third");
    assert_eq!(
        changes(&site.last_call()),
        ["modified b/second", "modified moved/first", "created third"]
    );
}

#[test]
fn when_room_is_short_small_files_and_gits_come_first_and_start_up_warns() {
    let site = Site::with_repository();
    site.configure("{undo: {maxStoreSize: '16m'}}");
    site.sh("mkdir -p assets src/deep; for n in $(seq 50); do yes $n | head -c 100000 > assets/$n; done
        echo small > src/deep/small; yes | head -c 1000000 > src/deep/large; git add src/deep/large");
    let before = tree(&site.path("src"));
    let warning = stderr(&site.toolgate(&["run", "rm", "-r", "src"]).output().unwrap());
    assert_contains!(warning, "warning: undo has no copy of assets/");
    assert_contains!(warning, "more, because a workspace's copy is limited to 4 MiB");
    site.says(&["undo"]);
    assert!(tree(&site.path("src")) == before);

    // Large files leave room for small ones that come later.
    site.says(&["run", "true"]);
    site.put("src/later", "x".repeat(60_000));
    site.says(&["run", "rm", "src/later"]);
    site.says(&["undo"]);
    assert_eq!(site.get("src/later").len(), 60_000);

    // The next start uses room that has become free.
    site.sh("rm assets/1* assets/2* assets/3*");
    assert_eq!(stderr(&site.toolgate(&["run", "rm", "assets/9"]).output().unwrap()), "");
    site.says(&["undo"]);
    assert_eq!(site.get("assets/9").len(), 100_000);
}

#[test]
fn changes_in_a_folder_that_the_call_then_locks_are_found() {
    for lock in ["chmod 0 src", "chmod 400 src", "chmod 100 src", "chmod 0 src/deep src"] {
        let site = Site::new();
        site.put("src/a", "1");
        site.put("src/deep/b", "2");
        let server = site.serve(&[]);
        // The sandbox's placeholders are in the workspace for as long as the server runs.
        server.sh("true");
        let before = tree(&site.workspace);
        let mode = server.sh(&format!("rm src/a; echo 3 > src/deep/b; {lock}; stat -c %a src"));
        let found = changes(&site.last_call());
        assert!(found.contains(&"deleted src/a".into()), "{lock}: {found:?}");
        assert!(found.contains(&"modified src/deep/b".into()), "{lock}: {found:?}");
        assert_eq!(server.sh("stat -c %a src"), mode);
        assert_has!(site.last_call(), {"changes": []});
        site.says(&["undo"]);
        assert_eq!(tree(&site.workspace), before, "{lock}");
    }
}

#[test]
fn the_newest_bytes_of_a_file_that_the_user_has_mapped_come_back() {
    const WRITER: &str = "import mmap, sys
file = open('data', 'r+b')
memory = mmap.mmap(file.fileno(), 0)
file.close()
for line in sys.stdin.buffer:
    memory[:] = line
    print(flush=True)";
    for is_mapped_first in [false, true] {
        let site = Site::new();
        site.put("data", "0\n");
        let start = || {
            let server = site.serve(&[]);
            server.sh("true");
            server
        };
        let early = (!is_mapped_first).then(start);
        let mut python = site.program("python3");
        python.args(["-c", WRITER]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut python = python.spawn().unwrap();
        let mut done = BufReader::new(python.stdout.take().unwrap()).lines();
        let mut write = |text: &str| {
            writeln!(python.stdin.as_ref().unwrap(), "{text}").unwrap();
            done.next().unwrap().unwrap();
        };
        write("1");
        site.sh("sleep 0.1");
        let server = early.unwrap_or_else(start);
        server.sh("true");
        // This page is already dirty, so the write changes none of the file's times.
        write("2");
        server.sh("rm data");
        assert_eq!(changes(&site.last_call()), ["deleted data"]);
        site.says(&["undo"]);
        assert_eq!(site.get("data"), "2\n");
        python.wait().unwrap();
    }
}

#[test]
fn calls_stop_when_the_workspace_is_moved_away() {
    for flag in ["--tools-runtime=sandbox", "--tools-runtime=landlock", "--no-undo"] {
        let site = Site::new();
        let server = site.serve(&[flag]);
        server.write("a", "1");
        site.sh("mv ~/project ~/moved; mkdir ~/project");
        for refusal in [server.cannot_write("b"), server.cannot_read("a")] {
            assert_contains!(refusal, "project was moved, deleted or replaced");
        }
        assert_eq!(site.sh("ls ~/moved; ls ~/project"), "a\n");
        site.sh("cd; rmdir project; mv moved project");
        server.write("b", "2");
    }
}

#[test]
fn an_undo_without_a_server_reads_only_its_own_paths() {
    let site = Site::new();
    site.put("a/b/edited", "1");
    site.put("a/other/file", "1");
    site.says(&["run", "sh", "-c", "echo 2 > a/b/edited; mkdir a/new; touch a/new/ours"]);
    site.put("a/new/theirs", "");
    site.put("a/other/file", "UNREAD_VALUE");
    site.says(&["undo"]);
    assert_eq!(changes(&site.last_call()), ["modified a/b/edited", "deleted a/new/ours"]);
    assert_eq!(site.sh("cat a/b/edited; ls a/new"), "1theirs\n");
    let stored = || site.sh("cat ~/.local/state/toolgate/copies/*.db* | tr -cd '[:print:]'");
    assert_lacks!(stored(), "UNREAD_VALUE");

    site.says(&["run", "rm", "-r", "a"]);
    assert_contains!(stored(), "UNREAD_VALUE");
    site.says(&["undo"]);
    assert_eq!(site.sh("cat a/other/file; ls a/new"), "UNREAD_VALUEtheirs\n");
}

#[test]
fn a_deep_tree_is_undone() {
    let site = Site::new();
    site.says(&["run", "mkdir", "-p", &"d/".repeat(1400)]);
    let id = last_id(&site);
    site.says(&["undo"]);
    assert_eq!(site.sh("ls"), "");
    site.says(&["undo", &last_id(&site)]);
    assert_eq!(site.sh("find d | wc -l"), "1400\n");
    site.says(&["undo", &id]);
}
