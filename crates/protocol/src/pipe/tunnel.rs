//! A [`Tunnel`] is a [`Stream`] that has switched from messages to plain bytes, to carry a
//! connection. It can be read and written directly, or spliced to a socket.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{sleep, timeout};

use super::frame::MAX_PAYLOAD;
use super::stream::{Receiver, Sender, Stream};

/// How long a half-closed connection may stay silent. A socket that has finished sending may have
/// closed completely, and only a write to it would reveal that.
const HALF_OPEN_SILENCE: Duration = Duration::from_secs(60);
/// How long to wait before closing a socket that is still sending. Closing resets the connection,
/// and the other side can then lose the last bytes that we wrote.
const LINGER: Duration = Duration::from_secs(1);

pub struct Tunnel {
    /// `None` once shut down.
    sender: Option<Sender>,
    receiver: Receiver,
}

impl From<Stream> for Tunnel {
    fn from(Stream { sender, receiver }: Stream) -> Self {
        Self { sender: Some(sender), receiver }
    }
}

impl Tunnel {
    /// What has arrived and has not been read.
    pub fn unread(&self) -> &[u8] {
        self.receiver.unread()
    }

    /// Waits until more bytes have arrived. Returns false at the end of the stream.
    pub async fn await_more(&mut self) -> io::Result<bool> {
        Ok(poll_fn(|context| self.receiver.poll_more(context)).await? > 0)
    }

    /// Completes once the peer has finished sending or has stopped reading. Not for use during a
    /// splice.
    pub fn peer_closed(&self) -> impl Future<Output = ()> + use<> {
        self.receiver.peer_closed()
    }

    pub fn skip(&mut self, size: usize) {
        self.receiver.consume(size);
    }

    /// Copies in both directions until both have ended. Either direction may end first.
    pub async fn splice(self, socket: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let Self { sender: Some(mut sender), mut receiver } = self else { return Ok(()) };
        let (mut from_socket, mut to_socket) = tokio::io::split(socket);
        let (hangup, socket_has_ended) = (sender.hangup(), AtomicBool::new(false));

        let outward = async {
            let mut chunk = vec![0; MAX_PAYLOAD];
            while let size @ 1.. = from_socket.read(&mut chunk).await? {
                // If the peer has stopped reading, the chunk is dropped. That is not an error,
                // because the peer's own bytes must still reach the socket.
                let _ = sender.send_bytes(&chunk[..size]).await;
            }
            drop(sender);
            socket_has_ended.store(true, Ordering::Relaxed);
            io::Result::Ok(())
        };
        let inward = async {
            loop {
                to_socket.write_all(receiver.unread()).await?;
                to_socket.flush().await?;
                receiver.consume(receiver.unread().len());
                match timeout(HALF_OPEN_SILENCE, poll_fn(|cx| receiver.poll_more(cx))).await {
                    Ok(Ok(0)) => return to_socket.shutdown().await,
                    Ok(Ok(_)) => {}
                    Ok(Err(broken)) => return Err(broken),
                    Err(silence) if socket_has_ended.load(Ordering::Relaxed) => Err(silence)?,
                    Err(_) => {}
                }
            }
        };
        tokio::pin!(outward, inward);
        tokio::select! {
            ended = &mut outward => ended.map(|()| inward)?.await,
            ended = &mut inward => {
                ended?;
                tokio::select! {
                    ended = outward => ended,
                    () = async { hangup.await; sleep(LINGER).await } => Ok(()),
                }
            }
        }
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.unread().is_empty() {
            ready!(self.receiver.poll_more(context))?;
        }
        let size = self.unread().len().min(buffer.remaining());
        buffer.put_slice(&self.unread()[..size]);
        self.skip(size);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.sender {
            _ if bytes.is_empty() => Poll::Ready(Ok(0)),
            Some(sender) => sender.poll_send(bytes, context),
            None => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
        }
    }

    /// Stops hyper from copying its buffers into one. Writing the buffers one at a time costs no
    /// system calls here.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.sender = None;
        Poll::Ready(Ok(()))
    }
}
