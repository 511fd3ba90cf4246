//! A [`Stream`] and its two halves. The [`Sender`] and the [`Receiver`] carry typed messages, and
//! each half closes its own direction when it is dropped.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Shared;
use super::frame::StreamId;
use crate::message::{self, PREFIX_SIZE};

pub struct Stream {
    pub sender: Sender,
    pub receiver: Receiver,
}

/// Dropping it tells the peer that no more will come.
pub struct Sender {
    shared: Shared,
    id: StreamId,
}

/// Dropping it tells the peer to stop sending.
pub struct Receiver {
    shared: Shared,
    id: StreamId,
    buffer: Vec<u8>,
    /// How much of `buffer` has been decoded.
    consumed: usize,
}

impl Stream {
    pub(super) fn new(shared: &Shared, id: StreamId) -> Self {
        Self {
            sender: Sender { shared: shared.clone(), id },
            receiver: Receiver { shared: shared.clone(), id, buffer: Vec::new(), consumed: 0 },
        }
    }
}

impl Sender {
    /// Waits while the peer's reader is behind. A cancelled send may have written half a message,
    /// so the caller must then drop the sender.
    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&message::encode(value)?).await
    }

    pub(super) async fn send_bytes(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = poll_fn(|context| self.poll_send(bytes, context)).await?;
            bytes = &bytes[sent..];
        }
        Ok(())
    }

    pub(super) fn poll_send(&mut self, bytes: &[u8], context: &Context) -> Poll<io::Result<usize>> {
        self.shared.lock().poll_send(self.id, bytes, context)
    }

    /// Completes once the peer has stopped reading. Only one such future may wait at a time.
    pub fn hangup(&self) -> impl Future<Output = ()> + use<> {
        let (shared, id) = (self.shared.clone(), self.id);
        poll_fn(move |cx| shared.lock().poll_hangup(id, false, cx))
    }
}

impl Receiver {
    /// The next message, or `None` after the last. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.receive_within(usize::MAX).await
    }

    /// The size of the next message, which is left unread. `None` if there is no valid one.
    pub async fn next_size(&mut self) -> Option<usize> {
        loop {
            if let Some(prefix) = self.unread().first_chunk() {
                return message::body_size(*prefix).ok();
            }
            poll_fn(|context| self.poll_more(context)).await.ok().filter(|&size| size > 0)?;
        }
    }

    /// Like `receive`, but fails once an unfinished message is longer than `limit`. Use this on
    /// streams that the peer opened, because the peer can open many and must not fill our memory.
    pub async fn receive_within<T: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> io::Result<Option<T>> {
        loop {
            if let Some((prefix, rest)) = self.buffer[self.consumed..].split_first_chunk()
                && let Some(body) = rest.get(..message::body_size(*prefix)?)
            {
                self.consumed += PREFIX_SIZE + body.len();
                return message::decode(body).map(Some);
            }
            if self.unread().len() > limit {
                return Err(message::invalid("a message that is too long for its kind"));
            }
            match poll_fn(|context| self.poll_more(context)).await? {
                0 if self.buffer.is_empty() => return Ok(None),
                0 => return Err(message::invalid("a stream that ends in mid-message")),
                _ => {}
            }
        }
    }

    pub(super) fn peer_closed(&self) -> impl Future<Output = ()> + use<> {
        let (shared, id) = (self.shared.clone(), self.id);
        poll_fn(move |cx| shared.lock().poll_hangup(id, true, cx))
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    pub(super) fn consume(&mut self, size: usize) {
        self.consumed += size;
    }

    /// Appends newly arrived bytes to the unread ones, and returns their number: 0 at the stream's
    /// end.
    pub(super) fn poll_more(&mut self, context: &Context) -> Poll<io::Result<usize>> {
        self.buffer.drain(..std::mem::take(&mut self.consumed));
        self.shared.lock().poll_receive(self.id, &mut self.buffer, context)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.lock().end_sending(self.id);
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.lock().stop_receiving(self.id);
    }
}
