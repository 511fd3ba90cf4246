//! Runs a program in the runtime, and gives the caller its stdio and a way to signal it.
//!
//! A [`Program`] has three parts, so that none waits for another: its [`Input`], its [`Outputs`] and a
//! [`Controller`] for signals.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use serde_bytes::Bytes;
use toolgate_protocol::call::{Action, Control, Event, Exit, Run, Terminal};
use toolgate_protocol::pipe::Sender;
use toolgate_protocol::tracking::CallNumber;

use super::operations::Answers;
use crate::admission::commands::RunningCommand;
use crate::base::error::ToolError;
use crate::model::record::{Ending, Status};
use crate::plan::advice::FailureSigns;
use crate::runtime::{OperationContext, Runtime};

pub(crate) struct Program {
    pub(crate) input: Input,
    pub(crate) output: Outputs,
    pub(crate) controller: Controller,
}

/// Dropping it closes the program's stdin.
pub struct Input(Sender);

/// Dropping it kills the program.
pub struct Outputs {
    answers: Answers<Exit>,
    runtime: Arc<Runtime>,
    /// The end of the output, where a failing program says why.
    recent: Vec<u8>,
    /// What the journal should say if the program were given up now.
    ending: Ending,
    running: Option<RunningCommand>,
    call: CallNumber,
    pub(crate) has_timed_out: bool,
}

pub enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The last item. `notes` explain what the runtime seems to have blocked.
    Exit {
        code: i32,
        notes: Vec<String>,
    },
}

#[derive(Clone)]
pub struct Controller {
    runtime: Arc<Runtime>,
    job: u64,
}

/// What to run. The fields mean the same as those of [`Run`].
#[derive(Default)]
pub(crate) struct Launch {
    pub(crate) argv: Vec<OsString>,
    pub(crate) script: Option<String>,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) timeout: Option<Duration>,

    pub(crate) terminal: Option<Terminal>,
    pub(crate) bare: Option<Vec<String>>,
}

const RECENT_SIZE: usize = 4 << 10;

impl Program {
    pub(crate) async fn start(
        runtime: Arc<Runtime>,
        context: &OperationContext,
        Launch { argv, script, env, timeout, terminal, bare }: Launch,
    ) -> Result<Self, ToolError> {
        let (job, call) = (fastrand::u64(..), context.call.id().to_string());
        let running = Some(runtime.commands().begin(&context.call));
        let (input, answers) = runtime
            .begin(context, Run { job, call, argv, script, env, timeout, terminal, bare })
            .await?;
        let (recent, ending) = (Vec::new(), Status::Cancelled.into());
        Ok(Self {
            input: Input(input),
            output: Outputs {
                answers,
                runtime: runtime.clone(),
                recent,
                ending,
                running,
                call: context.call.number(),
                has_timed_out: false,
            },
            controller: Controller { runtime, job },
        })
    }

    /// Gives `relay` the stdio of a program that has `started`. The program is killed if `relay` returns before its exit.
    pub(crate) async fn relay<T>(
        started: Result<Self, ToolError>,
        relay: impl AsyncFnOnce(Input, &mut Outputs, Controller) -> T,
    ) -> (Result<T, ToolError>, Ending) {
        match started {
            Ok(Self { input, mut output, controller }) => {
                (Ok(relay(input, &mut output, controller).await), output.into_ending())
            }
            Err(error) => Ending::paired_with(Err(error)),
        }
    }
}

impl Input {
    /// Returns whether the program still reads.
    pub async fn write(&mut self, bytes: &[u8]) -> bool {
        self.0.send(&Bytes::new(bytes)).await.is_ok()
    }
}

impl Outputs {
    pub async fn next(&mut self) -> Result<Output, ToolError> {
        let output = self.receive().await;
        let exit_code = match &output {
            Ok(Output::Stdout(_) | Output::Stderr(_)) => return output,
            Ok(Output::Exit { code, .. }) => Some(*code),
            Err(_) => None,
        };
        self.ending = Ending { exit_code, ..Ending::of(&output) };
        output
    }

    pub(crate) fn into_ending(self) -> Ending {
        self.ending
    }

    async fn receive(&mut self) -> Result<Output, ToolError> {
        Ok(match self.answers.next().await? {
            Event::Stdout(bytes) => Output::Stdout(self.remember(bytes.into_vec())),
            Event::Text(text) => Output::Stdout(self.remember(text.into_bytes())),
            Event::Stderr(bytes) => Output::Stderr(self.remember(bytes.into_vec())),
            Event::Unrecorded => return Err(ToolError::unexpected_reply()),
            Event::Done(exit) => {
                let exit = exit.map_err(|failure| self.runtime.explain(failure))?;
                let code = exit.code;
                self.has_timed_out = exit.timed_out;
                let mut signs = FailureSigns::default();
                signs.observe(&String::from_utf8_lossy(&self.recent));
                let from_proxy = self.running.take().map(|command| command.take_notes());
                let mut notes =
                    self.runtime.notes(signs, Some(&exit), from_proxy.unwrap_or_default());
                notes.extend(self.runtime.take_warnings(self.call));
                Output::Exit { code, notes }
            }
        })
    }

    fn remember(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        self.recent.extend(&bytes[bytes.len().saturating_sub(RECENT_SIZE)..]);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_SIZE));
        bytes
    }
}

impl Controller {
    /// Does nothing if the program has ended.
    pub async fn send(&self, action: Action) {
        let _ = self.runtime.control(Control { job: self.job, action }).await;
    }
}
