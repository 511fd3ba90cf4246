//! `/api/conversations`: the operator's side of chat.
//!
//! Each route calls one method of a [`Conversation`], and most reply with a [`ConversationReply`].

use std::sync::Arc;

use axum::Json;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolgate_chat::{
    Amendment, Answer, ChatError, Conversation, Entry, Image, Options, Summary, Tokens,
};

use crate::access::Guard::Operator;
use crate::http::{ApiError, body};
use crate::routing::{ApiRequest, Routes};

type Reply = Result<Json<ConversationReply>, ApiError>;
type Begin = fn(&Arc<Conversation>) -> Result<(), ChatError>;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Conversation")]
struct ConversationReply {
    id: String,
    title: String,
    #[serde(flatten)]
    options: Options,
    allow_inside: bool,
    running: bool,
    /// Names the latest run. It is empty if this toolgate has had none in the conversation.
    run: String,
    /// Null until a provider has counted any.
    tokens: Option<Tokens>,
    entries: Vec<Entry>,
    /// The part of the next answer that has arrived so far.
    draft: Option<Answer>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with text")]
struct Message {
    text: String,
    /// PNG, JPEG, GIF or WebP files, in base64.
    #[serde(default)]
    images: Vec<String>,
    /// As in `Seen`.
    run: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct Seen {
    /// The conversation's `run`, as the caller last saw it. If another has begun since, the answer is 409.
    run: Option<String>,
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
        .accepts::<Seen>()
        .returns::<ConversationReply>();
    for (action, begin, id, summary) in [
        ("retry", Conversation::retry as Begin, "retryRun", "Ask for the last answer again"),
        ("continue", Conversation::resume, "continueRun", "Go on from where a run ended"),
        ("compact", Conversation::compact, "compact", "Summarise the conversation for the model"),
    ] {
        routes
            .api(Operator, &format!("POST /api/conversations/{{id}}/{action}"), move |request| {
                start_run(begin, request)
            })
            .describe(id, summary)
            .accepts::<Seen>()
            .returns::<ConversationReply>();
    }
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
    let Message { text, images, run } = body::parse(&request.bytes().await?)?;
    let images: Result<_, _> = images.iter().map(|image| Image::from_base64(image)).collect();
    conversation.expect_run(run.as_deref())?;
    conversation.send(&text, images.map_err(ApiError::bad_request)?)?;
    reply(&conversation)
}

async fn stop(request: ApiRequest) -> Reply {
    let conversation = as_seen(request).await?;
    conversation.stop().await;
    reply(&conversation)
}

async fn start_run(begin: Begin, request: ApiRequest) -> Reply {
    let conversation = as_seen(request).await?;
    begin(&conversation)?;
    reply(&conversation)
}

/// Any other body is ignored.
async fn as_seen(mut request: ApiRequest) -> Result<Arc<Conversation>, ApiError> {
    let conversation = request.conversation().await?;
    let Seen { run } = serde_json::from_slice(&request.bytes().await?).unwrap_or_default();
    conversation.expect_run(run.as_deref())?;
    Ok(conversation)
}

fn reply(conversation: &Conversation) -> Reply {
    let view = conversation.view().clone();
    Ok(Json(ConversationReply {
        id: conversation.id.clone(),
        tokens: view.tokens(),
        run: view.run,
        title: view.title,
        options: view.options,
        allow_inside: view.allows_inside,
        running: view.live.is_some(),
        entries: view.entries.iter().map(|entry| Entry::clone(entry)).collect(),
        draft: view.live.map(|live| live.draft),
    }))
}
