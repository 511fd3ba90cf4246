//! Bringing a draft's files into the workspace.

use super::{drafts, fingerprint, pending, work};
use crate::harness::{Site, stderr, stdout};

#[test]
fn a_drafts_diff_is_a_patch_for_git() {
    let site = Site::with_repository();
    site.sh("mkdir dir; seq 50 > dir/list; cp -a . ~/patched");
    work(
        &site,
        "one",
        "mv dir moved; head -c 999 /dev/urandom > blob; rm tracked.txt; ln -s blob tracked.txt",
    );
    site.sh("$TOOLGATE diff --draft one | git -C ~/patched apply; $TOOLGATE apply; diff -r --no-dereference -x .git . ~/patched >&2");
    assert_eq!(site.sh("ls"), "blob\nmoved\ntracked.txt\n");
}

#[test]
fn a_conflict_changes_nothing_and_the_other_files_can_still_be_applied() {
    let site = Site::new();
    site.sh("echo base | tee both deleted");
    work(&site, "one", "echo theirs | tee both deleted created free");
    site.sh("echo mine | tee both created; rm deleted");
    let before = fingerprint(&site);
    let refusal = site.toolgate(&["apply"]).output().unwrap();
    assert_eq!((refusal.status.code(), fingerprint(&site)), (Some(1), before));
    for path in ["both", "deleted", "created"] {
        assert_contains!(stderr(&refusal), format!("conflict  {path}"));
    }
    site.says(&["apply", "--path=free"]);
    assert_eq!(pending(&site, "one"), "both\ncreated\ndeleted\n");
}

#[test]
fn a_draft_is_applied_by_path_and_by_hunk_and_then_goes_on() {
    let site = Site::new();
    site.sh("seq 40 > list");
    work(
        &site,
        "one",
        "sed -i 's/^2$/two/; s/^20$/twenty/' list; mkdir docs; touch docs/a.md docs/b.txt",
    );
    assert_contains!(site.says(&["apply", "--dry-run"]), "would create docs/a.md");
    assert_eq!(site.sh("ls"), "list\n");
    site.says(&["apply", "--path=**/*.md"]);
    site.sh("printf 'n\\nn\\ny\\n' | $TOOLGATE apply -p");
    assert_eq!(site.sh("ls docs; grep '[a-z]' list"), "a.md\ntwenty\n");
    let rest = site.says(&["diff", "--draft"]);
    assert_contains!(rest, "+two\n");
    assert_lacks!(rest, "+twenty");

    site.says(&["apply"]);
    work(&site, "one", "sed -i s/twenty/again/ list");
    site.says(&["apply"]);
    assert_eq!(site.sh("grep '[a-z]' list"), "two\nagain\n");
    assert_contains!(site.says(&["apply"]), "nothing to apply");
}

#[test]
fn undo_takes_an_apply_back_and_the_draft_has_its_change_again() {
    let site = Site::with_repository();
    work(&site, "one", "echo two > tracked.txt; git commit -qam second; touch new");
    site.says(&["apply"]);
    assert_has!(site.last_call(), {"tool": "apply", "params": {"draft": "one"}});
    site.says(&["undo"]);
    assert_eq!(site.sh("git status --short; git log --format=%s; cat tracked.txt"), "first\none\n");
    assert_has!(drafts(&site)[0], {"files_changed": 2, "commits": 1});
    site.says(&["apply"]);
    assert_eq!(site.sh("git status --short; git log --format=%s"), "?? new\nsecond\nfirst\n");
}

#[test]
fn what_is_applied_is_what_was_shown() {
    let site = Site::new();
    let server = site.serve(&["--draft=one"]);
    server.write("file", "shown\n");
    assert_contains!(site.says(&["diff", "--draft"]), "+shown");
    server.sh("echo unseen > file; touch other");
    assert_contains!(site.says(&["apply"]), "The later changes stay in the draft");
    assert_eq!(site.sh("ls; cat file"), "file\nshown\n");
    assert_contains!(site.says(&["diff", "--draft"]), "-shown\n+unseen\n");
}

#[test]
fn gits_settings_never_come_back_and_frozen_files_only_when_named() {
    let site = Site::with_repository();
    let config = site.get(".git/config");
    work(&site, "one", "git config core.fsmonitor 'touch ~/ran'; echo 'touch ~/ran' > .git/hooks/pre-commit
        mkdir -p .vscode sub; echo '{}' | tee .vscode/tasks.json .mcp.json plain; ln -s sub .claude; git init -q sub");
    assert_contains!(site.says(&["diff", "--draft"]), ".mcp.json: obeyed without asking by");
    let told = site.says(&["apply", "--path=*", "--path=.git"]);
    assert_contains!(told, "left      .vscode/tasks.json");
    assert_eq!(
        site.sh("find . -path ./.git -prune -o ! -type d -print | sort"),
        "./plain\n./tracked.txt\n"
    );

    site.says(&[
        "apply",
        "--path=.vscode/tasks.json",
        "--path=.git/config",
        "--path=.git/hooks/pre-commit",
    ]);
    assert_eq!((site.get(".vscode/tasks.json"), site.get(".git/config")), ("{}\n".into(), config));
    site.sh("test ! -e .git/hooks/pre-commit -a ! -e .mcp.json -a ! -e ~/ran -a ! -e sub/.git");
}

#[test]
fn a_link_in_the_workspace_never_carries_a_file_outside() {
    let site = Site::new();
    site.sh("mkdir out ~/outside; touch out/old");
    work(&site, "one", "echo theirs > out/new");
    site.sh("rm -r out; ln -s ~/outside out");
    assert_contains!(site.complains(&["apply"]), "conflict  out");
    assert_eq!(site.sh("ls ~/outside"), "");
}

#[test]
fn an_apply_that_was_cut_off_is_completed_by_running_it_again() {
    let site = Site::new();
    let script = r#"mount -t tmpfs -o size=3m none . && cd "$PWD"
        "$TOOLGATE" run --draft=one -- sh -c 'for name in a b c; do head -c 700000 /dev/urandom > $name; done; cksum a b c' > ~/sums
        head -c 1500000 /dev/zero > filler
        ! "$TOOLGATE" apply
        rm filler; "$TOOLGATE" apply > ~/told; cksum a b c | cmp - ~/sums; ls -A
        "$TOOLGATE" $(sed -n 's/.*back: toolgate //p' ~/told) > /dev/null; ls -A"#;
    let output = site.program("unshare").args(["-rm", "sh", "-ec", script]).output().unwrap();
    assert_eq!(stdout(&output), "a\nb\nc\n", "{}", stderr(&output));
    assert_contains!(stderr(&output), "the apply is not complete; run it again");
}

#[test]
fn an_apply_that_is_killed_at_any_point_is_completed_by_running_it_again() {
    let site = Site::with_repository();
    work(
        &site,
        "one",
        "for n in $(seq 400); do echo $n > file$n; done; git add .; git commit -qm second",
    );
    for seen in [".git/objects/pack/*.pack", "file1", "file3"] {
        site.sh(&format!(
            "$TOOLGATE apply > /dev/null & while kill -0 $! && ! ls {seen}; do :; done > /dev/null 2>&1; kill -9 $! || true; wait"
        ));
    }
    site.says(&["apply"]);
    assert_eq!(site.sh("git status --short; git log --format=%s"), "second\nfirst\n");
    assert_has!(drafts(&site)[0], {"files_changed": 0, "commits": 0});
}

#[test]
fn conflicts_are_settled_as_the_user_asks() {
    let marked = "<<<<<<< mine\nmine\n=======\ntheirs\n>>>>>>> draft\n";
    for (how, text) in [("mine", "mine\n"), ("draft", "theirs\n"), ("mark", marked)] {
        let site = Site::new();
        site.put("both", "base\n");
        work(&site, "one", "echo theirs | tee both created free");
        site.sh("echo mine | tee both created");
        assert_contains!(site.says(&["apply", "--conflicts", how]), "conflict  both");
        assert_eq!(site.sh("cat both created free"), format!("{text}{text}theirs\n"));
        assert_has!(drafts(&site)[0], {"files_changed": 0});
        site.says(&["undo"]);
        assert_eq!(
            (&*site.sh("cat *"), &*pending(&site, "one")),
            ("mine\nmine\n", "both\ncreated\nfree\n")
        );
    }
    let site = Site::new();
    site.put("file", "base\n");
    work(&site, "one", "rm file");
    site.put("file", "mine\n");
    assert_contains!(site.complains(&["apply", "--conflicts=mark"]), "conflict  file");
    site.says(&["apply", "--conflicts=mine"]);
    assert_eq!((&*site.get("file"), &*pending(&site, "one")), ("mine\n", ""));
}

#[test]
fn what_is_undone_of_an_apply_is_pending_again_even_once_the_log_is_gone() {
    let site = Site::new();
    work(&site, "one", "touch a b");
    site.says(&["apply"]);
    let undo_last = || site.says(&["undo", site.last_call()["id"].as_str().unwrap()]);
    site.says(&["undo", "--path=a"]);
    assert_eq!(pending(&site, "one"), "a\n");
    undo_last();
    assert_eq!(pending(&site, "one"), "");
    undo_last();
    assert_eq!(pending(&site, "one"), "a\n");
    site.says(&["undo"]);
    site.sh("rm ~/.local/state/toolgate/journal/journal.db*");
    assert_eq!(pending(&site, "one"), "a\nb\n");
}

#[test]
fn a_file_counts_as_shown_until_that_file_is_shown_again() {
    let site = Site::new();
    work(&site, "one", "echo shown | tee a b c");
    site.says(&["diff", "--draft"]);
    work(&site, "one", "echo later | tee a b c");
    site.says(&["diff", "--draft", "--path=c"]);
    site.says(&["apply", "--path=a"]);
    site.says(&["apply"]);
    assert_eq!(site.sh("cat a b c"), "shown\nshown\nlater\n");
    assert_contains!(site.complains(&["apply", "--path=d"]), "none of the changes");
}

#[test]
fn one_apply_runs_at_a_time() {
    let site = Site::new();
    work(&site, "one", "touch file");
    let record =
        std::fs::File::open(site.sh("find ~/.local/state -name draft.json").trim()).unwrap();
    record.lock().unwrap();
    assert_contains!(site.complains(&["apply"]), "the draft one is being applied");
    assert_contains!(
        site.complains(&["discard", "one", "--yes"]),
        "the draft one is being applied"
    );
    record.unlock().unwrap();
    assert_contains!(site.says(&["apply"]), "created");
}
