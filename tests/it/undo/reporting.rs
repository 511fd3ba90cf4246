//! What undo asks, says and marks, and how it exits.

use serde_json::json;

use super::last_id;
use crate::harness::{Keyboard, Site, eventually};

const QUESTION: &str = "Undo these changes? [y/N] ";

fn with_ignored_data() -> Site {
    let site = Site::new();
    site.put(".gitignore", "data/\nbuild/\n");
    site.put("data/db", "precious");
    site
}

#[test]
fn an_undo_that_restores_nothing_fails_and_marks_nothing() {
    let site = with_ignored_data();
    let server = site.serve(&[]);
    server.write("earlier", "");
    let earlier = last_id(&site);
    server.sh("rm -rf data");
    for args in [&["undo"][..], &["undo", "--dry-run"]] {
        let refusal = site.complains(args);
        assert_contains!(refusal, "left      data: no copy is kept (ignored folder)");
        assert_contains!(refusal, format!("for the call before it: toolgate undo {earlier}"));
    }
    site.complains(&["undo", "--json"]);
    assert_contains!(
        server.operate("POST", "/api/undo", json!({})).error(409),
        "nothing was undone. data: no copy is kept"
    );
    assert_has!(site.last_call(), {"tool": "exec_shell_command", "undone_by": null});

    site.says(&["undo", "--since", "1h"]);
    let log = site.log(&[]);
    assert_has!(log[0], {"undone_by": last_id(&site)});
    assert_has!(log[1], {"undone_by": null});
}

#[test]
fn a_call_that_is_only_partly_undone_is_said_to_be() {
    let site = with_ignored_data();
    site.says(&["run", "sh", "-c", "rm -rf data; touch new"]);
    let id = last_id(&site);
    site.says(&["undo"]);
    assert_contains!(site.says(&["log"]), "[2 changed, partly undone]");
    assert_contains!(site.says(&["show", &id]), "  except    data\n");
    let page = site.serve(&[]).operate("GET", &format!("/api/ui/calls/{id}/changes"), json!(null));
    assert_contains!(page.body, "partly undone");
    assert_contains!(page.body, "not undone: data");
}

#[test]
fn a_call_that_only_made_an_ignored_folder_is_passed_over() {
    let site = with_ignored_data();
    site.says(&["run", "touch", "source"]);
    site.says(&["run", "mkdir", "build"]);
    assert_contains!(site.says(&["undo"]), "deleted   source");
}

#[test]
fn undoing_twice_exits_with_1_and_leaves_redo_working() {
    let site = Site::new();
    site.says(&["run", "touch", "a"]);
    let call = last_id(&site);
    site.says(&["undo"]);
    let undo = last_id(&site);
    let again = site.toolgate(&["undo", &call]).output().unwrap();
    assert_eq!(again.status.code(), Some(1));
    assert_contains!(crate::harness::stdout(&again), "nothing to change");
    assert_has!(site.log(&[])[0], {"undone_by": undo});
}

#[test]
fn a_dry_run_says_what_would_happen() {
    let site = Site::new();
    site.sh("echo 1 > edited; echo 2 > gone; echo 3 > old; touch tool");
    site.says(&[
        "run",
        "sh",
        "-c",
        "echo > edited; rm gone; mv old new; chmod +x tool; touch made",
    ]);
    assert_contains!(
        site.says(&["undo", "--dry-run"]),
        "  would modify edited\n  would create gone\n  would delete made\n  would rename new → old\n  would chmod  tool\n"
    );
}

#[test]
fn at_a_terminal_it_asks_before_it_touches_what_the_user_saved_during_a_command() {
    let site = Site::new();
    let server = site.serve(&[]);
    std::thread::scope(|threads| {
        threads.spawn(|| server.sh("touch up; until test -e saved; do sleep 0.01; done"));
        eventually("it runs", || site.path("up").exists());
        site.put("saved", "");
    });
    let answer = |keys: &str, meanwhile: &str, expected: &str| {
        let mut keyboard = Keyboard::open(&site, "undo");
        assert_contains!(keyboard.type_until("", QUESTION), "would delete saved");
        site.sh(meanwhile);
        keyboard.type_until(keys, expected);
        keyboard.child.wait().unwrap().code()
    };
    assert_eq!(answer("\r", "", "nothing was undone"), Some(1));
    assert_eq!(answer("\u{3}", "", "nothing was undone"), Some(1));
    assert_eq!(answer("y\r", "rm up", "have changed since they were listed"), Some(1));
    assert!(site.path("saved").exists());
    assert_eq!(answer("y\r", "", "undid call"), Some(0));
    assert!(!site.path("saved").exists());
}

#[test]
fn it_does_not_ask_with_yes_or_about_the_one_file_of_a_write() {
    let site = Site::new();
    let server = site.serve(&[]);
    server.write("d/written", "");
    server.sh("touch made");
    for (args, expected) in [("undo --yes", "deleted   made"), ("undo", "deleted   d/written")] {
        let mut keyboard = Keyboard::open(&site, args);
        assert_lacks!(keyboard.type_until("", expected), QUESTION);
        assert!(keyboard.child.wait().unwrap().success());
    }
}

#[test]
fn it_counts_the_later_commands_that_it_passes_over() {
    let site = with_ignored_data();
    let server = site.serve(&[]);
    server.sh("true");
    server.sh("touch good");
    assert_lacks!(site.says(&["undo", "--dry-run"]), "passed over");
    server.sh("rm data/db");
    server.read("good");
    server.sh("mkdir build");
    site.says(&["run", "true"]);
    assert_contains!(
        site.says(&["undo"]),
        "3 later commands were passed over, because they have no tracked changes"
    );
}

#[test]
fn when_nobody_is_asked_it_says_that_the_users_changes_may_be_among_them() {
    const NOTE: &str = "a file that you or another program changed during a call is listed too";
    let site = Site::new();
    let server = site.serve(&[]);
    server.write("written", "");
    for args in [&["undo"][..], &["undo", "--yes"]] {
        server.sh("touch made");
        assert_contains!(site.says(args), NOTE);
    }
    assert_lacks!(site.says(&["undo"]), NOTE);
}
