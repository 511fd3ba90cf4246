//! The files that a program on the host obeys are read-only, or a change to them is reported.

use rustix::process::Signal;
use serde_json::json;
use toolgate_gateway::frozen::{IfMissing, PROJECT};

use crate::harness::{Server, Site, stderr};

const READ_ONLY: &str = "Read-only file system";

fn listing(site: &Site) -> String {
    site.sh("ls -A . .git .github 2>&1 || true")
}

/// A file in the entry, or the entry itself if that is a file.
fn file_in(path: &str) -> String {
    if path.contains(".json") { path.into() } else { format!("{path}/settings.json") }
}

#[track_caller]
fn assert_frozen(sandbox: &Server, path: &str) {
    for top in [".", "/workspace"] {
        assert_contains!(sandbox.sh_fails(&format!("echo x > {top}/{path}")), READ_ONLY);
    }
}

#[test]
fn each_entry_of_the_table_is_read_only_until_it_is_unfrozen() {
    let site = Site::with_repository();
    PROJECT.iter().for_each(|entry| drop(site.put(&file_in(entry.path), "{}")));
    let (frozen, explained) = (site.serve(&[]), site.says(&["explain", "--tools=all", "--json"]));
    for entry in &PROJECT {
        let path = file_in(entry.path);
        assert_frozen(&frozen, &path);
        assert_contains!(frozen.cannot_write(&path), "--unfreeze PATH");
        assert_contains!(frozen.sh_fails(&format!("mv {} moved", entry.path)), "busy");
        assert_contains!(explained, &format!("project/{}\"", entry.path));

        let unfrozen = site.serve(&["--unfreeze", entry.path]);
        assert_lacks!(unfrozen.sh(&format!("echo x > {path}")), "WARNING");
        assert_eq!(site.get(&path), "x\n");
    }
    assert_contains!(frozen.sh_fails("mv .github moved"), "busy");
}

#[test]
fn a_missing_entry_has_a_placeholder_until_the_last_toolgate_ends() {
    let site = Site::with_repository();
    site.sh("mkdir .github .cursor");
    let before = listing(&site);
    let (first, second) = (site.serve(&[]), site.serve(&[]));
    assert_eq!(site.sh("git status -s"), "");
    first.stop(Signal::TERM);
    for entry in PROJECT.iter().filter(|entry| entry.if_missing == IfMissing::Folder) {
        assert_frozen(&second, &format!("{}/settings.json", entry.path));
        assert_contains!(second.sh_fails(&format!("rmdir {}", entry.path)), "busy");
    }
    second.stop(Signal::TERM);
    assert_eq!(listing(&site), before);

    site.says(&["run", "true"]);
    site.says(&["explain"]);
    site.refusal(&["--hide=[a"]);
    assert_eq!(listing(&site), before);
}

#[test]
fn placeholders_go_after_a_crash_but_what_the_user_put_in_them_stays() {
    let site = Site::with_repository();
    site.sh("mkdir ~/other");
    let before = site.sh("ls -A .git");
    let sandbox = site.serve(&[]);
    site.sh("echo {} > .claude/settings.json");
    sandbox.stop(Signal::KILL);
    assert!(site.path(".vscode").exists());
    site.at("~/other").says(&["run", "true"]);
    assert_eq!(site.sh("ls -A"), ".claude\n.git\ntracked.txt\n");
    assert_eq!((site.get(".claude/settings.json"), site.sh("ls -A .git")), ("{}\n".into(), before));
}

#[test]
fn a_placeholder_that_the_host_removes_comes_back() {
    let site = Site::with_repository();
    let sandbox = site.serve(&[]);
    site.sh("git clean -qfd; test ! -e .claude");
    assert_frozen(&sandbox, ".claude/settings.json");
    assert_eq!(site.log(&["-n", "2"])[0]["changes"], json!([]));
}

#[test]
fn instructions_stay_writable_and_one_path_in_a_folder_can_be_unfrozen() {
    let site = Site::new();
    site.sh(
        "mkdir -p .claude/rules .cursor/rules .vscode; touch .claude/CLAUDE.md .vscode/launch.json",
    );
    let flags = [
        "--unfreeze=.vscode/launch.json",
        "--unfreeze=.claude/commands",
        "--unfreeze=.codex/a/b.json",
    ];
    let sandbox = site.serve(&flags);
    for path in [
        "AGENTS.md",
        ".claude/CLAUDE.md",
        ".claude/rules/a.md",
        ".cursor/rules/a.mdc",
        ".vscode/launch.json",
        ".claude/commands/a.md",
        ".codex/a/b.json",
    ] {
        sandbox.sh(&format!("echo x > {path}"));
        sandbox.write(path, "one\n");
        sandbox.edit(&format!("/workspace/{path}"), "one", "two");
        assert_eq!(site.get(path), "two\n");
    }
    for path in
        [".vscode/tasks.json", ".claude/settings.json", ".cursor/hooks.json", ".codex/config.toml"]
    {
        assert_frozen(&sandbox, path);
    }
    let (_, warnings) = site.serve(&["--unfreeze=.vscod"]).stop(Signal::TERM);
    assert_contains!(warnings, "--unfreeze .vscod: nothing there is frozen");
}

#[test]
fn what_a_frozen_link_leads_to_is_frozen() {
    let site = Site::new();
    site.sh("mkdir shared .gemini; touch shared/a.json own.json AGENTS.md");
    site.serve(&[]).sh("echo x | tee shared/a.json own.json");
    site.sh("ln -s shared .codex; ln -s ../own.json .gemini/settings.json; mkdir -p .claude; ln -s ../AGENTS.md .claude/CLAUDE.md");
    let sandbox = site.serve(&[]);
    ["shared/a.json", "own.json"].iter().for_each(|path| assert_frozen(&sandbox, path));
    sandbox.sh("echo x > AGENTS.md");
}

#[test]
fn every_place_where_git_reads_settings_or_hooks_is_frozen() {
    let site = Site::with_repository();
    site.sh("mkdir -p .husky/_; touch .husky/pre-commit team.gitconfig");
    site.serve(&[]).sh("echo '#' | tee .husky/pre-commit team.gitconfig");
    site.sh("git config extensions.worktreeConfig true; git config core.hooksPath .husky/_
        git config include.path ../team.gitconfig; git config --add include.path later");
    let sandbox = site.serve(&[]);
    for path in [
        ".git/config.worktree",
        ".git/commondir",
        ".git/later",
        "team.gitconfig",
        ".husky/pre-commit",
        ".husky/_/a",
    ] {
        assert_frozen(&sandbox, path);
    }
    site.sh("git config --worktree a.b c; git worktree add -q ../linked; git gc -q; git clone -q . ../clone");
    sandbox.stop(Signal::TERM);
    assert_eq!(site.sh("git config a.b; ls .git | grep -c 'commondir\\|later' || true"), "c\n0\n");
}

#[test]
fn a_change_that_cannot_be_prevented_is_reported_in_the_reply_and_the_log() {
    for (runtime, command, named) in [
        ("sandbox", "echo {} > opencode.json", "opencode.json (opencode)"),
        (
            "sandbox",
            "mkdir -p app/.codex; touch app/.codex/hooks.json",
            "app/.codex/hooks.json (Codex)",
        ),
        (
            "sandbox",
            "git init -q lib; git -C lib config core.fsmonitor ./a",
            "lib/.git/config (git)",
        ),
        (
            "landlock",
            "mkdir .gemini; touch .gemini/settings.json",
            ".gemini/settings.json (Gemini CLI)",
        ),
    ] {
        let site = Site::with_repository();
        let sandbox = site.serve_on(runtime, &[]);
        assert_lacks!(sandbox.sh("touch plain; git clone -q . copy"), "WARNING");
        assert_contains!(
            sandbox.sh(command),
            &format!("[WARNING: {named} changed, and can run code outside")
        );
        assert_contains!(site.says(&["log"]), &format!("WARNING  {named} changed"));
    }

    let site = Site::new();
    let written =
        site.serve(&[]).call("write_file", json!({"path": "opencode.jsonc", "content": "{}"}));
    assert_contains!(written.to_string(), "WARNING: opencode.jsonc (opencode) changed");
    let ran = site.toolgate(&["run", "touch", "opencode.json"]).output().unwrap();
    assert_contains!(stderr(&ran), "WARNING: opencode.json (opencode) changed");
    site.says(&["undo"]);
    assert!(!site.path("opencode.json").exists());
}

#[test]
fn a_placeholder_never_gets_in_the_way_of_the_users_own_git() {
    let site = Site::with_repository();
    site.sh("echo 1 > .mcp.json; git add .; git commit -qm 1; git checkout -qb two; echo 2 > .mcp.json; git commit -qam 2");
    let sandbox = site.serve(&[]);
    sandbox.sh("sleep 600 >/dev/null 2>&1 &");
    site.sh("rm .mcp.json; sleep 0.2; git checkout -q .mcp.json; git checkout -q main; git config core.pager less");
    assert_lacks!(sandbox.sh("cat .mcp.json"), "WARNING");

    site.sh("git clone -q --bare . ~/bare/.git; git -C ~/bare worktree add -q tree main");
    let _running = site.at("~/bare/tree").serve(&[]);
    assert_eq!(site.sh("git -C ~/bare rev-parse --is-bare-repository"), "true\n");
}

#[test]
fn a_file_of_the_users_is_never_taken_for_a_placeholder() {
    let site = Site::new();
    site.put(".vscode/settings.json", r#"{"a": 1}"#);
    site.says(&[
        "run",
        "--unfreeze=.vscode/settings.json",
        "sh",
        "-c",
        "echo {} > .vscode/settings.json",
    ]);
    assert_eq!(site.get(".vscode/settings.json"), "{}\n");
}

#[test]
fn a_path_is_frozen_even_if_its_folder_or_its_links_target_is_missing() {
    let site = Site::with_repository();
    site.sh("git config core.hooksPath tools/hooks; git config include.path ../local; ln -s gone .codex");
    let sandbox = site.serve(&[]);
    sandbox.sh("mkdir tools/other");
    for folder in ["tools/hooks/a", "gone/rules"] {
        assert_contains!(sandbox.sh_fails(&format!("mkdir -p {folder}")), READ_ONLY);
    }
    assert_eq!(sandbox.sh("git add -A; git status -s"), "A  .codex\n");
}

#[test]
fn git_clones_into_a_workspace_that_holds_only_placeholders() {
    let site = Site::new();
    site.sh("git init -q ~/origin && cd ~/origin && echo one > 'a b' && git add . && git commit -qm 1
        git checkout -qb tasks && mkdir .vscode && touch .vscode/tasks.json && git add . && git commit -qm 2");
    let origin = site.path("~/origin").display().to_string();
    let clone = |branch| ["run", "--mount", &origin, "git", "clone", "-b", branch, &origin, "."];
    assert_contains!(site.complains(&clone("tasks")), "read-only here:\n  .vscode\n");
    assert_eq!(site.sh("ls -A"), "");

    site.says(&clone("master"));
    assert_eq!(site.sh("ls -A && git status -s && git log --format=%s"), ".git\na b\n1\n");
    assert_contains!(site.complains(&clone("master")), "not an empty directory");
}

#[test]
fn git_commits_on_both_sides_in_a_reftable_repository() {
    let (before, during) = (Site::new(), Site::new());
    before.sh("git init -q --ref-format=reftable");
    for site in [before, during] {
        let sandbox = site.serve(&[]);
        sandbox.sh("test -e .git || git init -q --ref-format=reftable");
        sandbox.sh("git commit -q --allow-empty -m inside");
        site.sh("git commit -q --allow-empty -m outside");
        assert_contains!(sandbox.sh("echo /tmp > .git/commondir"), "WARNING: .git/commondir");
    }
}

#[test]
fn an_unfrozen_files_placeholder_stays_once_git_has_it() {
    let site = Site::with_repository();
    let flags =
        ["run", "--unfreeze=.vscode/settings.json", "--unfreeze=.git/hooks/pre-push", "sh", "-ec"];
    site.says(&[&flags[..], &["echo true > .git/hooks/pre-push"]].concat());
    assert_eq!(site.sh("ls -A; cat .git/hooks/pre-push"), ".git\ntracked.txt\ntrue\n");
    site.says(&[&flags[..], &["git add -A; git commit -qm all"]].concat());
    assert_eq!(site.sh("git status -s; ls .vscode"), "settings.json\n");
}
