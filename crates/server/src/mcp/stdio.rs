//! The stdio transport, which puts each message under the memory budget before rmcp parses the message.
//!
//! [`Lines`] reads stdin and hands rmcp only the lines that fit. [`Stdio`] answers the other lines with an
//! error, and attaches each line's [`Reservation`] to the message that rmcp makes of the line.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use axum::body::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use toolgate_gateway::budget::{COPIES, Reservation};

use super::envelope;
use crate::http::ApiError;
use crate::http::body::{self, MAX_SIZE};

const BUFFER_SIZE: usize = 64 << 10;
/// A longer id is not parsed, since it could be the very value that is too large.
const MAX_ID_SIZE: usize = 1 << 10;

struct Stdio<T> {
    inner: T,
    latest: LatestReservation,
    /// A reservation is kept until its reply is written, so that unread replies count against the budget.
    unanswered: HashMap<RequestId, Reservation>,
    refusals: mpsc::Receiver<ServerJsonRpcMessage>,
}

struct Lines<R> {
    input: R,
    /// Whether the next bytes belong to a line that is too long.
    is_oversized: bool,
    latest: LatestReservation,
    refusals: mpsc::Sender<ServerJsonRpcMessage>,
}

/// The reservation of the line that rmcp is reading. rmcp asks for another line only after it has made a message
/// of this one, or has skipped it.
type LatestReservation = Arc<Mutex<Option<Reservation>>>;

pub(super) fn transport() -> impl Transport<RoleServer, Error = io::Error> + 'static {
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let (latest, (to_refusals, refusals)) = (LatestReservation::default(), mpsc::channel(1));
    let input = BufReader::with_capacity(BUFFER_SIZE, input);
    let lines = Lines { input, is_oversized: false, latest: latest.clone(), refusals: to_refusals };
    let lines = stream::unfold(lines, |mut lines| async move {
        lines.next().await.transpose().map(|line| (line, lines))
    });
    let inner = AsyncRwTransport::new_server(StreamReader::new(lines.fuse().boxed()), output);
    Stdio {
        inner: inner.with_max_line_length(MAX_SIZE),
        latest,
        unanswered: HashMap::new(),
        refusals,
    }
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    /// The next line that fits, or the next part of an oversized line.
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.latest.lock().take();
        loop {
            let limit = if self.is_oversized { BUFFER_SIZE } else { MAX_SIZE + 1 };
            let mut line = Vec::new();
            if (&mut self.input).take(limit as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            // rmcp refuses an oversized line itself, without parsing it.
            if self.is_oversized || line.len() > MAX_SIZE {
                self.is_oversized = !line.ends_with(b"\n");
                return Ok(Some(line.into()));
            }
            match reserve_for(&line).await {
                Ok(reservation) => {
                    *self.latest.lock() = Some(reservation);
                    return Ok(Some(line.into()));
                }
                Err(refusal) => self.refuse(&line, refusal.message()).await,
            }
        }
    }

    async fn refuse(&mut self, line: &[u8], why: &str) {
        tracing::warn!("an MCP message is refused: {why}");
        if let Some(id) = request_id(line) {
            let error = ErrorData::invalid_request(why.to_owned(), None);
            let _ = self.refusals.send(ServerJsonRpcMessage::error(error, Some(id))).await;
        }
    }
}

async fn reserve_for(line: &[u8]) -> Result<Reservation, ApiError> {
    let memory = Reservation::default();
    memory.grow(COPIES * line.len()).await?;
    body::reserve_values(line, &memory).await?;
    envelope::check(line)?;
    Ok(memory)
}

/// `None` unless `line` is a request, which is the only kind of message that gets an answer.
fn request_id(line: &[u8]) -> Option<RequestId> {
    #[derive(Deserialize)]
    struct Request<'a> {
        #[serde(borrow)]
        id: &'a RawValue,
        #[serde(rename = "method")]
        _method: IgnoredAny,
    }
    let id = serde_json::from_slice::<Request>(line).ok()?.id.get();
    (id.len() <= MAX_ID_SIZE).then(|| serde_json::from_str(id).ok())?
}

impl<T> Stdio<T> {
    fn with_reservation(&mut self, mut message: ClientJsonRpcMessage) -> ClientJsonRpcMessage {
        let memory = self.latest.lock().take().unwrap_or_default();
        match &message {
            JsonRpcMessage::Request(request) => {
                self.unanswered.insert(request.id.clone(), memory.clone());
            }
            // A cancelled request gets no reply.
            JsonRpcMessage::Notification(sent) => {
                if let ClientNotification::CancelledNotification(cancelled) = &sent.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    self.unanswered.remove(id);
                }
            }
            _ => {}
        }
        message.insert_extension(memory);
        message
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Stdio<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let id = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let memory = id.and_then(|id| self.unanswered.remove(id));
        self.inner.send(message).inspect(|_| drop(memory))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            tokio::select! {
                biased;
                Some(refusal) = self.refusals.recv() => drop(tokio::spawn(self.inner.send(refusal))),
                message = self.inner.receive() => return message.map(|message| self.with_reservation(message)),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
