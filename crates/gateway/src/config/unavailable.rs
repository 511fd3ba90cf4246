//! Sets aside the agents that use an unset variable, so that one agent's missing key does not stop
//! the others.

use serde_json::Value;

use super::layer::SettingsLayer;
use super::source::Source;
use super::syntax::Key;
use crate::base::error::StartError;
use crate::base::secrets::Secret;
use crate::base::variables::{self, Problem};
use crate::model::gateway_config::{GatewayConfig, UnavailableAgent};

/// Returns the file's tree without those agents. Adds the agents to `config`, and their secrets too,
/// which must still stay out of the journal.
pub(super) fn set_aside(source: &Source, config: &mut GatewayConfig) -> Value {
    let mut tree = source.tree.clone();
    let Some(agents) = tree.get_mut("agents").and_then(Value::as_object_mut) else { return tree };
    agents.retain(|name, agent| {
        let key = Key::default().field("agents").field(name);
        let Some(error) = first_unset(source, &key, agent) else { return true };
        let has_keys = agent.get("apiKeys").is_some_and(|keys| keys.as_array() != Some(&vec![]));
        config.unavailable.push(UnavailableAgent { name: name.clone(), has_keys, error });
        config.secrets.extend(secrets(agent));
        false
    });
    tree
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
    let expanded = |value: &Value| expand(value.as_str()?).ok().filter(|text| !text.is_empty());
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

fn expand(text: &str) -> Result<String, Problem> {
    variables::expand(text, |name| std::env::var(name).ok())
}
