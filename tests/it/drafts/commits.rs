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
    assert_contains!(patch, ".mcp.json: the commits hold another version");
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
    work(
        &site,
        "one",
        "git switch -qc aside; git commit -q --allow-empty -m aside; git switch -q main",
    );
    assert_contains!(site.complains(&["discard", "one"]), "the commits of aside stay in the draft");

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
