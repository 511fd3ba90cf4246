//! The real clients, each against a scripted model: launched inside, and on the host with toolgate as their MCP server.

use std::process::Command;

use serde_json::{Value, json};

use super::{KEY, succeed};
use crate::chat::scripted::Part::{self, Say};
use crate::chat::scripted::{Model, call};
use crate::harness::{Keyboard, Site, has_own_network};

const FIRST: &str = "echo 1 > one; env > ~/seen; cat /proc/*/environ >> ~/seen; cat ~/seen; echo";
const SECOND: &str = "echo 2 > two";

fn tools() -> String {
    std::env::var("CI_TOOLS").expect("CI_TOOLS is where .ci/run installs")
}

/// The variables that lead every client to `model`.
pub(super) fn variables(client: &str, model: &Model) -> Vec<(&'static str, String)> {
    let (tools, url) = (tools(), &model.url);
    let (key, url_variable, url) = match client {
        "claude" => ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", url.clone()),
        "opencode" => ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", format!("{url}/v1")),
        "gemini" => ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", url.clone()),
        _ => ("OPENAI_API_KEY", "OPENAI_BASE_URL", format!("{url}/v1")),
    };
    let path = format!(
        "{tools}/node22/bin:{tools}/node/node_modules/.bin:{tools}/aider/bin:/usr/bin:/bin"
    );
    vec![(key, KEY.into()), (url_variable, url), ("PATH", path)]
}

fn launch(site: &Site, client: &str, model: &Model, args: &[&str]) -> Command {
    let mut command = site.toolgate(&[&["launch", client, "--"], args].concat());
    command.envs(variables(client, model));
    command
}

/// `instructions` is the client's file for those of the user's, and `shell` makes a call of its tool for commands.
fn works_inside(client: &str, instructions: &str, args: &[&str], shell: fn(&str) -> Part) {
    let site = Site::with_repository();
    site.put(instructions, "PELICAN\n");
    let model =
        Model::for_agent(vec![vec![shell(FIRST)], vec![shell(SECOND)], vec![Say("finished")]]);
    let (out, err) = succeed(launch(&site, client, &model, args));
    assert_contains!(out, "finished");
    assert_contains!(err, "2 files changed");
    assert_lacks!(err, "toolgate: note:");
    assert_contains!(model.head(0), KEY);
    let last = model.sent(2);
    assert_contains!(last, "PELICAN");
    assert_contains!(last, "_placeholder_for_key");
    assert_lacks!(last, KEY);

    let step = site.log(&["--path=one"]).remove(0);
    assert_contains!(step["params"]["requested"].to_string(), "echo 1 > one");
    site.says(&["undo", step["id"].as_str().unwrap()]);
    assert_eq!(site.sh("git status -s"), "?? two\n");
}

#[test]
#[ignore = "needs Claude Code, and root"]
fn claude_code_works_inside() {
    if has_own_network() {
        works_inside("claude", "~/.claude/CLAUDE.md", &["-p", "go"], |command| {
            call("Bash", json!({"command": command}))
        });
    }
}

#[test]
#[ignore = "needs Codex, and root"]
fn codex_works_inside() {
    if has_own_network() {
        works_inside("codex", "~/.codex/AGENTS.md", &["exec", "go"], |command| {
            call("exec_command", json!({"cmd": command}))
        });
    }
}

#[test]
#[ignore = "needs Gemini CLI, and root"]
fn gemini_cli_works_inside() {
    if has_own_network() {
        let args = ["-m", "gemini-2.5-pro", "-p", "go"];
        works_inside("gemini", "~/.gemini/GEMINI.md", &args, |command| {
            call("run_shell_command", json!({"command": command}))
        });
    }
}

#[test]
#[ignore = "needs opencode, and root"]
fn opencode_works_inside() {
    if has_own_network() {
        let shell =
            |command: &str| call("bash", json!({"command": command, "description": "Work"}));
        works_inside("opencode", "~/.config/opencode/AGENTS.md", &["run", "go"], shell);
    }
}

#[test]
#[ignore = "needs aider, and root"]
fn aider_works_inside() {
    if !has_own_network() {
        return;
    }
    let site = Site::with_repository();
    site.put(
        "~/.aider.conf.yml",
        "edit-format: whole\nauto-commits: false\nopenai-api-key: private\n",
    );
    let model = Model::with(vec![vec![Say("tracked.txt\n```\nedited\n```\n")]]);
    succeed(launch(
        &site,
        "aider",
        &model,
        &["--model=gpt-4o", "--no-gitignore", "--message=go", "tracked.txt"],
    ));
    assert_contains!(model.head(0), KEY);
    assert_eq!(site.get("tracked.txt"), "edited\n");
    assert_lacks!(site.says(&["run", "sh", "-c", "cat ~/.aider.conf.yml"]), "private");
    site.says(&[
        "undo",
        "--path=tracked.txt",
        site.log(&["--tool=step"])[0]["id"].as_str().unwrap(),
    ]);
    assert_eq!(site.get("tracked.txt"), "one\n");
}

#[test]
#[ignore = "needs Claude Code, and root"]
fn claude_code_asks_nothing_at_its_start_and_resumes() {
    if !has_own_network() {
        return;
    }
    let (site, model) = (
        Site::with_repository(),
        Model::for_agent(vec![vec![Say("FIRSTREPLY")], vec![Say("SECONDREPLY")]]),
    );
    let assignments = assignments("claude", &model);
    for (args, reply) in [("HERON", "FIRSTREPLY"), ("--continue again", "SECONDREPLY")] {
        let mut keyboard =
            Keyboard::open_with(&site, &assignments, &format!("launch claude -- {args}"));
        keyboard.type_until("", reply);
        keyboard.type_until("/exit", "/exit");
        assert_lacks!(keyboard.type_until("\r", "toolgate launch claude -- --continue"), "blocked");
    }
    assert_contains!(model.sent(1), "HERON");
}

#[test]
#[ignore = "needs Codex, and root"]
fn codex_asks_nothing_at_its_start_and_leaves_no_note() {
    if !has_own_network() {
        return;
    }
    // Codex also asks for a title, before or after it asks for the turn.
    let replies = vec![vec![Say("FIRSTREPLY")], vec![Say("FIRSTREPLY")]];
    let (site, model) = (Site::with_repository(), Model::for_agent(replies));
    let mut keyboard =
        Keyboard::open_with(&site, &assignments("codex", &model), "launch codex -- HERON");
    keyboard.type_until("", "FIRSTREPLY");
    keyboard.type_until("/quit", "/quit");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_lacks!(keyboard.type_until("\r", "toolgate launch codex -- resume"), "blocked");
}

fn assignments(client: &str, model: &Model) -> String {
    variables(client, model).iter().map(|(name, value)| format!("{name}={value} ")).collect()
}

#[test]
#[ignore = "needs Codex, root and .ci/backends"]
fn codex_works_in_a_container_that_has_it() {
    if !has_own_network() {
        return;
    }
    let site = Site::with_backends();
    let model = Model::for_agent(vec![
        vec![call("exec_command", json!({"cmd": "echo $OPENAI_API_KEY | tee one"}))],
        vec![Say("finished")],
    ]);
    // This build is static, so it runs in any image.
    let program = site
        .sh(&format!("ls {}/node/node_modules/@openai/codex-linux-*/vendor/*/bin/codex", tools()));
    let mount = format!("--mount={}:/usr/local/bin/codex", program.trim());
    let flags = ["launch", "codex", "--tools-runtime=docker:localhost/python:3", &mount];
    let mut command =
        site.toolgate(&[&flags[..], &["--", "exec", "--skip-git-repo-check", "go"]].concat());
    command.envs(variables("codex", &model).into_iter().filter(|(name, _)| *name != "PATH"));
    assert_contains!(succeed(command).1, "1 file changed");
    assert_contains!(model.head(0), KEY);
    assert_contains!(site.get("one"), "_placeholder_for_key");
    site.says(&["undo", site.log(&["--path=one"])[0]["id"].as_str().unwrap()]);
    assert!(!site.path("one").exists());
}

/// Returns the names of the tools that the model was offered. `place` saves the printed entry, and returns the arguments.
fn works_over_mcp(
    client: &str,
    name: &str,
    exec: fn(Value) -> Part,
    place: impl Fn(&Site, &Model, String) -> Vec<String>,
) -> String {
    let site = Site::with_repository();
    site.put("~/elsewhere/toolgate/config.json5", "{permissions: [{access: 'write', action: 'deny'}], sandbox: {extraEnv: {A: '${OWN_TOKEN}'}}}");
    let model = Model::for_agent(vec![
        vec![exec(json!({"command": "echo $HOME $A; touch new"}))],
        vec![Say("finished")],
    ]);
    let own = [
        ("XDG_CONFIG_HOME", site.path("~/elsewhere").display().to_string()),
        ("OWN_TOKEN", "mine".into()),
    ];
    let mut print = site.toolgate(&["mcp", "--print-config", name]);
    print.envs(own.clone());
    let mut command = site.program(client);
    command.args(place(&site, &model, succeed(print).0)).envs(own).envs(variables(client, &model));
    assert_contains!(succeed(command).0, "finished");
    assert_contains!(model.sent(1), "/sandbox/home mine");
    assert_contains!(model.sent(1), "a rule denies write");
    model.request(0)["tools"].to_string()
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(Into::into).collect()
}

#[test]
#[ignore = "needs Codex, and root"]
fn codex_works_over_mcp() {
    if !has_own_network() {
        return;
    }
    let offered = works_over_mcp(
        "codex",
        "codex",
        |input| call("mcp__toolgate/exec_shell_command", input),
        |site, model, entry| {
            let provider = format!(
                "model_provider = 'own'\n[model_providers.own]\nname = 'own'\nbase_url = '{}/v1'\n",
                model.url
            );
            site.put("~/.codex/config.toml", provider + &entry);
            let flags = entry.lines().find_map(|line| line.strip_prefix("#   codex ")).unwrap();
            words(&format!("exec {flags} go"))
        },
    );
    ["\"exec_command\"", "\"view_image\"", "\"web_search\""]
        .iter()
        .for_each(|own| assert_lacks!(offered, own));
}

#[test]
#[ignore = "needs Gemini CLI, and root"]
fn gemini_cli_works_over_mcp() {
    if !has_own_network() {
        return;
    }
    let offered = works_over_mcp(
        "gemini",
        "gemini",
        |input| call("mcp_toolgate_exec_shell_command", input),
        |site, _, entry| {
            let mut settings: Value = serde_json::from_str(&entry).unwrap();
            settings["security"] = json!({"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}});
            site.put("~/.gemini/settings.json", settings.to_string());
            words("-m gemini-2.5-pro -p go")
        },
    );
    assert_contains!(offered, "mcp_toolgate_read_file");
    ["\"run_shell_command\"", "\"read_file\"", "\"web_fetch\""]
        .iter()
        .for_each(|own| assert_lacks!(offered, own));
}

#[test]
#[ignore = "needs opencode, and root"]
fn opencode_works_over_mcp() {
    if !has_own_network() {
        return;
    }
    let offered = works_over_mcp(
        "opencode",
        "opencode",
        |input| call("toolgate_exec_shell_command", input),
        |site, _, entry| {
            site.put("~/elsewhere/opencode/opencode.json", entry);
            words("run go")
        },
    );
    ["bash", "read", "webfetch"]
        .iter()
        .for_each(|own| assert_lacks!(offered, format!("\"name\":\"{own}\"")));
}
