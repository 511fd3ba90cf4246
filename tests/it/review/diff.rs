//! `toolgate diff`, checked by giving its patch to `git apply`.

use crate::harness::{Keyboard, Site};

/// Fails unless the patch turns the copy at `~/before` into the workspace.
#[track_caller]
fn assert_patch_leads_here(site: &Site, arguments: &str) {
    site.sh(&format!(
        "$TOOLGATE diff {arguments} > ~/patch; cd ~/before; git apply ~/patch; diff -r --no-dereference -x .git . ~/project >&2"
    ));
}

#[test]
fn many_calls_make_one_patch_with_untracked_and_binary_files() {
    let site = Site::with_repository();
    site.sh("seq 50 > moved; echo old > gone; printf 'a\\r\\nb\\r\\n' > crlf; cp -a . ~/before");
    let server = site.serve(&[]);
    server.write("tracked.txt", "two\n");
    server.write("tracked.txt", "three");
    server.write("passing", "soon gone\n");
    server.sh("rm passing gone; mkdir -p a/b; mv moved a/b; head -c 3000 /dev/urandom > blob");
    server.sh("ln -s crlf link; sed -i s/b/c/ crlf; touch empty 'a b' \"$(printf 'caf\\351')\"; git commit -qam second");
    drop(server);

    assert_patch_leads_here(&site, "");
    let patch = String::from_utf8_lossy(&std::fs::read(site.path("~/patch")).unwrap()).into_owned();
    for absent in ["passing", "+two", ".git/"] {
        assert_lacks!(patch, absent);
    }
    assert_eq!(site.says(&["diff", "--name-only", "--path=*.txt"]), "tracked.txt\n");
    assert_contains!(site.says(&["diff", "--stat", "--path=crlf"]), "1 file changed, +1 -1");
}

#[test]
fn the_users_own_edits_are_left_out() {
    let site = Site::new();
    site.sh("seq 30 > shared");
    let server = site.serve(&[]);
    server.sh("sed -i s/^2$/first/ shared");
    site.sh("sed -i s/^15$/mine/ shared; echo mine > own");
    server.sh("sed -i s/^29$/second/ shared");
    let patch = site.says(&["diff"]);
    assert_contains!(patch, "+first");
    assert_contains!(patch, "+second");
    assert_lacks!(patch, "mine");
}

#[test]
fn ids_sessions_and_times_choose_the_calls() {
    let site = Site::new();
    let ids = ["a", "b", "c"].map(|name| {
        site.says(&["run", "touch", name]);
        site.last_call()
    });
    let field = |index: usize, name: &str| ids[index][name].as_str().unwrap();
    let names = |filters: &[&str]| site.says(&[&["diff", "--name-only"], filters].concat());
    assert_eq!(names(&[]), "c\n");
    assert_eq!(names(&[field(0, "id"), field(2, "id")]), "a\nc\n");
    assert_eq!(names(&["--session", field(1, "session")]), "b\n");
    assert_eq!(names(&["--since", field(1, "time")]), "b\nc\n");
    site.says(&["undo", field(1, "id")]);
    assert_eq!(names(&["--since=1h"]), "a\nc\n");
}

#[test]
fn a_diff_opens_with_what_deserves_a_second_look() {
    let site = Site::with_repository();
    site.sh(
        "echo node_modules > .gitignore; mkdir -p node_modules/a; echo 1 > node_modules/a/index.js",
    );
    site.serve(&[]).sh(
        "mkdir -p .github/workflows; echo 1 | tee Makefile package.json .github/workflows/ci.yml tool plain.txt
        chmod +x tool; ln -s /etc out; ln -s plain.txt within; echo 2 > node_modules/a/index.js",
    );
    let patch = site.says(&["diff"]);
    let heading = patch.split("diff --git").next().unwrap();
    for flag in [
        "Makefile: a build script",
        "package.json: a package's hooks",
        ".github/workflows/ci.yml: CI",
        "tool: a new executable",
        "out: a link that can lead out, to /etc",
        "node_modules/: changed, but not tracked",
    ] {
        assert_contains!(heading, flag);
    }
    assert_lacks!(heading, "plain.txt");
    assert_lacks!(heading, "within");
}

#[test]
fn a_terminal_gets_a_pager_and_no_escape_of_the_agents() {
    let site = Site::new();
    site.says(&["run", "sh", "-c", r"printf 'a\033[2Jb\n' > file"]);
    let colored = site.says(&["diff", "--color=always"]);
    assert_contains!(colored, "\x1b[32m+a");
    assert_lacks!(colored, "\x1b[2J");
    assert_contains!(site.says(&["diff"]), "+a\x1b[2Jb");

    let screen =
        Keyboard::open_with(&site, "PAGER='sed s/^/paged:/'", "diff").type_until("", "b\r\n");
    assert_contains!(screen, "paged:diff --git");
    assert_lacks!(screen, "\x1b[2J");
}
