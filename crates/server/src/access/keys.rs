//! Identifies who a request comes from.
//!
//! [`Keys`] maps each API key to a [`Caller`], and holds the operator token and the web UI's cookie.

use std::path::Path;

use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;
use toolgate_gateway::keys::{digest, generate, validate};
use toolgate_gateway::{Caller, GatewayConfig, Principal, Secret, StartError, text};

use crate::http::ApiError;
use crate::options::Options;

pub(crate) struct Keys {
    holders: Vec<(String, Caller)>,
    pub(crate) operator: String,
    /// The web UI's cookie, as `NAME=VALUE`. A browser sends a cookie to every port of this host, and
    /// the agent may serve a page on one of those ports. So the cookie is not the operator token
    /// itself, and is accepted only in requests from toolgate's own pages.
    pub(crate) cookie: String,
}

impl Keys {
    /// An empty key or key file is an error, so that an unset variable cannot turn authentication off.
    pub(crate) fn load(options: &Options, config: &GatewayConfig) -> Result<Self, StartError> {
        let checked = |flag: &str, key: &str| {
            validate(key).map_err(|why| StartError::new(format!("{flag}: {why}")))
        };
        let listed = options.keys.iter().map(|key| checked("--api-key", key));
        let mut plain = listed.collect::<Result<Vec<_>, _>>()?;
        if let Some(file) = &options.key_file {
            let failed = |why| StartError::new(format!("--api-key-file {}: {why}", file.display()));
            plain.extend(read(file).map_err(failed)?);
        }
        let holder = |index: usize, key: &String, principal| {
            (
                key.clone(),
                Caller {
                    key: Some(index + 1),
                    key_digest: Some(digest(key)),
                    ..Caller::new("http", principal)
                },
            )
        };
        let mut holders: Vec<_> =
            plain.iter().enumerate().map(|(at, key)| holder(at, key, Principal::Client)).collect();
        for agent in config.agents() {
            let name = agent.name.clone().unwrap_or_default();
            if agent.api_keys.iter().any(|key| plain.contains(key)) {
                let message = format!("a key of the agent {name} is also a plain API key");
                return Err(StartError::new(message).hint("give each agent keys of its own"));
            }
            let keys = agent.api_keys.iter().enumerate();
            holders.extend(keys.map(|(at, key)| holder(at, key, Principal::KeyOf(name.clone()))));
        }
        if let Some(agent) = config.unavailable.iter().find(|agent| agent.has_keys)
            && holders.is_empty()
        {
            // Serving the other agents without this one's keys would turn authentication off.
            return Err(agent.error.clone());
        }

        let named = options.operator_token.as_ref().map(|token| checked("--operator-token", token));
        let operator = named.transpose()?.unwrap_or_else(generate);
        if holders.iter().any(|(key, _)| *key == operator) {
            let error = StartError::new("the operator token is also an API key");
            return Err(error.hint("with it, a client could approve its own calls"));
        }
        let derived =
            blake3::Hash::from(blake3::derive_key("toolgate 2026-12 cookie", operator.as_bytes()))
                .to_hex();
        // The name depends on the token, so that two servers on one host do not sign each other out.
        let cookie = format!("toolgate-{}={}", &derived[..8], &derived[8..]);
        Ok(Self { holders, operator, cookie })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    pub(crate) fn has_plain(&self) -> bool {
        self.holders.iter().any(|(_, caller)| caller.principal == Principal::Client)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secret> {
        let keys = self.holders.iter().map(|(key, _)| Secret::new("API key", key));
        keys.chain([Secret::new("operator token", &self.operator)])
    }

    /// Once any key is configured, every request needs one. Otherwise an agent could escape its rules
    /// by leaving its key out.
    fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        let holder = |offered: &str| {
            let matches = self.holders.iter().filter(|(key, _)| is_same(key, offered));
            matches.collect::<Vec<_>>().first().map(|(_, caller)| caller.clone())
        };
        match self.is_empty() {
            true => Some(Caller::new("http", Principal::Client)),
            false => offered(headers).find_map(holder),
        }
    }

    pub(super) fn is_operator(&self, headers: &HeaderMap) -> bool {
        let cookies = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let is_from_elsewhere = headers
            .get("sec-fetch-site")
            .is_some_and(|site| site != "same-origin" && site != "none");
        offered(headers).any(|token| self.is_token(token))
            || !is_from_elsewhere
                && cookies
                    .flat_map(|line| line.split(';'))
                    .any(|cookie| is_same(&self.cookie, cookie.trim()))
    }

    pub(crate) fn is_token(&self, offered: &str) -> bool {
        is_same(&self.operator, offered)
    }

    /// Returns the key's caller, with the agent and the conversation that the headers name.
    pub(super) fn require_key(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let caller = self.caller(headers).ok_or_else(|| {
            unauthorized(
                "invalid API key: send it as `Authorization: Bearer KEY` or `X-Api-Key: KEY`",
            )
        })?;
        // An unset shell variable gives an empty x-agent, which must not select the default agent.
        let text = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
        Ok(Caller { agent: text("x-agent"), conversation: text("x-conversation"), ..caller })
    }

    pub(super) fn require_operator(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        match self.is_operator(headers) {
            true => Ok(()),
            false => Err(unauthorized(
                "/api needs the operator token, as `Authorization: Bearer TOKEN`; no API key will do",
            )),
        }
    }
}

fn unauthorized(message: &str) -> ApiError {
    tracing::info!(reason = message, "request refused");
    ApiError::new(StatusCode::UNAUTHORIZED, message)
}

fn offered(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let authorization = value(header::AUTHORIZATION.as_str()).map(|value| {
        let bearer = value.split_once(' ').filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
        bearer.map_or(value, |(_, key)| key.trim())
    });
    authorization.into_iter().chain(value("x-api-key"))
}

fn is_same(key: &str, offered: &str) -> bool {
    key.as_bytes().ct_eq(offered.as_bytes()).into()
}

fn read(file: &Path) -> Result<Vec<String>, String> {
    let bytes = std::fs::read(file).map_err(|cause| cause.to_string())?;
    let text = text::decode(&bytes).ok_or("it is neither UTF-8 nor UTF-16 with a BOM")?;
    let mut keys = Vec::new();
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let key = words.collect::<Vec<_>>().join(" ");
        if !key.is_empty() {
            keys.push(validate(&key).map_err(|why| format!("line {}: {why}", index + 1))?);
        }
    }
    if keys.is_empty() { Err("it holds no key".into()) } else { Ok(keys) }
}
