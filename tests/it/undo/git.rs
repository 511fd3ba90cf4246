//! Undo never breaks a repository, or takes away the user's commit.

use super::{last_id, tree};
use crate::harness::Site;

fn run(site: &Site, script: &str) -> String {
    site.says(&["run", "sh", "-ec", script]);
    last_id(site)
}

#[track_caller]
fn assert_whole(site: &Site) {
    assert_eq!(site.sh("git fsck --no-dangling 2>&1; git status >/dev/null"), "");
}

/// Expects an undo to fail for this reason, and to leave every file as it is.
#[track_caller]
fn assert_refused(site: &Site, why: &str) {
    let before = tree(&site.workspace);
    assert_contains!(site.complains(&["undo"]), why);
    assert!(tree(&site.workspace) == before);
    assert_has!(site.last_call(), {"undone_by": null});
    assert_whole(site);
}

#[test]
fn a_new_repository_is_removed_whole_or_not_at_all() {
    let site = Site::new();
    site.says(&["run", "--tools-runtime=host", "git", "init", "-q"]);
    site.says(&["undo"]);
    assert!(tree(&site.workspace).is_empty());

    for runtime in ["--tools-runtime=host", "--tools-runtime=sandbox"] {
        let site = Site::new();
        site.says(&["run", runtime, "sh", "-c", "git init -q; echo 1 > agents"]);
        site.sh("echo 2 > users; git add users; git commit -qm mine");
        let repository = tree(&site.path(".git"));
        assert_contains!(site.says(&["undo"]), "left      .git: the repository stays whole");
        assert!(tree(&site.path(".git")) == repository && !site.path("agents").exists());
        assert_eq!(site.sh("git log --format=%s"), "mine\n");
        assert_has!(site.log(&[])[0], {"not_undone": [".git"]});
    }
}

#[test]
fn a_new_repository_with_read_only_parts_is_not_half_removed() {
    let site = Site::new();
    run(&site, "git init -q");
    let repository = tree(&site.workspace);
    assert_contains!(
        site.complains(&["undo"]),
        "cannot be removed: it is read-only in the runtime"
    );
    assert!(tree(&site.workspace) == repository);
}

#[test]
fn a_path_cannot_take_a_repositorys_objects_or_branch_away() {
    let site = Site::new();
    run(&site, "git init -q -b main; git commit -qm first --allow-empty");
    assert_contains!(site.complains(&["undo", "--path=.git/objects"]), "stays whole");
    let id = run(&site, "git pack-refs --all");
    assert_contains!(site.complains(&["undo", &id, "--path=.git/packed-refs"]), "would be gone");
    assert_whole(&site);
}

#[test]
fn a_deleted_branch_comes_back_only_while_its_commit_exists() {
    for format in ["sha1", "sha256"] {
        let site = Site::new();
        site.sh(&format!("git init -q -b main --object-format={format}"));
        site.sh("git commit -qm first --allow-empty; git checkout -qb side; touch a; git add a
            git commit -qm second; git checkout -q main; git repack -adq");
        run(&site, "git branch -D side");
        site.says(&["undo"]);
        assert_eq!(site.sh("git log --format=%s side"), "second\nfirst\n");

        run(&site, "git branch -D side");
        site.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
        assert_refused(&site, "which git has deleted since");
    }
}

#[test]
fn objects_that_the_undo_restores_or_that_are_borrowed_count() {
    let site = Site::with_repository();
    site.sh("git checkout -qb side; git commit -qm packed --allow-empty; git repack -adq
        git commit -qm loose --allow-empty; git branch older HEAD~; git checkout -q main");
    run(
        &site,
        "git branch -D side older; git reflog expire --expire=now --all; git gc --prune=now",
    );
    site.says(&["undo"]);
    assert_eq!(site.sh("git log --format=%s side"), "loose\npacked\nfirst\n");
    assert_whole(&site);

    site.sh("git clone -qs . ~/clone; git -C ~/clone branch -q side origin/side");
    let clone = site.at("~/clone");
    clone.says(&["run", "--tools-runtime=host", "git", "branch", "-D", "side"]);
    clone.says(&["undo"]);
    assert_eq!(clone.sh("git log -1 --format=%s side"), "loose\n");
}

#[test]
fn the_files_come_back_although_the_index_would_name_a_pruned_object() {
    // In the second case only the index's cached tree is pruned.
    for (staging, change) in
        [("", "git reset -q --hard"), ("git write-tree", "echo 3 | tee staged > b; git add b")]
    {
        let site = Site::with_repository();
        site.sh(&format!("echo 2 > staged; git add staged; {staging}"));
        run(&site, change);
        site.sh("git prune");
        assert_contains!(site.says(&["undo"]), ".git/index would name");
        assert_eq!(site.get("staged"), "2\n");
        assert_whole(&site);
    }
}

#[test]
fn a_restored_ref_never_hides_a_commit_that_was_packed_since() {
    let site = Site::with_repository();
    site.sh("git -c core.logAllRefUpdates=false branch side");
    run(&site, "git branch -D side");
    site.sh("git commit -qm mine --allow-empty; git branch side; git pack-refs --all");
    assert_refused(&site, "git has packed refs/heads/side since");
}

#[test]
fn a_deleted_ref_comes_back_over_an_older_packed_one() {
    let site = Site::with_repository();
    site.sh("git pack-refs --all; touch -d yesterday .git/packed-refs; git commit -qm second --allow-empty");
    run(&site, "rm -r .git/refs");
    site.says(&["undo"]);
    assert_eq!(site.sh("git log --format=%s"), "second\nfirst\n");
}

#[test]
fn head_keeps_a_branch_that_exists() {
    let site = Site::with_repository();
    run(&site, "git branch new");
    site.sh("git checkout -q new");
    assert_refused(&site, "refs/heads/new is checked out, and would be gone");

    run(&site, "git checkout -qb newer");
    site.sh("git branch -qD new");
    assert_refused(&site, "HEAD would name refs/heads/new, which is gone");
}

#[test]
fn refs_stay_away_while_a_pack_has_no_copy() {
    let site = Site::with_repository();
    site.configure("{undo: {maxFileSize: '64k'}}");
    site.sh("head -c 70000 /dev/urandom > big; git add big; git commit -qm big; git gc -q
        git commit -qm loose --allow-empty");
    site.says(&["run", "--tools-runtime=host", "rm", "-rf", ".git", "tracked.txt"]);
    assert_contains!(site.says(&["undo"]), ".pack cannot be restored: no copy is kept (too large)");
    assert!(site.path("tracked.txt").exists() && !site.path(".git").exists());
}

#[test]
fn a_lock_of_gits_is_never_restored() {
    let site = Site::with_repository();
    site.put(".git/index.lock", "");
    run(&site, "rm .git/index.lock tracked.txt");
    site.says(&["undo"]);
    site.sh("test -e tracked.txt; git add .");
}

/// Returns the main worktree, and a linked one that has the branch `work`.
pub(super) fn with_linked_worktree() -> (Site, Site) {
    let main = Site::with_repository();
    main.sh("git worktree add -q -b work ~/linked");
    let linked = main.at("~/linked");
    (main, linked)
}

#[test]
fn a_commit_in_a_linked_worktree_is_undone_and_redone() {
    for runtime in ["sandbox", "landlock", "host"] {
        let (main, site) = with_linked_worktree();
        let script = "echo 1 > new; git add new; git commit -qm agents";
        site.says(&["run", "--tools-runtime", runtime, "sh", "-ec", script]);
        main.sh("git commit -qm mine --allow-empty; git gc -q");
        site.sh("touch tracked.txt; git status");
        site.says(&["undo"]);
        assert_eq!(site.sh("ls; git status -s; git log --format=%s"), "tracked.txt\nfirst\n");
        assert_eq!(main.sh("git log --format=%s"), "mine\nfirst\n");
        assert_whole(&site);

        site.says(&["undo", &last_id(&site)]);
        assert_eq!(site.sh("cat new; git status -s; git log --format=%s"), "1\nagents\nfirst\n");
    }
}

#[test]
fn what_the_user_does_meanwhile_in_another_worktree_stays() {
    let (main, site) = with_linked_worktree();
    let server = site.serve(&[]);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            server.sh("git checkout -qb a/new; git commit -qm agents --allow-empty; touch up
                while test -e up; do sleep 0.01; done")
        });
        crate::harness::eventually("it runs", || site.path("up").exists());
        main.sh("git commit -qm mine --allow-empty; git branch other; git tag v1; rm ~/linked/up");
    });
    site.says(&["undo"]);
    assert_eq!(site.sh("git branch"), "+ main\n  other\n* work\n");
    assert_eq!(main.sh("git log --format=%s; git tag"), "mine\nfirst\nv1\n");
    assert_whole(&site);
}

#[test]
fn a_linked_worktrees_branch_is_not_moved_under_the_user() {
    let (main, site) = with_linked_worktree();
    run(&site, "git commit -qm agents --allow-empty");
    site.sh("git checkout -q --detach");
    main.sh("git checkout -q work");
    assert_refused(&site, "refs/heads/work has been checked out since");

    main.sh("git commit -qm mine --allow-empty");
    assert_refused(&site, ".git/refs/heads/work: it has been changed since");
}

#[test]
fn in_a_subfolder_undo_says_that_the_commit_stays() {
    let top = Site::with_repository();
    top.put("sub/a", "");
    let site = top.at("sub");
    run(&site, "touch new; git add new; git commit -qm agents");
    assert_contains!(site.says(&["undo"]), "so any commit, branch or staged change stays");
    assert_eq!(site.sh("ls; git log --format=%s"), "a\nagents\nfirst\n");
}

#[test]
fn a_linked_worktrees_unfinished_rebase_is_left_for_git_to_abort() {
    for backend in ["--merge", "--apply"] {
        let (main, site) = with_linked_worktree();
        main.sh("echo theirs > tracked.txt; git commit -qam theirs");
        site.sh("echo mine > tracked.txt; git commit -qam mine");
        run(&site, &format!("! git rebase {backend} main"));
        let state = || site.sh("git rev-parse HEAD work; git ls-files --stage");
        let before = state();
        assert_contains!(site.says(&["undo"]), "a rebase is in progress; run `git rebase --abort`");
        assert_eq!((state(), site.get("tracked.txt")), (before, "mine\n".into()));
        site.sh("git rebase --abort");
        assert_eq!(site.sh("git status -sb; git log --format=%s"), "## work\nmine\nfirst\n");
    }
}

#[test]
fn in_a_linked_worktree_undo_says_what_stays_after_any_command() {
    let (_main, site) = with_linked_worktree();
    site.sh("git branch x");
    run(&site, "touch new; git tag v1");
    run(&site, "git branch -D x");
    let said = site.says(&["undo"]);
    assert_contains!(said, "tags, stashes and the branches that this worktree did not have");
    assert_contains!(said, "a commit stays if an earlier release");
    assert_contains!(said, "1 later command was passed over");

    site.serve(&[]).write("written", "");
    assert_lacks!(site.says(&["undo"]), "stay");
}

#[test]
fn a_shallow_fetchs_boundary_stays_with_its_objects() {
    let site = Site::with_repository();
    site.sh("git init -q ../far -b main; cd ../far; for n in 1 2; do git commit -q --allow-empty -m $n; done");
    let fetch = format!(
        "echo new > a; git fetch -q --depth 1 file://{} main",
        site.path("~/far").display()
    );
    site.says(&["run", "--mount=../far", "sh", "-ec", &fetch]);
    site.sh("git branch mine FETCH_HEAD");
    site.says(&["undo"]);
    assert_eq!(site.sh("ls; git log --format=%s mine"), "tracked.txt\n2\n");
    assert_whole(&site);
}

#[test]
#[ignore = "needs git-lfs"]
fn the_lfs_content_that_a_call_stored_for_the_users_edit_stays() {
    let site = Site::with_repository();
    site.sh("git lfs install >/dev/null; git lfs track '*.bin'; echo 1 > u.bin; git add .; git commit -qm lfs; echo 2 > u.bin");
    run(&site, "git diff >/dev/null; echo x >> tracked.txt");
    site.sh("git stash -q -- u.bin");
    site.says(&["undo"]);
    assert_eq!(site.sh("git stash pop -q; cat u.bin tracked.txt"), "2\none\n");
}
