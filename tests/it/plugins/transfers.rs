//! What the git plugin carries besides plain commits, what it leaves at the remote, and changes to the remotes.

use super::git::with_remote;
use crate::harness::Site;

/// Whether any of toolgate's mirrors has the object.
fn is_mirrored(site: &Site, revision: &str) -> bool {
    let id = site.sh(&format!("git -C ~/remote.git rev-parse {revision}"));
    let look = format!(
        "for mirror in ~/.local/state/toolgate/mirrors/*; do git -C $mirror cat-file -t {} 2> /dev/null || true; done",
        id.trim()
    );
    !site.sh(&look).is_empty()
}

#[test]
fn only_what_is_asked_for_is_fetched() {
    let site = with_remote(Site::new());
    site.sh("git clone -q ~/remote.git ~/peer; cd ~/peer; commit() { git commit -q --allow-empty -m $1; }
        commit second; commit third; git tag -am tip v2; git push -q --tags origin main
        commit side; git push -q origin HEAD:refs/heads/side; commit pull; git push -q origin HEAD:refs/pull/1/head");
    let server = site.serve(&["--tools=git"]);
    let told = server.sh("git clone -q --depth=1 $(git remote get-url origin) copy; cd copy; git log --format=%s; git describe");
    assert_eq!(told, "third\nv2\n");
    site.sh("cd ~/peer; git reset -q --hard origin/main; git commit -q --allow-empty -m fourth; git push -q");
    assert_eq!(server.sh("cd copy; git pull -q; git log --format=%s"), "fourth\nthird\n");
    assert!(!is_mirrored(&site, "v1"));

    assert_eq!(
        server.sh("cd copy; git fetch -q --unshallow; git fsck; git rev-list --count HEAD"),
        "4\n"
    );
    server.sh("git fetch -q origin main");
    assert!(is_mirrored(&site, "main") && !is_mirrored(&site, "side"));
    server.sh("git fetch -q; git push -q origin main:new");
    assert!(is_mirrored(&site, "side") && !is_mirrored(&site, "refs/pull/1/head"));
    assert_eq!(
        server.sh("git fetch -q origin pull/1/head; git log -1 --format=%s FETCH_HEAD"),
        "pull\n"
    );
    assert_eq!(
        server.sh("git ls-remote --symref origin"),
        site.sh("git ls-remote --symref origin")
    );
}

#[test]
fn a_push_option_needs_its_entry_and_a_first_push_sets_the_upstream() {
    let site = with_remote(Site::new());
    site.sh("git config --global push.autoSetupRemote true; cd ~/remote.git; git config receive.advertisePushOptions true; mkdir -p hooks
        printf '#!/bin/sh\nenv | grep PUSH_OPTION_[0-9] | sort > ~/options' > hooks/pre-receive; chmod +x hooks/pre-receive");
    assert_contains!(site.serve(&["--tools=git"]).banner, "no branch is protected");
    site.configure("{plugins: {git: {config: {allowedPushOptions: ['ci.skip', 'title=*'], protectedBranches: ['main']}}}}");
    let server = site.serve(&["--tools=git"]);
    assert_lacks!(server.banner, "no branch is protected");
    let refusal = server.sh_fails("git switch -qc topic; git push -o ci.skip -o merge");
    assert_contains!(refusal, "the push option merge is not in allowedPushOptions");
    server.sh("git push -q -o ci.skip -o 'title=$(a) b'");
    assert_eq!(
        site.get("~/options"),
        "GIT_PUSH_OPTION_0=ci.skip\nGIT_PUSH_OPTION_1=title=$(a) b\n"
    );
    assert_eq!(site.sh("git rev-parse --abbrev-ref @{u}"), "origin/topic\n");
}

#[test]
fn a_remote_is_renamed_and_removed_and_its_name_then_leads_to_no_folder() {
    let site = with_remote(Site::new());
    site.sh("git branch -qu origin/main; git config remote.origin.gh-resolved base");
    let server = site.serve(&["--tools=git"]);
    server.sh("git remote rename origin upstream && git pull -q");
    assert_eq!(
        site.sh(
            "git remote; git rev-parse --abbrev-ref @{u}; git config remote.upstream.gh-resolved"
        ),
        "upstream\nupstream/main\nbase\n"
    );
    server.sh("url=$(git remote get-url upstream); git remote remove upstream && git init -q --bare origin && git init -q --bare other");
    assert_eq!(site.sh("git remote; git branch -r; git config --get-regexp '^branch' || true"), "");
    site.sh("git push -q other main");
    assert_contains!(site.sh("! git push -q origin main 2>&1"), "removed-remote/origin");
    server.sh(&format!(
        "git remote add origin {} && git fetch -q",
        site.path("~/remote.git").display()
    ));
    site.sh("git push -q origin main");
    assert_lacks!(site.get(".git/config"), "removed-remote");
}

#[test]
#[ignore = "needs Git LFS"]
fn lfs_objects_are_pushed_and_fetched() {
    let site = with_remote(Site::new());
    site.sh("git lfs install > /dev/null; git lfs track '*.bin'; git add .; git commit -qm lfs; git push -q origin main; git branch -qu origin/main");
    let server = site.serve(&["--tools=git"]);
    server.sh("set -e; head -c 300000 /dev/urandom > agent.bin; git add .; git commit -qm agent; git push -q");
    site.sh("git clone -q file://$HOME/remote.git ~/peer; cmp agent.bin ~/peer/agent.bin
        cd ~/peer; head -c 300000 /dev/urandom > peer.bin; git add .; git commit -qm peer; git push -q");
    server.sh("git pull -q");
    site.sh("cmp peer.bin ~/peer/peer.bin");

    let forge = format!(
        "printf x | toolgate-git-lfs upload $(git remote get-url origin) {} 1",
        "0".repeat(64)
    );
    assert_contains!(server.sh_fails(&forge), "is not that of the LFS object");
    site.configure("{plugins: {git: {config: {deniedCommands: ['push']}}}}");
    assert_contains!(
        site.serve(&["--tools=git"]).sh_fails("git lfs push --all origin"),
        "`push` is in its deniedCommands"
    );
}
