//! One running worker: the process that a runtime started, and the pipe to it.
//!
//! A [`Starting`] worker becomes a [`Worker`] by the handshake, in which it receives its plan and
//! confines itself.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::process::Command;
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use toolgate_protocol::call::{Call, Event, Operation};
use toolgate_protocol::handshake::{self, Facility, Ready, Unready};
use toolgate_protocol::pipe::{Incoming, Pipe, Side};
use toolgate_protocol::plan::{MaskMount, Plan};

use crate::base::error::StartError;
use crate::base::process::{self, Cleanup, HostProcess};

/// Scanning a vast workspace for files to hide is the slowest part of a start.
const START_LIMIT: Duration = Duration::from_secs(120);
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const DOWNLOAD_PIPE_SIZE: usize = 256 << 10;

pub(crate) struct Worker {
    pub(crate) pipe: Pipe,
    /// The streams that the worker opens. They are refused once this is dropped.
    pub(super) incoming: Option<Incoming>,
    pub(crate) ready: Ready,
    /// The version of the plugins' pages that the worker has.
    pub(super) pages: AtomicU64,
    /// Where the worker has put the skills that it was sent, or `None` if it could not.
    pub(super) skills: OnceCell<Option<PathBuf>>,
    process: Mutex<HostProcess>,
}

/// A failed start, with the details that a back end needs to try again.
pub(super) struct LaunchFailure {
    error: StartError,
    pub(super) exit_code: Option<i32>,
    pub(super) unmet: Vec<MaskMount>,
}

impl From<StartError> for LaunchFailure {
    fn from(error: StartError) -> Self {
        Self { error, exit_code: None, unmet: Vec::new() }
    }
}

impl From<LaunchFailure> for StartError {
    fn from(failure: LaunchFailure) -> Self {
        failure.error
    }
}

/// A worker that has not received its plan yet. It exits if this is dropped.
pub(super) struct Starting(HostProcess);

impl Starting {
    /// Runs `command`, which must lead to a worker.
    pub(super) fn spawn(mut command: Command) -> Result<Self, StartError> {
        HostProcess::spawn_piped(&mut command, Cleanup::CloseStdin).map(Self).map_err(|cause| {
            StartError::cannot("run", command.as_std().get_program().as_ref())(cause)
        })
    }

    pub(super) fn pid(&self) -> rustix::process::Pid {
        self.0.pid()
    }

    pub(super) async fn handshake(self, plan: &Plan) -> Result<Worker, LaunchFailure> {
        let Self(mut process) = self;
        let (mut input, output, errors) = process.take_pipes();
        let stderr_tail = tokio::spawn(process::stderr_tail(errors));
        if plan.listeners.as_ref().is_some_and(|listeners| listeners.is_open) {
            // A larger pipe means fewer wake-ups in a download. Only runtimes with an allow list get
            // one, since all of a user's pipes share one memory limit.
            let _ = rustix::pipe::fcntl_setpipe_size(&input, DOWNLOAD_PIPE_SIZE);
        }
        let mut output = BufReader::new(output);

        let readiness =
            timeout(START_LIMIT, handshake::propose(&mut output, &mut input, plan)).await;
        let (error, unmet) = match readiness.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        {
            Ok(Ok(ready)) => {
                let (pipe, incoming) = Pipe::start(Side::Gateway, output, input);
                let (incoming, process) = (Some(incoming), Mutex::new(process));
                let (pages, skills) = Default::default();
                return Ok(Worker { pipe, incoming, ready, pages, skills, process });
            }
            Ok(Err(unready)) => (refused(&unready), unready.unmet),
            Err(cause) => {
                drop((input, output));
                (no_answer(&cause, stderr_tail).await, Vec::new())
            }
        };
        Err(LaunchFailure { error, exit_code: process.wait_or_kill(EXIT_LIMIT).await, unmet })
    }
}

impl Worker {
    /// Performs an operation that the runtime itself needs, without a slot. Returns whether it was done in time.
    pub(super) async fn maintain(&self, operation: impl Operation<Answer = ()>) -> bool {
        self.ask(operation).await.is_some()
    }

    /// As [`Self::maintain`], for an operation that has an answer.
    pub(super) async fn ask<Op: Operation>(&self, operation: Op) -> Option<Op::Answer> {
        self.ask_within(EXIT_LIMIT, operation).await
    }

    pub(super) async fn ask_within<Op: Operation>(
        &self,
        limit: Duration,
        operation: Op,
    ) -> Option<Op::Answer> {
        let ask = async {
            let mut stream = self.pipe.open()?;
            stream.sender.send(&Call::plain(operation)).await?;
            stream.receiver.receive::<Event<Op::Answer>>().await
        };
        match timeout(limit, ask).await {
            Ok(Ok(Some(Event::Done(answer)))) => answer.ok(),
            _ => None,
        }
    }

    /// Closing the pipe tells the worker to end its processes and exit.
    pub(super) async fn stop(&self) {
        self.pipe.close();
        self.process.lock().await.wait_or_kill(EXIT_LIMIT).await;
    }
}

fn refused(Unready { lacks, message, .. }: &Unready) -> StartError {
    let error = StartError { lacks: *lacks, ..StartError::new(message) };
    match lacks {
        Some(Facility::Namespaces | Facility::Landlock | Facility::Seccomp) => {
            error.hint("`toolgate doctor` says what this machine lacks, and how to fix it")
        }
        None => error,
    }
}

async fn no_answer(cause: &io::Error, stderr_tail: JoinHandle<String>) -> StartError {
    let stderr = timeout(EXIT_LIMIT, stderr_tail).await.ok().and_then(Result::ok);
    let why = stderr.filter(|text| !text.is_empty()).unwrap_or_else(|| cause.to_string());
    StartError::new(format!("the worker did not start: {why}"))
}
