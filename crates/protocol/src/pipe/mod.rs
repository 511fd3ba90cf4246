//! Many two-way streams over one byte pipe.
//!
//! Either end may [`Pipe::open`] a [`Stream`], and the other end accepts the stream from
//! [`Incoming`]. Each direction of each stream has its own flow-control window. So a reader that
//! stalls holds up only its own sender, and the peer can make us buffer only a bounded amount. If
//! the peer violates the protocol, the whole pipe is closed.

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

/// Which end of the pipe this is. The value is the first stream id that the end uses. One end uses
/// odd ids and the other even ids, so they never collide.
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

/// The streams that the peer opens. Once `Incoming` is dropped, new streams are refused.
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
        // `MAX_PEER_STREAMS` bounds the length of this channel.
        let (opened, incoming) = mpsc::unbounded_channel();
        let state = shared.clone();
        let driver = tokio::spawn(async move {
            let Err(cause) = tokio::select! {
                biased;
                ended = write_frames(writer, &state) => ended,
                ended = read_frames(reader, &state, &opened) => ended,
            };
            state.lock().fail(&cause);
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
        self.shared.lock().fail(&io::ErrorKind::ConnectionAborted.into());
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
            // If `Incoming` is gone, the stream is dropped here, which tells the peer that the
            // stream was refused.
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
