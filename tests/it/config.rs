//! The config file: how it is read, and what its errors say.

use serde_json::{Value, json};

use crate::harness::{Site, stderr};

const CONFIG: &str =
    "// Größe\n{\n  sandbox: { extraEnv: { WORD: 'größe' } },\n  agents: { a: {} },\n}\n";

fn explain(site: &Site, args: &[&str]) -> Value {
    serde_json::from_str(&site.says(&[&["explain", "--json"], args].concat())).unwrap()
}

#[test]
fn a_config_loads_the_same_however_it_was_saved() {
    let site = Site::new();
    let crlf = CONFIG.replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let bom = format!("\u{feff}{CONFIG}").into();
    for saved in
        [CONFIG.into(), bom, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), crlf.clone().into()]
    {
        site.configure(saved);
        assert_eq!(site.says(&["run", "--as=a", "printenv", "WORD"]), "größe\n");
    }
}

#[test]
fn an_error_names_the_file_the_line_the_key_and_the_fix() {
    let site = Site::new();
    for (second_line, expected) in [
        ("agnets: {}", "agnets: unknown key\nhint: did you mean \"agents\"?"),
        (
            "agents: {a: {sandbox: {memory: 1}}}",
            "agents.a.sandbox.memory: unknown key\nhint: did you mean \"memoryLimit\"?",
        ),
        (
            "agents: {a: {tools: ['all', 'grep_serch']}}",
            "agents.a.tools[1]: unknown tool \"grep_serch\"\nhint: did you mean \"grep_search\"?",
        ),
        (
            "agents: {a: {apiKeys: ['${NOT_SET}']}}",
            "agents.a.apiKeys[0]: the variable NOT_SET is not set\nhint: export it",
        ),
        ("agents: {a: {apiKeys: ['${NOT_SET:-}']}}", "agents.a.apiKeys[0]: a key is empty"),
        ("agents: {a: {apiKeys: 'hunter2'}}", "agents.a.apiKeys: expected a list"),
        (
            "agents: {a: {apiKeys: ['hunter2']}, b: {apiKeys: ['hunter2']}}",
            "agents.b.apiKeys[0]: this key is in use already",
        ),
        ("agents: {'a b': {}}", "agents.a b: invalid name"),
        (
            "permissions: [{tool: 'exec', action: 'denny'}]",
            "permissions[0].action: unknown value \"denny\"\nhint: did you mean \"deny\"?",
        ),
        ("permissions: [{tool: 'exec'}]", "permissions[0]: action is missing"),
        (
            "permissions: [{action: 'deny'}]",
            "permissions[0]: a rule names either a tool or an access",
        ),
        ("permissions: [], permissions: []", "permissions is given twice"),
        (
            "sandbox: {runtime: 'sandbx'}",
            "sandbox.runtime: unknown tool runtime: sandbx\nhint: did you mean \"sandbox\"?",
        ),
        ("sandbox: {runtime: 'host', image: 'x'}", "sandbox.image: runtime is given too"),
        ("sandbox: {memoryLimit: 'lots'}", "sandbox.memoryLimit: expected a size"),
        ("sandbox: {extraMounts: {'/data': 'rw'}}", "sandbox.extraMounts./data: invalid mount"),
        ("sandbox: {readOnly: 'yes'}", "sandbox.readOnly: expected true or false"),
        ("journal: {retentionDays: -1}", "journal.retentionDays: expected a number from 0"),
        ("agents: {} sandbox: {}", "expected comma"),
        ("} junk", "trailing characters"),
        (&format!("a: {}", "[".repeat(100_000)), "nested deeper than 32 levels"),
    ] {
        let path = site.configure(format!("{{ // first\r\n{second_line}\r\n}}"));
        let error = site.refusal(&[]);
        assert_contains!(error, format!("{path}:2: {expected}"));
        assert_lacks!(error, "hunter2");
    }
}

#[test]
fn a_file_that_is_no_config_stops_start_up() {
    let site = Site::new();
    assert_contains!(site.refusal(&["--config=nowhere"]), "cannot read the config nowhere");
    assert_contains!(site.refusal(&["--config=/dev/zero"]), "larger than 1 MiB");
    site.configure(b"{\xff}");
    assert_contains!(site.refusal(&[]), "neither UTF-8 nor UTF-16");
    site.configure("[]");
    assert_contains!(site.refusal(&[]), "expected an object");
    site.sh("ln -sf gone ~/.config/toolgate/config.json5");
    assert_contains!(site.refusal(&[]), "cannot read the config");
}

#[test]
fn variables_expand_and_paths_start_at_the_file() {
    let site = Site::new();
    site.put("~/settings/data/note", "from the mount");
    site.put("~/settings/work/here", "");
    let config = site.put(
        "~/settings/config.json5",
        "{agents: {a: {workspaceDir: 'work', sandbox: {
            extraMounts: {data: '/data'}, extraEnv: {A: '${LANG}/${NOT_SET:-default}/$${LANG}'},
        }}}}",
    );
    let script = "ls; echo $A; cat /data/note";
    let output = site.says(&["run", "--config", &config, "--as=a", "sh", "-c", script]);
    assert_eq!(output, "here\nC.UTF-8/default/${LANG}\nfrom the mount");
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_config() {
    let site = Site::new();
    site.configure(
        "{sandbox: {runtime: 'ssh:top'}, agents: {a: {sandbox: {runtime: 'landlock'}}}}",
    );
    site.put("~/bin/ssh", "");
    let runtime = |script: &str| {
        let output = site.sh(&format!("PATH=~/bin:$PATH {script} --json"));
        serde_json::from_str::<Value>(&output).unwrap()["runtime"].clone()
    };
    assert_eq!(runtime("$TOOLGATE explain"), "ssh:top");
    assert_eq!(runtime("$TOOLGATE explain --as a"), "landlock");
    let with_variable = "TOOLGATE_AS=a TOOLGATE_TOOLS_RUNTIME=host $TOOLGATE explain";
    assert_eq!(runtime(with_variable), "host");
    assert_eq!(runtime(&format!("{with_variable} --tools-runtime sandbox")), "sandbox");
}

#[test]
fn a_config_in_the_workspace_is_not_picked_up_and_is_hidden_if_named() {
    let site = Site::new();
    site.put("config.json5", "{sandbox: {extraEnv: {FROM: 'config'}}}");
    assert_contains!(site.serve(&[]).sh("cat config.json5; echo [$FROM]"), "'config'}}}[]");
    let server = site.serve(&["--config=config.json5"]);
    assert_eq!(server.sh("echo $FROM"), "config\n");
    assert_contains!(server.cannot_read("config.json5"), "hidden");
}

#[test]
fn a_link_to_the_config_that_the_agent_could_replace_is_refused() {
    let site = Site::new();
    let config = site.put("~/real.json5", "{}");
    site.sh("ln -s ~/real.json5 ~/outside.json5; ln -s ~/real.json5 inside.json5");
    site.says(&["run", "--config=../outside.json5", "true"]);
    assert_contains!(
        site.refusal(&["--config=inside.json5"]),
        format!("can change\nhint: name {config}")
    );
}

#[test]
fn init_writes_a_config_whose_examples_all_load() {
    let site = Site::new();
    assert_contains!(site.says(&["init"]), "config.json5");
    assert_eq!(explain(&site, &[])["tools"], json!([]));
    assert_eq!(
        site.get("~/.config/toolgate/toolgate.schema.json"),
        site.says(&["init", "--schema"])
    );

    let written = site.get("~/.config/toolgate/config.json5");
    let is_example = |line: &str| line.ends_with([',', '{']) && !line.contains("every agent");
    let lines =
        written.lines().map(|line| line.replacen("// ", "", is_example(line).into()) + "\n");
    let edited: String = lines.filter(|line| !line.contains("memoryLimit")).collect();
    site.configure(&edited);
    crate::skills::put_skill(&site, "~/.claude/skills/pdf", "Fills in forms");
    let mut command = site.toolgate(&["explain", "--as=reviewer", "write"]);
    let output = command
        .env("BUILDER_KEY", "key")
        .env("API_TOKEN", "token")
        .env("DOCS_TOKEN", "token")
        .output()
        .unwrap();
    assert_contains!(crate::harness::stdout(&output) + &stderr(&output), "decision  deny");

    assert_contains!(site.complains(&["init"]), "exists already");
    assert_eq!(site.get("~/.config/toolgate/config.json5"), edited);
}
