//! Many two-way streams over one byte pipe.
//!
//! Either end may [`Pipe::open`] a stream; the other finds it in [`Incoming`]. Each direction of
//! each stream has a window of its own, so a reader that stalls holds up only its own sender, and
//! what the peer can make us store is bounded. A peer that breaks the rules loses the whole pipe.

mod frame;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod tunnel;

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use frame::{Frame, HEADER_SIZE};
use state::State;
pub use stream::{Receiver, Sender, Stream};
pub use tunnel::Tunnel;

/// How many bytes a sender may be ahead of its reader.
const WINDOW: usize = 256 << 10;

/// How many streams the peer may hold open. Further ones are closed at once.
pub const MAX_PEER_STREAMS: usize = 1024;

/// Which end this is. Its value is the first stream id that it uses: the two never collide.
#[derive(Debug, Clone, Copy)]
pub enum Side {
    Gateway = 1,
    Worker = 2,
}

/// One end of a pipe. Dropping it closes the pipe, and fails every stream.
pub struct Pipe {
    shared: Shared,
    driver: tokio::task::AbortHandle,
}

/// The streams that the peer opens. Once this is dropped, they are refused.
pub struct Incoming(mpsc::UnboundedReceiver<Stream>);

type Shared = Arc<Mutex<State>>;

impl Pipe {
    /// Starts a task on the current runtime that moves the frames.
    pub fn start(
        side: Side,
        reader: impl AsyncBufRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
    ) -> (Self, Incoming) {
        let shared = Arc::new(Mutex::new(State::new(side)));
        // Bounded all the same, by `MAX_PEER_STREAMS`.
        let (opened, incoming) = mpsc::unbounded_channel();
        let books = shared.clone();
        let driver = tokio::spawn(async move {
            let Err(cause) = tokio::select! {
                biased;
                ended = write_frames(writer, &books) => ended,
                ended = read_frames(reader, &books, &opened) => ended,
            };
            books.lock().break_off(&cause);
        });
        (Self { shared, driver: driver.abort_handle() }, Incoming(incoming))
    }

    pub fn open(&self) -> io::Result<Stream> {
        let id = self.shared.lock().open()?;
        Ok(Stream::new(&self.shared, id))
    }

    pub fn is_open(&self) -> bool {
        self.shared.lock().health().is_ok()
    }

    pub fn close(&self) {
        self.shared.lock().break_off(&io::ErrorKind::ConnectionAborted.into());
        self.driver.abort();
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.close();
    }
}

impl Incoming {
    /// `None` once the pipe has closed.
    pub async fn accept(&mut self) -> Option<Stream> {
        self.0.recv().await
    }
}

async fn read_frames(
    mut reader: impl AsyncBufRead + Unpin,
    shared: &Shared,
    opened: &mpsc::UnboundedSender<Stream>,
) -> io::Result<Infallible> {
    let mut header = [0; HEADER_SIZE];
    let mut data = Vec::new();
    loop {
        reader.read_exact(&mut header).await?;
        let (id, frame) = Frame::decode(header)?;
        if let Frame::Data(size) = frame {
            data.resize(size, 0);
            reader.read_exact(&mut data).await?;
        }
        let is_new = shared.lock().receive(id, frame, &data)?;
        if is_new {
            // With no `Incoming` the stream is dropped, which is its refusal.
            let _ = opened.send(Stream::new(shared, id));
        }
    }
}

async fn write_frames(
    mut writer: impl AsyncWrite + Unpin,
    shared: &Shared,
) -> io::Result<Infallible> {
    loop {
        let frames = poll_fn(|context| shared.lock().poll_outbox(context)).await?;
        writer.write_all(&frames).await?;
    }
}
