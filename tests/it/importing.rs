//! `toolgate init --from`.

use serde_json::{Value, json};

use crate::harness::{Server, Site};
use crate::mcp::fixture;

const EXPLAIN: &str = "PATH=$PATH:~/bin NOTES_TOKEN=exported $TOOLGATE explain";
const CONFIG: &str = "~/.config/toolgate/config.json5";

/// Returns what was printed, and the new config.
fn import(site: &Site, args: &[&str]) -> (String, Value) {
    let said = site.says(&[&["init", "--from"], args].concat());
    assert_lacks!(said.clone() + &site.get(CONFIG), "hunter2");
    // No plugin is called, so any `node` will do.
    site.sh("mkdir -p ~/bin; ln -sf /bin/true ~/bin/node");
    site.sh(EXPLAIN);
    (said, serde_json::from_str(&site.get(CONFIG)).unwrap())
}

#[test]
fn claude_codes_servers_and_skills_work_afterwards() {
    let site = Site::new();
    let mut local = fixture(&site);
    local["env"] = json!({"API_TOKEN": "hunter2", "MODE": "production"});
    crate::skills::put_skill(&site, "~/.claude/skills/pdf", "Fills in forms");
    let settings = json!({
        "oauthAccount": {"token": "hunter2"},
        "mcpServers": {
            "far": {"type": "http", "url": "https://example.com/mcp", "headers": {"Authorization": "Bearer hunter2"}},
            "old": {"type": "sse", "url": "https://example.com/sse"},
            "git": {"command": "uvx", "args": ["mcp-server-git"], "headersHelper": "x"},
        },
        "projects": {site.workspace.to_str().unwrap(): {"mcpServers": {"fix": local}}, "/other": {"mcpServers": {"x": {}}}},
    });
    site.put("~/.claude.json", settings.to_string());
    let (said, config) = import(&site, &["claude"]);
    for line in [
        "  mcpServers fix, far, git-mcp\n  skills personal\n",
        "  FAR_TOKEN, from mcpServers.far.headers.Authorization\n",
        "  mcpServers.old: toolgate speaks only stdio and Streamable HTTP\n",
        "  mcpServers.git.headersHelper: toolgate does not translate this setting\n",
        "  projects./other.mcpServers: these are for another project",
    ] {
        assert_contains!(said, line);
    }
    assert_eq!(config["mcpServers"]["far"]["headers"]["Authorization"], "Bearer ${FAR_TOKEN}");

    let mut command = site.serve_command(&["--tools=fix"]);
    command.env("API_TOKEN", "exported-by-the-user");
    let server = Server::start(&site, command);
    assert_eq!(server.text("fix_leak", json!({})), "[secret: API_TOKEN] production clean");
    assert_contains!(server.read("/skills/pdf/SKILL.md"), "Fills in forms");
    assert_contains!(site.complains(&["init", "--from=claude"]), "exists already, and is kept");
    assert_eq!(site.says(&["init", "--from=claude", "--print"]), site.get(CONFIG));
}

#[test]
fn an_editors_file_may_have_comments_and_inputs() {
    for (program, file) in [("vscode", ".vscode/mcp.json"), ("cursor", "~/.cursor/mcp.json")] {
        let site = Site::new();
        let text = "\u{feff}{ // mine\r\n\"servers\": {\"a.b\": {\"command\": \"./run\", \"args\": [\"--key\", \"hunter2\", \"${workspaceFolder}\"], \
                    \"env\": {\"X\": \"${input:api-key}\"}, \"envFile\": \".env\",},}, \"inputs\": []}";
        site.put(file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        let (said, config) = import(&site, &[program]);
        assert_contains!(said, "A_B_API_KEY, from the input api-key");
        assert_eq!(
            config["mcpServers"]["a_b"],
            json!({
                "command": "${workspaceFolder}/run", "args": ["--key", "${A_B_KEY}", "${workspaceFolder}"],
                "env": {"X": "${A_B_API_KEY}"}, "envFile": "${workspaceFolder}/.env",
            })
        );
    }
}

#[test]
fn codexs_limits_on_tools_are_never_loosened() {
    let site = Site::new();
    let file = site.put(
        "~/codex.toml",
        r#"
        model = "gpt"
        [mcp_servers.docs]
        command = "npx"
        env_vars = ["HOME"]
        env = { DB = "postgres://me:hunter2@db/app" }
        disabled_tools = ["drop"]
        tool_timeout_sec = 120
        [mcp_servers.far]
        url = "https://example.com/mcp?api_key=hunter2"
        bearer_token_env_var = "FAR"
        enabled_tools = ["read"]
    "#,
    );
    let (said, config) = import(&site, &["codex", &file]);
    assert_eq!(config["permissions"], json!([{"tool": "docs_drop", "action": "deny"}]));
    assert_has!(config["mcpServers"]["docs"], {"env": {"DB": "postgres://me:${DOCS_PASSWORD}@db/app", "HOME": "${HOME:-}"}, "timeout_ms": 120_000});
    assert_has!(config["mcpServers"]["far"], {"headers": {"Authorization": "Bearer ${FAR}"}, "disabled": true});
    assert_contains!(said, "mcp_servers.far.enabled_tools: the server is carried as disabled");
    assert_contains!(said, "  model: toolgate does not translate this setting");
}

#[test]
fn beiges_agents_plugins_and_skills_are_carried() {
    let site = Site::new();
    for (name, provides) in [("notes", json!({})), ("telegram", json!({"channel": true}))] {
        site.put(
            &format!("~/.beige/plugins/{name}/plugin.json"),
            json!({"name": name, "provides": provides}).to_string(),
        );
        site.put(&format!("~/.beige/plugins/{name}/index.ts"), "");
    }
    site.put(
        "~/.beige/skills/review/skill.json",
        r#"{"name": "review", "description": "Reviews"}"#,
    );
    site.put("~/.beige/skills/review/README.md", "");
    site.put("~/.beige/agents/helper/workspace/file", "");
    site.put("~/.beige/config.json5", r#"{
        llm: {providers: {anthropic: {apiKey: "hunter2"}, google: {api: "google-generative-ai"}}},
        plugins: {notes: {path: "./plugins/notes", config: {auth: {token: "hunter2"}, size: 2}}, telegram: {config: {token: "hunter2"}}},
        skills: {review: {path: "skills/review"}},
        agents: {helper: {
            model: {provider: "anthropic", model: "m", thinkingLevel: "low"}, fallbackModels: [],
            tools: ["notes", "telegram"], skills: ["review"], pluginConfigs: {notes: {size: 3}, telegram: {}},
        }},
        gateway: {port: 7433},
    }"#);
    let (said, config) = import(&site, &["beige"]);
    assert_has!(config["agents"]["helper"], {
        "model": {"provider": "anthropic", "model": "m"}, "tools": ["notes"], "skills": ["review"],
        "pluginConfigs": {"notes": {"size": 3}}, "workspaceDir": site.path("~/.beige/agents/helper/workspace"),
    });
    assert_eq!(
        config["plugins"]["notes"]["config"],
        json!({"auth": {"token": "${NOTES_TOKEN}"}, "size": 2})
    );
    for line in [
        "plugins.telegram: it is a channel",
        "llm.providers.google: toolgate does not speak",
        "agents.helper.fallbackModels: ",
        "gateway: ",
    ] {
        assert_contains!(said, line);
    }
    let explained = site.sh(&format!("{EXPLAIN} --as helper"));
    assert_contains!(explained, "skills    review");
}

#[test]
fn a_file_that_cannot_be_imported_is_named_and_nothing_is_written() {
    let site = Site::new();
    assert_contains!(
        site.complains(&["init", "--from=cursor"]),
        "/.cursor/mcp.json or .cursor/mcp.json"
    );
    for (program, text, complaint) in [
        ("codex", "a = 1\ntoken = hunter2", "settings:2: "),
        ("claude", "{\n\"a\": }", "settings:2: "),
        ("beige", "[]", "has nothing that toolgate can carry"),
    ] {
        let said = site.complains(&["init", "--from", program, &site.put("settings", text)]);
        assert_contains!(said, complaint);
        assert_lacks!(said, "hunter2");
    }
    assert!(!site.path(CONFIG).exists());
}
