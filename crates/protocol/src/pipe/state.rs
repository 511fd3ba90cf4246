//! The state machine of one end of a pipe.
//!
//! [`State`] holds a [`Slot`] for each open stream, with the stream's unread bytes and flow-control
//! counters, and one outbox of frames that wait to be written.
//!
//! Nothing here does I/O, and nothing here trusts the peer.

use std::collections::HashMap;
use std::io;
use std::task::{Context, Poll, Waker};

use super::frame::{Frame, HEADER_SIZE, MAX_PAYLOAD, StreamId};
use super::{MAX_PEER_STREAMS, Side, WINDOW};
use crate::message::invalid;

/// Senders wait while this much is unwritten, whatever credit the peer gives them.
const OUTBOX_FULL: usize = 1 << 20;
/// The outbox reaches this size only if the peer keeps causing replies and never reads them.
const OUTBOX_LIMIT: usize = 8 << 20;

pub(super) struct State {
    streams: HashMap<StreamId, Slot>,
    next_id: StreamId,
    last_peer_id: StreamId,
    peer_streams: usize,
    outbox: Vec<u8>,
    writer: WakerSlot,
    /// Why the pipe no longer works.
    broken: Option<(io::ErrorKind, String)>,
}

#[derive(Default)]
struct Slot {
    inbox: Vec<u8>,
    /// Bytes that were received, and that the peer has not yet been given credit for.
    owed: usize,
    /// Bytes that were sent, and that the peer has not yet given credit for.
    in_flight: usize,
    ended: bool,
    stopped: bool,
    peer_ended: bool,
    peer_stopped: bool,
    receiver: WakerSlot,
    sender: WakerSlot,
    watcher: WakerSlot,
}

/// Holds the waker of the single task that waits for an event.
#[derive(Default)]
struct WakerSlot(Option<Waker>);

impl WakerSlot {
    fn register<T>(&mut self, context: &Context) -> Poll<T> {
        self.0 = Some(context.waker().clone());
        Poll::Pending
    }

    fn wake(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl State {
    pub(super) fn new(side: Side) -> Self {
        Self {
            streams: HashMap::new(),
            next_id: side as StreamId,
            last_peer_id: 0,
            peer_streams: 0,
            outbox: Vec::new(),
            writer: WakerSlot::default(),
            broken: None,
        }
    }

    pub(super) fn health(&self) -> io::Result<()> {
        match &self.broken {
            Some((kind, why)) => Err(io::Error::new(*kind, why.clone())),
            None => Ok(()),
        }
    }

    pub(super) fn fail(&mut self, cause: &io::Error) {
        self.broken.get_or_insert_with(|| (cause.kind(), cause.to_string()));
        self.writer.wake();
        for slot in self.streams.values_mut() {
            slot.receiver.wake();
            slot.sender.wake();
            slot.watcher.wake();
        }
    }

    pub(super) fn open(&mut self) -> io::Result<StreamId> {
        self.health()?;
        let id = self.next_id;
        self.next_id += 2;
        self.streams.insert(id, Slot::default());
        self.queue(id, Frame::Open);
        Ok(id)
    }

    /// Takes in one frame from the peer. Returns whether it opened a stream.
    pub(super) fn receive(&mut self, id: StreamId, frame: Frame, data: &[u8]) -> io::Result<bool> {
        if self.outbox.len() > OUTBOX_LIMIT {
            return Err(invalid("a peer that writes and never reads"));
        }
        match (frame, self.streams.get_mut(&id)) {
            (Frame::Open, _) => return self.admit(id),
            // Frames cross on the wire, so some arrive for a stream that is gone.
            (_, None) => {}
            (Frame::Data(size), Some(slot)) => {
                slot.owed += size;
                if slot.owed > WINDOW || slot.peer_ended {
                    return Err(invalid("data past a stream's window"));
                }
                if !slot.stopped {
                    slot.inbox.extend_from_slice(data);
                    slot.receiver.wake();
                }
            }
            (Frame::Credit(size), Some(slot)) => {
                let rest = slot.in_flight.checked_sub(size);
                slot.in_flight = rest.ok_or_else(|| invalid("credit for data never sent"))?;
                slot.sender.wake();
            }
            (Frame::End, Some(slot)) => {
                slot.peer_ended = true;
                slot.watcher.wake();
                slot.receiver.wake();
            }
            (Frame::Stop, Some(slot)) => {
                slot.peer_stopped = true;
                slot.sender.wake();
                slot.watcher.wake();
            }
        }
        Ok(false)
    }

    fn admit(&mut self, id: StreamId) -> io::Result<bool> {
        if self.is_ours(id) || id <= self.last_peer_id {
            return Err(invalid(format!("stream {id} opened out of turn")));
        }
        self.last_peer_id = id;
        if self.peer_streams == MAX_PEER_STREAMS {
            self.queue(id, Frame::Stop);
            self.queue(id, Frame::End);
            return Ok(false);
        }
        self.peer_streams += 1;
        self.streams.insert(id, Slot::default());
        Ok(true)
    }

    /// Queues as much of `data` as the stream's window allows, and says how much that was.
    pub(super) fn poll_send(
        &mut self,
        id: StreamId,
        data: &[u8],
        context: &Context,
    ) -> Poll<io::Result<usize>> {
        self.health()?;
        let outbox_full = self.outbox.len() >= OUTBOX_FULL;
        let slot = self.slot(id);
        if slot.peer_stopped {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let size = data.len().min(WINDOW - slot.in_flight);
        if size == 0 || outbox_full {
            return slot.sender.register(context);
        }
        slot.in_flight += size;
        self.outbox.reserve(size + size.div_ceil(MAX_PAYLOAD) * HEADER_SIZE);
        for payload in data[..size].chunks(MAX_PAYLOAD) {
            self.queue(id, Frame::Data(payload.len()));
            self.outbox.extend_from_slice(payload);
        }
        Poll::Ready(Ok(size))
    }

    /// Moves what has arrived to `buffer`, and says how much: 0 at the stream's end.
    pub(super) fn poll_receive(
        &mut self,
        id: StreamId,
        buffer: &mut Vec<u8>,
        context: &Context,
    ) -> Poll<io::Result<usize>> {
        let slot = self.slot(id);
        let size = slot.inbox.len();
        if size == 0 && !slot.peer_ended {
            self.health()?;
            return self.slot(id).receiver.register(context);
        }
        match buffer.is_empty() {
            true => std::mem::swap(buffer, &mut slot.inbox),
            false => buffer.append(&mut slot.inbox),
        }
        // Credit is returned in large batches, so a small call needs no credit frame at all.
        if slot.owed >= WINDOW / 2 {
            let credit = std::mem::take(&mut slot.owed);
            self.queue(id, Frame::Credit(credit));
        }
        Poll::Ready(Ok(size))
    }

    /// Ready once the peer has stopped reading or the pipe has failed. With `or_end`, also ready
    /// once the peer has finished sending.
    pub(super) fn poll_hangup(
        &mut self,
        id: StreamId,
        or_end: bool,
        context: &Context,
    ) -> Poll<()> {
        match self.streams.get_mut(&id) {
            Some(slot) if or_end && slot.peer_ended => Poll::Ready(()),
            Some(slot) if !slot.peer_stopped && self.broken.is_none() => {
                slot.watcher.register(context)
            }
            _ => Poll::Ready(()),
        }
    }

    pub(super) fn poll_outbox(&mut self, context: &Context) -> Poll<io::Result<Vec<u8>>> {
        self.health()?;
        if self.outbox.is_empty() {
            return self.writer.register(context);
        }
        if self.outbox.len() >= OUTBOX_FULL {
            self.streams.values_mut().for_each(|slot| slot.sender.wake());
        }
        Poll::Ready(Ok(std::mem::take(&mut self.outbox)))
    }

    pub(super) fn end_sending(&mut self, id: StreamId) {
        let slot = self.slot(id);
        slot.ended = true;
        if !slot.peer_stopped {
            self.queue(id, Frame::End);
        }
        self.retire(id);
    }

    pub(super) fn stop_receiving(&mut self, id: StreamId) {
        let slot = self.slot(id);
        slot.stopped = true;
        slot.inbox = Vec::new();
        if !slot.peer_ended {
            self.queue(id, Frame::Stop);
        }
        self.retire(id);
    }

    fn retire(&mut self, id: StreamId) {
        let slot = self.slot(id);
        if slot.ended && slot.stopped {
            slot.watcher.wake();
            self.streams.remove(&id);
            self.peer_streams -= usize::from(!self.is_ours(id));
        }
    }

    fn queue(&mut self, id: StreamId, frame: Frame) {
        if self.broken.is_none() {
            frame.encode(id, &mut self.outbox);
            self.writer.wake();
        }
    }

    fn is_ours(&self, id: StreamId) -> bool {
        id % 2 == self.next_id % 2
    }

    fn slot(&mut self, id: StreamId) -> &mut Slot {
        self.streams.get_mut(&id).expect("a slot lasts as long as either half of its stream")
    }
}
