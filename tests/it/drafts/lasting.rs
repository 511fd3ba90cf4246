//! How long a draft lasts, and the end of a run.

use super::{drafts, pending, work};
use crate::harness::{Keyboard, Site};

#[test]
fn several_drafts_run_at_once_and_each_has_one_user() {
    let site = Site::new();
    site.sh("seq 30 > list");
    let (one, two) = (site.serve(&["--draft=one"]), site.serve(&["--draft=two"]));
    one.sh("sed -i s/^2$/one/ list");
    two.sh("sed -i s/^29$/two/ list");
    site.sh("sed -i s/^15$/mine/ list");
    assert_eq!(one.sh("grep '[a-z]' list"), "one\n");
    assert_contains!(site.refusal(&["--draft=one"]), "the draft one is in use");
    assert_contains!(site.complains(&["discard", "one", "--yes"]), "the draft one is in use");
    assert_contains!(site.complains(&["apply"]), "name one of: one, two");

    site.says(&["apply", "two"]);
    site.says(&["apply", "one"]);
    assert_eq!(site.sh("grep '[a-z]' list"), "one\nmine\ntwo\n");
}

#[test]
fn a_draft_is_never_pruned() {
    let site = Site::new();
    site.sh("seq 30 > list");
    work(&site, "one", "sed -i s/^2$/two/ list");
    site.sh("sed -i s/^29$/mine/ list");
    // Every row is a year old, and the store is then filled.
    site.sh("$TOOLGATE run true");
    for (file, sql) in [
        ("journal/journal.db", "UPDATE calls SET time_us = time_us -  31536000000000"),
        ("copies/copies.db", "UPDATE pieces SET seen_us = 0"),
    ] {
        let path = site.path(&format!("~/.local/state/toolgate/{file}"));
        rusqlite::Connection::open(path).unwrap().execute(sql, []).unwrap();
    }
    site.configure("{undo: {maxStoreSize: '16m'}}");
    let server = site.serve(&[]);
    (0..12).for_each(|_| drop(server.sh("head -c 2000000 /dev/urandom > noise")));
    drop(server);
    assert_contains!(site.says(&["diff", "--draft"]), "-2\n+two\n");
    site.says(&["apply"]);
    assert_eq!(site.sh("grep '[a-z]' list"), "two\nmine\n");
}

#[test]
fn discarding_asks_before_work_is_lost_and_frees_the_name() {
    let site = Site::new();
    work(&site, "one", "mkdir locked; echo work > locked/file; chmod 500 locked");
    assert_contains!(site.complains(&["discard", "one"]), "has work that is not applied");
    assert!(drafts(&site)[0]["bytes"].as_u64().unwrap() > 0);
    site.says(&["discard", "one", "--yes"]);
    assert_eq!(site.sh("find ~/.local/state -path '*/drafts/*'"), "");
    assert_contains!(site.complains(&["discard", "one"]), "has no draft one");
    assert_eq!(work(&site, "one", "ls -A"), "");
}

#[test]
fn a_draft_with_no_name_stays_only_if_it_has_work() {
    let site = Site::new();
    site.says(&["run", "--draft", "true"]);
    assert!(drafts(&site).is_empty());
    let told = site.sh("$TOOLGATE run --draft touch file 2>&1");
    let name = drafts(&site)[0]["name"].as_str().unwrap().to_owned();
    assert_contains!(told, format!("toolgate apply {name}"));
    assert_eq!(pending(&site, &name), "file\n");
}

#[test]
fn an_interactive_run_ends_with_the_offer_to_apply_keep_or_discard() {
    for (keys, last_words, files, kept) in [
        ("a\n", "to take this back", "file\n", 0),
        ("\n", "is kept", "", 1),
        ("d\n", "for good?", "", 0),
    ] {
        let site = Site::new();
        let mut keyboard = Keyboard::open(&site, "run --draft -- sh -c 'echo line > file'");
        assert_contains!(keyboard.type_until("", "[d]iscard?"), "1 file changed, +1 -0");
        keyboard.type_until(keys, last_words);
        std::io::Write::write_all(&mut keyboard.master, b"y\n").unwrap();
        assert!(keyboard.child.wait().unwrap().success());
        assert_eq!((&*site.sh("ls"), drafts(&site).len()), (files, kept));
    }
}

#[test]
fn undo_takes_back_a_call_in_the_draft_and_never_in_the_workspace() {
    let site = Site::new();
    site.put("file", "mine\n");
    work(&site, "one", "echo first > file");
    work(&site, "one", "echo second > file");
    let id = site.log(&["--changed", "-n1"])[0]["id"].as_str().unwrap().to_owned();
    site.says(&["diff", "--draft"]);
    assert_contains!(site.says(&["undo", &id]), "these files are in the draft one");
    assert_contains!(site.says(&["apply", "--dry-run"]), "would modify file");
    assert_lacks!(site.says(&["apply", "--dry-run"]), "since it was shown");
    assert_contains!(site.says(&["diff", "--draft"]), "-mine\n+first\n");
    assert_eq!((&*work(&site, "one", "cat file"), &*site.get("file")), ("first\n", "mine\n"));
}

#[test]
fn a_record_in_format_1_opens_and_a_later_format_is_refused() {
    let site = Site::new();
    work(&site, "one", "touch file");
    let path = site.sh("find ~/.local/state -name draft.json").trim().to_owned();
    let own: serde_json::Value = serde_json::from_str(&site.get(&path)).unwrap();
    let stored = include_str!("draft-1.json")
        .replace("HOME", site.home.to_str().unwrap())
        .replace("\"TREE\"", &own["source"]["id"].to_string())
        .replace("\"ID\"", &own["id"].to_string());
    site.put(&path, &stored);
    assert_eq!(pending(&site, "one"), "file\n");
    site.put(&path, stored.replace("\"format\": 1", "\"format\": 2"));
    assert_contains!(site.complains(&["apply"]), "has format 2; this toolgate knows 1");
    site.put(&path, stored);
    site.says(&["apply"]);
    assert_eq!(site.sh("ls"), "file\n");
}

#[test]
fn a_plain_undo_or_diff_is_about_the_users_own_folder() {
    let site = Site::new();
    site.says(&["run", "touch", "live"]);
    work(&site, "one", "touch drafted");
    assert_contains!(site.says(&["log", "-n1"]), "[draft one] [1 changed] run");
    assert_lacks!(site.says(&["log", "--sessions"]), "create");
    let patch = site.says(&["diff"]);
    assert_contains!(patch, "b/live");
    assert_contains!(patch, "the calls in the draft one are left out");
    assert_contains!(site.says(&["diff", "--session=last"]), "b/drafted");
    assert_contains!(site.says(&["undo"]), "passed over, like every call in the draft one");
    assert_eq!((&*site.sh("ls"), &*pending(&site, "one")), ("", "drafted\n"));
}

#[test]
fn work_that_no_diff_shows_is_not_deleted_unasked() {
    let site = Site::with_repository();
    site.sh("printf 'out\\n__pycache__\\n' > .gitignore; mkdir -p out/z/deep; seq -f out/%g 2100 | xargs touch out/z/deep/old");
    work(&site, "cache", "mkdir __pycache__; touch __pycache__/a.pyc");
    site.says(&["discard", "cache"]);

    work(&site, "one", "echo result > out/z/deep/old");
    assert_contains!(site.complains(&["discard", "one"]), "out/: changed, but not tracked");
    assert_contains!(site.says(&["apply"]), "left      out");
    site.sh("$TOOLGATE run --draft=one -- tar c out/z | tar x");
    assert_eq!(site.get("out/z/deep/old"), "result\n");

    site.says(&[
        "run",
        "--draft",
        "sh",
        "-ec",
        "git switch -qd; git commit -q --allow-empty -m lost; git switch -q main",
    ]);
    assert_eq!(drafts(&site).len(), 2);
}

#[test]
fn likely_mistakes_get_a_warning() {
    let site = Site::new();
    site.sh("mkdir sub");
    assert_contains!(
        site.sh("$TOOLGATE run --draft=one --mount sub:/data:rw true 2>&1"),
        "can change your real files"
    );
    assert_contains!(site.sh("cd sub; $TOOLGATE run --draft=one true 2>&1"), "this is a new draft");
    assert_contains!(
        site.complains(&["run", "--draft", "one", "--", "true"]),
        "as in --draft=NAME"
    );
}

#[test]
fn the_draft_of_a_workspace_that_has_moved_still_gives_its_patch() {
    let site = Site::new();
    site.sh("mkdir ~/old");
    work(&site.at("~/old"), "one", "echo line > file");
    site.sh("mv ~/old ~/new; cd ~/new; $TOOLGATE diff --draft one --workspace ~/old | git apply");
    assert_eq!(site.get("~/new/file"), "line\n");
    site.sh("$TOOLGATE discard one --workspace ~/old --yes");
    assert!(drafts(&site).is_empty());
}
