//! Plugins that are written for Beige.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, Site, Website, eventually};

/// Its tool evaluates its first argument. It uses TypeScript that needs more than stripping, and shared code.
const PROBE: &str = r#"
import type { PluginContext } from "@matthias-hausberger/beige";
import * as fs from "node:fs";
import { execSync } from "node:child_process";
import { Code } from "../_shared/codes.js";

export function createPlugin(loaded: object, context: PluginContext) {
  let calls: number = 0, started = false;
  const sh = (script: string) => execSync(`(${script}) 2>&1 || true`).toString();
  return {
    register(registrar) {
      console.log("noise on stdout");
      registrar.tool({ name: "probe", async handler(args, config, session) {
        calls += 1;
        const value = await eval(args[0]);
        return value?.exitCode ? value : { output: typeof value === "string" ? value : JSON.stringify(value), exitCode: Code.Fine };
      } });
      registrar.tool({ name: "probe.count", handler: async () => ({ output: `${calls}`, exitCode: 0 }) });
    },
    async start() { started = true; },
    async stop() { fs.writeFileSync(`${context.dataDir}/stopped`, ""); },
  };
}
"#;

/// Puts the plugin `probe` in the config, with this entry. `more` is added to the config's top level.
pub(crate) fn with_probe(site: &Site, mut entry: Value, mut more: Value) {
    let manifest = json!({
        "name": "probe", "description": "Probes", "commands": ["CODE — evaluates it"], "provides": {"tools": ["probe", "probe.count"]},
        "defaultConfig": {"token": "<YOUR_TOKEN>"}, "configSchema": {"type": "string | string[]"},
    });
    site.put("~/kit/probe/plugin.json", manifest.to_string());
    site.put("~/kit/probe/index.ts", PROBE);
    site.put("~/kit/_shared/codes.ts", "export enum Code { Fine }");
    entry["path"] = "~/kit/probe".into();
    more["plugins"] = json!({"probe": entry});
    site.configure(more.to_string());
}

pub(crate) fn with_new_node(mut command: Command) -> Command {
    let (tools, path) =
        (std::env::var("CI_TOOLS").expect("see .ci/run"), std::env::var("PATH").unwrap());
    let own =
        command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, path)| path?.to_str());
    let path = format!("{tools}/node22/bin:{}", own.unwrap_or(&path));
    command.env("PATH", path);
    command
}

fn serve(site: &Site, flags: &[&str]) -> Server {
    Server::start(site, with_new_node(site.serve_command(flags)))
}

#[test]
#[ignore = "needs Node 22"]
fn it_lasts_between_calls_and_gets_its_merged_config_and_a_session() {
    let site = Site::new();
    let agents = json!({"agents": {"own": {"tools": ["probe"], "pluginConfigs": {"probe": {"deep": {"b": 2}}}}}});
    with_probe(
        &site,
        json!({"config": {"deep": {"a": 1}}, "sandbox": {"workspace": "read"}}),
        agents,
    );
    site.put("src/file", "");
    site.put("~/kit/probe/skills/probing/SKILL.md", "---\ndescription: How to probe\n---\n");
    let server = serve(&site, &["--as=own", "--tools=probe"]);
    assert_eq!(
        server.sh("probe '[loaded, config, started]'"),
        "[{\"deep\":{\"a\":1,\"b\":2}},{\"deep\":{\"a\":1,\"b\":2}},true]\n"
    );
    let session: Value = serde_json::from_str(&server.sh("cd src; probe session")).unwrap();
    assert_has!(session, {"agentName": "own", "workspaceDir": site.workspace, "cwd": "src"});
    assert_eq!(server.sh("probe 'args[1]' 'é \"x\"'; probe.count"), "é \"x\"\n3\n");
    assert_has!(site.log(&["--tool=probe.count"])[0], {"exit_code": 0, "agent": "own"});
    assert_eq!(
        server.exec("probe '({output: \"no\", exitCode: 3})' >/dev/null"),
        "no\n\n[exit code: 3]"
    );
    assert_eq!(server.exec("probe 'throw new Error(\"oops\")'"), "oops\n\n[exit code: 1]");
    assert_contains!(
        server.sh_fails("probe 'context.listSessions()'"),
        "it needs Beige's session API (ctx.listSessions)"
    );
    assert_contains!(
        server.sh("cat /tools/packages/probe/SKILL.md /skills/probing/*"),
        "probe CODE — evaluates it\n---"
    );

    server.stop(Signal::TERM);
    let again = serve(&site, &["--as=own", "--tools=probe"]);
    assert_eq!(again.sh("probe 'fs.readdirSync(context.dataDir)'"), "[\"stopped\"]\n");
}

#[test]
#[ignore = "needs Node 22"]
fn by_default_it_has_none_of_the_users_files_or_hosts() {
    let (site, website) = (Site::new(), Website::plain());
    let (key, note) = (site.put("~/.ssh/key", "private"), site.put("note", "of the project"));
    let script =
        format!("probe 'sh(\"cat {key} {note}; curl -sS http://localhost:{}/\")'", website.port);
    let sees = |sandbox: Value| {
        with_probe(
            &site,
            if sandbox.is_null() { json!({}) } else { json!({"sandbox": sandbox}) },
            json!({}),
        );
        let said = serve(&site, &["--tools=probe"]).sh(&script);
        assert_eq!(said.contains("No such file"), sandbox != false, "{said}");
        ["private", "of the project", "hello"].map(|text| said.contains(text))
    };
    assert_eq!(sees(false.into()), [true, true, true]);
    assert_contains!(
        site.says(&["explain", "--tools=all,probe"]),
        "it runs on this machine, with all your rights"
    );
    assert_eq!(
        sees(json!({"workspace": "read", "hostPorts": [website.port]})),
        [false, true, true]
    );
    assert_eq!(sees(Value::Null), [false, false, false]);
    assert_contains!(
        site.says(&["explain", "--tools=all,probe"]),
        "a sandbox of its own (files: none of yours; hosts: none)"
    );
}

#[test]
#[ignore = "needs Node 22"]
fn its_secrets_are_taken_out_or_are_only_placeholders() {
    let (site, api) = (Site::new(), Website::plain());
    let secrets = json!({"KEY": {"value": "held-by-the-proxy", "hosts": [format!("localhost:{}", api.port)]}});
    let config = json!({"apiKey": "in-the-config", "header": "Bearer held-by-the-proxy"});
    with_probe(
        &site,
        json!({"config": config, "env": {"A_TOKEN": "in-a-variable"}, "sandbox": {"secrets": secrets}}),
        json!({}),
    );
    let server = serve(&site, &["--tools=probe"]);
    assert_eq!(
        server.sh("probe 'config.apiKey + process.env.A_TOKEN'"),
        "[secret: apiKey][secret: A_TOKEN]\n"
    );
    assert_eq!(
        server.sh(
            "probe '[config.header.includes(\"held\"), config.header.endsWith(process.env.KEY)]'"
        ),
        "[false,true]\n"
    );
    let fetch = format!(
        "fetch(\"http://localhost:{}/\", {{headers: {{authorization: config.header}}}}).then(it => it.text())",
        api.port
    );
    assert_eq!(server.sh(&format!("probe '{fetch}'")), "hello\n");
    assert_contains!(api.requests(), "Bearer held-by-the-proxy");
}

#[test]
#[ignore = "needs Node 22"]
fn a_crashed_hung_or_abandoned_one_fails_that_call_and_starts_again() {
    let site = Site::new();
    with_probe(&site, json!({"timeoutSeconds": 10}), json!({}));
    let server = serve(&site, &["--tools=probe"]);
    for (script, cause) in [
        (
            "probe 'process.exit(7)'",
            "the plugin probe was lost during this call, which may have taken effect (it exited with code 7)",
        ),
        ("probe 'for (;;);'", "the plugin probe gave no answer in 10s (timeoutSeconds)"),
        ("timeout 1 probe 'for (;;);'", "exit code: 124"),
    ] {
        assert_eq!(server.sh("probe calls; probe calls"), "1\n2\n");
        assert_contains!(server.sh_fails(script), cause);
    }
    site.put("~/kit/probe/index.ts", "export const other = 1;");
    assert_contains!(
        server.sh_fails("probe 1"),
        "the plugin probe did not load: its index.ts exports no createPlugin"
    );
    site.put("~/kit/probe/index.ts", PROBE);
    assert_eq!(server.sh("probe calls"), "1\n");
    eventually("only one is left", || {
        let command_line =
            |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        crate::harness::descendants(server.pid())
            .into_iter()
            .filter(|pid| command_line(*pid).contains("kit/probe"))
            .count()
            == 1
    });
}

#[test]
#[ignore = "needs Node 22"]
fn the_rules_and_its_own_lists_hold() {
    let site = Site::new();
    let rules = json!({"permissions": [{"tool": "probe", "args": ["2"], "action": "deny"}]});
    with_probe(&site, json!({"config": {"denyCommands": "3"}}), rules);
    let server = serve(&site, &["--tools=probe"]);
    assert_eq!(server.sh("probe 1"), "1\n");
    assert_contains!(server.sh_fails("probe 2"), "says deny");
    assert_contains!(server.sh_fails("probe 3"), "`3` is in its deniedCommands");
    assert_eq!(server.sh("probe.count"), "1\n");
}

#[test]
fn one_that_needs_beiges_gateway_is_refused_by_name() {
    let site = Site::new();
    for (provides, code, reason) in [
        (json!({"channel": true}), "", "it is a channel"),
        (json!({"hooks": ["preToolExec"]}), "", "it needs Beige's hooks (preToolExec)"),
        (
            json!({}),
            "await ctx.prompt(key, agent, text);",
            "it needs Beige's session API (ctx.prompt)",
        ),
    ] {
        site.put("~/bot/plugin.json", json!({"name": "bot", "provides": provides}).to_string());
        site.put("~/bot/index.ts", code);
        site.configure("{plugins: {bot: {path: '~/bot'}}}");
        site.serve(&[]);
        let refusal = format!("the plugin bot cannot run in toolgate: {reason}");
        assert_contains!(site.refusal(&["--tools=bot"]), refusal);
        assert_contains!(site.complains(&["plugins", "install", "~/bot"]), refusal);
        assert_contains!(site.says(&["plugins", "list"]), format!("cannot run: {reason}"));
    }
    site.configure("{plugins: {gh: {sandbox: false}}}");
    assert_contains!(site.refusal(&[]), "plugins.gh: only a Beige plugin takes sandbox");
}

#[test]
fn an_installed_one_brings_its_shared_code_and_takes_it_away_again() {
    let site = Site::new();
    with_probe(&site, json!({}), json!({}));
    site.configure("{}");
    assert_contains!(
        site.says(&["plugins", "install", "~/kit/probe"]),
        "installed probe. It will run in a sandbox of its own"
    );
    site.sh("rm -r ~/kit; cat ~/.config/toolgate/plugins/probe/../_shared/codes.ts");
    assert_contains!(site.says(&["plugins", "list"]), "tools: probe, probe.count");
    site.says(&["plugins", "remove", "probe"]);
    assert_eq!(site.sh("cd ~/.config/toolgate/plugins; find . -mindepth 1"), "./.packages\n");
    for name in ["npm:", "npm:--help", "npm:../x", "npm:a/b", "npm:git+ssh://x"] {
        assert_contains!(site.complains(&["plugins", "install", name]), "is no package's name");
    }
}

#[test]
#[ignore = "needs Node 22 and npm"]
fn installing_runs_no_script_and_follows_no_link() {
    let site = Site::new();
    site.put(
        "~/kit/p/plugin.json",
        r#"{"name": "p", "description": "P", "provides": {"tools": ["p"]}}"#,
    );
    site.put("~/kit/p/index.ts", "");
    site.put("~/kit/p/package.json", r#"{"dependencies": {"own": "file:./own"}}"#);
    site.put(
        "~/kit/p/own/package.json",
        r#"{"name": "own", "version": "1.0.0", "scripts": {"prepare": "touch ~/ran"}}"#,
    );
    site.put("~/private/key", "");
    site.sh("ln -s ../private ~/kit/_shared; cp -r ~/kit/p ~/plain");
    let run = |script: &str| {
        let path = format!("{}/node22/bin:$PATH", std::env::var("CI_TOOLS").unwrap());
        site.sh(&format!("export PATH={path}; {script}"))
    };
    run("cd ~/plain; npm install --offline --silent; rm ~/ran");
    assert_contains!(run("$TOOLGATE plugins install ~/kit/p"), "installed p");
    assert!(!site.path("~/ran").exists());
    assert_eq!(site.sh("find ~ -name key -not -path '*/private/*'"), "");
}
