//! Accepts connections, and bounds the time and the memory that each can take.
//!
//! hyper speaks HTTP over a [`Socket`], which notes on a [`Clock`] what the server is waiting for. The
//! connection is dropped when that wait passes its deadline. Each request gets a [`Reservation`] on the memory
//! budget, and its [`ReplyBody`] keeps the reservation until the reply has been written.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use toolgate_gateway::budget::Reservation;

use super::pace::{Pace, STALL_LIMIT};
use super::{ApiError, Shutdown};

/// An agent may think for minutes between two calls, and many clients do not retry a POST on a connection
/// that has closed meanwhile. hyper's own time limit cannot tell that pause from an unfinished head.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);
/// The most that a connection's buffers grow to. They are outside the budget, and a request's head must fit.
const BUFFER_SIZE: usize = 408 << 10;
/// How much of a reply the kernel may hold unsent. By default a socket is writable again only once a third of
/// its send buffer has drained. That can be over a megabyte, so [`Pace`] would take a slow reader for a stalled one.
const MAX_UNSENT: u32 = 128 << 10;
/// How much is read and discarded after the last reply.
const MAX_DRAINED: u64 = 256 << 20;

/// Serves until `shutdown`, and then until every open connection has sent its last reply.
pub(crate) async fn serve(mut listener: TcpListener, router: Router, shutdown: Shutdown) {
    let (mut connections, mut stopping) = (JoinSet::new(), pin!(shutdown.clone().wait()));
    loop {
        tokio::select! {
            // axum's `accept` pauses and retries after an error, such as a lack of descriptors.
            (stream, _) = Listener::accept(&mut listener) => {
                connections.spawn(serve_one(stream, router.clone(), shutdown.clone()));
            }
            Some(_) = connections.join_next() => {}
            () = &mut stopping => break,
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn serve_one(mut stream: TcpStream, router: Router, shutdown: Shutdown) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT);
    let clock =
        Clock { phase: Phase::Head(Instant::now() + STALL_LIMIT), writing: Pace::default() };
    let (clock, router) = (Arc::new(Mutex::new(clock)), TowerToHyperService::new(router));
    let mut stopping = pin!(shutdown.wait());
    {
        let service = service_fn(|request| respond(&router, request, clock.clone()));
        let socket = TokioIo::new(Socket { stream: &mut stream, clock: &clock });
        let mut connection =
            pin!(http1::Builder::new().max_buf_size(BUFFER_SIZE).serve_connection(socket, service));
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = expired(&clock) => return,
            () = &mut stopping => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    }
    tokio::select! {
        _ = timeout(STALL_LIMIT, drain(stream)) => {}
        () = stopping => {}
    }
}

/// Closing a socket with unread input resets the connection. A client that is still sending its body would
/// then see the reset, and not the refusal that has been sent to it.
async fn drain(mut stream: TcpStream) -> io::Result<u64> {
    let _ = stream.shutdown().await;
    tokio::io::copy(&mut stream.take(MAX_DRAINED), &mut tokio::io::sink()).await
}

async fn respond(
    router: &TowerToHyperService<Router>,
    mut request: Request<Incoming>,
    clock: Arc<Mutex<Clock>>,
) -> Result<Response<ReplyBody>, Infallible> {
    clock.lock().phase = Phase::Serving;
    let (memory, is_repeatable) = (Reservation::default(), request.method() == Method::GET);
    request.extensions_mut().insert(memory.clone());
    let mut response = router.call(request).await?;

    // A whole reply is all that is left of its request. A streamed reply's call is still running.
    if let Some(size) = response.body().size_hint().exact().map(|size| size as usize) {
        match memory.try_grow(size.saturating_sub(memory.size())) {
            Err(full) if is_repeatable => response = ApiError::from(full).into_response(),
            // The request may have had effects, so its reply is sent in any case.
            _ => memory.resize(size),
        }
    }
    Ok(response.map(|body| ReplyBody { body, memory, clock }))
}

/// What the server is waiting for on one connection.
struct Clock {
    phase: Phase,
    writing: Pace,
}

#[derive(Clone, Copy)]
enum Phase {
    /// A request's head must be complete by this time.
    Head(Instant),
    /// The route has time limits of its own.
    Serving,
    /// The next request must begin by this time.
    Idle(Instant),
}

/// Completes at the clock's deadline. Only polling the connection moves the deadline, so this must be polled
/// after the connection, by the same task.
async fn expired(clock: &Mutex<Clock>) {
    let mut timer = pin!(sleep(STALL_LIMIT));
    poll_fn(|context| {
        let clock = clock.lock();
        let deadline = match (clock.writing.deadline(), clock.phase) {
            (Some(deadline), _) | (None, Phase::Head(deadline) | Phase::Idle(deadline)) => deadline,
            (None, Phase::Serving) => return Poll::Pending,
        };
        // Every request moves the deadline. To spare it the cost of a timer, the timer goes off early, and is
        // only then set again.
        while timer.deadline() > deadline || timer.as_mut().poll(context).is_ready() {
            let now = Instant::now();
            if now >= deadline {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline.min(now + STALL_LIMIT));
        }
        Poll::Pending
    })
    .await;
}

struct Socket<'a> {
    stream: &'a mut TcpStream,
    clock: &'a Mutex<Clock>,
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut *self.stream).poll_read(context, buffer))?;
        let mut clock = self.clock.lock();
        if let Phase::Idle(_) = clock.phase {
            clock.phase = Phase::Head(Instant::now() + STALL_LIMIT);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write_vectored(context, slices)?;
        match written {
            Poll::Ready(size) => self.clock.lock().writing.advance(size),
            Poll::Pending => drop(self.clock.lock().writing.wait()),
        }
        written.map(Ok)
    }

    /// Otherwise hyper would copy a reply into a buffer of its own, and drop the reply's reservation early.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(context)
    }
}

struct ReplyBody {
    body: Body,
    memory: Reservation,
    clock: Arc<Mutex<Clock>>,
}

/// hyper drops a body as soon as it has queued the last chunk, so each chunk keeps the reservation too.
struct Chunk {
    bytes: Bytes,
    _memory: Reservation,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if self.memory.is_small() {
            return frame;
        }
        let with_reservation =
            |bytes| Bytes::from_owner(Chunk { bytes, _memory: self.memory.clone() });
        frame.map_ok(|frame| frame.map_data(with_reservation))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        self.clock.lock().phase = Phase::Idle(Instant::now() + IDLE_LIMIT);
    }
}
