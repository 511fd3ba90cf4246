//! Lets the proxy tell a launch where the steps of its client begin.
//!
//! The proxy calls [`Steps::announce`] before it passes on a request to the model, and later gives the reply to the
//! [`Exchange`]. The launch reads those [`Event`]s, and records the steps.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::base::call_id::CallId;
use crate::model::step::Turn;

pub(crate) enum Event {
    Request(Request),
    /// Each request has exactly one.
    Reply {
        turn: Turn,
        request_size: Option<u64>,
    },
    Exit,
}

/// A request to the model. It waits until it is passed on, and is refused if it is dropped.
pub(crate) struct Request {
    ready: oneshot::Sender<()>,
    /// Of its body, if it says.
    pub(crate) size: Option<u64>,
}

impl Request {
    pub(crate) fn pass_on(self) {
        let _ = self.ready.send(());
    }
}

#[derive(Clone)]
pub(crate) struct Steps {
    events: mpsc::UnboundedSender<Event>,
    open: Arc<Mutex<Option<CallId>>>,
}

/// A request to the model that has no whole reply yet.
pub(crate) struct Exchange {
    events: Option<mpsc::UnboundedSender<Event>>,
    request_size: Option<u64>,
}

impl Steps {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (events, receiver) = mpsc::unbounded_channel();
        (Self { events, open: Arc::default() }, receiver)
    }

    /// Returns once a step is open for the reply. `None` if no step can be recorded.
    pub(crate) async fn announce(&self, size: Option<u64>) -> Option<Exchange> {
        let (ready, is_ready) = oneshot::channel();
        self.events.send(Event::Request(Request { ready, size })).ok()?;
        let exchange = Exchange { events: Some(self.events.clone()), request_size: size };
        is_ready.await.ok().map(|()| exchange)
    }

    pub(crate) fn report_exit(&self) {
        let _ = self.events.send(Event::Exit);
    }

    pub(crate) fn open(&self) -> Option<CallId> {
        *self.open.lock()
    }

    pub(crate) fn set_open(&self, step: Option<CallId>) {
        *self.open.lock() = step;
    }
}

impl Exchange {
    /// Only the first call counts.
    pub(crate) fn finish(&mut self, turn: Turn) {
        if let Some(events) = self.events.take() {
            let _ = events.send(Event::Reply { turn, request_size: self.request_size });
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.finish(Turn::default());
    }
}
