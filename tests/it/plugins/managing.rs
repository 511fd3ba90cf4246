use crate::harness::{Site, source_root};

#[test]
fn the_example_is_installed_used_and_removed() {
    let (site, example) = (Site::new(), source_root().join("examples/notes"));
    site.sh(&format!(
        "cp -r {} ~/notes; cd ~/notes; git init -q; git add .; git commit -qm all",
        example.display()
    ));
    site.put("found.txt", "second\n");
    for from in [
        site.path("~/notes").display().to_string(),
        format!("file://{}", site.path("~/notes").display()),
    ] {
        assert_contains!(site.says(&["plugins", "install", &from]), "installed notes");
        assert_contains!(site.complains(&["plugins", "install", &from]), "already");
        assert_contains!(site.says(&["plugins", "list"]), "Notes that outlast the sandbox");
        let server = site.serve(&["--tools=notes"]);
        assert_contains!(
            server.sh("notes add first; notes import found.txt; notes list"),
            "# Notes\nfirst\nsecond\n"
        );
        assert_contains!(
            server.sh_fails(&format!("notes import {}", site.path("~/.gitconfig").display())),
            "No such file"
        );
        site.says(&["plugins", "remove", "notes"]);
        assert_contains!(site.refusal(&["--tools=notes"]), "unknown tool \"notes\"");
    }
    assert_contains!(site.complains(&["plugins", "remove", "../toolgate"]), "is installed");
}

#[test]
fn a_broken_manifest_names_its_file_and_field() {
    let site = Site::new();
    site.configure("{plugins: {p: {path: '~/p'}}}");
    for (rest, expected) in [
        ("tools: {p: {runn: ['true']}}", "tools.p.runn: unknown key\nhint: did you mean \"run\"?"),
        ("tools: {p: {run: 'true'}}", "tools.p.run: expected a list"),
        ("tools: {p: {}}", "tools.p: run is missing"),
        ("tools: {exec: {run: ['true']}}", "tools.exec: toolgate uses this name"),
        ("tools: {'../x': {run: ['true']}}", "tools.../x: invalid name"),
        ("tools: {p: {run: ['${config.x}']}}", "tools.p.run[0]: the variable config.x is not set"),
        ("tools: {p: {run: ['true']}}, configSchema: {type: 5}", "configSchema: "),
    ] {
        let file = site.put("~/p/plugin.json", format!("\u{feff}{{name: 'p',\r\n{rest}}}"));
        assert_contains!(site.refusal(&["--tools=p"]), format!("{file}:2: {expected}"));
    }
    site.put("~/p/plugin.json", "{name: 'p', tools: {p: {run: ['./gone']}}}");
    assert_contains!(
        site.refusal(&["--tools=p"]),
        "plugin.json: tools.p.run: ./gone is not installed"
    );
}

#[test]
fn a_plugins_config_is_checked_against_its_schema() {
    let site = Site::new();
    for (second_line, expected) in [
        (
            "plugins: {git: {config: {allowForcePush: 'yes'}}}",
            "plugins.git.config.allowForcePush: want boolean",
        ),
        (
            "agents: {a: {tools: ['git'], pluginConfigs: {git: {auth: {tokn: 'x'}}}}}",
            "agents.a.pluginConfigs.git.auth.tokn: ",
        ),
        (
            "plugins: {git: {config: {deniedCommands: 'push'}}}",
            "plugins.git.config.deniedCommands: expected a list",
        ),
        (
            "agents: {a: {pluginConfigs: {gitt: {}}}}",
            "agents.a.pluginConfigs.gitt: unknown plugin\nhint: did you mean \"git\"?",
        ),
        (
            "permissions: [{tool: 'exec', args: ['rm'], action: 'deny'}]",
            "permissions[0].args: only a plugin's",
        ),
    ] {
        let file = site.configure(format!("{{\n{second_line}}}"));
        assert_contains!(site.refusal(&["--tools=git"]), format!("{file}:2: {expected}"));
    }
}

#[test]
fn a_plugin_that_the_agent_could_change_stops_start_up() {
    let site = Site::new();
    let script = site.put("script", "");
    for (folder, program, expected) in [
        ("~/out", "true", ""),
        ("~/project/in", "true", "which the agent can write"),
        ("~/out", &*script, "only where the agent can write"),
    ] {
        site.put(
            &format!("{folder}/plugin.json"),
            format!("{{name: 'p', tools: {{p: {{run: ['{program}']}}}}}}"),
        );
        site.configure(format!("{{plugins: {{p: {{path: '{folder}'}}}}}}"));
        match expected {
            "" => drop(site.says(&["run", "--tools=p", "p"])),
            _ => assert_contains!(site.refusal(&["--tools=p"]), expected),
        }
    }
    site.put("~/out/plugin.json", "{name: 'p', tools: {p: {run: ['sh', 'handler']}}}");
    site.sh("ln -s $PWD/script ~/out/handler");
    assert_contains!(site.refusal(&["--tools=p"]), "project/script, which the agent can write");
    site.configure("{plugins: {p: {path: '~/project/in'}}}");
    assert_contains!(site.refusal(&["--tools=git"]), "which the agent can write");
}
