//! The stream of events that keeps a page's regions up to date.
//!
//! A region is a list of keyed [`Piece`]s of HTML. A [`Page`] renders the pieces whenever something may
//! have changed, and [`Regions`] turns the differences from what was last sent into events. A new stream
//! starts with nothing sent, so a reload needs no special handling.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use maud::{Markup, html};

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use toolgate_chat::{Chat, Conversation, View};
use toolgate_gateway::ToolError;
use toolgate_gateway::approvals::Question;
use toolgate_gateway::operator::Operator;

use super::{activity, prompts, status, transcript};
use crate::http::Shutdown;
use crate::routing::ApiRequest;

/// The least time between two updates, so that a fast model's tokens are sent in batches.
const FRAME: Duration = Duration::from_millis(30);
/// How often to check what sends no notification: other clients' approvals, other processes' calls.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// One piece of a region. A piece that has a version is rendered again only when the version changes.
pub(super) struct Piece<'a> {
    pub(super) key: String,
    pub(super) version: Option<Vec<usize>>,
    pub(super) render: Box<dyn FnOnce() -> Markup + Send + 'a>,
}

impl Piece<'_> {
    pub(super) fn of(key: impl ToString, markup: Markup) -> Self {
        Self { key: key.to_string(), version: None, render: Box::new(|| markup) }
    }
}

/// What the browser has of one region.
#[derive(Default)]
struct Sent {
    order: Vec<String>,
    pieces: HashMap<String, (Option<Vec<usize>>, String)>,
}

struct Page {
    chat: Arc<Chat>,
    conversation: Arc<Conversation>,
    changes: watch::Receiver<View>,
    query: activity::Query,
    activity: Option<activity::List>,
    /// The view that was last rendered. Versions contain the addresses of its entries, so the entries
    /// are kept alive until the next refresh, or an address could be reused.
    shown: View,
    prompts: prompts::Cache,
    /// The calls that wait in other toolgates.
    elsewhere: watch::Receiver<Vec<Question>>,
    polled: Option<Instant>,
    regions: Regions,
}

#[derive(Default)]
struct Regions {
    sent: HashMap<&'static str, Sent>,
    pending: Vec<Event>,
}

pub(super) async fn stream(
    shutdown: Shutdown,
    mut request: ApiRequest,
) -> axum::response::Result<Response> {
    let conversation = request.conversation().await?;
    let (query, chat) = (request.query()?, request.chat);
    let (changes, (activity, shown, prompts, polled, regions)) =
        (conversation.watch(), Default::default());
    let elsewhere = follow_other_toolgates(chat.gateway.operator().clone());
    let page = Page {
        chat,
        conversation,
        changes,
        query,
        activity,
        shown,
        prompts,
        elsewhere,
        polled,
        regions,
    };
    let batches = stream::unfold(page, |mut page| async {
        if page.polled.is_some() {
            sleep(FRAME).await;
            let _ = timeout(POLL_INTERVAL, page.changes.changed()).await;
        }
        page.refresh().await;
        Some((stream::iter(std::mem::take(&mut page.regions.pending)), page))
    });
    let events = batches.flatten().map(Ok::<_, Infallible>).take_until(shutdown.wait());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// Polls in a task of its own, so that a toolgate which does not answer cannot hold the page up.
fn follow_other_toolgates(operator: Operator) -> watch::Receiver<Vec<Question>> {
    let (latest, receiver) = watch::channel(Vec::new());
    tokio::spawn(async move {
        while latest.send(operator.waiting_elsewhere().await).is_ok() {
            sleep(POLL_INTERVAL).await;
        }
    });
    receiver
}

impl Page {
    async fn refresh(&mut self) {
        let Self { chat, conversation, regions, .. } = self;
        conversation.catch_up();
        let view = self.changes.borrow_and_update().clone();
        let mut questions = chat.gateway.approvals().waiting();
        questions.extend(self.elsewhere.borrow().iter().cloned());
        let outline = |view: &View| {
            (
                view.title.clone(),
                view.options.clone(),
                view.allows_inside,
                view.live.is_some(),
                view.run.clone(),
                view.entries.len(),
            )
        };
        if outline(&view) != outline(&self.shown)
            || self.polled.is_none_or(|then| then.elapsed() >= POLL_INTERVAL)
        {
            self.polled = Some(Instant::now());
            let tools = conversation.tools().await;
            regions.fill("conversations", status::conversations(chat, conversation));
            regions.fill("indicators", status::indicators(chat, conversation, &tools));
            regions.fill(
                "controls",
                vec![Piece::of("all", status::controls(chat, conversation, &tools))],
            );
            regions.fill("versions", status::versions(chat, conversation).await);
            if self.query.is_shown() {
                let workspace = status::workspace(chat, conversation);
                let list =
                    activity::List::read(self.activity.take(), self.query.clone(), workspace).await;
                let failure = |why: &ToolError| {
                    vec![Piece::of("error", html! { p.error role="alert" { (why) } })]
                };
                regions
                    .fill("activity", list.as_ref().map_or_else(failure, activity::List::pieces));
                self.activity = list.ok();
            }
        }
        regions.fill("transcript", transcript::pieces(chat, conversation, &view, &questions));
        regions.fill("prompts", self.prompts.pieces(chat, conversation, &questions).await);
        self.shown = view;
    }
}

impl Regions {
    fn fill(&mut self, region: &'static str, pieces: Vec<Piece>) {
        let is_first = !self.sent.contains_key(region);
        let sent = self.sent.entry(region).or_default();
        let (mut before, mut changed) = (std::mem::take(sent), HashMap::new());
        for Piece { key, version, render } in pieces {
            let html = match before.pieces.remove(&key) {
                Some((known, html)) if version.is_some() && known == version => html,
                known => {
                    let html = render().into_string();
                    if known.is_none_or(|(_, known)| known != html) {
                        changed.insert(key.clone(), html.clone());
                    }
                    html
                }
            };
            sent.order.push(key.clone());
            sent.pieces.insert(key, (version, html));
        }
        if is_first || !changed.is_empty() || sent.order != before.order {
            let patch = json!({"region": region, "order": sent.order, "changed": changed});
            self.pending.push(Event::default().data(patch.to_string()));
        }
    }
}
