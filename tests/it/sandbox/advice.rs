//! Each note that a reply can have is true: following it makes the command work.

use crate::harness::{Server, Site, Website, stderr};

/// Runs `command`, expects a note with `flag`, and runs the command again with `fix`.
#[track_caller]
fn follow(site: &Site, start: &[&str], command: &str, flag: &str, fix: &[&str]) {
    let refusal = site.serve(start).exec(command);
    let notes = Vec::from_iter(refusal.lines().filter(|line| line.starts_with("[note: ")));
    assert!(notes.len() == 1 && notes[0].contains(flag), "{refusal}");
    let output = site.serve(&[start, fix].concat()).exec(command);
    assert!(output.ends_with("[exit code: 0]") && !output.contains("[note"), "{output}");
}

#[test]
fn the_notes_on_files_are_true() {
    let site = Site::with_repository();
    site.sh("mkdir ~/data .vscode; echo text | tee ~/data/file secret .env");
    let (data, outside) = (site.path("~/data").display().to_string(), "--mount=~/data:/data");
    follow(&site, &[], "cat /data/file", "--mount PATH", &[outside]);
    follow(&site, &[outside], "touch /data/new", "--mount PATH:rw", &["--mount=~/data:/data:rw"]);
    follow(&site, &[], "echo more >> .env", "--mount PATH", &["--mount=.env:rw"]);
    follow(&site, &[], "touch .vscode/tasks.json", "--unfreeze PATH", &["--unfreeze=.vscode"]);
    follow(&site, &[], "git config core.abbrev 9", "--allow-git-config", &["--allow-git-config"]);
    follow(
        &site,
        &["--tools-runtime=landlock"],
        &format!("cat {data}/file"),
        "--mount PATH",
        &["--mount=~/data"],
    );
    assert_lacks!(site.serve(&[]).exec("cat missing /tmp/missing /etc/missing"), "[note");
}

#[test]
fn the_notes_on_the_network_are_true() {
    let (site, website) = (Site::new(), Website::plain());
    let port = website.port;
    follow(
        &site,
        &[],
        &format!(": < /dev/tcp/127.0.0.1/{port}"),
        "--host-port PORT",
        &[&format!("--host-port={port}")],
    );
    let get = format!(
        "exec 3<> /dev/tcp/db.localhost/{port}; printf 'GET / HTTP/1.0\\r\\nConnection: close\\r\\n\\r\\n' >&3; grep hello <&3"
    );
    let entry = format!("db.localhost:{port}");
    follow(
        &site,
        &["--allow-net=db.localhost:1"],
        &get,
        &format!("--allow-net {entry}"),
        &["--allow-net", &entry],
    );
    let connect = format!(": < /dev/tcp/127.0.0.1/{port}");
    assert_contains!(site.serve(&["--tools-runtime=landlock"]).exec(&connect), "with --unsecure");
    site.serve(&["--unsecure"]).sh(&connect);
}

#[test]
fn git_without_its_plugin_names_the_plugin() {
    let site = Site::with_repository();
    site.sh("git init -q --bare ~/remote.git; git remote add origin ~/remote.git; git remote add web https://git.test/a.git");
    follow(&site, &[], "git push -q origin main", "--tools all,git", &["--tools=git"]);
    let server = site.serve(&[]);
    let hidden = server.exec("git fetch web || true");
    assert!(hidden.contains("--tools all,git]") && !hidden.contains("--allow-net git"), "{hidden}");
    let clone = server.exec("git clone https://other.test/a.git");
    assert!(clone.contains("--allow-net other.test]") && !clone.contains("--tools"), "{clone}");
}

#[test]
#[ignore = "needs Python and Node"]
fn a_failure_that_a_program_hides_still_gets_its_note() {
    let site = Site::new();
    site.sh("mkdir ~/data");
    for command in [
        "python3 -c 'try: open(\"/data/a\", \"w\")\nexcept OSError as error: print(error)'",
        "node -e 'try { fs.writeFileSync(\"/data/a\", \"\") } catch (error) { console.log(error.message) }'",
        "touch /data/a; true",
    ] {
        follow(
            &site,
            &["--mount=~/data:/data"],
            command,
            "--mount PATH:rw",
            &["--mount=~/data:/data:rw"],
        );
    }
    assert_lacks!(site.serve(&[]).exec("echo 'On a read-only file system, use /tmp.'"), "[note");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_nested_sandbox_is_said_to_be_forbidden() {
    let site = Site::new();
    let server = site.serve(&[]);
    for command in ["bwrap --dev-bind / / true", "unshare -Ur true"] {
        site.sh(command);
        assert_contains!(server.sh_fails(command), "[note: toolgate forbids nested sandboxes");
    }
}

#[test]
#[ignore = "needs npm"]
fn a_blocked_update_check_gets_no_note() {
    let site = Site::new();
    site.put("package.json", r#"{"scripts": {"build": "sleep 1"}}"#);
    let run = |server: Server| server.exec("npm run build");
    assert_contains!(
        run(site.serve(&["--env=npm_config_update_notifier=true"])),
        "[note: blocked registry.npmjs.org"
    );
    site.sh("rm -r ~/.local/state");
    assert_lacks!(run(site.serve(&[])), "[note");
}

#[test]
fn run_says_that_a_call_waits_and_how_to_answer() {
    let site = Site::with_repository();
    site.configure("{permissions: [{tool: 'git', args: ['status'], action: 'ask'}]}");
    let script = "$TOOLGATE run --tools=git git status 2> ~/told & until grep -q approvals ~/told; do sleep 0.02; done
        cat ~/told >&2; $TOOLGATE $(sed 's/.*: toolgate //' ~/told); wait $!";
    let output = site.program("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_contains!(
        stderr(&output),
        "toolgate: git status waits for approval. In another terminal: toolgate approvals allow "
    );
}
