//! Translates the MCP servers of Claude Code, Claude Desktop, Cursor, VS Code and Codex.

use serde_json::{Map, Value, json};

use super::secrets::Place;
use super::{Draft, Origin, fields, strings};
use crate::model::mcp::plain_name;
use crate::model::plugin::is_name;
use crate::model::tools;

/// The keys that [`server`] reads, or that mean nothing to toolgate and loosen nothing.
const KNOWN: [&str; 25] = [
    "type",
    "command",
    "args",
    "env",
    "envFile",
    "env_vars",
    "cwd",
    "url",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "oauth",
    "scopes",
    "timeout",
    "tool_timeout_sec",
    "startup_timeout_sec",
    "disabled",
    "enabled",
    "enabled_tools",
    "disabled_tools",
    "disabledTools",
    "description",
    "gallery",
    "version",
];

pub(super) fn translate(origin: Origin, tree: &Value, draft: &mut Draft) {
    let mut lists = Vec::from_iter(
        ["mcpServers", "servers", "mcp_servers"].map(|key| (key.to_owned(), &tree[key])),
    );
    lists.push(("mcp.servers".into(), &tree["mcp"]["servers"]));
    let here = std::env::current_dir().unwrap_or_default();
    for (folder, project) in fields(&tree["projects"]).filter(|_| origin == Origin::Claude) {
        let (key, servers) = (format!("projects.{folder}.mcpServers"), &project["mcpServers"]);
        if here == *folder {
            lists.insert(0, (key, servers));
        } else if fields(servers).next().is_some() {
            draft.leave_out(
                &key,
                "these are for another project; import from that folder to carry them",
            );
        }
    }
    for (list, servers) in lists {
        for (name, entry) in fields(servers) {
            add(draft, &format!("{list}.{name}"), name, entry);
        }
    }
    if origin == Origin::Codex {
        draft.leave_out_others("", tree, &["mcp_servers"]);
    }
}

fn add(draft: &mut Draft, key: &str, name: &str, entry: &Value) {
    let mut name = plain_name(name);
    if tools::is_reserved(&name) || ["git", "gh", "wrangler"].contains(&&*name) {
        name += "-mcp";
    }
    let command = entry["command"].as_str().unwrap_or_default();
    let obstacle = match entry["type"].as_str() {
        _ if !is_name(&name) => "its name cannot be a command's",
        _ if draft.has("mcpServers", &name) => "another server has its name",
        Some("sse" | "ws") => "toolgate speaks only stdio and Streamable HTTP",
        _ if command.rsplit('/').next() == Some("toolgate") => "it is toolgate itself",
        _ if command.is_empty() == entry["url"].as_str().is_none() => "it needs a command or a url",
        _ => "",
    };
    if !obstacle.is_empty() {
        return draft.leave_out(key, obstacle);
    }
    let mut server = server(draft, Place { owner: &name, key }, entry);
    draft.leave_out_others(key, entry, &KNOWN);
    if entry.get("enabled_tools").is_some() {
        // With no list, every tool would be on.
        server.insert("disabled".into(), true.into());
        let why = format!(
            "the server is carried as disabled; enable it, and name each tool as {name}_TOOL in --tools"
        );
        draft.leave_out(&format!("{key}.enabled_tools"), &why);
    }
    let denied = strings(&entry["disabled_tools"]).chain(strings(&entry["disabledTools"]));
    for tool in denied.filter(|_| !server.contains_key("disabled")) {
        let rule = json!({"tool": plain_name(&format!("{name}_{tool}")), "action": "deny"});
        let rules = draft.config.entry("permissions").or_insert_with(|| json!([]));
        rules.as_array_mut().expect("it is a list").push(rule);
    }
    draft.put("mcpServers", &name, server.into());
}

fn server(draft: &mut Draft, place: Place, entry: &Value) -> Map<String, Value> {
    let mut server = Map::new();
    let mut set = |name: &str, value: Value| {
        let is_empty =
            value.is_null() || value == json!({}) || value == json!([]) || value == false;
        server.extend((!is_empty).then(|| (name.into(), value)));
    };
    let key = |name: &str| format!("{}.{name}", place.key);
    let reference = |variable: &str| format!("${{{variable}}}");
    let mut named = |name: &str| {
        let texts = fields(&entry[name]).map(|(own, value)| {
            (own, value.as_str().map_or_else(|| value.to_string(), Into::into))
        });
        let texts = Map::from_iter(texts.map(|(own, text)| (own.clone(), text.into())));
        match draft.copy(Place { key: &key(name), ..place }, "", &texts.into()) {
            Value::Object(copied) => copied,
            _ => Map::new(),
        }
    };
    let (mut env, mut headers) = (named("env"), named("headers"));
    headers.extend(named("http_headers"));
    env.extend(
        strings(&entry["env_vars"])
            .map(|name| (name.into(), reference(&format!("{name}:-")).into())),
    );
    let from_variables = fields(&entry["env_http_headers"])
        .filter_map(|(name, variable)| Some((name.clone(), reference(variable.as_str()?))));
    let bearer = entry["bearer_token_env_var"]
        .as_str()
        .map(|variable| ("Authorization".into(), format!("Bearer {}", reference(variable))));
    headers.extend(from_variables.chain(bearer).map(|(name, value)| (name, value.into())));

    // These clients start a server in the project's folder.
    let path = |text: &str| match text.starts_with(['/', '~', '$']) {
        true => text.to_owned(),
        false => format!("${{workspaceFolder}}/{}", text.trim_start_matches("./")),
    };
    if let Some(command) = entry["command"].as_str() {
        let command = draft.copy_text(Place { key: &key("command"), ..place }, "", command);
        set(
            "command",
            if command.contains('/') && !command.contains(' ') { path(&command) } else { command }
                .into(),
        );
        let args =
            draft.copy_arguments(Place { key: &key("args"), ..place }, strings(&entry["args"]));
        let is_relative = |arg: &str| arg == "." || arg.starts_with("./") || arg.starts_with("../");
        set(
            "args",
            args.into_iter().map(|arg| if is_relative(&arg) { path(&arg) } else { arg }).collect(),
        );
        set("env", env.into());
        set("envFile", entry["envFile"].as_str().map(path).into());
        set("cwd", entry["cwd"].as_str().map(path).into());
    } else {
        set("url", draft.copy(Place { key: &key("url"), ..place }, "", &entry["url"]));
        set("headers", headers.into());
        let own =
            fields(&entry["oauth"]).chain(fields(entry).filter(|(name, _)| *name == "scopes"));
        let oauth = own.filter_map(|(name, value)| match &**name {
            "clientId" | "callbackPort" => Some((name.clone(), value.clone())),
            "scopes" if value.is_array() => Some((name.clone(), value.clone())),
            "clientSecret" => Some((
                name.clone(),
                draft.copy(Place { key: &key("oauth.clientSecret"), ..place }, name, value),
            )),
            _ => {
                draft.leave_out(
                    &key(&format!("oauth.{name}")),
                    "toolgate does not translate this setting",
                );
                None
            }
        });
        set("oauth", oauth.collect());
    }
    let seconds =
        ["tool_timeout_sec", "startup_timeout_sec"].iter().filter_map(|name| entry[name].as_f64());
    set(
        "timeout_ms",
        seconds.reduce(f64::max).map(|seconds| (seconds.max(60.0) * 1000.0) as u32).into(),
    );
    set("timeout", entry["timeout"].clone());
    set("disabled", (entry["disabled"] == true || entry["enabled"] == false).into());
    server
}
