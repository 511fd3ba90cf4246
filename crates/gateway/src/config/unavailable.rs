//! Sets aside the parts of the config that use an unset variable, so that one agent's missing key does
//! not stop the others.
//!
//! An agent is unavailable if it uses such a variable itself, or turns on an MCP server or a plugin that
//! does. A model provider that uses one fails only the conversations that choose it. [`Unset`] remembers those
//! servers, plugins and providers.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::layer::SettingsLayer;
use super::source::Source;
use super::syntax::Key;
use crate::base::error::StartError;
use crate::base::secrets::Secret;
use crate::base::variables::{self, Problem};
use crate::model::gateway_config::{GatewayConfig, UnavailableAgent};

/// The error of each MCP server, plugin and model provider that uses an unset variable, by name.
#[derive(Default)]
pub(super) struct Unset {
    pub(super) servers: BTreeMap<String, StartError>,
    pub(super) plugins: BTreeMap<String, StartError>,
    pub(super) providers: BTreeMap<String, StartError>,
}

/// Returns the file's tree without those parts. Adds the agents that it removes to `config`, and their
/// secrets too, which must still stay out of the journal.
pub(super) fn set_aside(source: &Source, config: &mut GatewayConfig) -> (Value, Unset) {
    let (mut tree, mut unset) = (source.tree.clone(), Unset::default());
    let key = |section, name: &str| Key::default().field(section).field(name);
    if let Some(agents) = section(&mut tree, "agents") {
        agents.retain(|name, agent| {
            let Some(error) = first_unset(source, &key("agents", name), agent) else { return true };
            let has_keys = agent.get("apiKeys").is_some_and(|keys| *keys != json!([]));
            config.unavailable.push(UnavailableAgent { name: name.clone(), has_keys, error });
            config.secrets.extend(secrets(agent));
            false
        });
    }
    for (name, server) in section(&mut tree, "mcpServers").into_iter().flatten() {
        let error = first_unset(source, &key("mcpServers", name), server);
        if let Some(error) = error.filter(|_| server["disabled"] != true) {
            unset.servers.insert(name.clone(), error);
            // Rules and agents may name the server, so it must stay known. No agent gets to start it.
            *server = json!({"command": "false"});
        }
    }
    for (name, plugin) in section(&mut tree, "plugins").into_iter().flatten() {
        for part in ["config", "env", "sandbox"] {
            if let Some(error) =
                first_unset(source, &key("plugins", name).field(part), &plugin[part])
            {
                unset.plugins.entry(name.clone()).or_insert(error);
                plugin[part] = json!({});
            }
        }
    }
    if let Some(providers) = tree.get_mut("llm").and_then(|llm| section(llm, "providers")) {
        providers.retain(|name, provider| {
            let at = key("llm", "providers").field(name);
            let Some(error) = first_unset(source, &at, provider) else { return true };
            let secret =
                expanded(&provider["apiKey"]).map(|key| Secret::new("model key", key.trim()));
            config.secrets.extend(secret.filter(Secret::is_distinctive));
            unset.providers.insert(name.clone(), error);
            false
        });
    }
    (tree, unset)
}

fn section<'a>(tree: &'a mut Value, name: &str) -> Option<&'a mut Map<String, Value>> {
    tree.get_mut(name)?.as_object_mut()
}

fn first_unset(source: &Source, key: &Key, value: &Value) -> Option<StartError> {
    match value {
        Value::String(text) if matches!(expand(text), Err(Problem::Unset(_))) => {
            source.typed::<Value>(key, value).err()
        }
        Value::Array(items) => {
            (0..).zip(items).find_map(|(at, item)| first_unset(source, &key.item(at), item))
        }
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            // A mount's path on the host is the only key that is expanded.
            let is_mount = key.to_string().ends_with(".sandbox.extraMounts");
            let in_name = || first_unset(source, &key.field(name), &name.as_str().into());
            first_unset(source, &key.field(name), value).or_else(|| is_mount.then(in_name)?)
        }),
        _ => None,
    }
}

/// Those of the agent's secrets whose variables are set.
fn secrets(agent: &Value) -> Vec<Secret> {
    let values = |object| Value::as_object(object).into_iter().flat_map(|fields| fields.values());
    let variables = values(&agent["sandbox"]["extraEnv"]).filter_map(Value::as_str);
    let layer = SettingsLayer {
        api_keys: agent["apiKeys"].as_array().into_iter().flatten().filter_map(expanded).collect(),
        env_sources: variables.flat_map(variables::names).collect(),
        ..SettingsLayer::default()
    };
    let network = agent["network"]["secrets"].as_object().into_iter().flatten();
    let network =
        network.filter_map(|(name, secret)| Some(Secret::new(name, expanded(&secret["value"])?)));
    layer.secrets().chain(network).collect()
}

fn expanded(value: &Value) -> Option<String> {
    expand(value.as_str()?).ok().filter(|text| !text.is_empty())
}

fn expand(text: &str) -> Result<String, Problem> {
    variables::expand(text, |name| std::env::var(name).ok())
}
