//! The HTTP client for one model at one provider.
//!
//! A [`Backend`] sends the request that [`wire`] builds, and feeds the streamed events into a
//! [`Draft`]. It bounds the size of the answer and the time spent waiting for it.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::time::timeout;
use toolgate_gateway::llm::{Api, Provider};
use toolgate_gateway::web;

use super::Failure;
use crate::transcript::Answer;
use crate::wire::{self, Draft, Ending, Request};

/// A local model can take minutes to read a long prompt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAM_SIZE: usize = 128 << 20;
const MAX_BODY_SIZE: usize = 8 << 20;
const MAX_BLOCKS: usize = 1000;

pub struct Backend {
    pub(super) name: String,
    pub model: String,
    pub(crate) provider: Provider,
    pub(super) client: Client,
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
        let request = self
            .client
            .request(method, format!("{}/{route}", self.provider.base_url))
            .headers(headers);
        match &self.provider.key {
            Some(key) if self.provider.api == Api::AnthropicMessages => {
                request.header("x-api-key", key)
            }
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    pub(crate) fn body(&self, request: &Request) -> String {
        let Provider { api, max_tokens, extra_body, .. } = &self.provider;
        let mut body = wire::body(*api, &self.full_name(), *max_tokens, request);
        body["model"] = self.model.as_str().into();
        if let Value::Object(fields) = &mut body {
            fields.extend(extra_body.clone());
            fields.retain(|_, value| !value.is_null());
        }
        body.to_string()
    }

    /// `on_progress` gets the answer so far, each time that it grows.
    pub(crate) async fn ask(
        &self,
        body: String,
        on_progress: impl Fn(&Answer),
    ) -> Result<(Answer, Ending), Failure> {
        let api = self.provider.api;
        let response = self
            .send(
                self.request(Method::POST, wire::route(api), HeaderMap::new()).body(body),
                IDLE_TIMEOUT,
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
            wire::read(api, &event, &mut draft).map_err(|error| Failure::in_stream(&error))?;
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
        draft.finish().ok_or(Failure::Transient {
            why: format!("The model's stream broke off{cause}"),
            pause: None,
        })
    }

    pub(super) async fn list(&self) -> Result<Vec<String>, String> {
        let request = self.request(Method::GET, "models", HeaderMap::new()).timeout(LIST_TIMEOUT);
        let response = self.send(request, LIST_TIMEOUT).await.map_err(Failure::into_message)?;
        let listing: Value = serde_json::from_slice(&read_bounded(response).await)
            .map_err(|_| "its list is not JSON")?;
        let models = listing["data"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| model["id"].as_str().map(Into::into)).collect())
    }

    async fn send(&self, request: RequestBuilder, limit: Duration) -> Result<Response, Failure> {
        let url = &self.provider.base_url;
        let sent = timeout(limit, request.send()).await;
        let response =
            sent.map_err(|_| Failure::Permanent(format!("{url} did not answer in {limit:?}")))?;
        let response = response.map_err(|cause| Failure::unreachable(url, cause))?;
        let (status, headers) = (response.status(), response.headers().clone());
        if status.is_success() {
            return Ok(response);
        }
        Err(Failure::refused(url, status, &headers, &self.error_body(response).await))
    }

    /// Reads the body of an error response and removes the key, which some servers quote.
    pub async fn error_body(&self, refusal: Response) -> String {
        let body = timeout(LIST_TIMEOUT, read_bounded(refusal)).await.unwrap_or_default();
        let body = String::from_utf8_lossy(&body);
        match self.provider.key.as_ref().filter(|key| key.len() >= 8) {
            Some(key) => body.replace(key, "[the key]"),
            None => body.into_owned(),
        }
    }

    fn full_name(&self) -> String {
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
        let provider = Provider {
            base_url,
            api: Api::AnthropicMessages,
            key: None,
            models: Vec::new(),
            max_tokens: None,
            context_tokens: None,
            extra_body: Default::default(),
        };
        let backend = Backend { name: "test".into(), model: "m".into(), provider, client };

        let start = Instant::now();
        let Err(Failure::Permanent(why)) = backend.ask(String::new(), |_| {}).await else {
            panic!("silence ends the run");
        };
        assert!(why.ends_with("did not answer in 600s"), "{why}");
        assert_eq!(start.elapsed().as_secs(), 600);
    }
}
