//! The HTTP client for one model at one provider.
//!
//! A [`Backend`] sends the request that [`wire`] builds, and feeds the streamed events into a
//! [`Draft`]. It bounds the size of the answer and the time spent waiting for it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::time::timeout;
use toolgate_gateway::llm::{Api, Provider};
use toolgate_gateway::web;

use super::Failure;
use super::limits::{self, Limits};
use crate::transcript::Answer;
use crate::wire::{self, Body, Dialect, Draft, Ending, Recipient, Request};

/// A local model can take minutes to read a long prompt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAM_SIZE: usize = 128 << 20;
const MAX_BODY_SIZE: usize = 8 << 20;
const MAX_BLOCKS: usize = 1000;
const MAX_LIST_PAGES: usize = 20;

pub struct Backend {
    pub(super) name: String,
    pub model: String,
    pub(crate) provider: Provider,
    pub(super) client: Client,
    pub(super) known: Arc<Mutex<Known>>,
}

/// What this process has found out about one model at one provider.
#[derive(Default)]
pub(super) struct Known {
    limits: Option<Limits>,
    dialect: Dialect,
}

impl Backend {
    /// Starts a request that carries the provider's key. `route` is the path after `/v1/`.
    pub fn request(&self, method: Method, route: &str, mut headers: HeaderMap) -> RequestBuilder {
        let is_anthropic = self.provider.api == Api::AnthropicMessages
            || route == wire::route(Api::AnthropicMessages);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if is_anthropic {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        }
        let Provider { api, base_url, key, is_bearer, .. } = &self.provider;
        let key = key.as_ref().map(|key| match *api == Api::AnthropicMessages && !is_bearer {
            true => ("x-api-key", key.clone()),
            false => (AUTHORIZATION.as_str(), format!("Bearer {key}")),
        });
        let configured = self.provider.headers.iter().map(|(name, value)| (&**name, value.clone()));
        let mut request = self.client.request(method, format!("{base_url}/{route}"));
        for (name, value) in key.into_iter().chain(configured) {
            match (HeaderName::try_from(name), HeaderValue::try_from(&value)) {
                (Ok(name), Ok(value)) => drop(headers.insert(name, value)),
                // The builder keeps the error, and reports it when the request is sent.
                _ => request = request.header(name, value),
            }
        }
        request.headers(headers)
    }

    /// The config's limits, or else the server's.
    pub(crate) async fn limits(&self) -> Limits {
        let Provider { context_tokens, max_tokens, .. } = self.provider;
        if self.known.lock().limits.is_none() {
            let found = limits::discover(self).await;
            self.known.lock().limits = found;
        }
        let found = self.known.lock().limits.unwrap_or_default();
        Limits {
            context: context_tokens.or(found.context),
            answer: max_tokens.or(found.answer),
            ..found
        }
    }

    pub(crate) fn body(&self, request: &Request, limits: Limits) -> Body {
        let Provider { api, extra_body, base_url, .. } = &self.provider;
        let dialect = Dialect {
            binds_reasoning: *api == Api::AnthropicMessages,
            wants_cache_control: self.name == "openrouter" || base_url.contains("openrouter.ai/"),
            ..self.known.lock().dialect
        };
        let to = Recipient {
            api: *api,
            model: &self.full_name(),
            max_tokens: limits.answer,
            dialect,
            is_tiny: limits.is_tiny,
        };
        let mut body = wire::body(&to, request);
        body.json["model"] = self.model.as_str().into();
        if let Value::Object(fields) = &mut body.json {
            fields.extend(extra_body.clone());
            fields.retain(|_, value| !value.is_null());
        }
        body
    }

    /// `on_progress` gets the answer so far, each time that it grows.
    pub(crate) async fn ask(
        &self,
        body: &Body,
        on_progress: impl Fn(&Answer),
    ) -> Result<(Answer, Ending), Failure> {
        let api = self.provider.api;
        let response = self
            .send(
                self.request(Method::POST, wire::route(api), HeaderMap::new())
                    .body(body.json.to_string()),
                IDLE_TIMEOUT,
                Some(body),
            )
            .await?;
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if kind.starts_with("text/html") || kind.starts_with("application/json") {
            return Err(Failure::Permanent(format!(
                "{} answered with {kind}, and no stream",
                response.url()
            )));
        }

        let mut size = 0;
        let bytes = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|cause| io::Error::other(web::causes(&cause)))?;
            size += chunk.len();
            let too_long =
                || io::Error::other(format!("it is longer than {} MiB", MAX_STREAM_SIZE >> 20));
            if size > MAX_STREAM_SIZE { Err(too_long()) } else { Ok(chunk) }
        });
        let (mut events, mut draft) =
            (std::pin::pin!(SseStream::from_bytes_stream(bytes)), Draft::new(self.full_name()));
        let cause = loop {
            let data = match timeout(IDLE_TIMEOUT, events.next()).await {
                Ok(Some(Ok(event))) => event.data.unwrap_or_default(),
                Ok(Some(Err(cause))) => break format!(": {cause}"),
                Ok(None) => break String::new(),
                Err(_) => {
                    return Err(Failure::Permanent(format!(
                        "The model said nothing for {IDLE_TIMEOUT:?}"
                    )));
                }
            };
            if data.trim() == "[DONE]" {
                draft.ending.get_or_insert(Ending::Complete);
                break String::new();
            }
            let Ok(event) = serde_json::from_str::<Value>(&data) else {
                // Skipping a broken event could turn one command into another.
                if data.trim().is_empty() {
                    continue;
                } else {
                    break ": an event is not JSON".into();
                }
            };
            wire::read(api, &event, &mut draft).map_err(Failure::in_stream)?;
            if draft.answer.blocks.len() > MAX_BLOCKS {
                return Err(Failure::Permanent(format!(
                    "The answer has more than {MAX_BLOCKS} parts"
                )));
            }
            on_progress(&draft.answer);
            if event["type"] == "message_stop" || event["type"] == "response.completed" {
                break String::new();
            }
        };
        let broken = |cause: String| Failure::Transient {
            why: format!("The model's stream broke off{cause}"),
            pause: None,
        };
        let (mut answer, ending) = draft.finish().ok_or_else(|| broken(cause))?;
        if let Ending::Interrupted(reason) = ending {
            return Err(broken(format!(": {reason}")));
        }
        answer.usage.iter_mut().for_each(|usage| usage.request_size = body.size as u64);
        Ok((Answer { prefix: Some(body.prefix.clone()), ..answer }, ending))
    }

    pub(super) async fn list(&self) -> Result<Vec<String>, String> {
        let models = self.catalog().await.map_err(Failure::into_message)?;
        Ok(models.iter().filter_map(|model| model["id"].as_str().map(Into::into)).collect())
    }

    /// The entries of the provider's list of models, from all its pages.
    pub(super) async fn catalog(&self) -> Result<Vec<Value>, Failure> {
        let (mut all, mut route) = (Vec::new(), "models".to_owned());
        for _ in 0..MAX_LIST_PAGES {
            let page = self.get(&route).await?;
            all.extend(page["data"].as_array().into_iter().flatten().cloned());
            match page["last_id"].as_str().filter(|_| page["has_more"] == true) {
                Some(last) => route = format!("models?limit=1000&after_id={last}"),
                None => break,
            }
        }
        Ok(all)
    }

    pub(super) async fn get(&self, route: &str) -> Result<Value, Failure> {
        let request = self.request(Method::GET, route, HeaderMap::new()).timeout(LIST_TIMEOUT);
        let response = self.send(request, LIST_TIMEOUT, None).await?;
        serde_json::from_slice(&read_bounded(response).await)
            .map_err(|_| Failure::Permanent("its list is not JSON".into()))
    }

    /// A refusal of `body` may teach the server's dialect.
    async fn send(
        &self,
        request: RequestBuilder,
        limit: Duration,
        body: Option<&Body>,
    ) -> Result<Response, Failure> {
        let url = &self.provider.base_url;
        let sent = timeout(limit, request.send()).await;
        let response =
            sent.map_err(|_| Failure::Permanent(format!("{url} did not answer in {limit:?}")))?;
        let response = response.map_err(|cause| Failure::unreachable(url, cause))?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            return Ok(response);
        }
        let refusal = self.error_body(response).await;
        let (failure, dialect) =
            (Failure::refused(url, status, &headers, &refusal), &mut self.known.lock().dialect);
        let body = body.filter(|_| {
            [400, 404, 422, 500].contains(&status.as_u16())
                && !matches!(failure, Failure::ContextIsFull(_))
        });
        let Some(better) = body.and_then(|_| dialect.after(&refusal)) else {
            let is_about_images =
                body.is_some_and(|body| body.has_images) && wire::is_about_images(&refusal);
            return Err(if is_about_images {
                Failure::RefusedImage(failure.into_message())
            } else {
                failure
            });
        };
        *dialect = better;
        Err(Failure::WrongDialect(failure.into_message()))
    }

    /// Reads the body of an error response and removes the key, which some servers quote.
    pub async fn error_body(&self, refusal: Response) -> String {
        let body = timeout(LIST_TIMEOUT, read_bounded(refusal)).await.unwrap_or_default();
        let keys = self.provider.credentials().filter(|key| key.len() >= 8);
        keys.fold(String::from_utf8_lossy(&body).into_owned(), |body, key| {
            body.replace(key, "[the key]")
        })
    }

    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}", self.name, self.model)
    }
}

async fn read_bounded(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_BODY_SIZE
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    body
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_model_may_be_silent_for_ten_minutes() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let base_url = format!("http://{}/v1", silent.local_addr().unwrap());
        let client = web::client_for(&base_url.parse().unwrap()).unwrap();
        let provider = Provider { base_url, api: Api::AnthropicMessages, ..Provider::default() };
        let backend = Backend {
            name: "test".into(),
            model: "m".into(),
            provider,
            client,
            known: Arc::default(),
        };
        let body = backend.body(
            &Request { system: "", entries: &[], tools: &[], refused_images: 0 },
            Limits::default(),
        );

        let start = Instant::now();
        let Err(Failure::Permanent(why)) = backend.ask(&body, |_| {}).await else {
            panic!("silence ends the run");
        };
        assert!(why.ends_with("did not answer in 600s"), "{why}");
        assert_eq!(start.elapsed().as_secs(), 600);
    }
}
