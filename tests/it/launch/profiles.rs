//! What a profile gives its client, and what it keeps back.

use super::{KEY, launch, succeed, with_own_client};
use crate::chat::scripted::Model;
use crate::harness::{Site, stderr};
use crate::plugins::git::with_remote;

/// Puts a script on `PATH` in the place of a real client, and launches it with these variables.
fn launch_script(
    site: &Site,
    name: &str,
    script: &str,
    variables: &[(&str, &str)],
) -> std::process::Command {
    site.put(&format!("~/bin/{name}"), format!("#!/bin/sh\n{script}"));
    site.sh("chmod +x ~/bin/*");
    let mut command = site.toolgate(&["launch", name]);
    command
        .env("PATH", format!("{}:/usr/bin:/bin", site.path("~/bin").display()))
        .envs(variables.iter().copied());
    command
}

#[test]
fn what_is_missing_is_named_with_what_to_do() {
    let site = with_own_client(Site::new(), "");
    let without_clients =
        |args: &[&str]| site.toolgate(args).env("PATH", "/usr/bin:/bin").output().unwrap();
    let listing = crate::harness::stdout(&without_clients(&["launch"]));
    assert_contains!(
        listing,
        "codex     not installed; install it with `npm install -g @openai/codex`\n"
    );
    assert_contains!(listing, "own       installed\n");
    assert_contains!(
        stderr(&without_clients(&["launch", "gemini"])),
        "gemini is not installed\nhint: install it"
    );
    assert_contains!(site.complains(&["launch", "cluade"]), "\"claude\"");

    let refusal =
        |variables| stderr(&launch_script(&site, "claude", "", variables).output().unwrap());
    assert_contains!(refusal(&[]), "run `claude` once and log in, or set one of ANTHROPIC_API_KEY");
    let with_password = refusal(&[("ANTHROPIC_BASE_URL", "https://me:hush@gateway.test")]);
    assert_contains!(with_password, "ANTHROPIC_BASE_URL must be an http or https URL");
    assert_lacks!(with_password, "hush");
    let (_, banner) = succeed(launch_script(&site, "codex", "", &[]));
    assert_contains!(banner, "The agent can read a login that you make inside");
    let (_, banner) = succeed(launch_script(
        &site,
        "codex",
        "",
        &[("OPENAI_BASE_URL", "http://localhost:11434/v1")],
    ));
    assert_contains!(banner, "network   localhost:11434\n");

    site.configure("{profiles: {own: {program: 'sh', arg: []}}}");
    assert_contains!(site.complains(&["launch", "own"]), "config.json5:1: profiles.own.arg");
}

#[test]
fn a_saved_login_is_used_as_a_secret_and_left_as_it_is() {
    let (site, model) = (Site::new(), Model::with(Vec::new()));
    let login = |expiry: i64| {
        format!(
            r#"{{"claudeAiOauth": {{"accessToken": "{KEY}", "refreshToken": "refresh", "expiresAt": {expiry}}}}}"#
        )
    };
    site.put("~/.claude/.credentials.json", login(i64::MAX));
    let script = format!(
        "OWN_URL=$ANTHROPIC_BASE_URL OWN_KEY=$CLAUDE_CODE_OAUTH_TOKEN; export OWN_URL OWN_KEY\n{}\nask; env; grep -r . ~",
        super::ASK
    );
    let launch = || launch_script(&site, "claude", &script, &[("ANTHROPIC_BASE_URL", &model.url)]);
    let (inside, banner) = succeed(launch());
    assert_contains!(model.head(0), KEY);
    assert!(!inside.contains(KEY) && !inside.contains("refresh"), "{inside}");
    assert_contains!(banner, "key       ~/.claude/.credentials.json");
    assert_eq!(site.get("~/.claude/.credentials.json"), login(i64::MAX));

    site.put("~/.claude/.credentials.json", login(1));
    assert_contains!(
        stderr(&launch().output().unwrap()),
        "has expired\nhint: run `claude` once outside"
    );
}

#[test]
fn the_users_settings_come_along_without_keys_or_history() {
    let site = Site::new();
    site.put("~/.claude.json", "\u{FEFF}{\r\n\"theme\": \"light\", \"projects\": {\"/other\": {\"history\": [\"private\"]}}}");
    site.put("~/.claude/settings.json", r#"{"model": "opus", "env": {"TOKEN": "private"}}"#);
    site.put("~/.claude/projects/other/talk.jsonl", "private");
    site.put("~/.claude/CLAUDE.md", "Be brief.\n");
    site.put("~/dotfiles/skill/SKILL.md", "A skill.\n");
    site.put("~/key", "private");
    site.sh("mkdir ~/.claude/skills; cd ~/.claude/skills; ln -s ~/dotfiles/skill; ln -s . circle; ln -s ~/project/own; ln -s ~/key ~/project/own");
    let script = "cd; cat .claude.json .claude/settings.json .claude/CLAUDE.md .claude/skills/skill/*; grep -r private .; echo changed > .claude/CLAUDE.md
        echo private > .claude/skills/planted.md";
    for _ in 0..2 {
        let (inside, _) =
            succeed(launch_script(&site, "claude", script, &[("ANTHROPIC_API_KEY", KEY)]));
        ["light", "opus", "Be brief.", "A skill."]
            .iter()
            .for_each(|kept| assert_contains!(inside, kept));
        assert_lacks!(inside, "private");
    }
    assert_eq!(site.get("~/.claude/CLAUDE.md"), "Be brief.\n");
    site.put("~/.claude/settings.json", "{");
    let broken =
        launch_script(&site, "claude", "", &[("ANTHROPIC_API_KEY", KEY)]).output().unwrap();
    assert_contains!(stderr(&broken), "settings.json:1 has a syntax error");
}

#[test]
fn the_real_settings_are_never_written_and_the_login_is_never_shown() {
    let site = Site::new();
    site.put("~/.claude/settings.json", "{}");
    site.put("~/.claude/.credentials.json", r#"{"refreshToken": "private"}"#);
    let with = |flag: &str| {
        let mut command = launch_script(
            &site,
            "claude",
            "cat ~/.claude/settings.json ~/.claude/.cred*; true",
            &[("ANTHROPIC_API_KEY", KEY)],
        );
        command.arg(flag);
        command
    };
    assert_eq!(succeed(with("--mount=~/.claude")).0, "{}");
    for flag in ["--mount=~/.claude:rw", "--workspace=~/.claude"] {
        assert_contains!(
            stderr(&with(flag).output().unwrap()),
            "could change the client's own settings"
        );
    }
    assert_eq!(site.get("~/.claude/settings.json"), "{}");
}

#[test]
fn a_key_from_the_config_gets_the_same_placeholder() {
    let site = Site::new();
    site.configure(format!(
        "{{network: {{secrets: {{ANTHROPIC_API_KEY: {{value: '{KEY}', hosts: ['other.test']}}}}}}}}"
    ));
    let (inside, _) = succeed(launch_script(&site, "claude", "echo $ANTHROPIC_API_KEY", &[]));
    assert_contains!(inside, "_placeholder_for_key");
}

#[test]
fn every_untracked_env_file_is_hidden_whatever_the_agent_does_to_git() {
    let (site, model) = (with_own_client(Site::with_repository(), ""), Model::with(Vec::new()));
    site.sh("mkdir api; echo shown | tee .env.example .env.test; git add .env.test; echo '.env*\napi' > .gitignore");
    site.sh("echo secret | tee .env.production 'api/.env [old]'");
    let script = "cat .env* api/.env* 2> /dev/null || true";
    assert_eq!(site.says(&["run", "sh", "-c", script]), "shown\nsecret\nshown\nsecret\n");
    for tampering in [
        ": > .gitignore; git add -N .env.production api || true",
        "mv api node_modules || true",
        "",
    ] {
        let script = format!("{script}; cat node_modules/.env* 2> /dev/null || true; {tampering}");
        assert_eq!(succeed(launch(&site, &model, &[], &script)).0, "shown\nshown\n");
    }
    assert_contains!(
        succeed(launch(&site, &model, &["--mount=.env.production"], script)).0,
        "secret"
    );
}

#[test]
fn the_remotes_default_branch_takes_no_push() {
    let (site, model) = (with_own_client(with_remote(Site::new()), ""), Model::with(Vec::new()));
    site.sh("git -C ~/remote.git symbolic-ref HEAD refs/heads/other");
    let script = "git commit -q --allow-empty -m two; git push -q origin main; ! git push -q origin main:other";
    let (_, err) = succeed(launch(&site, &model, &["--tools=git"], script));
    assert_contains!(err, "to any branch but the remote's default branch");
    assert_contains!(err, "refs/heads/other is in protectedBranches");
}
