//! Git inside never damages what it cannot see or cannot write.

use crate::harness::Site;

#[test]
fn the_users_other_worktrees_outlast_prune_and_gc() {
    let main = Site::with_repository();
    main.sh("git worktree add -q ../other; git worktree add -q ../linked
        cd ../other; echo staged > new.txt; git add new.txt
        touch -d '1 year ago' ../project/.git/worktrees/*/index");
    for site in [&main, &main.at("~/linked")] {
        let sandbox = site.serve(&[]);
        sandbox.sh("git gc -q --prune=now");
        sandbox.exec("git worktree prune; git worktree remove -f other");
        assert_eq!(
            main.sh("cd ../other; git status -s; git show :new.txt"),
            "A  new.txt\nstaged\n"
        );
    }

    let sandbox = main.serve(&[]);
    main.sh("git worktree add -q ../late");
    sandbox.sh("git worktree add -q /tmp/own");
    sandbox
        .sh("git -C /tmp/own commit -q --allow-empty -m own; rm -r /tmp/own; git worktree prune");
    assert_eq!(main.sh("git -C ../late status -s; ls .git/worktrees"), "late\nlinked\nother\n");
}

#[test]
fn the_users_filters_apply_and_one_that_cannot_run_stops_the_commit() {
    let site = Site::with_repository();
    site.put(".gitattributes", "*.up filter=upper\n*.own filter=own\n*.local filter=local\n");
    site.put("~/private/filter", "#!/bin/sh\necho filtered\n");
    site.sh("chmod +x ~/private/filter; git config --global filter.upper.clean 'tr a-z A-Z'
        git config --global filter.own.clean ~/private/filter; git config filter.local.clean ~/private/filter");
    let sandbox = site.serve(&[]);
    sandbox.sh("echo a > a.up; git add a.up; git commit -qm up; rm a.up; git checkout -q a.up");
    assert_eq!(site.sh("git show HEAD:a.up"), "A\n");
    for file in ["a.own", "a.local"] {
        let add = format!("echo raw > {file}; git add {file}");
        assert_contains!(sandbox.sh_fails(&add), "the user can show it with --mount");
        assert_eq!(site.sh(&format!("git ls-files {file}")), "");
        site.serve(&["--mount=~/private"]).sh(&add);
        assert_eq!(site.sh(&format!("git show :{file}")), "filtered\n");
    }
}

#[test]
#[ignore = "needs git-lfs"]
fn an_lfs_file_is_committed_as_a_pointer() {
    let site = Site::with_repository();
    site.sh(
        "git lfs install; git lfs track '*.bin'; echo old > a.bin; git add .; git commit -qm lfs",
    );
    let sandbox = site.serve(&[]);
    sandbox.sh("head -c 99999 /dev/urandom > a.bin; git commit -qam new");
    assert_contains!(site.sh("git show HEAD:a.bin"), "size 99999");
    assert_eq!(sandbox.sh("git checkout -q HEAD~ && cat a.bin"), "old\n");
    assert_eq!(site.sh("git checkout -q main; git lfs fsck >/dev/null; wc -c < a.bin"), "99999\n");
}

/// `main` and `plain` have the same `.vscode`. `editor` changes it, and `claude` adds `.claude`.
fn branches() -> Site {
    let site = Site::with_repository();
    site.sh("mkdir .vscode; echo 1 > .vscode/settings.json; git add .; git commit -qm vscode
        change() { git checkout -qb $1 main; mkdir -p ${2%/*}; echo $1 | tee $2 > $1.txt; git add .; git commit -qm $1; }
        change editor .vscode/settings.json; change claude .claude/settings.json; change plain src/a
        git checkout -q main; git commit -q --allow-empty -m later; git clone -q . ../origin; git remote add origin .");
    site
}

#[test]
fn git_work_that_would_change_a_frozen_file_is_refused_before_it_begins() {
    let state = "git status -sb; git rev-parse HEAD; ls . .git/rebase-merge 2>&1 || true";
    for command in [
        "checkout -q editor",
        "-C .vscode switch -q claude",
        "checkout -qb new editor",
        "reset -q --hard editor",
        "merge -q --no-edit editor",
        "rebase -q claude",
        "pull -q --rebase origin editor",
        "cherry-pick editor",
        "checkout -q editor -b new",
        "checkout -q editor --",
        "diff main editor | git apply",
        "format-patch --stdout -1 claude | git am -q",
        "revert --no-edit HEAD~",
        "switch -q --orphan empty",
        "bisect start editor HEAD~",
    ] {
        let site = branches();
        let before = site.sh(state);
        let refusal = site.serve(&[]).sh_fails(&format!("git {command}"));
        assert_contains!(refusal, "git did not run");
        assert_contains!(refusal, "/settings.json\n");
        assert_eq!(site.sh(state), before, "{command}");
        site.serve(&["--unfreeze=.vscode", "--unfreeze=.claude"]).sh(&format!("git {command}"));
    }
}

#[test]
fn other_git_work_goes_on_beside_frozen_files() {
    let site = branches();
    site.sh("echo mine | tee .vscode/settings.json > .vscode/untracked.json");
    let sandbox = site.serve(&[]);
    sandbox.sh("git checkout -q plain && git checkout -q - && git merge -q --no-edit plain");
    sandbox.sh("echo 2 > tracked.txt; echo new > new.txt; git stash push -qu new.txt; grep -q 2 tracked.txt");
    sandbox.sh("git stash pop -q && git stash -qu -m 'all of it'");
    assert_eq!(site.sh("git status -s"), " M .vscode/settings.json\n?? .vscode/untracked.json\n");
    sandbox.sh("git stash pop -q");
    assert_eq!(site.sh("cat tracked.txt new.txt .vscode/settings.json"), "2\nnew\nmine\n");

    site.sh("git checkout -q .; rm .vscode/untracked.json");
    sandbox.sh("git stash -qu && git stash pop -q && git clean -qfd && git checkout -q plain && git rebase -q main");
}

#[test]
fn a_file_that_can_only_be_overwritten_counts_as_frozen_for_git() {
    let site = branches();
    let sandbox = site.serve(&["--unfreeze=.vscode/settings.json"]);
    assert_contains!(sandbox.sh_fails("git checkout -q editor"), "git did not run");
    sandbox
        .sh("echo 2 | tee .vscode/settings.json > tracked.txt; git stash -q && git stash pop -q");
    assert_contains!(sandbox.sh_fails("git add -A; git stash"), "git did not run");
}

#[test]
fn the_check_in_front_of_git_lets_harmless_commands_through() {
    let sandbox = branches().serve(&[]);
    for command in [
        "git rebase -q HEAD~2",
        "git diff main plain | git apply && test -e plain.txt",
        "git clean -qfdx && git clean -qfdX && test ! -e plain.txt",
        "git pull -q --dry-run origin editor",
        "PATH=/sandbox/bin git --version",
    ] {
        sandbox.sh(command);
    }
}

#[test]
fn the_worktrees_of_submodules_and_nested_repositories_outlast_prune() {
    let site = Site::with_repository();
    site.sh("git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q ../lib sub; git clone -q ../lib nested
        for name in sub nested; do git -C $name worktree add -q ../../$name-tree; done");
    let sandbox = site.serve(&[]);
    sandbox.exec("/usr/bin/git -C sub worktree prune");
    assert_contains!(sandbox.sh_fails("git -C nested worktree prune"), "nested-tree\n");
    site.sh("git -C ../sub-tree status; git -C ../nested-tree status; git -C nested worktree remove ../../nested-tree");
    sandbox.sh("git -C nested worktree add -q ../own; rm -r own; git -C nested worktree prune");
}

#[test]
fn the_agent_can_prune_its_own_worktree_of_an_earlier_run() {
    let site = Site::with_repository();
    let temporary = format!("/tmp/gone-{}", fastrand::u64(..));
    site.says(&["run", "git", "worktree", "add", "-q", &temporary, "-b", "own"]);
    site.says(&["run", "sh", "-c", "git worktree prune && git branch -qD own"]);
}

#[test]
fn a_stash_or_a_first_pull_is_never_half_done() {
    let site = branches();
    site.sh("echo new | tee new.txt > .vscode/new.json; git stash -qu; echo mine > .vscode/settings.json");
    let sandbox = site.serve(&[]);
    assert_contains!(sandbox.sh_fails("git stash"), "nothing was stashed");
    assert_contains!(sandbox.sh_fails("git stash pop"), "  .vscode/new.json\n");

    let empty = site.at("~/empty");
    site.sh("git init -q ../empty");
    let pull = ["run", "--mount=../origin", "git", "pull", "-q", "../origin", "main"];
    assert_contains!(empty.complains(&pull), "  .vscode/settings.json\n");
    assert_eq!(empty.sh("ls -A"), ".git\n");
}
