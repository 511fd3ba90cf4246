//! Speaks to a launcher, the stub that stands for a plugin's command inside the runtime.
//!
//! [`serve`] reads the invocation and makes a [`Link`]. [`Link::attach`] then connects the launcher's
//! stdio and signals to a [`Job`], which is a program on the host or in a runtime.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use toolgate_protocol::launcher::{
    FromLauncher, Invocation, MAX_CHUNK_SIZE, MAX_MESSAGE_SIZE, REFUSED, ToLauncher,
};
use toolgate_protocol::message;

use crate::base::budget::{Exhausted, Reservation};
use crate::base::error::ToolError;
use crate::base::scrubber::Scrubber;
use crate::runtime::program::{self, Output, Program};

/// How long a launcher may take to start its first message, and to finish any message.
const MESSAGE_LIMIT: Duration = Duration::from_secs(10);
/// A message of up to this size is read without a reservation, so that input and signals never wait.
const SMALL_MESSAGE: usize = 2 * MAX_CHUNK_SIZE;
/// The memory that each byte of a message may take: in the pipe's buffers, in ours, and once it is decoded.
const MESSAGE_COPIES: usize = 8;
const MAX_BACKLOG: usize = 64;
/// A call keeps its arguments and its input twice: for the plugin, and for the journal and the operator.
const KEPT_COPIES: usize = 2;
const COALESCE_WAIT: Duration = Duration::from_millis(2);
/// How much output is kept for the journal, which clips it further.
const OUTPUT_KEPT: usize = 32 << 10;
/// The memory that each argument costs in all its copies, besides its bytes.
const ARGUMENT_OVERHEAD: usize = 64;

pub(super) struct Link {
    pub(super) inbox: mpsc::Receiver<FromLauncher>,
    outbox: mpsc::Sender<ToLauncher>,
    has_input: bool,
    /// The last signal that the launcher has passed on.
    signal: watch::Receiver<Option<i32>>,
    memory: Reservation,
    /// The start of the output that has been sent, for the journal.
    pub(super) transcript: Vec<u8>,
}

/// Bounds how many of one runtime's messages wait for room in the memory budget. The pipe buffers a part of
/// each, which the budget does not cover.
pub(super) struct Backlog(Semaphore);

impl Default for Backlog {
    fn default() -> Self {
        Self(Semaphore::new(MAX_BACKLOG))
    }
}

/// A running program's three parts, so that none waits for another.
pub(super) trait Job {
    fn parts(self) -> (impl JobInput, impl JobOutput, impl JobControl);
}

/// Dropping it closes the program's stdin.
pub(super) trait JobInput: Send {
    /// Returns whether the program still reads.
    fn write(&mut self, bytes: &[u8]) -> impl Future<Output = bool> + Send;
}

/// Dropping it ends the program.
pub(super) trait JobOutput: Send {
    fn next(&mut self) -> impl Future<Output = Result<Output, ToolError>> + Send;
}

pub(super) trait JobControl: Send + Sync {
    fn signal(&self, number: i32) -> impl Future<Output = ()> + Send;
}

/// Serves one connection. `work` is dropped if the launcher disconnects or sends an invalid message. An
/// error from `work` is reported to the launcher as a refusal.
pub(super) async fn serve<F: Future<Output = Result<i32, ToolError>>>(
    socket: impl AsyncRead + AsyncWrite,
    backlog: &Backlog,
    work: impl FnOnce(Invocation, Link) -> F,
) {
    let (reader, mut writer) = tokio::io::split(socket);
    let mut reader = BufReader::new(reader);
    let Ok(Ok(size)) = timeout(MESSAGE_LIMIT, next_size(&mut reader)).await else { return };
    let invocation: Invocation = match receive(&mut reader, size, backlog).await {
        Some(Ok((invocation, _))) => invocation,
        Some(Err(full)) => {
            let last = [refusal_line(&full.into()), ToLauncher::Exit(REFUSED)];
            let bytes: Vec<_> = last.iter().flat_map(message::encode).flatten().collect();
            return drop(writer.write_all(&bytes).await);
        }
        None => return,
    };
    let ((to_inbox, inbox), (outbox, mut outgoing)) = (mpsc::channel(8), mpsc::channel(2));
    let (signals, signal) = watch::channel(None);
    let mut link = Link {
        inbox,
        signal,
        outbox: outbox.clone(),
        has_input: invocation.has_input,
        memory: Reservation::without_overdraft(),
        transcript: Vec::new(),
    };

    let read = async {
        let mut reservations = Vec::new();
        while let Ok(size) = next_size(&mut reader).await
            && let Some(Ok((message, reservation))) = receive(&mut reader, size, backlog).await
        {
            if let FromLauncher::Signal(number) = message {
                signals.send_replace(Some(number));
            }
            // A large message may wait in the inbox until the call ends.
            if let Some(reservation) = reservation {
                reservation.resize(size);
                reservations.push(reservation);
            }
            let _ = to_inbox.try_send(message);
        }
    };
    let outcome = async move {
        let Invocation { name, args, cwd, .. } = &invocation;
        let size = args.iter().map(|arg| arg.len() + ARGUMENT_OVERHEAD).sum::<usize>();
        link.reserve(size + name.len() + cwd.len()).map_err(ToolError::new)?;
        work(invocation, link).await
    };
    let perform = async move {
        let code = match outcome.await {
            Ok(code) => code,
            Err(refusal) => {
                let _ = outbox.send(refusal_line(&refusal)).await;
                REFUSED
            }
        };
        let _ = outbox.send(ToLauncher::Exit(code)).await;
        drop(outbox);
        pending().await
    };
    let write = async {
        // A short call's output and exit go together: in a container, each write crosses three of
        // the engine's processes.
        let first = outgoing.recv().await?;
        let mut bytes = message::encode(&first).ok()?;
        if matches!(first, ToLauncher::Stdout(_) | ToLauncher::Stderr(_))
            && let Ok(Some(second)) = timeout(COALESCE_WAIT, outgoing.recv()).await
        {
            bytes.extend(message::encode(&second).ok()?);
        }
        loop {
            writer.write_all(&bytes).await.ok()?;
            bytes = message::encode(&outgoing.recv().await?).ok()?;
        }
    };
    tokio::select! {
        biased;
        () = perform => {}
        None::<Infallible> = write => {}
        () = read => {}
    }
}

async fn next_size(reader: &mut (impl AsyncRead + Unpin)) -> std::io::Result<usize> {
    message::read_size(reader, MAX_MESSAGE_SIZE).await
}

/// Reads a message of `size` bytes, with a reservation that covers it unless it is small. `None` if the launcher has gone, has
/// stalled, or has sent something invalid.
async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    size: usize,
    backlog: &Backlog,
) -> Option<Result<(T, Option<Reservation>), Exhausted>> {
    let reservation = (size > SMALL_MESSAGE).then(Reservation::without_overdraft);
    if let Some(reservation) = &reservation
        && let Err(full) = backlog.grow(reservation, MESSAGE_COPIES * size).await
    {
        return Some(Err(full));
    }
    let message = timeout(MESSAGE_LIMIT, message::read_body(reader, size)).await.ok()?.ok()?;
    Some(Ok((message, reservation)))
}

fn refusal_line(refusal: &ToolError) -> ToLauncher {
    ToLauncher::Stderr(format!("toolgate: {refusal}\n").into_bytes().into())
}

impl Backlog {
    async fn grow(&self, reservation: &Reservation, size: usize) -> Result<(), Exhausted> {
        if reservation.try_grow(size).is_ok() {
            return Ok(());
        }
        let _place = self.0.try_acquire().map_err(|_| Exhausted)?;
        reservation.grow(size).await
    }
}

impl Link {
    pub(super) async fn send(&self, message: ToLauncher) {
        let _ = self.outbox.send(message).await;
    }

    /// Sends a chunk of output to `stream`, and keeps the start of all output for the journal.
    pub(super) async fn print(&mut self, chunk: &[u8], stream: fn(ByteBuf) -> ToLauncher) {
        self.transcript.extend(&chunk[..chunk.len().min(OUTPUT_KEPT - self.transcript.len())]);
        self.send(stream(chunk.to_vec().into())).await;
    }

    /// Reserves memory from the budget until the call ends.
    pub(super) fn reserve(&mut self, size: usize) -> Result<(), String> {
        self.memory.try_grow(KEPT_COPIES * size).map_err(|full| full.to_string())
    }

    /// Completes with an exit code once the launcher has got a signal. Before a program runs, a signal ends
    /// the call as it would have ended the program.
    pub(super) fn signalled(&self) -> impl Future<Output = i32> + use<> {
        let mut signal = self.signal.clone();
        async move {
            let Ok(Some(number)) = signal.wait_for(Option::is_some).await.map(|number| *number)
            else {
                return pending().await;
            };
            number.saturating_add(128)
        }
    }

    /// The error is the exit code, if a signal comes before `wait` completes.
    pub(super) async fn unless_signalled<T>(
        &self,
        wait: impl Future<Output = T>,
    ) -> Result<T, i32> {
        tokio::select! {
            biased;
            done = wait => Ok(done),
            code = self.signalled() => Err(code),
        }
    }

    /// The next chunk of stdin. `None` at its end, or if a signal comes first.
    pub(super) async fn next_input(&mut self) -> Option<Vec<u8>> {
        self.has_input.then_some(())?;
        self.send(ToLauncher::WantInput).await;
        match self.inbox.recv().await? {
            FromLauncher::Input(bytes) if !bytes.is_empty() => Some(bytes.into_vec()),
            _ => None,
        }
    }

    /// Gives `input` to a job that reads all of it before it prints, and passes the job's stdout on. Its stderr is
    /// returned, unless the job succeeds.
    pub(super) async fn pass_output(
        &self,
        job: impl Job,
        input: &[u8],
    ) -> Result<Result<(), Vec<u8>>, ToolError> {
        let ((mut stdin, mut output, _), mut stderr) = (job.parts(), Vec::new());
        stdin.write(input).await;
        drop(stdin);
        loop {
            match self
                .unless_signalled(output.next())
                .await
                .map_err(|_| ToolError::new("it was interrupted"))??
            {
                Output::Stdout(bytes) => self.send(ToLauncher::Stdout(bytes.into())).await,
                Output::Stderr(bytes) => {
                    stderr.extend(bytes.iter().take(OUTPUT_KEPT - stderr.len()))
                }
                Output::Exit { code, .. } => return Ok((code == 0).then_some(()).ok_or(stderr)),
            }
        }
    }

    /// Reads all of stdin. The outer error is the exit code, if a signal comes first.
    pub(super) async fn read_input(
        &mut self,
        limit: usize,
    ) -> Result<Result<Vec<u8>, String>, i32> {
        let mut all = Vec::new();
        while self.has_input && all.len() <= limit {
            self.send(ToLauncher::WantInput).await;
            match self.inbox.recv().await {
                Some(FromLauncher::Input(bytes)) if !bytes.is_empty() => {
                    if let Err(why) = self.reserve(bytes.len()) {
                        return Ok(Err(why));
                    }
                    all.extend(bytes);
                }
                Some(FromLauncher::Signal(number)) => return Err(number.saturating_add(128)),
                _ => break,
            }
        }
        Ok(if all.len() <= limit {
            Ok(all)
        } else {
            Err(format!("its input is over {} MiB", limit >> 20))
        })
    }

    /// Returns the exit code. The scrubbers are for stdout and stderr.
    pub(super) async fn attach(
        &mut self,
        job: impl Job,
        scrubbers: [Scrubber; 2],
    ) -> Result<i32, ToolError> {
        let ((mut stdin, mut output, control), (chunks, mut arrived)) =
            (job.parts(), mpsc::channel(1));
        let Self { inbox, outbox, has_input, transcript, .. } = self;
        let route = async {
            while let Some(message) = inbox.recv().await {
                match message {
                    FromLauncher::Input(bytes) => drop(chunks.try_send(bytes)),
                    FromLauncher::Signal(number) => control.signal(number).await,
                    FromLauncher::Save { .. } | FromLauncher::Exited(_) => {}
                }
            }
        };
        let pass_input = async {
            while *has_input
                && outbox.send(ToLauncher::WantInput).await.is_ok()
                && let Some(bytes) = arrived.recv().await
                && !bytes.is_empty()
                && stdin.write(&bytes).await
            {}
            drop(stdin);
        };
        let relay = async {
            let [mut out, mut err] = scrubbers;
            let mut send = async |bytes: Vec<u8>, wrap: fn(_) -> ToLauncher| {
                transcript.extend(&bytes[..bytes.len().min(OUTPUT_KEPT - transcript.len())]);
                if !bytes.is_empty() {
                    let _ = outbox.send(wrap(bytes.into())).await;
                }
            };
            loop {
                match output.next().await? {
                    Output::Stdout(bytes) => send(out.pass(&bytes, true), ToLauncher::Stdout).await,
                    Output::Stderr(bytes) => send(err.pass(&bytes, true), ToLauncher::Stderr).await,
                    Output::Exit { code, notes } => {
                        let notes: String =
                            notes.iter().map(|note| format!("toolgate: {note}\n")).collect();
                        send(out.pass(&[], false), ToLauncher::Stdout).await;
                        send(err.pass(notes.as_bytes(), false), ToLauncher::Stderr).await;
                        return Ok(code);
                    }
                }
            }
        };
        tokio::select! {
            ended = relay => ended,
            never = async { tokio::join!(route, pass_input); pending().await } => never,
        }
    }
}

impl Job for Program {
    fn parts(self) -> (impl JobInput, impl JobOutput, impl JobControl) {
        (self.input, self.output, self.controller)
    }
}

impl JobInput for program::Input {
    async fn write(&mut self, bytes: &[u8]) -> bool {
        self.write(bytes).await
    }
}

impl JobOutput for program::Outputs {
    async fn next(&mut self) -> Result<Output, ToolError> {
        self.next().await
    }
}

impl JobControl for program::Controller {
    async fn signal(&self, number: i32) {
        self.send(toolgate_protocol::call::Action::Signal(number)).await;
    }
}
