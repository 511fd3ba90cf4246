//! Each turn of a launched agent is a call in the log.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::{KEY, launch, succeed, with_own_client};
use crate::chat::scripted::Part::{self, Hold, Say};
use crate::chat::scripted::{Model, call};
use crate::harness::{Site, eventually};

fn shell(command: &str) -> Vec<Part> {
    vec![call("Bash", json!({"command": command}))]
}

behind_every_proxy!(a_step_has_what_was_asked_what_changed_and_its_connections);

fn a_step_has_what_was_asked_what_changed_and_its_connections(site: &Site, runtime: &str) {
    let site = with_own_client(site.at("."), "");
    let model = Model::with(vec![shell("make one"), shell("make two"), vec![Say("Done.")]]);
    let script = "echo $OWN_KEY; touch early; ask; echo 1 > one; ask; echo 2 > two; ask";
    let (out, err) = succeed(launch(&site, &model, &["--tools-runtime", runtime], script));
    assert_contains!(model.head(0), KEY);
    assert_eq!(out, "toolgate_secret_OWN_KEY_placeholder_for_key\n");
    assert_contains!(err, "toolgate: 3 steps, 3 files changed");

    let steps = site.log(&["--tool=step"]);
    assert_has!(steps[0]["params"], {"requested": [json!({"tool": "Bash", "input": {"command": "make one"}})]});
    assert_has!(steps[2]["params"], {"said": "Done."});
    assert_contains!(site.says(&["log"]), "Bash make two");
    let first = steps[0]["id"].as_str().unwrap();
    assert_contains!(site.says(&["show", first]), "POST 127.0.0.1");
    // A pod's own workspace has ended with it.
    if runtime.starts_with("k8s") {
        return;
    }
    assert_lacks!(site.sh(&format!("$TOOLGATE undo {first} 2>&1")), "cannot be taken back");
    assert_eq!(site.sh("ls"), "early\ntwo\n");

    let hint = err
        .lines()
        .find_map(|line| line.split_once("toolgate undo ")?.1.split(',').next())
        .unwrap();
    site.sh(&format!("$TOOLGATE undo --yes {hint}"));
    assert_eq!(site.sh("ls"), "");
}

#[test]
fn a_step_is_undone_while_the_client_runs() {
    let site = with_own_client(Site::new(), "");
    let model = Model::with(vec![shell("one"), shell("two"), vec![Say("Done.")]]);
    let mut command =
        launch(&site, &model, &[], "ask; touch one; ask; touch two; ask; echo idle; read go; ls");
    let mut client =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "idle");
    assert_contains!(site.says(&["diff", "--name-only"]), "one\ntwo");
    site.says(&["undo", site.log(&["--tool=step"])[0]["id"].as_str().unwrap()]);

    // The user's own edit, while the agent waits for a prompt, is no step's.
    eventually("the last step ends", || site.log(&["--tool=step"])[2]["status"] == "done");
    site.put("users", "");
    client.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(Vec::from_iter(lines), ["two", "users"]);
    client.wait().unwrap();
    assert_eq!(site.log(&["--tool=step", "--path=users"]).len(), 0);
}

#[test]
fn a_request_on_the_side_joins_the_open_step() {
    let site = with_own_client(Site::new(), "");
    let model = Model::with(vec![vec![Hold, Say("A title")], shell("one"), vec![Say("Done.")]]);
    let mut command = launch(&site, &model, &[], "ask & read go; ask; touch one; ask");
    let mut client = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the title is asked for", || model.count() == 1);
    client.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(client.wait().unwrap().success());
    assert_eq!(site.log(&["--tool=step"]).len(), 2);
    assert_contains!(site.log(&["--path=one"])[0]["params"].to_string(), "Bash");
}

#[test]
fn a_draft_takes_the_steps() {
    let site = with_own_client(Site::with_repository(), "");
    site.sh("echo .env.dev > .gitignore; echo secret > .env.dev");
    let model = Model::with(vec![shell("one")]);
    let (out, err) =
        succeed(launch(&site, &model, &["--draft=d"], "ask; touch one; cat .env.dev || true"));
    assert_lacks!(out, "secret");
    assert_contains!(err, "1 step, 1 file changed");
    assert_contains!(err, "the draft d, private home");
    assert!(!site.path("one").exists());
    site.says(&["apply", "d"]);
    assert!(site.path("one").exists());
}

#[test]
fn a_smaller_request_while_a_tool_runs_does_not_end_its_step() {
    let site = with_own_client(Site::new(), "");
    let model = Model::with(vec![shell("one"), vec![Say("It is safe.")], vec![Say("Done.")]]);
    succeed(launch(&site, &model, &[], "ask 1234; ask 1; touch one; ask 12345"));
    assert_eq!(site.log(&["--tool=step"]).len(), 2);
    assert_contains!(site.log(&["--path=one"])[0]["params"].to_string(), "Bash");
}

#[test]
fn the_users_undo_is_not_blamed_on_the_step_that_is_open() {
    let site = with_own_client(Site::new(), "");
    site.sh("echo first | tee one both");
    let model = Model::with(vec![shell("one"), shell("two")]);
    let script =
        "ask; echo rejected | tee -a one both; ask; touch ready; read go; echo later >> both";
    let mut client = launch(&site, &model, &[], script)
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the second step runs", || site.path("ready").exists());
    site.says(&["undo", site.log(&["--tool=step"])[0]["id"].as_str().unwrap()]);
    client.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(client.wait().unwrap().success());
    let second = site.log(&["--tool=step"])[1]["id"].as_str().unwrap().to_owned();
    assert_lacks!(site.says(&["diff", &second]), "rejected");
    site.says(&["undo", &second]);
    assert_eq!(site.sh("cat *"), "first\nfirst\n");
}

#[test]
fn with_no_readable_model_a_step_ends_when_the_files_go_quiet() {
    let site = Site::new();
    site.configure(
        "{profiles: {own: {program: 'sh', args: ['-c', 'touch one; read go; touch two']}}}",
    );
    let mut launch = site.toolgate(&["launch", "own"]);
    let mut client = launch.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the client starts", || site.path("one").exists());
    eventually("a second step begins", || site.log(&["--tool=step"]).len() == 2);
    client.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(client.wait().unwrap().success());
    assert_eq!(site.says(&["diff", "--name-only"]), "one\ntwo\n");
    site.says(&["undo", site.log(&["--tool=step"])[0]["id"].as_str().unwrap()]);
    assert_eq!(site.sh("ls"), "two\n");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn the_web_ui_answers_a_launch_and_undoes_its_step() {
    let site = with_own_client(Site::with_repository(), "");
    let config = site.get("~/.config/toolgate/config.json5");
    site.configure(config.replacen(
        '{',
        "{permissions: [{tool: 'git', args: ['status'], action: 'ask'}],",
        1,
    ));
    let model = Model::with(vec![shell("make one"), vec![Say("Done.")]]);
    let mut command =
        launch(&site, &model, &["--tools=git"], "ask; touch one; ask; git status -s; read go");
    let mut client =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();

    eventually("the call waits", || site.says(&["approvals"]).contains("git status"));
    site.sh("mkdir ~/other");
    let listed = |site: &Site, query: &str| {
        site.serve(&[]).operate("GET", &format!("/api/approvals{query}"), json!(null)).body
    };
    assert_contains!(listed(&site, "?all=true"), "status");
    assert_eq!((&*listed(&site, ""), &*listed(&site.at("~/other"), "?all=true")), ("[]", "[]"));

    crate::chat::browser::play(&site, "launch", Vec::new(), &["--tools=all"]);
    client.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(client.wait_with_output().unwrap().stdout, b"?? one\n");
    assert!(!site.path("one").exists());
}
