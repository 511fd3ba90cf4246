//! One running worker: the process that a runtime started, and the pipe to it.

use std::io;
use std::process::Stdio;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use toolgate_protocol::call::{Call, Event, Operation};
use toolgate_protocol::handshake::{self, Facility, Ready, Unready};
use toolgate_protocol::pipe::{Incoming, Pipe, Side};
use toolgate_protocol::plan::{MaskMount, Plan};

use crate::error::StartError;

/// Scanning a vast workspace for files to hide is the slowest part of a start.
const START_LIMIT: Duration = Duration::from_secs(120);
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const DOWNLOAD_PIPE_SIZE: usize = 256 << 10;
const STDERR_KEPT: usize = 2 << 10;

pub(crate) struct Worker {
    pub(crate) pipe: Pipe,
    /// The streams that it opens. They are refused once this is dropped.
    pub(super) incoming: Option<Incoming>,
    pub(crate) ready: Ready,
    /// The version of the plugins' pages that it has.
    pub(super) pages: AtomicU64,
    process: Mutex<Child>,
}

/// A start that failed, with what a second try could use.
pub(super) struct NoWorker {
    error: StartError,
    pub(super) exit_code: Option<i32>,
    pub(super) unmet: Vec<MaskMount>,
}

impl From<StartError> for NoWorker {
    fn from(error: StartError) -> Self {
        Self { error, exit_code: None, unmet: Vec::new() }
    }
}

impl From<NoWorker> for StartError {
    fn from(failure: NoWorker) -> Self {
        failure.error
    }
}

/// A worker that has yet to hear its plan. If this is dropped, it exits.
pub(super) struct Starting(Child);

impl Starting {
    /// Runs `command`, which must lead to a worker.
    pub(super) fn spawn(mut command: Command) -> Result<Self, StartError> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().map(Self).map_err(|cause| {
            StartError::cannot("run", command.as_std().get_program().as_ref())(cause)
        })
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.0.id()
    }

    pub(super) async fn carry_out(self, plan: &Plan) -> Result<Worker, NoWorker> {
        let Self(mut process) = self;
        let (Some(mut input), Some(output), Some(errors)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            unreachable!("all three are piped")
        };
        let last_words = tokio::spawn(last_words(errors));
        if plan.listeners.as_ref().is_some_and(|listeners| listeners.trust.is_some()) {
            // Fewer wake-ups in a download. Not for all, since a user's pipes share one allowance.
            let _ = rustix::pipe::fcntl_setpipe_size(&input, DOWNLOAD_PIPE_SIZE);
        }
        let mut output = BufReader::new(output);

        let verdict = timeout(START_LIMIT, handshake::propose(&mut output, &mut input, plan)).await;
        let (error, unmet) = match verdict.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(Ok(ready)) => {
                let (pipe, incoming) = Pipe::start(Side::Gateway, output, input);
                let (incoming, process) = (Some(incoming), Mutex::new(process));
                return Ok(Worker { pipe, incoming, ready, pages: AtomicU64::new(0), process });
            }
            Ok(Err(unready)) => (refused(&unready), unready.unmet),
            Err(cause) => {
                drop((input, output));
                (no_answer(&cause, last_words).await, Vec::new())
            }
        };
        Err(NoWorker { error, exit_code: end(&mut process).await, unmet })
    }
}

impl Worker {
    /// For the runtime's own housekeeping, which takes no turn. Returns whether it was done in time.
    pub(super) async fn perform(&self, chore: impl Operation<Answer = ()>) -> bool {
        let ask = async {
            let mut stream = self.pipe.open()?;
            stream.sender.send(&Call { cwd: None, tracked: None, request: chore.into() }).await?;
            stream.receiver.receive::<Event<()>>().await
        };
        matches!(timeout(EXIT_LIMIT, ask).await, Ok(Ok(Some(Event::Done(Ok(()))))))
    }

    /// Closing the pipe tells the worker to end its processes and exit.
    pub(super) async fn stop(&self) {
        self.pipe.close();
        end(&mut *self.process.lock().await).await;
    }
}

/// Waits for a process that should be exiting, and kills it if it is not.
async fn end(process: &mut Child) -> Option<i32> {
    let exit = timeout(EXIT_LIMIT, process.wait()).await;
    if exit.is_err() {
        let _ = process.kill().await;
    }
    exit.ok()?.ok()?.code()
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

async fn no_answer(cause: &io::Error, last_words: JoinHandle<String>) -> StartError {
    let said = timeout(EXIT_LIMIT, last_words).await.ok().and_then(Result::ok);
    let why = said.filter(|words| !words.is_empty()).unwrap_or_else(|| cause.to_string());
    StartError::new(format!("the worker did not start: {why}"))
}

/// Reads stderr to its end, so that the process never blocks on it, and keeps the last part.
pub(crate) async fn last_words(mut stderr: ChildStderr) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; 512]);
    while let Ok(size @ 1..) = stderr.read(&mut chunk).await {
        kept.extend(&chunk[..size]);
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
