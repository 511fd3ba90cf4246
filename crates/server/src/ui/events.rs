//! Keeps a page's regions filled. Each is a list of keyed pieces of HTML, and an event says what differs
//! from the last. A new stream starts from nothing, so a reload needs no other path.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::{Query, State};
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use maud::Markup;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use toolgate_chat::{Chat, Conversation, View};

use super::{activity, prompts, status, transcript};
use crate::conversations::{Chatting, Named};

/// A fast model's tokens go out together.
const FRAME: Duration = Duration::from_millis(30);
/// For what announces no change: other clients' approvals, other processes' calls.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Comes when the server shuts down. A stream would otherwise hold that up.
#[derive(Clone)]
pub(crate) struct Closing(watch::Receiver<()>);

impl Closing {
    /// Dropping the sender brings it about.
    pub(crate) fn new() -> (watch::Sender<()>, Self) {
        let (sender, receiver) = watch::channel(());
        (sender, Self(receiver))
    }

    pub(crate) async fn comes(mut self) {
        let _ = self.0.changed().await;
    }
}

#[derive(Deserialize)]
pub(super) struct Wish {
    /// How many of the latest calls to show.
    activity: Option<u32>,
}

/// One piece of a region. While its stamp stays the same, it is not rendered again.
pub(super) struct Piece<'a> {
    pub(super) key: String,
    pub(super) stamp: Option<Vec<usize>>,
    pub(super) render: Box<dyn FnOnce() -> Markup + Send + 'a>,
}

impl Piece<'_> {
    pub(super) fn of(key: impl ToString, markup: Markup) -> Self {
        Self { key: key.to_string(), stamp: None, render: Box::new(|| markup) }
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
    wish: Wish,
    /// Stamps hold addresses of its entries, which must not be reused before the next look.
    shown: View,
    prompts: prompts::Cache,
    polled: Option<Instant>,
    regions: Regions,
}

#[derive(Default)]
struct Regions {
    sent: HashMap<&'static str, Sent>,
    news: Vec<Event>,
}

pub(super) async fn stream(
    State(chat): Chatting,
    Named(conversation): Named,
    Extension(closing): Extension<Closing>,
    Query(wish): Query<Wish>,
) -> impl IntoResponse {
    let (changes, (shown, prompts, polled, regions)) = (conversation.watch(), Default::default());
    let page = Page { chat, conversation, changes, wish, shown, prompts, polled, regions };
    let batches = stream::unfold(page, |mut page| async {
        if page.polled.is_some() {
            sleep(FRAME).await;
            let _ = timeout(POLL_INTERVAL, page.changes.changed()).await;
        }
        page.look().await;
        Some((stream::iter(std::mem::take(&mut page.regions.news)), page))
    });
    let events = batches.flatten().map(Ok::<_, Infallible>).take_until(closing.comes());
    Sse::new(events).keep_alive(KeepAlive::default())
}

impl Page {
    async fn look(&mut self) {
        let Self { chat, conversation, regions, .. } = self;
        let view = self.changes.borrow_and_update().clone();
        let questions = chat.gateway.approvals().waiting();
        let outline = |view: &View| {
            (
                view.title.clone(),
                view.options.clone(),
                view.allows_inside,
                view.live.is_some(),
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
            if let Some(count) = self.wish.activity {
                regions.fill("activity", activity::list(chat, conversation, count).await);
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
        for Piece { key, stamp, render } in pieces {
            let html = match before.pieces.remove(&key) {
                Some((known, html)) if stamp.is_some() && known == stamp => html,
                known => {
                    let html = render().into_string();
                    if known.is_none_or(|(_, known)| known != html) {
                        changed.insert(key.clone(), html.clone());
                    }
                    html
                }
            };
            sent.order.push(key.clone());
            sent.pieces.insert(key, (stamp, html));
        }
        if is_first || !changed.is_empty() || sent.order != before.order {
            let patch = json!({"region": region, "order": sent.order, "changed": changed});
            self.news.push(Event::default().data(patch.to_string()));
        }
    }
}
