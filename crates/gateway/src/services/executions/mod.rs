//! Runs commands for programs, which need exact bytes, separate streams and an exit code.
//!
//! An [`Execution`] is one such command. It runs in a task of its own and writes its output to a `spool`, so it does not
//! depend on any request. Clients read that output as [`ExecReply`]s. [`Executions`] lists those of one sandbox.

mod spool;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use toolgate_protocol::call::Action;

use super::tools::GRACE;
use crate::admission::call::AdmittedCall;
use crate::base::budget::{COPIES, Reservation};
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::call::Refusal;
use crate::model::record::Ending;
use crate::runtime::program::{Input, Launch, Output, Outputs, Program};
use crate::runtime::{OperationContext, Runtime};
use spool::{Channel, Spool};

/// When a sandbox has this many, the oldest that has ended is forgotten.
const MAX_EXECUTIONS: usize = 256;
/// Of the output of one sandbox's finished commands. The oldest is dropped first.
const MAX_FINISHED_SIZE: u64 = 2 << 30;
/// The most output in one [`ExecReply`].
pub const MAX_REPLY_SIZE: u64 = 64 << 20;
const MAX_EVENT_SIZE: u64 = 256 << 10;
/// How much of the output's start goes into the journal.
const LOGGED_SIZE: u64 = 16 << 10;
/// A kill that arrives before the command has started finds nothing, and is sent again.
const KILL_INTERVAL: Duration = Duration::from_millis(50);

pub type Stdin = BoxStream<'static, Result<Vec<u8>, String>>;

pub struct ExecRequest {
    pub stdin: StdinSummary,
    pub argv: Vec<String>,
    /// If present, a shell runs this, and `argv` is empty.
    pub command: Option<String>,
    pub env: Vec<(String, String)>,
    pub cwd: Option<String>,
    pub user: Option<String>,
    pub timeout: Duration,
    /// For each of the two streams.
    pub max_output: u64,
    /// Otherwise the output is given in base64.
    pub is_text: bool,
    pub is_background: bool,
}

/// A command's output from some offset on, and how the command ended.
#[derive(Serialize, JsonSchema)]
pub struct ExecReply {
    /// Also the id of the call in the log.
    pub id: CallId,
    /// Null while the command runs, or while there is more output to read. 128 plus a signal's number, if one ended it.
    pub exit_code: Option<i32>,
    stdout: String,
    stderr: String,
    timed_out: bool,
    /// Whether a stream had more than `max_output_bytes`. The start is kept.
    truncated: bool,
    /// What toolgate has to say, such as that a host was blocked.
    notes: Vec<String>,
    /// Where to attach for the output that follows. It counts the bytes of both streams.
    pub offset: u64,
}

pub struct Execution {
    pub id: CallId,
    is_text: bool,
    state: watch::Sender<State>,
    is_killed: watch::Sender<bool>,
}

struct State {
    spool: Spool,
    is_admitted: bool,
    outcome: Option<Result<Ended, ToolError>>,
}

pub(crate) struct Ended {
    code: i32,
    timed_out: bool,
    notes: Vec<String>,
}

/// What is known of a command's input before the command starts.
#[derive(Default)]
pub struct StdinSummary {
    /// `None` if the input is still to come.
    size: Option<usize>,
    start: String,
}

#[derive(Default)]
pub(crate) struct Executions(Mutex<VecDeque<Arc<Execution>>>);

impl StdinSummary {
    pub fn of(bytes: &[u8]) -> Self {
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(LOGGED_SIZE as usize)]);
        Self { size: Some(bytes.len()), start: start.into() }
    }
}

impl ExecRequest {
    /// A variable's value, or the input, may be a secret that we were never told of.
    pub(crate) fn logged(&self) -> Value {
        let mut params = match &self.command {
            Some(command) => json!({"command": command}),
            None => json!({"argv": self.argv}),
        };
        params["env"] = self.env.iter().map(|(name, _)| &**name).collect();
        (params["user"], params["background"]) = (json!(self.user), self.is_background.into());
        params["stdin_bytes"] = self.stdin.size.map_or(json!("unknown"), Value::from);
        params
    }

    /// The variables and the input can decide what a command does, so whoever approves it must see them.
    pub(crate) fn for_approval(&self) -> Value {
        let mut params = self.logged();
        params["env"] = self.env.iter().cloned().collect();
        params["stdin"] = json!(self.stdin.start);
        params
    }
}

impl Executions {
    /// `folder` takes the output.
    pub(crate) fn add(
        &self,
        id: CallId,
        request: &ExecRequest,
        folder: PathBuf,
    ) -> Result<Arc<Execution>, Refusal> {
        let (mut all, mut kept) = (self.0.lock(), 0);
        for index in (0..all.len()).rev() {
            let size = all[index].size_if_finished();
            kept += size;
            if size > 0 && kept > MAX_FINISHED_SIZE {
                all.remove(index);
            }
        }
        if all.len() >= MAX_EXECUTIONS {
            let oldest = all.iter().position(|it| it.state.borrow().outcome.is_some());
            let full = || {
                Refusal::TooMany(format!(
                    "{MAX_EXECUTIONS} commands are running in this sandbox already"
                ))
            };
            all.remove(oldest.ok_or_else(full)?);
        }
        let spool = Spool::new(folder, request.max_output, request.is_text);
        let state = watch::Sender::new(State { spool, is_admitted: false, outcome: None });
        let execution = Arc::new(Execution {
            id,
            is_text: request.is_text,
            state,
            is_killed: Default::default(),
        });
        all.push_back(execution.clone());
        Ok(execution)
    }

    pub(crate) fn find(&self, id: &str) -> Result<Arc<Execution>, Refusal> {
        let found = self.0.lock().iter().find(|it| id.parse() == Ok(it.id)).cloned();
        found.ok_or_else(|| Refusal::UnknownExecution(id.into()))
    }

    pub(crate) fn forget(&self, id: CallId) {
        self.0.lock().retain(|it| it.id != id);
    }
}

impl Execution {
    /// Runs the command to its end.
    pub(crate) async fn run(
        &self,
        runtime: &Arc<Runtime>,
        call: &AdmittedCall,
        request: ExecRequest,
        stdin: Stdin,
    ) -> (Result<Ended, ToolError>, Ending) {
        self.state.send_modify(|state| state.is_admitted = true);
        let ExecRequest { argv, command: script, env, cwd, user, timeout: limit, .. } = request;
        let context = OperationContext { user, ..OperationContext::new(call, cwd) };
        let argv = argv.into_iter().map(Into::into).collect();
        let launch = Launch { argv, script, env, timeout: Some(limit), ..Launch::default() };
        let supervise = async {
            let Program { input, mut output, controller } =
                Program::start(runtime.clone(), &context, launch).await?;
            let kill = async {
                self.killed().await;
                loop {
                    controller.send(Action::Kill).await;
                    sleep(KILL_INTERVAL).await;
                }
            };
            // The worker enforces the time limit, but is not trusted to.
            tokio::select! {
                ended = timeout(limit + GRACE, self.collect(&mut output)) => {
                    ended.map_err(|_| ToolError::new("timed out, and the runtime does not answer"))?
                }
                Err(why) = feed(stdin, input) => Err(why),
                never = kill => never,
            }
        };
        let outcome = runtime.unless_lost(supervise.await).await;
        let exit_code = outcome.as_ref().ok().map(|ended| ended.code);
        let ending = Ending { exit_code, output: self.start_of_output(), ..Ending::of(&outcome) };
        (outcome, ending)
    }

    async fn collect(&self, outputs: &mut Outputs) -> Result<Ended, ToolError> {
        loop {
            let (mut stored, output) = (Ok(()), outputs.next().await?);
            self.state.send_modify(|State { spool, .. }| {
                stored = match &output {
                    Output::Stdout(bytes) => spool.append(Channel::Stdout, bytes),
                    Output::Stderr(bytes) => spool.append(Channel::Stderr, bytes),
                    Output::Exit { .. } => spool.finish(),
                }
            });
            stored.map_err(|cause| {
                ToolError::new(format!("the command's output cannot be kept: {cause}"))
            })?;
            if let Output::Exit { code, notes } = output {
                return Ok(Ended { code, timed_out: outputs.has_timed_out, notes });
            }
        }
    }

    fn size_if_finished(&self) -> u64 {
        let state = self.state.borrow();
        state.outcome.as_ref().map_or(0, |_| state.spool.size())
    }

    fn start_of_output(&self) -> Option<String> {
        let (state, mut start) = (self.state.borrow(), Vec::new());
        while let room @ 4.. = LOGGED_SIZE - start.len() as u64
            && let Some((_, bytes)) = state.spool.read(start.len() as u64, room).ok()?
        {
            start.extend(bytes);
        }
        Some(String::from_utf8_lossy(&start).into())
    }

    /// Only the first call counts.
    pub(crate) fn finish(&self, outcome: Result<Ended, ToolError>) {
        self.state.send_modify(|state| _ = state.outcome.get_or_insert(outcome));
    }

    pub fn kill(&self) {
        self.is_killed.send_replace(true);
    }

    pub(crate) async fn killed(&self) {
        let _ = self.is_killed.subscribe().wait_for(|&is_killed| is_killed).await;
    }

    /// Fails if the command was denied.
    pub(crate) async fn admitted(&self) -> Result<(), ToolError> {
        self.wait_for(|state| state.is_admitted).await;
        let state = self.state.borrow();
        match &state.outcome {
            Some(Err(denial)) if !state.is_admitted => Err(denial.clone()),
            _ => Ok(()),
        }
    }

    pub async fn ended(&self) {
        self.wait_for(|_| false).await;
    }

    /// Returns also once the command has ended.
    async fn wait_for(&self, is_reached: impl Fn(&State) -> bool) {
        let _ = self
            .state
            .subscribe()
            .wait_for(|state| state.outcome.is_some() || is_reached(state))
            .await;
    }

    /// All that is there now, up to [`MAX_REPLY_SIZE`].
    pub async fn read(&self, offset: u64, memory: &Reservation) -> Result<ExecReply, Refusal> {
        let size = self.state.borrow().spool.size().saturating_sub(offset).min(MAX_REPLY_SIZE);
        memory
            .grow(COPIES * size as usize)
            .await
            .map_err(|full| Refusal::TooMany(full.to_string()))?;
        Ok(self.reply(offset, size, usize::MAX)?)
    }

    /// Waits for the next piece of one stream, or for the end.
    pub async fn next(&self, offset: u64) -> Result<ExecReply, ToolError> {
        self.wait_for(|state| state.spool.size() > offset).await;
        self.reply(offset, MAX_EVENT_SIZE, 1)
    }

    /// A command's failure is reported only after all the output that came before it.
    fn reply(&self, start: u64, max_size: u64, max_runs: usize) -> Result<ExecReply, ToolError> {
        let State { spool, outcome, .. } = &*self.state.borrow();
        let (mut streams, mut offset) = ([Vec::new(), Vec::new()], start);
        for _ in 0..max_runs {
            let read = spool.read(offset, start.saturating_add(max_size) - offset);
            let read = read.map_err(|cause| {
                ToolError::new(format!("the command's output cannot be read: {cause}"))
            })?;
            let Some((channel, bytes)) = read.filter(|(_, bytes)| !bytes.is_empty()) else { break };
            offset += bytes.len() as u64;
            streams[channel as usize].extend(bytes);
        }
        let ended = match outcome.as_ref().filter(|_| offset >= spool.size()) {
            Some(Err(why)) if offset == start => return Err(why.clone()),
            Some(Ok(ended)) => Some(ended),
            _ => None,
        };
        let [stdout, stderr] = streams.map(|bytes| match self.is_text {
            true => String::from_utf8_lossy(&bytes).into(),
            false => BASE64_STANDARD.encode(bytes),
        });
        let mut notes = ended.map(|ended| ended.notes.clone()).unwrap_or_default();
        if ended.is_some() && spool.is_lossy {
            notes.push(
                "the output is not UTF-8, so some bytes were replaced. Ask for the encoding base64"
                    .into(),
            );
        }
        Ok(ExecReply {
            id: self.id,
            exit_code: ended.map(|ended| ended.code),
            stdout,
            stderr,
            timed_out: ended.is_some_and(|ended| ended.timed_out),
            truncated: spool.is_truncated,
            notes,
            offset,
        })
    }

    /// The error that the command ended with, if any.
    pub fn failure(&self) -> Option<ToolError> {
        self.state.borrow().outcome.as_ref()?.as_ref().err().cloned()
    }
}

/// An input that was broken off must not look complete, so it fails the command.
async fn feed(mut stdin: Stdin, mut input: Input) -> Result<(), ToolError> {
    while let Some(chunk) = stdin.next().await {
        let chunk = chunk
            .map_err(|why| ToolError::new(format!("the command's input was broken off: {why}")))?;
        for part in chunk.chunks(MAX_EVENT_SIZE as usize) {
            input.write(part).await;
        }
    }
    Ok(())
}
