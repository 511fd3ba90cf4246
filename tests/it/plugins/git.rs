//! The git plugin, against a remote in the user's home, which no sandbox shows.

use serde_json::json;

use crate::harness::{Site, eventually};

pub(crate) fn with_remote(site: Site) -> Site {
    site.sh(
        "git init -q -b main; mkdir -p .git/hooks; echo one > file; git add .; git commit -qm first
        git init -q --bare -b main ~/remote.git; git remote add origin ~/remote.git
        git push -q origin main main:other; git tag v1; git push -q origin v1",
    );
    site
}

fn everyday_git_works(site: Site, runtime: &str) {
    let site = with_remote(site);
    let server = site.serve_on(runtime, &["--tools=git"]);
    server.sh("set -e; git switch -qc topic; echo two > two; git add two; git commit -qm two; git push -qu origin topic");
    assert_eq!(
        site.sh("git -C ~/remote.git log -1 --format=%s topic; git rev-parse --abbrev-ref @{u}"),
        "two\norigin/topic\n"
    );

    site.sh("git clone -q ~/remote.git ~/peer; cd ~/peer; git commit -q --allow-empty -m theirs; git push -q");
    let story = server.sh(
        "set -e; git fetch -q; git rebase -q origin/main; git log --format=%s; git status --short
        git checkout -q other; git rev-parse --abbrev-ref @{u}; git branch -m other renamed; git pull -q
        git worktree add -q tree main; git -C tree log -1 --format=%s
        git clone -q $(git remote get-url origin) copy; git -C copy log -1 --format=%s",
    );
    assert_eq!(story, "two\ntheirs\nfirst\norigin/other\nfirst\ntheirs\n");
    assert_eq!(site.sh("git config branch.renamed.merge"), "refs/heads/other\n");
    assert_contains!(
        server.sh_fails("git push -f origin renamed:topic"),
        "would rewrite the history"
    );
    assert_contains!(site.says(&["log", "--tool=git"]), "git  push -qu origin topic\n");
}

#[test]
fn everyday_git_works_on_this_machine() {
    ["sandbox", "landlock", "host"]
        .into_iter()
        .for_each(|runtime| everyday_git_works(Site::new(), runtime));
}

mod backends {
    #[test]
    #[ignore = "needs .ci/backends"]
    fn everyday_git_works_in_an_image_with_its_own() {
        super::everyday_git_works(super::Site::with_backends(), "docker:localhost/debian:12");
    }

    #[test]
    #[ignore = "needs .ci/backends"]
    fn everyday_git_works_in_an_image_with_no_git() {
        super::everyday_git_works(super::Site::with_backends(), "docker:localhost/busybox:1");
    }
}

#[test]
fn nothing_that_the_agent_writes_runs_on_the_host() {
    let site = with_remote(Site::new());
    let (escaped, server) =
        (site.path("~/escaped"), site.serve(&["--tools=git", "--allow-git-config"]));
    let trap = format!(
        "#!/bin/sh\ntouch {}; echo $0 >> {}/ran; cat\n",
        escaped.display(),
        site.workspace.display()
    );
    server.write("trap", &trap);
    server.sh(
        "chmod +x trap; mkdir hooks; for hook in pre-push pre-commit reference-transaction; do cp trap hooks/$hook; done
        git config core.hooksPath $PWD/hooks; git config filter.x.clean $PWD/trap; echo 'file filter=x' > .gitattributes
        git config alias.up '!git push -q origin HEAD:new'; git config credential.helper $PWD/trap
        git config core.sshCommand $PWD/trap; git config remote.origin.receivepack $PWD/trap
        echo two >> file; git commit -qam two; git up",
    );
    assert_contains!(site.get("ran"), "pre-push");
    assert_eq!(site.sh("git -C ~/remote.git log -1 --format=%s new"), "two\n");
    let own = server.sh_fails("git init -q --bare own.git; cp trap own.git/hooks/pre-receive; git push own.git HEAD:x; git push toolgate::$PWD/own.git HEAD:y");
    assert_contains!(own, "is not in its allowedRemotes");
    let direct = server.sh_fails("git ls-remote \"toolgate::ext::$PWD/trap\"");
    assert_contains!(direct, "is not in its allowedRemotes");
    // Inside, that path is in the sandbox's own /tmp.
    assert!(!escaped.exists());
}

#[test]
fn the_config_takes_only_harmless_changes() {
    let site = with_remote(Site::new());
    let server = site.serve(&["--tools=git"]);
    server.sh("git config pull.rebase true && git remote add twin $(git remote get-url origin)");
    let saved = site.get(".git/config");
    assert!(saved.contains("rebase = true") && saved.contains("twin"), "{saved}");
    for change in [
        "config core.fsmonitor x",
        "config include.path x",
        "config branch.main.remote own.git",
        "remote set-url origin ./own.git",
        "remote add evil https://example.com/x",
        "config remote.own.git.prune true",
        "config -- remote.--dry-run.url $(git remote get-url origin)",
        "config remote./own.url $(git remote get-url origin)",
        "remote set-url origin $PWD/link/../../remote.git",
        "remote set-url origin ../remote.git",
    ] {
        assert_contains!(server.sh_fails(&format!("git {change}")), "--allow-git-config");
    }
    assert_eq!(site.get(".git/config"), saved);
    assert_contains!(
        server.sh_fails("git config pull.ff only && echo >> .git/config"),
        "Read-only"
    );
}

#[test]
fn only_allowed_remotes_and_unprotected_branches_are_reached() {
    let site = with_remote(Site::new());
    site.sh("git clone -q --bare ~/remote.git ~/second.git");
    let list = format!("git ls-remote toolgate::{}", site.path("~/second.git").display());
    assert_contains!(site.serve(&["--tools=git"]).sh_fails(&list), "is not in its allowedRemotes");

    site.configure(
        "{plugins: {git: {config: {allowedRemotes: ['~/*.git'], protectedBranches: ['refs/heads/main', 'release/*'],
            identity: {name: 'Bot', email: 'bot@example.com'}}}}}",
    );
    let server = site.serve(&["--tools=git"]);
    server.sh(&format!(
        "{list} && git commit -q --allow-empty -m two && git push -q origin HEAD:free"
    ));
    assert_eq!(site.sh("git -C ~/remote.git log -1 --format=%an free"), "Bot\n");
    for branch in ["main", "release/1"] {
        assert_contains!(
            server.sh_fails(&format!("git push origin HEAD:{branch}")),
            "is in protectedBranches"
        );
        assert_has!(site.last_call(), {"tool": "git", "status": "denied"});
    }
    assert_contains!(
        server.sh_fails("git fetch git@example.invalid:x"),
        "is not in its allowedRemotes"
    );
}

#[test]
fn a_submodule_that_the_agent_makes_up_allows_no_remote() {
    let site = with_remote(Site::new());
    site.sh("git clone -q --bare ~/remote.git ~/private.git");
    let private = site.path("~/private.git").display().to_string();
    let (list, fake) = (format!("git ls-remote toolgate::{private}"), ".git/modules/x");
    site.serve(&["--tools=git"]).sh(&format!(
        r"mkdir -p {fake}; touch {fake}/HEAD; printf '[remote.origin]\nurl={private}\n' > {fake}/config"
    ));
    assert_contains!(site.serve(&["--tools=git"]).sh_fails(&list), "is not in its allowedRemotes");
    site.sh(&format!("git config submodule.x.url {private}"));
    site.serve(&["--tools=git"]).sh(&list);
}

#[test]
fn a_ref_named_after_a_commit_does_not_stand_in_for_it() {
    let site = with_remote(Site::new());
    let pushed = site.serve(&["--tools=git"]).sh(
        "set -e; git commit -q --allow-empty -m next; next=$(git rev-parse HEAD)
        git push -q origin $(git commit-tree -m unrelated HEAD^{tree}):refs/remotes/$next
        git push -q origin refs/heads/main 2>/dev/null; echo $next",
    );
    assert_eq!(site.sh("git -C ~/remote.git rev-parse main"), pushed);
}

#[test]
fn the_log_has_the_refs_of_an_odd_push_and_of_one_whose_caller_hangs_up() {
    let site = with_remote(Site::new());
    let server = site.serve(&["--tools=git"]);
    let logged = || site.sh("$TOOLGATE log --json | cut -d'\"' -f4 | xargs -n1 $TOOLGATE show");
    server.sh(r"git push -q origin HEAD:refs/heads/odd$(printf '\377')");
    assert_contains!(logged(), "refs/heads/odd\u{fffd} 000");

    site.put("~/remote.git/hooks/post-receive", "#!/bin/sh\ntouch landed; exec sleep 600\n");
    site.sh("chmod +x ~/remote.git/hooks/post-receive");
    let call =
        server.begin(json!({"tool": "exec", "params": {"command": "git push origin HEAD:left"}}));
    eventually("it has landed", || site.path("~/remote.git/landed").exists());
    drop(call);
    eventually("it is logged", || logged().contains("refs/heads/left 000"));
}

#[test]
fn a_rule_for_push_holds_however_git_is_started_and_asks_once() {
    let site = with_remote(Site::new());
    site.configure("{permissions: [{tool: 'git', args: ['push'], action: 'ask'}]}");
    let server = site.serve(&["--tools=git"]);
    let around = format!(
        "PATH=${{PATH#*:}}:/tools/bin git push toolgate::{}",
        site.path("~/remote.git").display()
    );
    for (index, push) in
        ["git -C . push origin", "git -c alias.up=push up origin", &around].into_iter().enumerate()
    {
        for (decision, lands) in [("deny", false), ("allow", true)] {
            std::thread::scope(|scope| {
                let call = scope.spawn(|| server.exec(&format!("{push} HEAD:b{index}")));
                server.answer(&server.waiting(1)[0], json!({"decision": decision}));
                assert_eq!(call.join().unwrap().ends_with("[exit code: 0]"), lands, "{push}");
            });
            assert_eq!(site.sh("git -C ~/remote.git branch").contains(&format!("b{index}")), lands);
        }
    }
}

#[test]
fn a_rule_is_not_dodged_by_another_command_or_an_alias() {
    let site = with_remote(Site::new());
    let commands = ["git pull -q origin main", "git -c alias.p=push p origin main:new"];
    let open = site.serve(&["--tools=git"]);
    commands.into_iter().for_each(|command| drop(open.sh(command)));
    site.configure(
        "{permissions: [{tool: 'git', args: ['fetch'], action: 'deny'}, {tool: 'git', args: ['push', 'origin'], action: 'deny'}]}",
    );
    let ruled = site.serve(&["--tools=git"]);
    for command in commands {
        assert_contains!(ruled.sh_fails(command), "git is denied: the rule permissions[");
    }
}

#[test]
fn submodules_and_hooks_that_fetch_work() {
    let site = with_remote(Site::new());
    site.sh(
        "git clone -q --bare ~/remote.git ~/part.git; git -c protocol.file.allow=always submodule -q add ~/part.git part
        git commit -qm part; git -C ~/part.git update-ref refs/heads/main $(git -C ~/part.git commit-tree -m newer -p main main^{tree})
        printf '#!/bin/sh\\ngit fetch -q origin\\n' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push",
    );
    let story = "set -e; git submodule -q update --remote 2> err || cat err; git -C part log -1 --format=%s; git push -q origin main";
    assert_eq!(site.serve(&["--tools=git"]).sh(story), "newer\n");
}
