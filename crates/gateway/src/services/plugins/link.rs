//! Speaks to a launcher, the stub that stands for a plugin's command inside the runtime.
//!
//! [`serve`] reads the invocation and makes a [`Link`]. [`Link::attach`] then connects the launcher's
//! stdio and signals to a [`Job`], which is a program on the host or in a runtime.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::timeout;
use toolgate_protocol::launcher::{
    FromLauncher, Invocation, MAX_CHUNK_SIZE, MAX_MESSAGE_SIZE, REFUSED, ToLauncher,
};
use toolgate_protocol::message;

use super::budget::MemoryBudget;
use crate::base::error::ToolError;
use crate::base::scrubber::Scrubber;
use crate::runtime::program::{self, Output, Program};

const INVOCATION_LIMIT: Duration = Duration::from_secs(10);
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
    budget: MemoryBudget,
    claimed: OwnedSemaphorePermit,
    /// The start of the output that has been sent, for the journal.
    pub(super) transcript: Vec<u8>,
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
    budget: &MemoryBudget,
    work: impl FnOnce(Invocation, Link) -> F,
) {
    let (reader, mut writer) = tokio::io::split(socket);
    let mut reader = BufReader::new(reader);
    let first = timeout(
        INVOCATION_LIMIT,
        message::read_within::<Invocation>(&mut reader, MAX_MESSAGE_SIZE),
    );
    let Ok(Ok(invocation)) = first.await else { return };
    let ((to_inbox, inbox), (outbox, mut outgoing)) = (mpsc::channel(8), mpsc::channel(2));
    let (signals, signal) = watch::channel(None);
    let mut link = Link {
        inbox,
        signal,
        outbox: outbox.clone(),
        has_input: invocation.has_input,
        budget: budget.clone(),
        claimed: budget.claim(0).expect("it is never closed"),
        transcript: Vec::new(),
    };

    let read = async {
        let mut claims = Vec::new();
        while let Ok(message) = message::read_within(&mut reader, MAX_MESSAGE_SIZE).await {
            if let FromLauncher::Signal(number) = message {
                signals.send_replace(Some(number));
            }
            let size = match &message {
                FromLauncher::Input(bytes) => bytes.len(),
                FromLauncher::Save { path, content } => path.len() + content.len(),
                FromLauncher::Signal(_) | FromLauncher::Exited(_) => 0,
            };
            if size > MAX_CHUNK_SIZE {
                let Ok(claim) = budget.claim(size) else { break };
                claims.push(claim);
            }
            let _ = to_inbox.try_send(message);
        }
    };
    let outcome = async move {
        let Invocation { name, args, cwd, .. } = &invocation;
        let size = args.iter().map(|arg| arg.len() + ARGUMENT_OVERHEAD).sum::<usize>();
        link.claim(size + name.len() + cwd.len()).map_err(ToolError::new)?;
        work(invocation, link).await
    };
    let perform = async move {
        let code = match outcome.await {
            Ok(code) => code,
            Err(refusal) => {
                let line = format!("toolgate: {refusal}\n").into_bytes();
                let _ = outbox.send(ToLauncher::Stderr(line.into())).await;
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

impl Link {
    pub(super) async fn send(&self, message: ToLauncher) {
        let _ = self.outbox.send(message).await;
    }

    /// Claims memory from the budget until the call ends.
    pub(super) fn claim(&mut self, size: usize) -> Result<(), String> {
        self.budget.claim(size).map(|claim| self.claimed.merge(claim))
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
                    if let Err(why) = self.claim(bytes.len()) {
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
