use std::fmt::Write;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::background::{
    ListProcesses, Listed, ManageProcess, ProcessAction, Progress, Until,
};

use super::exec::{GRACE, MAX_SECONDS};
use super::{Access, BuiltIn, Context};
use crate::advice::Symptoms;
use crate::call::{Reply, ToolError};

const PATTERN_SECONDS: f64 = 30.0;
const PAUSE_SECONDS: f64 = 2.0;
/// The worker keeps to a sixteenth of this, but is not trusted to.
const MAX_OUTPUT: usize = 256 << 10;

/// Run a server, REPL or other program in the background. Returns its new output.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Process {
    /// What to do
    action: Action,
    /// For start: the bash command
    command: Option<String>,
    /// For start: give it a terminal, for a REPL
    #[serde(default)]
    terminal: bool,
    /// The number that start gave
    id: Option<i64>,
    /// For write: the text; end a line with \n
    input: Option<String>,
    /// For write: then end its input
    #[serde(default)]
    eof: bool,
    /// Text or regex to wait for
    wait_for: Option<String>,
    /// Most seconds to wait
    timeout: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Start,
    Read,
    Write,
    Kill,
    List,
}

impl BuiltIn for Process {
    const NAME: &str = "process";
    const DISPLAY_NAME: &str = "Background process";
    const ACCESS: Access = Access::Execute;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let needs = |argument: &str| ToolError::new(format!("this action needs {argument}"));
        let id = self
            .id
            .and_then(|id| id.try_into().ok())
            .ok_or_else(|| needs("the id that start gave"));
        let (until, limit) = self.wait();
        let (process, act) = match self.action {
            Action::List => return context.ask(ListProcesses).await.map(|all| list(&all)),
            Action::Start
                if self.eof || self.input.as_ref().is_some_and(|text| !text.is_empty()) =>
            {
                return Err(ToolError::new("start takes no input; start it first, then write"));
            }
            Action::Start => {
                let command = self.command.ok_or_else(|| needs("a command"))?;
                let (call, terminal) = (context.call(), self.terminal);
                (context.runtime.next_process(), ProcessAction::Start { call, command, terminal })
            }
            Action::Read => (id?, ProcessAction::Read),
            Action::Write => {
                let input =
                    self.input.or(self.eof.then(String::new)).ok_or_else(|| needs("input"))?;
                (id?, ProcessAction::Write { input, eof: self.eof })
            }
            Action::Kill => (id?, ProcessAction::Kill),
        };

        let Context { runtime, mut setting, origin, .. } = context;
        // What changes while it only waits is as likely the user's doing.
        setting.window.take_if(|_| self.action == Action::Read);
        let command = match self.action {
            Action::Start => origin.map(|origin| runtime.commands().add(origin, Some(process))),
            _ => runtime.commands().of_process(process),
        };
        let attend = ManageProcess { process, act, until, limit };
        let Progress { mut output, exit, missed } =
            runtime.ask_within(limit + GRACE, setting, attend).await?;
        if output.len() > MAX_OUTPUT {
            return Err(ToolError::out_of_turn());
        }

        let mut symptoms = Symptoms::default();
        symptoms.observe(&output);
        let from_proxy = command.as_ref().map(|command| command.take_notes()).unwrap_or_default();
        for note in symptoms.notes(exit.as_ref(), from_proxy, runtime.plan()) {
            let _ = write!(output, "\n[{note}]");
        }
        let exit_code = exit.map(|exit| exit.code);
        command.filter(|_| exit.is_some()).inspect(|command| command.end());
        let missed = if missed { "; wait_for has not matched" } else { "" };
        let _ = write!(output, "\n[process {process}: {}{missed}]", state(exit_code));
        Ok(Reply::Process {
            plain_text_response: output,
            id: process,
            running: exit.is_none(),
            exit_code,
        })
    }
}

impl Process {
    fn wait(&self) -> (Until, Duration) {
        let pattern = self.wait_for.clone().filter(|pattern| !pattern.is_empty());
        let (until, seconds) = match (pattern, self.timeout.filter(|&seconds| seconds >= 0.0)) {
            _ if self.action == Action::Kill => (Until::Exit, PAUSE_SECONDS),
            (Some(pattern), seconds) => {
                (Until::Pattern(pattern), seconds.unwrap_or(PATTERN_SECONDS))
            }
            (None, Some(seconds)) => (Until::Exit, seconds),
            (None, None) => (Until::Pause, PAUSE_SECONDS),
        };
        (until, Duration::from_secs_f64(seconds.min(MAX_SECONDS)))
    }
}

fn state(exit_code: Option<i32>) -> String {
    exit_code.map_or_else(|| "running".into(), |code| format!("exit code {code}"))
}

fn list(all: &[Listed]) -> Reply {
    let line = |Listed { process, command, exit_code }: &Listed| {
        format!("{process}: {}: {:.200}\n", state(*exit_code), command.replace('\n', " "))
    };
    let lines: String = all.iter().take(100).map(line).collect();
    Reply::text(if all.is_empty() { "no process has been started\n".into() } else { lines })
}
