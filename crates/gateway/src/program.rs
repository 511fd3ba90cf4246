//! A program in the runtime whose stdio and signals the caller holds.

use std::ffi::OsString;
use std::sync::Arc;

use serde_bytes::Bytes;
use toolgate_protocol::call::{Action, Control, Event, Exit, Run, Terminal};
use toolgate_protocol::pipe::Sender;

use crate::admission::{Ending, Ticket};
use crate::advice::Symptoms;
use crate::call::ToolError;
use crate::commands::{Attendance, Origin};
use crate::journal::Status;
use crate::runtime::{Answers, Runtime, Setting};

/// Three parts, so that none waits for another.
pub struct Program {
    pub input: Input,
    pub output: Outputs,
    pub controller: Controller,
}

/// Dropping it closes the program's stdin.
pub struct Input(Sender);

/// Dropping it kills the program.
pub struct Outputs {
    answers: Answers<Exit>,
    runtime: Arc<Runtime>,
    /// The end of the output, where a failing program says why.
    recent: Vec<u8>,
    ticket: Option<Ticket>,
    attendance: Option<Attendance>,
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

pub struct Controller {
    runtime: Arc<Runtime>,
    job: u64,
}

/// As in [`Run`].
pub(crate) struct Launch {
    pub(crate) argv: Vec<OsString>,
    pub(crate) setting: Setting,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) bare: Option<Vec<String>>,
}

const RECENT_SIZE: usize = 4 << 10;

impl Program {
    /// With no `ticket`, the caller holds one for it.
    pub(crate) async fn start(
        runtime: Arc<Runtime>,
        Launch { argv, setting, terminal, bare }: Launch,
        origin: Origin,
        ticket: Option<Ticket>,
    ) -> Result<Self, ToolError> {
        let (job, call) = (fastrand::u64(..), origin.intent.id.to_string());
        let attendance = runtime.attend(origin);
        let (input, answers) =
            match runtime.open(setting, Run { job, call, argv, terminal, bare }).await {
                Ok(opened) => opened,
                Err(error) => {
                    if let Some(ticket) = ticket {
                        ticket.finish(Ending::with_error(Status::Failed, &error)).await;
                    }
                    return Err(error);
                }
            };
        let (recent, attendance) = (Vec::new(), Some(attendance));
        Ok(Self {
            input: Input(input),
            output: Outputs { answers, runtime: runtime.clone(), recent, ticket, attendance },
            controller: Controller { runtime, job },
        })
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
        if let Some(ticket) = self.ticket.take() {
            ticket.finish(Ending { exit_code, ..Ending::of(&output) }).await;
        }
        output
    }

    async fn receive(&mut self) -> Result<Output, ToolError> {
        Ok(match self.answers.next().await? {
            Event::Stdout(bytes) => Output::Stdout(self.remember(bytes.into_vec())),
            Event::Text(text) => Output::Stdout(self.remember(text.into_bytes())),
            Event::Stderr(bytes) => Output::Stderr(self.remember(bytes.into_vec())),
            Event::Unrecorded => return Err(ToolError::out_of_turn()),
            Event::Done(exit) => {
                let exit = exit.map_err(|failure| self.runtime.explain(failure))?;
                let code = exit.code;
                let mut symptoms = Symptoms::default();
                // What a program that succeeds has printed is no sign of anything.
                if code != 0 {
                    symptoms.observe(&String::from_utf8_lossy(&self.recent));
                }
                let from_proxy = self.attendance.take().map(|command| command.0.take_notes());
                Output::Exit {
                    code,
                    notes: symptoms.notes(
                        Some(&exit),
                        from_proxy.unwrap_or_default(),
                        self.runtime.plan(),
                    ),
                }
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
        let _ = self.runtime.ask(None, Control { job: self.job, action }).await;
    }
}
