//! The model providers that the config names, as plain data. [`Llm`] holds each [`Provider`] by name,
//! for chat to use. The gateway itself calls no model.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::network::parse_url;
use crate::base::error::{StartError, suggest};
use crate::base::secrets::Secret;

/// The providers that need no config, only their key in the variable `NAME_API_KEY`.
const WELL_KNOWN: [(&str, &str, Api); 2] = [
    ("openai", "https://api.openai.com/v1", Api::OpenaiResponses),
    ("anthropic", "https://api.anthropic.com/v1", Api::AnthropicMessages),
];

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    JsonSchema,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    #[default]
    OpenaiCompletions,
    OpenaiResponses,
    AnthropicMessages,
}

#[derive(Debug, Clone, Default)]
pub struct Llm {
    pub providers: BTreeMap<String, Provider>,
    /// The configured providers that need an unset variable, each with the error that says so.
    pub unavailable: BTreeMap<String, StartError>,
    pub max_turns: Option<u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Provider {
    /// With no `/` at its end.
    pub base_url: String,
    pub api: Api,
    pub key: Option<String>,
    /// Whether the key goes in `Authorization` even for Anthropic's API.
    pub is_bearer: bool,
    pub headers: BTreeMap<String, String>,
    pub models: Vec<String>,
    pub max_tokens: Option<u32>,
    pub context_tokens: Option<u32>,
    pub extra_body: Map<String, Value>,
}

impl Api {
    pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;
}

impl Llm {
    /// Adds the well-known providers whose keys are set.
    pub(crate) fn with_well_known(mut self) -> Self {
        for (name, ..) in WELL_KNOWN {
            if self.unavailable.contains_key(name) {
                continue;
            }
            // A variable that is meant for another program must not stop this one.
            if let Some(Ok(provider @ Provider { key: Some(_), .. })) = Provider::well_known(name) {
                self.providers.entry(name.into()).or_insert(provider);
            }
        }
        self
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let keys = self.providers.values().flat_map(Provider::credentials);
        keys.map(|key| Secret::new("model key", key)).filter(Secret::is_distinctive)
    }

    /// Whether the config has a provider of this name, whether or not it can be used.
    pub fn names(&self, name: &str) -> bool {
        self.providers.contains_key(name) || self.unavailable.contains_key(name)
    }

    /// The error that explains why there is no provider of this name.
    pub fn lacks(&self, name: &str) -> StartError {
        if let Some(error) = self.unavailable.get(name) {
            return error.clone();
        }
        match Provider::well_known(name) {
            Some(Err(why)) => StartError::new(format!("{}: {why}", variable(name, "BASE_URL"))),
            Some(Ok(_)) => StartError::new(format!("the provider {name} has no key"))
                .hint(format!("set {}", variable(name, "API_KEY"))),
            None => StartError::new(format!("unknown provider {name:?}")).hint(suggest(
                name,
                self.providers.keys().map(String::as_str).chain(WELL_KNOWN.map(|(name, ..)| name)),
            )),
        }
    }
}

impl Provider {
    /// Its key, and the values of the headers whose names suggest one.
    pub fn credentials(&self) -> impl Iterator<Item = &str> {
        let is_key = |name: &str| {
            ["auth", "key", "secret", "token"].iter().any(|word| name.to_lowercase().contains(word))
        };
        let in_headers = self.headers.iter().filter(move |(name, _)| is_key(name));
        self.key
            .as_deref()
            .into_iter()
            .chain(in_headers.map(|(_, value)| value.trim_start_matches("Bearer ")))
    }

    pub fn at(url: &str, api: Api) -> Result<Self, String> {
        let url =
            parse_url(url.trim()).ok_or("expected a URL such as http://127.0.0.1:11434/v1")?;
        if url.query_pairs().any(|(name, _)| name == "api-version") {
            return Err("use Azure's v1 API, which needs no api-version: https://NAME.openai.azure.com/openai/v1".into());
        }
        if url.query().is_some() || url.fragment().is_some() || url.password().is_some() {
            return Err("it may hold no query, fragment or password".into());
        }
        let routes = ["/chat/completions", "/responses", "/messages"];
        let base = url.as_str().trim_end_matches('/');
        let base = routes.iter().find_map(|route| base.strip_suffix(route)).unwrap_or(base);
        // Anthropic's clients take a base URL without `/v1`, and OpenAI's clients take one with it.
        let lacks_version =
            url.path() == "/" || api == Api::AnthropicMessages && !base.ends_with("/v1");
        let base_url = format!("{base}{}", if lacks_version { "/v1" } else { "" });
        Ok(Self { base_url, api, ..Self::default() })
    }

    /// The well-known provider of this name, set up from `NAME_API_KEY` and `NAME_BASE_URL`.
    pub(crate) fn well_known(name: &str) -> Option<Result<Self, String>> {
        let (_, url, api) = WELL_KNOWN.into_iter().find(|(known, ..)| *known == name)?;
        let read = |suffix| {
            let value = std::env::var(variable(name, suffix)).ok()?;
            Some(value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        let provider = Self::at(read("BASE_URL").as_deref().unwrap_or(url), api);
        let token = read("AUTH_TOKEN")
            .filter(|_| api == Api::AnthropicMessages && read("API_KEY").is_none());
        Some(provider.map(|provider| Self {
            is_bearer: token.is_some(),
            key: token.or(read("API_KEY")),
            ..provider
        }))
    }

    pub fn is_well_known(name: &str) -> bool {
        WELL_KNOWN.iter().any(|(known, ..)| *known == name)
    }
}

fn variable(provider: &str, suffix: &str) -> String {
    format!("{}_{suffix}", provider.to_uppercase())
}
