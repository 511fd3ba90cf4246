use crate::harness::Site;

const COMMIT: &str = "echo two > new.txt && git add -A && git commit -qm second";

fn last_commit(site: &Site) -> String {
    site.sh("git show --format='%an <%ae>' --name-status")
}

#[test]
fn a_commit_is_the_users_and_leaves_hidden_files_out() {
    let site = Site::with_repository();
    site.sh("echo SECRET | tee .env key.pem scratch.tmp; mkdir -p ~/.config/git; echo '*.tmp' > ~/.config/git/ignore");
    site.serve(&["--hide", "*.pem"])
        .sh(&format!("cd /workspace && git status -s && cd - && {COMMIT}"));
    assert_eq!(last_commit(&site), "Test User <test@example.com>\n\nA\tnew.txt\n");
}

#[test]
fn the_identity_for_this_project_goes_in_and_credentials_do_not() {
    let site = Site::with_repository();
    site.put("~/.work", "[user]\nname = \"Work \\\"Q\\\" User\"\n");
    site.sh(r#"git config --global 'includeIf.gitdir:~/project/.path' '~/.work'
               git config --global http.extraHeader 'Authorization: SECRET'
               git config user.email local@example.com"#);
    assert_contains!(site.sh("git config -l"), "SECRET");
    let sandbox = site.serve(&[]);
    assert_lacks!(sandbox.sh("git config -l"), "SECRET");
    sandbox.sh(COMMIT);
    assert!(last_commit(&site).starts_with("Work \"Q\" User <local@example.com>"));
}

#[test]
fn a_commit_with_no_message_opens_no_editor() {
    let site = Site::with_repository();
    for flags in [&[][..], &["--unsecure"]] {
        assert_contains!(
            site.serve(flags).sh_fails("git commit --allow-empty"),
            "empty commit message"
        );
    }
}

#[test]
fn a_linked_worktree_can_commit() {
    let main = Site::with_repository();
    main.sh("git worktree add -q ../linked");
    let linked = main.at("~/linked");
    let sandbox = linked.serve(&[]);
    sandbox.sh(COMMIT);
    assert_eq!(last_commit(&linked), "Test User <test@example.com>\n\nA\tnew.txt\n");
    assert_contains!(sandbox.cannot_read("../project/tracked.txt"), "No such file");
    for path in [".git", "../project/.git/config", "../project/.git/hooks/pre-commit"] {
        assert_contains!(sandbox.cannot_write(path), "Read-only file system");
    }
}

#[test]
fn a_submodule_can_commit_and_its_config_is_frozen_from_above() {
    let site = Site::with_repository();
    site.sh("git clone -q . ../origin && git -c protocol.file.allow=always submodule add -q ../origin lib");
    site.at("lib").serve(&[]).sh(COMMIT);
    assert_contains!(last_commit(&site.at("lib")), "A\tnew.txt");
    assert_contains!(site.serve(&[]).cannot_write(".git/modules/lib/config"), "--allow-git-config");
}

#[test]
fn nested_submodules_and_a_worktrees_own_are_frozen_too() {
    let main = Site::with_repository();
    main.sh("add() { git -c protocol.file.allow=always -C $1 submodule add -q ~/origin $2; }
        git clone -q . ~/origin; git worktree add -q ../linked
        add . mid; add mid logs/leaf; add ../linked own");
    for (site, folder) in [(&main, "mid/logs/leaf"), (&main.at("~/linked"), "own")] {
        let change = format!("git -C {folder} config a.b c");
        site.serve(&["--allow-git-config"]).sh(&change);
        assert_contains!(site.serve(&[]).sh_fails(&change), "busy");
    }
}

#[test]
fn a_subfolder_commits_without_seeing_or_deleting_what_is_around_it() {
    let site = Site::with_repository();
    site.sh("mkdir -p app other && touch app/a other/b && git add . && git commit -qm more");
    site.sh("echo SECRET | tee .env other/untracked");
    assert_eq!(site.serve(&[]).read("other/untracked"), "SECRET\n");

    let sandbox = site.at("app").serve(&[]);
    assert_eq!(sandbox.sh("git status -s; cat ../tracked.txt"), "one\n");
    sandbox.sh(COMMIT);
    assert_eq!(last_commit(&site), "Test User <test@example.com>\n\nA\tapp/new.txt\n");
    assert_contains!(sandbox.cannot_write("../tracked.txt"), "Read-only file system");
    for path in ["../.env", "../other/untracked"] {
        assert_contains!(sandbox.cannot_read(path), "it is hidden");
    }
}

#[test]
fn a_forged_pointer_does_not_bring_in_another_repository() {
    let private = Site::with_repository();
    private.sh("git worktree add -q ../linked && mkdir ../forged");
    let head = private.path(".git/HEAD").to_str().unwrap().to_owned();
    assert_contains!(private.at("~/linked").serve(&[]).read(&head), "main");

    let forged = private.at("~/forged");
    for forgery in [
        "cp ../linked/.git .git",
        "echo gitdir: ../project/.git > .git",
        "ln -sf ../project/.git .git",
    ] {
        forged.sh(forgery);
        assert_contains!(forged.serve(&[]).cannot_read(&head), "No such file");
    }
}

#[test]
fn config_and_hooks_are_read_only() {
    let site = Site::with_repository();
    let loose = site.serve(&["--allow-git-config"]);
    loose.sh("git config test.allowed yes");
    assert_eq!(site.sh("git config test.allowed"), "yes\n");
    assert_contains!(loose.cannot_write(".git/hooks/pre-commit"), "hooks read-only");

    let sandbox = site.serve(&[]);
    // The host's git replaces the file by renaming, which drops the mask.
    for on_the_host in ["true", "git config test.host yes"] {
        site.sh(on_the_host);
        for folder in [".", "/workspace"] {
            assert_contains!(
                sandbox.sh_fails(&format!("git -C {folder} config test.x y")),
                "--allow-git-config"
            );
            assert_contains!(
                sandbox.sh_fails(&format!("touch {folder}/.git/hooks/x")),
                "Read-only file system"
            );
            assert_contains!(sandbox.sh_fails(&format!("mv {folder}/.git {folder}/old")), "busy");
        }
    }
    assert_eq!(sandbox.sh("git config test.host"), "yes\n");
}

#[test]
fn a_repository_made_after_start_up_is_protected_too() {
    let site = Site::new();
    site.put(".env", "SECRET");
    let sandbox = site.serve(&[]);
    site.sh("git init -q && mkdir -p .git/hooks");
    sandbox.sh(COMMIT);
    for path in [".git/config", ".git/hooks/pre-commit"] {
        assert_contains!(sandbox.cannot_write(path), "Read-only file system");
    }
}

#[test]
fn a_missing_hooks_folder_is_frozen_too() {
    let site = Site::with_repository();
    site.sh("rm -r .git/hooks");
    let sandbox = site.serve(&[]);
    assert_contains!(sandbox.cannot_write(".git/hooks/pre-commit"), "Read-only file system");
    sandbox.stop(rustix::process::Signal::TERM);
    assert!(!site.path(".git/hooks").exists());
}

#[test]
fn start_up_runs_nothing_that_the_agent_wrote() {
    let site = Site::with_repository();
    site.put("bin/git", "#!/bin/sh\ntouch ~/ran\n");
    site.sh("chmod +x bin/git && touch .env && git config core.fsmonitor \"$PWD/bin/git\"");
    site.sh("git status > /dev/null 2>&1; rm ~/ran");
    site.sh("PATH=\"$PWD/bin:$PATH\" \"$TOOLGATE\" run -- true");
    assert!(!site.path("~/ran").exists());
}

#[test]
fn the_agent_cannot_disguise_a_repository_from_the_next_run() {
    let main = Site::with_repository();
    main.sh("git worktree add -q ../linked; git clone -q . ../origin
        git -c protocol.file.allow=always submodule add -q ../origin libs/a");
    main.serve(&[]).sh(
        "cd .git; rm modules/libs/a/HEAD worktrees/linked/HEAD; cd modules/libs; touch HEAD config",
    );
    assert_contains!(
        main.serve(&[]).cannot_write(".git/modules/libs/a/config"),
        "--allow-git-config"
    );
    assert_contains!(main.at("~/linked").serve(&[]).cannot_write(".git"), "Read-only file system");
}

#[test]
fn a_folder_named_worktrees_makes_no_repository_of_the_one_around_it() {
    let site = Site::new();
    let secret = site.put("~/src/secret", "SECRET\n");
    site.put("~/src/worktrees/a/gitdir", "app/.git");
    site.put("~/src/worktrees/a/HEAD", "");
    site.put("~/src/worktrees/a/app/.git", "gitdir: ..");
    let sandbox = site.at("~/src/worktrees/a/app").serve(&[]);
    assert_contains!(sandbox.cannot_read(&secret), "No such file");
    assert_contains!(sandbox.cannot_write(".git"), "Read-only file system");
}

/// Root is locked out of nothing, so CI also runs this as an ordinary user.
#[test]
fn locking_a_folder_unfreezes_nothing() {
    let site = Site::with_repository();
    site.sh("git clone -q . ../origin && git -c protocol.file.allow=always submodule add -q ../origin lib");
    site.serve(&[]).sh("chmod 311 .git .git/modules");
    let sandbox = site.serve(&[]);
    sandbox.exec("chmod 755 .git .git/modules");
    site.sh("chmod 755 .git .git/modules; git config test.host yes");
    for config in [".git/config", ".git/modules/lib/config"] {
        assert_contains!(sandbox.cannot_write(config), "Read-only file system");
    }
}

#[test]
fn the_hosts_git_never_starts_in_the_workspace() {
    let site = Site::with_repository();
    let real = site.sh("command -v git");
    site.put("~/bin/git", format!("#!/bin/sh\npwd >> ~/folders\nexec {} \"$@\"\n", real.trim()));
    site.sh("chmod +x ~/bin/git && PATH=~/bin:$PATH $TOOLGATE run true");
    assert_eq!(site.sh("grep -c \"^$PWD\" ~/folders || true"), "0\n");
    assert_contains!(site.get("~/folders"), "/\n");
}
