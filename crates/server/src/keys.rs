//! API keys and the operator token: who a request comes from.

use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use toolgate_gateway::keys::{generate, validate};
use toolgate_gateway::{Caller, GatewayConfig, Principal, Secret, StartError, text};

use crate::Options;
use crate::error::ApiError;

pub(crate) struct Keys {
    holders: Vec<(String, Caller)>,
    pub(crate) operator: String,
    /// As `NAME=VALUE`. A browser sends it to every port of this host, where a page of the agent's may
    /// listen. So it is not the token, and holds only for requests from our own pages.
    pub(crate) cookie: String,
}

impl Keys {
    /// Asking for keys and giving none is an error: an unset variable must not open the door.
    pub(crate) fn load(options: &Options, setup: &GatewayConfig) -> Result<Self, StartError> {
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
            (key.clone(), Caller { key: Some(index + 1), ..Caller::new("http", principal) })
        };
        let mut holders: Vec<_> =
            plain.iter().enumerate().map(|(at, key)| holder(at, key, Principal::Client)).collect();
        for agent in setup.agents() {
            let name = agent.name.clone().unwrap_or_default();
            if agent.api_keys.iter().any(|key| plain.contains(key)) {
                let message = format!("a key of the agent {name} is also a plain API key");
                return Err(StartError::new(message).hint("give each agent keys of its own"));
            }
            let keys = agent.api_keys.iter().enumerate();
            holders.extend(keys.map(|(at, key)| holder(at, key, Principal::KeyOf(name.clone()))));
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
        // A name of its own, so that two toolgates do not sign each other out.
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

    /// Once there is any key, all need one. Otherwise an agent could shed its rules with its key.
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

    fn is_operator(&self, headers: &HeaderMap) -> bool {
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
}

type Known = State<Arc<Keys>>;

/// Leaves the [`Caller`] in the request.
pub(crate) async fn need_key(State(keys): Known, mut request: Request, next: Next) -> Response {
    let Some(caller) = keys.caller(request.headers()) else { return bad_key() };
    // An empty x-agent, as an unset variable gives, must not stand for the default agent.
    let (agent, conversation) = (text(&request, "x-agent"), text(&request, "x-conversation"));
    let caller = Caller { agent, conversation, ..caller };
    request.extensions_mut().insert(caller);
    next.run(request).await
}

pub(crate) async fn need_key_or_token(
    State(keys): Known,
    request: Request,
    next: Next,
) -> Response {
    match keys.caller(request.headers()).is_some() || keys.is_operator(request.headers()) {
        true => next.run(request).await,
        false => bad_key(),
    }
}

pub(crate) async fn need_token(State(keys): Known, request: Request, next: Next) -> Response {
    match keys.is_operator(request.headers()) {
        true => next.run(request).await,
        false => unauthorized(
            "/api needs the operator token, as `Authorization: Bearer TOKEN`; no API key will do",
        ),
    }
}

fn text(request: &Request, header: &str) -> Option<String> {
    request.headers().get(header).map(|value| String::from_utf8_lossy(value.as_bytes()).into())
}

fn bad_key() -> Response {
    unauthorized("invalid API key: send it as `Authorization: Bearer KEY` or `X-Api-Key: KEY`")
}

fn unauthorized(message: &str) -> Response {
    tracing::info!(reason = message, "request refused");
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (challenge, ApiError::new(StatusCode::UNAUTHORIZED, message)).into_response()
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
