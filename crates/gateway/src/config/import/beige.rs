//! Translates Beige's config: its model providers, plugins, skills and agents.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::secrets::Place;
use super::{Draft, fields, strings};
use crate::base::paths::in_home;
use crate::config::plugins::Library;
use crate::model::llm::Api;
use crate::model::plugin::is_name;

/// toolgate knows these without an entry.
const WELL_KNOWN: [&str; 2] = ["anthropic", "openai"];

pub(super) fn translate(tree: &Value, draft: &mut Draft) {
    let providers = providers(&tree["llm"]["providers"], draft);
    let mut tools = Vec::new();
    for (name, entry) in fields(&tree["plugins"]) {
        tools.extend(plugin(name, entry, draft));
    }
    for (name, entry) in fields(&tree["skills"]) {
        match entry["path"].as_str().filter(|_| is_name(name)) {
            Some(path) => draft.put("skills", name, json!({"path": draft.path(path)})),
            None => draft.leave_out(&format!("skills.{name}"), "it needs a path, and a plain name"),
        }
    }
    for (name, entry) in fields(&tree["agents"]) {
        let agent = agent(name, entry, &providers, &tools, draft);
        draft.put("agents", name, agent);
    }
    draft.leave_out_others("", tree, &["$schema", "llm", "plugins", "skills", "agents"]);
}

/// Returns the names of the providers that an agent can use.
fn providers(providers: &Value, draft: &mut Draft) -> Vec<String> {
    let mut carried = Map::new();
    for (name, entry) in fields(providers) {
        let key = &format!("llm.providers.{name}");
        if serde_json::from_value::<Option<Api>>(entry["api"].clone()).is_err() {
            draft.leave_out(key, "toolgate does not speak its API");
        } else if entry.get("baseUrl").is_none() && !WELL_KNOWN.contains(&&**name) {
            draft.leave_out(key, "toolgate needs its baseUrl");
        } else {
            let known = ["apiKey", "baseUrl", "api"];
            let own = fields(entry).filter(|(name, _)| known.contains(&name.as_str()));
            let own = own.map(|(name, value)| (name.clone(), value.clone())).collect();
            carried.insert(name.clone(), draft.copy(Place { owner: name, key }, "", &own));
            draft.leave_out_others(key, entry, &known);
        }
    }
    let names = carried.keys().cloned().chain(WELL_KNOWN.map(String::from)).collect();
    if !carried.is_empty() {
        draft.put("llm", "providers", carried.into());
    }
    names
}

/// Returns the names that turn the plugin or its tools on.
fn plugin(name: &str, entry: &Value, draft: &mut Draft) -> Vec<String> {
    let key = &format!("plugins.{name}");
    let path = entry["path"]
        .as_str()
        .map_or_else(|| draft.path(&format!("plugins/{name}")), |path| draft.path(path));
    let library = Library::load(&BTreeMap::from([(name.to_owned(), in_home(path.as_ref()))]));
    let tools =
        library.map_err(|error| error.message).and_then(|library| match library.obstacle(name) {
            Some(why) => Err(why),
            None => Ok(Vec::from_iter(
                library
                    .all()
                    .filter(|it| it.name == name)
                    .flat_map(|it| it.tool_names())
                    .map(String::from),
            )),
        });
    match tools {
        Ok(tools) => {
            let config = draft.copy(
                Place { owner: name, key: &format!("{key}.config") },
                "",
                &entry["config"],
            );
            let config = if config.is_object() { config } else { json!({}) };
            draft.put(
                "plugins",
                name,
                json!({"path": path, "config": config, "sandbox": {"allow": [], "mounts": []}}),
            );
            draft.leave_out(key, "its access to your files and the network; grant what it needs under its sandbox key");
            [vec![name.into()], tools].concat()
        }
        Err(why) => {
            draft.leave_out(key, &why);
            Vec::new()
        }
    }
}

fn agent(
    name: &str,
    entry: &Value,
    providers: &[String],
    tools: &[String],
    draft: &mut Draft,
) -> Value {
    let key = |rest: &str| format!("agents.{name}.{rest}");
    let mut agent = json!({});
    let model = &entry["model"];
    if providers.iter().any(|provider| model["provider"] == **provider) {
        agent["model"] = json!({"provider": model["provider"], "model": model["model"]});
        draft.leave_out_others(&key("model"), model, &["provider", "model"]);
    } else if !model.is_null() {
        draft.leave_out(&key("model"), "its provider is not carried");
    }

    let mut keep = |list: &str, is_carried: &dyn Fn(&Draft, &str) -> bool| {
        let (kept, lost): (Vec<_>, Vec<_>) =
            strings(&entry[list]).partition(|name| is_carried(draft, name));
        lost.iter().for_each(|name| draft.leave_out(&key(list), &format!("{name} is not carried")));
        json!(kept)
    };
    agent["tools"] = keep("tools", &|_, name| tools.iter().any(|tool| tool == name));
    agent["skills"] = keep("skills", &|draft, name| draft.has("skills", name));
    for (plugin, config) in fields(&entry["pluginConfigs"]) {
        let key = &key(&format!("pluginConfigs.{plugin}"));
        match draft.has("plugins", plugin) {
            true => {
                agent["pluginConfigs"][plugin] =
                    draft.copy(Place { owner: &format!("{name}_{plugin}"), key }, "", config)
            }
            false => draft.leave_out(key, "the plugin is not carried"),
        }
    }

    // Beige gives each agent a folder of its own.
    let own_folder = draft.path(&format!("agents/{name}/workspace"));
    let folder = entry["workspaceDir"].as_str().map(|path| draft.path(path));
    if let Some(folder) =
        folder.or_else(|| std::path::Path::new(&own_folder).is_dir().then_some(own_folder))
    {
        agent["workspaceDir"] = folder.into();
    }
    for (setting, value) in fields(&entry["sandbox"]) {
        let key = &key(&format!("sandbox.{setting}"));
        agent["sandbox"][setting] = match &**setting {
            "image" | "memoryLimit" => value.clone(),
            "extraEnv" => draft.copy(Place { owner: name, key }, "", value),
            "extraMounts" => {
                draft.leave_out(
                    key,
                    "write access; add :rw to each place that the agent must write",
                );
                fields(value).map(|(source, place)| (draft.path(source), place.clone())).collect()
            }
            _ => {
                draft.leave_out(key, "toolgate has no such setting");
                continue;
            }
        };
    }
    draft.leave_out_others(
        &format!("agents.{name}"),
        entry,
        &["model", "tools", "skills", "pluginConfigs", "workspaceDir", "sandbox"],
    );
    agent
}
