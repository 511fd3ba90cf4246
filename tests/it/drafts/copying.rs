//! What a new draft has, and what it lacks.

use serde_json::json;

use super::{drafts, fingerprint, pending, work};
use crate::harness::{McpClient, Site, stderr, stdout};

#[test]
fn a_draft_is_an_ordinary_repository_with_the_users_unfinished_work() {
    let site = Site::with_repository();
    site.sh("mkdir dir; echo a > dir/a; ln -s dir/a link; git add .; git commit -qm second; git branch other");
    site.sh("echo staged > staged; git add staged; echo edited > tracked.txt; echo new > untracked; mkdir empty");
    let look = "git status --short; git branch; pwd; stat -c '%n %a %Y' dir/a link; ls -d empty";
    let (seen, before) = (site.sh(look), fingerprint(&site));
    assert_eq!(work(&site, "one", look), seen);
    work(
        &site,
        "one",
        "git mv dir moved; git switch -qc mine; git commit -qam third; git config a.b c; git gc -q --prune=now",
    );
    assert_eq!(fingerprint(&site), before);

    // The draft needs nothing of the user's repository.
    site.sh("rm -rf .git");
    assert_eq!(
        work(&site, "one", "git fsck --no-dangling; git log --format=%s"),
        "third\nsecond\nfirst\n"
    );
}

#[test]
fn env_files_that_git_does_not_track_stay_out_at_any_depth() {
    let site = Site::with_repository();
    site.sh("echo PORT=1 > .env.defaults; git add .; git commit -qm second; printf '.env\\n.env.*.local\\nvendor\\n' > .gitignore");
    site.sh("mkdir -p a/b vendor/c; echo SECRET | tee .env a/b/.env a/.env.test.local vendor/c/.env.production");
    site.put(".env.example", "KEY=\n");
    assert_eq!(
        work(&site, "one", "cat .env.defaults .env.example; ! grep -rs SECRET ."),
        "PORT=1\nKEY=\n"
    );
    assert_eq!(site.sh("grep -rl SECRET ~/.local/state/toolgate/workspaces || true"), "");
    assert_eq!(pending(&site, "one"), "");
}

#[test]
fn a_hidden_file_is_not_copied_and_stays_hidden_when_the_draft_is_resumed() {
    let site = Site::new();
    site.put("keys/private", "SECRET");
    site.put("keys/public", "public");
    site.says(&["run", "--draft=one", "--hide=keys/private", "true"]);
    assert_eq!(
        work(&site, "one", "cat keys/* 2> /dev/null || true; ! echo x > keys/private"),
        "public"
    );
    site.says(&["apply"]);
    assert_eq!(site.get("keys/private"), "SECRET");
    assert_eq!(site.sh("grep -rl SECRET ~/.local/state/toolgate/workspaces || true"), "");
}

#[test]
fn many_dependencies_are_there_at_once_and_the_users_never_change() {
    let site = Site::with_repository();
    site.sh("echo node_modules > .gitignore; mkdir -p node_modules/a; cd node_modules/a; seq 1200 | xargs touch");
    site.sh("echo library > node_modules/a/1; echo SECRET > node_modules/a/.env");
    let before = fingerprint(&site);
    assert_eq!(
        work(&site, "one", "cat node_modules/a/1; ls -A node_modules/a | wc -l"),
        "library\n1200\n"
    );
    assert_lacks!(site.sh("$TOOLGATE diff --draft 2>&1"), "node_modules");

    work(&site, "one", "echo changed > node_modules/a/1; rm node_modules/a/2; echo x > file");
    assert_eq!(work(&site, "one", "cat node_modules/a/1; test ! -e node_modules/a/2"), "changed\n");
    assert_contains!(site.says(&["diff", "--draft"]), "node_modules/: changed, but not tracked");
    assert_eq!(fingerprint(&site), before);
    site.says(&["discard", "one", "--yes"]);
    assert_eq!(fingerprint(&site), before);
}

#[test]
fn a_linked_worktree_gets_a_repository_of_its_own() {
    let main = Site::with_repository();
    main.sh("git worktree add -q ~/linked -b side");
    let (site, before) = (main.at("~/linked"), fingerprint(&main));
    work(&site, "one", "echo two > tracked.txt; git commit -qam second");
    assert_eq!(fingerprint(&main), before);
    site.says(&["apply"]);
    assert_eq!(site.sh("git status --short; git log --format=%s side"), "second\nfirst\n");
}

#[test]
fn the_git_plugin_pushes_from_a_draft() {
    let site = Site::with_repository();
    site.sh("git init -q --bare ~/remote.git; git remote add origin ~/remote.git; git push -q origin main");
    let before = fingerprint(&site);
    let server = site.serve(&["--draft=one", "--tools=exec,git"]);
    server.sh("git switch -qc feature; echo two > tracked.txt; git commit -qam second; git push -q -u origin feature");
    assert_eq!(site.sh("git -C ~/remote.git log -1 --format=%s feature"), "second\n");
    assert_eq!(fingerprint(&site), before);
}

#[test]
fn an_mcp_client_works_in_a_draft() {
    let site = Site::new();
    let mut client = McpClient::start(
        site.toolgate(&["mcp", "--tools=all", "--draft=one"]),
        "2025-11-25",
        json!({}),
    );
    client.call("write_file", json!({"path": site.path("new"), "content": "new\n"}));
    assert_eq!((pending(&site, "one"), site.sh("ls -A")), ("new\n".into(), String::new()));
}

#[test]
fn a_full_disk_is_named_and_leaves_no_half_draft() {
    let site = Site::new();
    site.sh("mkdir vendor; echo vendor > .gitignore; git init -q; head -c 12000000 /dev/urandom > vendor/large");
    let script = r#""$TOOLGATE" run true; mount -t tmpfs -o size=8m none ~/.local/state/toolgate/workspaces
        ! "$TOOLGATE" run --draft=one true
        "$TOOLGATE" drafts --json; find ~/.local/state -path '*/drafts/*'
        rm vendor/large; "$TOOLGATE" run --draft=one echo started"#;
    let output = site.program("unshare").args(["-rm", "sh", "-ec", script]).output().unwrap();
    assert_eq!(stdout(&output), "[]\nstarted\n", "{}", stderr(&output));
    assert_contains!(stderr(&output), "cannot make the draft one: vendor/large: ");
    assert_contains!(stderr(&output).to_lowercase(), "no space left");
    assert!(drafts(&site).is_empty());
}

#[test]
fn a_draft_is_made_where_the_sandbox_shows_the_folder_around_toolgates_state() {
    let site = Site::with_repository();
    let script = "cat tracked.txt; ls /opt/state/toolgate || echo hidden";
    let set_up = "mount -t tmpfs none /opt && export XDG_STATE_HOME=/opt/state";
    let output =
        site.unshared("-Urm", set_up, &["run", "--draft=a", "sh", "-c", script]).output().unwrap();
    assert_eq!(crate::harness::stdout(&output), "one\nhidden\n", "{output:?}");
}

#[test]
fn a_draft_is_made_where_the_sandbox_shows_the_folder_around_the_home() {
    let (site, set_up) = (
        Site::with_repository(),
        "mount -t tmpfs none /opt && mkdir /opt/me && export HOME=/opt/me",
    );
    let output = site
        .unshared("-Urm", set_up, &["run", "--draft=a", "cat", "tracked.txt"])
        .output()
        .unwrap();
    assert_eq!(crate::harness::stdout(&output), "one\n", "{output:?}");
}

#[test]
fn a_name_without_its_equals_sign_gets_a_hint() {
    assert_contains!(
        Site::new().complains(&["launch", "claude", "--draft", "fix"]),
        "--draft=NAME"
    );
}
