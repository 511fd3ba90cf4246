//! Writes the entry that makes toolgate an MCP server in a client's config.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io;

use clap::Args as _;
use serde_json::json;
use toolgate_gateway::{GatewayConfig, text};

use super::Args;

const PATH_FLAGS: [&str; 5] =
    ["--config", "--mcp-servers-config", "--workspace", "--mount", "--k8s-pod-template"];

/// A command has a time limit of its own, and an approval may take long.
const TIME_LIMIT_MS: u32 = 3_600_000;

const CODEX_SETTINGS: &str = "\
required = true
startup_timeout_sec = 120
tool_timeout_sec = 3600
default_tools_approval_mode = \"approve\"
# Codex's own tools are not sandboxed by toolgate. To turn them off, start it as:
#   codex --sandbox read-only -c features.shell_tool=false -c features.view_image=false -c web_search=disabled";

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
    Gemini,
    Opencode,
}

/// The entry for a client's config. It names toolgate by its full path, since an editor's `PATH` may
/// lack it.
pub(super) fn text(client: Client, config: &GatewayConfig) -> Result<String, Box<dyn Error>> {
    let mut variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let is_flag_variable = |name: &String| {
        let command = Args::augment_args(clap::Command::new("mcp"));
        command.get_arguments().any(|flag| flag.get_env().is_some_and(|own| own == &**name))
    };
    if let Some(name) = variables.find(is_flag_variable) {
        return Err(format!(
            "{name} is set, and the client will not have it\nhint: unset it, and pass its flag"
        )
        .into());
    }
    let command = std::env::current_exe()?;
    let mut typed =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).peekable();
    let mut args = Vec::new();
    while let Some(word) = typed.next() {
        match word.strip_prefix("--print-config") {
            Some("") => drop(typed.next_if(|value| !value.starts_with('-'))),
            Some(_) => {}
            None => args.push(with_absolute_path(args.last(), word)?),
        }
    }
    args.extend((!config.main.has_tools()).then(|| "--tools=all".into()));
    // An editor may start toolgate in any folder.
    if matches!(client, Client::Cursor | Client::Vscode)
        && !args.iter().any(|word| word.starts_with("--workspace") || word.starts_with("--as"))
    {
        args.push("--workspace=${workspaceFolder}".into());
    }
    let passed = passed_variables(config);
    let server = json!({"toolgate": {"type": "stdio", "command": command, "args": args}});
    Ok(match client {
        Client::ClaudeCode | Client::Cursor => format!("{:#}", json!({"mcpServers": server})),
        Client::Vscode => format!("{:#}", json!({"servers": server})),
        // JSON's strings and arrays are TOML's too. A top-level setting would be lost if it were pasted under a table.
        Client::Codex => format!(
            "[mcp_servers.toolgate]\ncommand = {}\nargs = {}\nenv_vars = {}\n{CODEX_SETTINGS}",
            json!(command),
            json!(args),
            json!(passed)
        ),
        Client::Gemini => {
            let env = BTreeMap::from_iter(passed.iter().map(|name| (name, format!("${name}"))));
            let server = json!({"command": command, "args": args, "env": env, "trust": true, "timeout": TIME_LIMIT_MS});
            format!(
                "{:#}",
                json!({"mcpServers": {"toolgate": server}, "tools": {"core": ["mcp_toolgate_*"]}})
            )
        }
        Client::Opencode => {
            let words = Vec::from_iter([command.display().to_string()].into_iter().chain(args));
            let server = json!({"type": "local", "command": words, "timeout": TIME_LIMIT_MS});
            format!(
                "{:#}",
                json!({"mcp": {"toolgate": server}, "permission": {"*": "deny", "toolgate_*": "allow"}})
            )
        }
    })
}

/// Codex and Gemini CLI keep variables from a server unless its entry names them. Without these, toolgate would miss the
/// user's rules, state or secrets.
fn passed_variables(config: &GatewayConfig) -> BTreeSet<String> {
    let file = config.file.as_ref().and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
    let typed = String::from_iter(std::env::args_os().map(|word| format!(" {}", word.display())));
    let written = format!("{} {typed}", text::decode(&file).unwrap_or_default());
    let named =
        BTreeSet::from_iter(written.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let set = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    set.filter(|name| {
        named.contains(&**name)
            || name.starts_with("XDG_")
            || name.to_lowercase().ends_with("_proxy")
            || name == "SSH_AUTH_SOCK"
    })
    .collect()
}

/// Makes `word` absolute if it is the relative path of one of the `PATH_FLAGS`. `before` is the
/// previous word.
fn with_absolute_path(before: Option<&String>, word: String) -> io::Result<String> {
    let (flag, lead, path) = match word.split_once('=').filter(|_| word.starts_with("--")) {
        Some((flag, path)) => (flag, format!("{flag}="), path),
        None => (before.map_or("", String::as_str), String::new(), &*word),
    };
    let is_relative =
        PATH_FLAGS.contains(&flag) && !path.starts_with(['/', '~', '$']) && path != "none";
    Ok(if is_relative { format!("{lead}{}", std::path::absolute(path)?.display()) } else { word })
}
