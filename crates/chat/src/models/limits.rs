//! Asks a model's server how many tokens the model takes, and how large the model is.
//!
//! No API has one way to say that. A local server's list of models gives the size that the model was trained for, which
//! can be far more than the server has room for. So such a server's own routes come first.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::Failure;
use super::backend::Backend;

/// Where vLLM, OpenRouter, Mistral, Groq and Anthropic each put the size, in an entry of their lists.
const SIZE_FIELDS: [&str; 5] =
    ["max_model_len", "context_length", "max_context_length", "context_window", "max_input_tokens"];
const TINY: u64 = 1_000_000_000;
const LOAD_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub(crate) context: Option<u32>,
    /// For one answer. Only Anthropic's API needs it.
    pub(crate) answer: Option<u32>,
    /// Whether llama-server says that the model has fewer than `TINY` parameters.
    pub(crate) is_tiny: bool,
}

/// `None` if the server did not answer at all.
pub(super) async fn discover(backend: &Backend) -> Option<Limits> {
    // Only a server that is reached without TLS, or on this machine, is taken to be the user's own.
    let url = &backend.provider.base_url;
    let is_local =
        ["http://", "https://localhost", "https://127."].iter().any(|start| url.starts_with(start));
    let running = async { if is_local { running_size(backend).await } else { None } };
    let (listed, running) = tokio::join!(entry(backend), running);
    let entry = listed.or(running.map(|_| Value::Null))?;
    Some(Limits {
        is_tiny: entry["meta"]["n_params"].as_u64().is_some_and(|count| count < TINY),
        context: running
            .or(count(&entry["meta"]["n_ctx"]))
            .or_else(|| SIZE_FIELDS.iter().find_map(|field| count(&entry[field]))),
        answer: count(&entry["max_tokens"])
            .filter(|_| backend.provider.api == Api::AnthropicMessages),
    })
}

async fn entry(backend: &Backend) -> Option<Value> {
    let all = match backend.catalog().await {
        Ok(all) => all,
        Err(Failure::Unreachable(_) | Failure::Transient { .. }) => return None,
        Err(_) => Vec::new(),
    };
    match all.into_iter().find(|entry| entry["id"] == *backend.model) {
        // Anthropic's list lacks the aliases.
        None if backend.provider.api == Api::AnthropicMessages => {
            Some(backend.get(&format!("models/{}", backend.model)).await.unwrap_or_default())
        }
        listed => Some(listed.unwrap_or_default()),
    }
}

/// Asks as llama-server, LM Studio and Ollama want to be asked.
async fn running_size(backend: &Backend) -> Option<u32> {
    let named = |entry: &&Value| {
        let name = entry["model"].as_str().or(entry["id"].as_str()).unwrap_or_default();
        name == backend.model || name.strip_suffix(":latest") == Some(&backend.model)
    };
    let find = |list: &Value, field: &str| count(&list.as_array()?.iter().find(named)?[field]);
    let get = async |route| backend.get(route).await.unwrap_or_default();
    let (llama, studio, ollama) =
        tokio::join!(get("../props"), get("../api/v0/models"), get("../api/ps"));
    let known = count(&llama["default_generation_settings"]["n_ctx"])
        .or_else(|| find(&studio["data"], "loaded_context_length"))
        .or_else(|| find(&ollama["models"], "context_length"));
    if known.is_some() || !ollama["models"].is_array() {
        return known;
    }
    // Ollama chooses the size as it loads the model, which a request with no prompt makes it do.
    let load =
        backend.request(Method::POST, "../api/generate", HeaderMap::new()).timeout(LOAD_TIMEOUT);
    load.body(json!({"model": backend.model}).to_string()).send().await.ok()?.bytes().await.ok()?;
    find(&get("../api/ps").await["models"], "context_length")
}

fn count(value: &Value) -> Option<u32> {
    value.as_u64().filter(|&count| count > 0)?.try_into().ok()
}
