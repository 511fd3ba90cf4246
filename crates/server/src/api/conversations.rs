//! `/api/conversations`: the operator's side of chat.
//!
//! Each route calls one method of a [`Conversation`], and most reply with a [`ConversationReply`].

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_chat::{Amendment, Answer, Conversation, Entry, Options, Summary};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

type Reply = Result<Json<ConversationReply>, ApiError>;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Conversation")]
struct ConversationReply {
    id: String,
    title: String,
    #[serde(flatten)]
    options: Options,
    allow_inside: bool,
    running: bool,
    entries: Vec<Entry>,
    /// The part of the next answer that has arrived so far.
    draft: Option<Answer>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with text")]
struct Message {
    text: String,
}

pub(super) fn add_routes(routes: &mut Routes) {
    routes
        .api(Operator, "GET /api/conversations", list)
        .describe("listConversations", "List conversations, the latest first")
        .returns::<Vec<Summary>>();
    routes
        .api(Operator, "POST /api/conversations", create)
        .describe("createConversation", "Begin a conversation")
        .accepts::<Amendment>()
        .returns::<ConversationReply>();
    routes
        .api(Operator, "GET /api/conversations/{id}", show)
        .describe("showConversation", "One conversation, whole")
        .returns::<ConversationReply>();
    routes
        .api(Operator, "POST /api/conversations/{id}", amend)
        .describe("amendConversation", "Change its title or options")
        .accepts::<Amendment>()
        .returns::<ConversationReply>();
    routes
        .api(Operator, "DELETE /api/conversations/{id}", delete)
        .describe("deleteConversation", "Delete it");
    routes
        .api(Operator, "POST /api/conversations/{id}/messages", send)
        .describe("sendMessage", "Start a run")
        .accepts::<Message>()
        .returns::<ConversationReply>();
    routes
        .api(Operator, "POST /api/conversations/{id}/stop", stop)
        .describe("stopRun", "Stop the run")
        .returns::<ConversationReply>();
    routes
        .api(Operator, "POST /api/conversations/{id}/retry", retry)
        .describe("retryRun", "Try again, or go on")
        .returns::<ConversationReply>();
}

async fn list(request: ApiRequest) -> Result<Json<Vec<Summary>>, ApiError> {
    Ok(Json(request.chat.list()?))
}

async fn create(request: ApiRequest) -> Reply {
    apply_amendment(&request.chat.create(), request).await
}

async fn show(mut request: ApiRequest) -> Reply {
    let conversation = request.conversation().await?;
    reply(&conversation)
}

async fn amend(mut request: ApiRequest) -> Reply {
    let conversation = request.conversation().await?;
    apply_amendment(&conversation, request).await
}

async fn apply_amendment(conversation: &Conversation, mut request: ApiRequest) -> Reply {
    let amendment: Amendment = body::parse_or_default(&request.bytes().await?)?;
    conversation.amend(amendment).await?;
    reply(conversation)
}

async fn delete(mut request: ApiRequest) -> Result<Json<Value>, ApiError> {
    let conversation = request.conversation().await?;
    request.chat.delete(&conversation).await?;
    Ok(Json(json!({"id": conversation.id})))
}

async fn send(mut request: ApiRequest) -> Reply {
    let conversation = request.conversation().await?;
    let Message { text } = body::parse(&request.bytes().await?)?;
    conversation.send(&text)?;
    reply(&conversation)
}

/// This route and `retry` ignore the body, but read it: an unread body would close the connection.
async fn stop(mut request: ApiRequest) -> Reply {
    let conversation = request.conversation().await?;
    request.bytes().await?;
    conversation.stop().await;
    reply(&conversation)
}

async fn retry(mut request: ApiRequest) -> Reply {
    let conversation = request.conversation().await?;
    request.bytes().await?;
    conversation.retry()?;
    reply(&conversation)
}

fn reply(conversation: &Conversation) -> Reply {
    let view = conversation.view().clone();
    Ok(Json(ConversationReply {
        id: conversation.id.clone(),
        title: view.title,
        options: view.options,
        allow_inside: view.allows_inside,
        running: view.live.is_some(),
        entries: view.entries.iter().map(|entry| Entry::clone(entry)).collect(),
        draft: view.live.map(|live| live.draft),
    }))
}
