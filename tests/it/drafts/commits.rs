//! Bringing a draft's commits into the user's repository.

use super::{drafts, work};
use crate::harness::Site;

const TWO_COMMITS: &str =
    "echo two > tracked.txt; git commit -qam second; touch new; git add new; git commit -qm third";

#[test]
fn commits_fast_forward_the_current_branch_and_the_users_work_stays() {
    let site = Site::with_repository();
    let tip = work(&site, "one", &format!("{TWO_COMMITS}; touch loose; git rev-parse HEAD"));
    site.sh("touch staged mine; git add staged");
    assert_contains!(site.says(&["diff", "--draft"]), " third\n");
    assert_contains!(site.says(&["apply"]), "branch    main");
    assert_eq!(site.sh("git fsck; git rev-parse main"), tip);
    assert_eq!(site.sh("git status --short"), "A  staged\n?? loose\n?? mine\n");
}

#[test]
fn commits_go_on_a_named_branch_if_the_user_has_committed_too() {
    let site = Site::with_repository();
    work(&site, "one", TWO_COMMITS);
    site.sh("touch mine; git add mine; git commit -qm mine");
    assert_contains!(site.says(&["apply"]), "have diverged");
    assert_eq!(
        site.sh("git log --format=%s; git log --format=%s toolgate/one"),
        "mine\nfirst\nthird\nsecond\nfirst\n"
    );
    assert_eq!(site.get("tracked.txt"), "two\n");
}

#[test]
fn branch_names_the_branch_and_never_takes_one_that_has_other_commits() {
    let site = Site::with_repository();
    work(&site, "one", TWO_COMMITS);
    site.sh("git switch -qc taken; git commit -q --allow-empty -m mine; git switch -q main");
    assert_contains!(
        site.complains(&["apply", "--branch=taken"]),
        "the branch taken has other commits"
    );
    assert_eq!(site.get("tracked.txt"), "one\n");
    site.says(&["apply", "--branch=review"]);
    assert_eq!(site.sh("git show -s --format=%s main review taken"), "first\nthird\nmine\n");
}

#[test]
fn a_commit_cannot_bring_in_what_the_diff_does_not_show() {
    let site = Site::with_repository();
    work(
        &site,
        "one",
        "echo '{}' > .mcp.json; echo hidden > tracked.txt; git add .; git commit -qm second
        rm .mcp.json; echo shown > tracked.txt",
    );
    let patch = site.says(&["diff", "--draft"]);
    assert_contains!(patch, "tracked.txt: the commits hold another version");
    assert_contains!(patch, ".mcp.json: the commits change it, and the diff does not show that");
    assert_contains!(site.says(&["apply"]), "they change .mcp.json");
    assert_eq!(site.sh("git log --format=%s; cat tracked.txt"), "first\nshown\n");
}

#[test]
fn the_drafts_own_git_settings_run_nothing_on_the_host() {
    let site = Site::with_repository();
    let touch = format!("touch {}; :", site.path("ran").display());
    work(&site, "one", &format!(
        "{TWO_COMMITS}; for key in core.fsmonitor core.pager diff.external uploadpack.packObjectsHook gpg.program; do git config $key '{touch}'; done
        git config log.showSignature true; git status > /dev/null; rm ran"
    ));
    site.says(&["diff", "--draft"]);
    site.says(&["apply"]);
    assert_eq!(site.sh("git log -1 --format=%s; ls"), "third\nnew\ntracked.txt\n");
}

#[test]
fn commits_that_stay_in_the_draft_are_named_and_count_as_work() {
    let site = Site::with_repository();
    site.sh(
        "git tag v0; git switch -qc old; git commit -q --allow-empty -m old; git switch -q main",
    );
    work(
        &site,
        "one",
        "git switch -qc aside; git commit -q --allow-empty -m aside; git switch -q main
        git tag v1; git branch same old; echo two > tracked.txt; git stash -q; git gc -q",
    );
    let refusal = site.complains(&["discard", "one"]);
    for name in ["the branch aside", "the tag v1", "the stash"] {
        assert_contains!(refusal, format!("{name} stays in the draft"));
    }
    assert_eq!(refusal.matches("stays in the draft").count(), 3);

    work(&site, "one", TWO_COMMITS);
    assert_contains!(site.says(&["apply", "--path=new"]), "the commits stay in the draft");
    assert_has!(drafts(&site)[0], {"files_changed": 1, "commits": 2});
    site.says(&["apply"]);
    assert_eq!(site.sh("git status --short; git log -1 --format=%s"), "third\n");
}

#[test]
fn a_repository_with_no_commit_gets_its_first() {
    let site = Site::new();
    site.sh("git init -q -b main; touch file");
    work(&site, "one", "git add file; git commit -qm first");
    site.says(&["apply"]);
    assert_eq!(site.sh("git status --short; git log --format=%s main"), "first\n");
}

#[test]
fn commits_that_would_put_unseen_files_on_the_current_branch_get_their_own() {
    for (script, why) in [
        (
            "mkdir out; touch out/x; git add -f out; rm -r out",
            "out/x, which the diff does not show",
        ),
        ("git update-index --chmod=+x tracked.txt", "tracked.txt, which the diff does not show"),
        (
            "touch .mcp.json; git add .; git commit -qm a; git rm -q .mcp.json",
            ".mcp.json, which programs",
        ),
        ("mkdir sub; ln -s ../cfg sub/.claude; git add .", "sub/.claude, which programs"),
    ] {
        let site = Site::with_repository();
        site.sh("echo out > .gitignore; git add .; git commit -qm mine");
        work(&site, "one", &format!("{script}; git commit -qm theirs"));
        assert_contains!(site.says(&["apply", "--dry-run"]), "branch    toolgate/one");
        assert_eq!(site.sh("git branch --format='%(refname:short)'"), "main\n");
        assert_contains!(site.says(&["apply"]), why);
        assert_eq!(site.sh("git show -s --format=%s main toolgate/one"), "mine\ntheirs\n");
    }
}

#[test]
fn the_users_own_work_and_submodules_in_the_commits_are_flagged() {
    let site = Site::with_repository();
    site.put("notes", "mine\n");
    work(
        &site,
        "one",
        "git add .; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; git commit -qm all",
    );
    for command in [&["diff", "--draft"][..], &["apply", "--dry-run"], &["apply"]] {
        let told = site.sh(&format!("$TOOLGATE {} 2>&1", command.join(" ")));
        assert_contains!(told, "notes: the commits include your own uncommitted change");
        assert_contains!(told, "lib: the commits move this submodule");
    }
    assert_eq!(site.sh("git log -1 --format=%s"), "all\n");
}

#[test]
fn commits_on_their_own_branch_can_be_merged_as_the_manual_says() {
    let site = Site::with_repository();
    work(&site, "one", TWO_COMMITS);
    site.sh("touch mine; git add mine; git commit -qm mine; $TOOLGATE apply");
    site.sh("git add -A && git stash && git merge toolgate/one && git stash pop");
    assert_eq!(site.sh("git status --short; git log -1 --format=%s HEAD^2"), "third\n");
}
