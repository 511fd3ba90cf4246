//! `/api/conversations`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Json, Router};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_chat::{Amendment, Answer, Chat, Conversation, Entry, Options, Summary};

use crate::body::{self, Id};
use crate::error::ApiError;

pub(crate) type Chatting = State<Arc<Chat>>;
type Reply = Result<Json<Whole>, ApiError>;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Conversation")]
pub(crate) struct Whole {
    id: String,
    title: String,
    #[serde(flatten)]
    options: Options,
    allow_inside: bool,
    running: bool,
    entries: Vec<Entry>,
    /// What has come of the next answer.
    draft: Option<Answer>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with text")]
pub(crate) struct Message {
    text: String,
}

/// The conversation that a route's `{id}` names.
pub(crate) struct Named(pub(crate) Arc<Conversation>);

impl FromRequestParts<Arc<Chat>> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, chat: &Arc<Chat>) -> Result<Self, ApiError> {
        let Id(id) = Id::from_request_parts(parts, chat).await?;
        Ok(Self(chat.get(&id)?))
    }
}

pub(crate) fn routes() -> Router<Arc<Chat>> {
    Router::new()
        .route("/api/conversations", get(list).post(create))
        .route(
            "/api/conversations/{id}",
            get(async |Named(it)| whole(&it)).post(amend).delete(delete),
        )
        .route("/api/conversations/{id}/messages", post(send))
        .route("/api/conversations/{id}/stop", post(stop))
        .route("/api/conversations/{id}/retry", post(retry))
}

async fn list(State(chat): Chatting) -> Result<Json<Vec<Summary>>, ApiError> {
    Ok(Json(chat.list()?))
}

async fn create(State(chat): Chatting, headers: HeaderMap, body: Body) -> Reply {
    amend(Named(chat.create()), headers, body).await
}

async fn amend(Named(conversation): Named, headers: HeaderMap, body: Body) -> Reply {
    let amendment: Amendment = body::parse_or_default(&body::read(body, &headers).await?)?;
    conversation.amend(amendment).await?;
    whole(&conversation)
}

async fn delete(
    State(chat): Chatting,
    Named(conversation): Named,
) -> Result<Json<Value>, ApiError> {
    chat.delete(&conversation).await?;
    Ok(Json(json!({"id": conversation.id})))
}

async fn send(Named(conversation): Named, headers: HeaderMap, body: Body) -> Reply {
    let Message { text } = body::parse(&body::read(body, &headers).await?)?;
    conversation.send(&text)?;
    whole(&conversation)
}

/// A body means nothing here or in a retry, but one that is left unread ends the connection.
async fn stop(Named(conversation): Named, headers: HeaderMap, body: Body) -> Reply {
    body::read(body, &headers).await?;
    conversation.stop().await;
    whole(&conversation)
}

async fn retry(Named(conversation): Named, headers: HeaderMap, body: Body) -> Reply {
    body::read(body, &headers).await?;
    conversation.retry()?;
    whole(&conversation)
}

fn whole(conversation: &Conversation) -> Reply {
    let view = conversation.view().clone();
    Ok(Json(Whole {
        id: conversation.id.clone(),
        title: view.title,
        options: view.options,
        allow_inside: view.allows_inside,
        running: view.live.is_some(),
        entries: view.entries.iter().map(|entry| Entry::clone(entry)).collect(),
        draft: view.live.map(|live| live.draft),
    }))
}
