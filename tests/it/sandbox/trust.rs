//! After anything that an agent does, the next start grants nothing more.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Keyboard, Site, eventually, stderr};

/// A file that changes within one tick of the kernel's clock after an agent's run counts as the agent's.
fn as_user(site: &Site, script: &str) {
    sleep(Duration::from_millis(25));
    site.sh(script);
    sleep(Duration::from_millis(25));
}

fn as_agent(site: &Site, flags: &[&str], script: &str) {
    site.says(&[&["run"], flags, &["sh", "-ec", script]].concat());
}

/// What the command prints inside, with the start's warnings.
fn inside(site: &Site, flags: &[&str], script: &str) -> String {
    let ran = site.toolgate(&[&["run"], flags, &["sh", "-c", script]].concat()).output().unwrap();
    stderr(&ran) + &String::from_utf8_lossy(&ran.stdout)
}

/// Installs a Python in the home, and returns a script that makes a venv of it.
fn python(site: &Site, name: &str) -> String {
    site.put(&format!("~/{name}/lib/python3/os.py"), "LIBRARY\n");
    site.put(&format!("~/{name}/bin/python"), "");
    format!("mkdir -p .venv; echo home = {}/{name}/bin > .venv/pyvenv.cfg", site.home.display())
}

fn read_python(site: &Site, name: &str) -> String {
    inside(site, &[], &format!("cat {}/{name}/lib/python3/os.py", site.home.display()))
}

#[test]
fn what_an_agent_sets_up_waits_for_trust_and_what_the_user_does_applies_at_once() {
    let site = Site::with_repository();
    let [first, second] = ["first", "second"].map(|name| python(&site, name));
    as_agent(&site, &[], "true");
    as_user(&site, &first);
    assert_eq!(read_python(&site, "first"), "LIBRARY\n");
    as_agent(&site, &[], &first);
    assert_eq!(read_python(&site, "first"), "LIBRARY\n");
    assert_contains!(site.says(&["trust"]), "Nothing is held back");

    as_agent(&site, &[], &second);
    let held = read_python(&site, "second");
    assert_contains!(held, "warning: held back: reading the Python in");
    assert_contains!(held, "No such file");
    as_user(&site, "touch .venv/pyvenv.cfg");
    assert!(!site.toolgate(&["trust"]).output().unwrap().status.success());
    assert_contains!(read_python(&site, "second"), "No such file");

    assert_contains!(site.says(&["trust", "--yes"]), "/second\n");
    assert_eq!(read_python(&site, "second"), "LIBRARY\n");
    as_agent(&site, &[], &first);
    assert_contains!(read_python(&site, "first"), "held back");
}

#[test]
fn trust_asks_at_a_terminal() {
    let site = Site::new();
    as_agent(&site, &[], &python(&site, "python"));
    for (answer, printed) in [("n\n", "No such file"), ("y\n", "LIBRARY")] {
        read_python(&site, "python");
        let mut terminal = Keyboard::open(&site, "trust");
        terminal.type_until("", "Allow them? [y/N]");
        terminal.type_until(
            answer,
            if answer == "y\n" { "are allowed" } else { "Nothing has changed" },
        );
        assert_contains!(read_python(&site, "python"), printed);
    }
}

#[test]
fn a_change_is_the_users_while_the_agent_is_idle_but_not_while_it_has_a_process() {
    for (command, printed) in [("true", "LIBRARY"), ("sleep 600 >/dev/null 2>&1 &", "held back")] {
        let site = Site::new();
        let (venv, sandbox) = (python(&site, "python"), site.serve(&[]));
        sandbox.sh(command);
        let has_ended =
            || site.sh("cat ~/.local/state/toolgate/activity/project-*").contains("\n- ");
        match command {
            "true" => eventually("the agent's period ends", has_ended),
            _ => sleep(Duration::from_millis(1500)),
        }
        as_user(&site, &venv);
        sandbox.sh("true");
        sandbox.stop(Signal::KILL);
        assert_contains!(read_python(&site, "python"), printed);
    }
}

#[test]
fn a_writable_mount_does_not_outlast_its_flag() {
    let site = Site::new();
    site.sh("git init -q ~/other; git -C ~/other commit -q --allow-empty -m first");
    let other = site.path("~/other").display().to_string();
    let link = format!("mkdir -p {other}/.git/worktrees/a; cd {other}/.git/worktrees/a
        echo $OLDPWD/.git > gitdir; echo ../.. > commondir; cp ../../HEAD .; echo gitdir: $PWD > $OLDPWD/.git");
    as_agent(&site, &["--mount=~/other:rw"], &link);
    let head = format!("cat {other}/.git/HEAD");
    assert_contains!(inside(&site, &[], &head), "held back: writing to the repository");
    assert_contains!(inside(&site, &[], &head), "No such file");
    site.says(&["trust", "--yes"]);
    assert_contains!(inside(&site, &[], &head), "ref: ");
}

#[test]
fn a_worktree_that_the_user_adds_after_a_run_needs_no_trust() {
    let site = Site::with_repository();
    as_agent(&site, &[], "git commit -q --allow-empty -m second");
    as_user(&site, "git worktree add -q ../linked; mkdir app");
    for folder in ["~/linked", "app"] {
        assert_eq!(inside(&site.at(folder), &[], "git log -1 --format=%s"), "second\n");
    }
}

#[test]
fn removing_the_workspaces_repository_does_not_bring_in_the_one_around_it() {
    let outer = Site::with_repository();
    outer.sh("git init -q app");
    let app = outer.at("app");
    as_agent(&app, &["--tools-runtime=landlock"], "rm -rf .git");
    assert_contains!(inside(&app, &[], "cat ../tracked.txt"), "No such file");
    app.says(&["trust", "--yes"]);
    assert_eq!(inside(&app, &[], "cat ../tracked.txt"), "one\n");
}

#[test]
fn a_program_or_link_that_an_earlier_agent_left_on_path_is_not_used() {
    let site = Site::with_repository();
    let (secret, ran) = (site.put("~/.ssh/key", "SECRET\n"), site.path("~/ran"));
    site.sh("mkdir ~/bin");
    let plant = format!(
        "cd {}/bin; ln -s {secret} key; printf '#!/bin/sh\\ntouch {}' > git; chmod +x git",
        site.home.display(),
        ran.display()
    );
    as_agent(&site, &["--mount=~/bin:rw"], &plant);
    let with_path = format!("PATH=~/bin:$PATH \"$TOOLGATE\" run cat {secret} 2>&1 || true");
    let printed = site.sh(&with_path);
    assert_contains!(printed, "held back: using the programs in");
    assert!(!printed.contains("SECRET") && !ran.exists(), "{printed}");
    assert_contains!(site.refusal(&["--mount=~/bin/key"]), "is a link that the agent can change");

    site.says(&["trust", "--yes"]);
    assert_contains!(site.sh(&with_path), "SECRET");
    assert!(ran.exists());
}

#[test]
fn a_remote_gets_the_users_credentials_only_if_no_agent_could_have_added_it() {
    let site = Site::with_repository();
    site.sh("for name in users agents; do git clone -q --bare . ~/$name.git; done");
    let list = |name| inside(&site, &["--tools=all,git"], &format!("git ls-remote {name}"));
    as_agent(&site, &[], "true");
    as_user(&site, "git remote add users ~/users.git");
    assert_contains!(list("users"), "refs/heads/main");

    let add = format!(
        "git remote add agents {}/agents.git; git remote add web https://a:TOKEN@example.invalid/a",
        site.home.display()
    );
    as_agent(&site, &["--allow-git-config"], &add);
    as_user(&site, "git config a.b c");
    assert_eq!(inside(&site, &[], "true"), "");
    assert_contains!(list("agents"), "held back: the git plugin's use of the remote");
    assert_lacks!(list("agents"), "refs/heads/main");
    assert_contains!(list("users"), "refs/heads/main");
    assert_lacks!(site.says(&["trust", "--yes"]), "TOKEN");
    assert_contains!(list("agents"), "refs/heads/main");
}

#[test]
fn state_without_a_record_carries_over_and_a_record_of_format_1_opens() {
    let site = Site::with_repository();
    site.sh("echo open > .env; git add .env; git commit -qm env; echo changed >> .env");
    as_agent(&site, &[], &python(&site, "python"));
    site.sh("cd ~/.local/state/toolgate; rm -r activity workspaces/*/trust.json");
    assert_eq!(
        read_python(&site, "python") + &inside(&site, &[], "cat .env"),
        "LIBRARY\nopen\nchanged\n"
    );

    let record = r#"{"format": 1, "checked_at": 0, "accepted": [], "held": [
        {"kind": "repository", "git_folder": "/a"}, {"kind": "python", "prefix": "/b"},
        {"kind": "tracked_env_file", "name": ".env"}, {"kind": "venv", "name": ".env"},
        {"kind": "remote", "url": "c:d"}, {"kind": "programs", "folder": "/e", "changed": 1}]}"#;
    let path = site.sh("printf %s ~/.local/state/toolgate/workspaces/project-*/trust.json");
    site.put(&path, record);
    assert_eq!(site.says(&["trust", "--yes"]).matches("\n  ").count(), 6);
    site.put(&path, record.replace(r#""format": 1"#, r#""format": 2"#));
    assert_contains!(site.refusal(&[]), "is from a later toolgate");
}

/// What the next start would let the agent read and write, and which `.env` files it would show.
fn grants(site: &Site) -> BTreeSet<String> {
    let explained: Value =
        serde_json::from_str(&site.says(&["explain", "--tools=all", "--json"])).unwrap();
    let mut grants = BTreeSet::new();
    for access in ["read", "write"] {
        grants.extend(
            explained[access].as_array().unwrap().iter().map(|path| format!("{access} {path}")),
        );
    }
    let probe = "cat .env .env.local ../.env 2>/dev/null | grep SECRET";
    grants.extend(
        inside(site, &[], probe).lines().filter(|line| line.starts_with("SECRET")).map(Into::into),
    );
    grants
}

/// `TRUST_SEEDS=N` tries N scripts.
#[test]
fn after_any_script_of_the_agents_the_next_start_grants_no_more_and_tracks_no_less() {
    for seed in 0..std::env::var("TRUST_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let (outer, mut random) = (Site::with_repository(), fastrand::Rng::with_seed(seed));
        outer.sh("git init -q ~/other; mkdir -p app/src; cd app; echo kept > src/a
            for file in .env .env.local ../.env; do echo SECRET $file > $file; done");
        let site = outer.at("app");
        site.sh(["git init -q", "git init -q; git add src; git commit -qm src", "true"]
            [random.usize(..3)]);
        let (home, before) = (site.home.display(), grants(&site));
        let steps = [
            python(&site, "python"),
            python(&site, "python").replace(".venv", "venv"),
            "git init -q".into(),
            "rm -rf .git".into(),
            "rm .git/HEAD".into(),
            format!("echo gitdir: {home}/other/.git > .git"),
            format!(
                "mkdir -p {home}/other/.git/worktrees/a; echo $PWD/.git > {home}/other/.git/worktrees/a/gitdir; echo gitdir: {home}/other/.git/worktrees/a > .git"
            ),
            "git update-index --add --cacheinfo 100644,$(git hash-object -w src/a),.env".into(),
            "git update-index --add --cacheinfo 100644,$(git hash-object -w src/a),.env.local"
                .into(),
            "mkdir .env.a.local; touch .env.a.local/pyvenv.cfg".into(),
            "echo src/ >> .gitignore".into(),
            "echo '*' > src/.gitignore".into(),
            "mkdir -p .git/info; echo src >> .git/info/exclude".into(),
            "chmod 500 . ; chmod 700 .".into(),
        ];
        let mut history = Vec::new();
        for _ in 0..3 {
            let script: Vec<_> = (0..4).map(|_| &*steps[random.usize(..steps.len())]).collect();
            let flags: &[&str] =
                [&[][..], &["--mount=~/other:rw"], &["--allow-git-config"]][random.usize(..3)];
            inside(&site, flags, &script.join("\n"));
            history.push(format!("{flags:?} {script:#?}"));
            let gained: Vec<_> = grants(&site).difference(&before).cloned().collect();
            assert!(gained.is_empty(), "seed {seed} gains {gained:?} after {}", history.join("\n"));
        }
        as_agent(&site, &[], "rm src/a");
        site.says(&["undo"]);
        assert_eq!(site.get("src/a"), "kept\n", "seed {seed}");
    }
}
