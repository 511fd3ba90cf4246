//! Starts, reads, writes to and kills programs that outlive the call.

use std::fmt::Write;
use std::time::Duration;

use toolgate_protocol::background::{
    ListProcesses, Listed, ManageProcess, ProcessAction, Progress, Until,
};

use super::Context;
use super::exec::{GRACE, MAX_SECONDS};
use crate::base::error::ToolError;
use crate::model::call::Reply;
use crate::model::tools::process::{Action, Process};
use crate::plan::advice::FailureSigns;

const PATTERN_SECONDS: f64 = 30.0;
const PAUSE_SECONDS: f64 = 2.0;
/// The worker limits its output to a sixteenth of this, but is not trusted to.
const MAX_OUTPUT: usize = 256 << 10;

pub(super) async fn run(arguments: Process, context: Context) -> Result<Reply, ToolError> {
    let needs = |argument: &str| ToolError::new(format!("this action needs {argument}"));
    let id = arguments
        .id
        .and_then(|id| id.try_into().ok())
        .ok_or_else(|| needs("the id that start gave"));
    let (until, limit) = what_to_wait_for(&arguments);
    let (process, act) = match arguments.action {
        Action::List => return context.perform(ListProcesses).await.map(|all| list(&all)),
        Action::Start
            if arguments.eof || arguments.input.as_ref().is_some_and(|text| !text.is_empty()) =>
        {
            return Err(ToolError::new("start takes no input; start it first, then write"));
        }
        Action::Start => {
            let command = arguments.command.ok_or_else(|| needs("a command"))?;
            let (call, terminal) = (context.operation.call.id().to_string(), arguments.terminal);
            (context.runtime.next_process(), ProcessAction::Start { call, command, terminal })
        }
        Action::Read => (id?, ProcessAction::Read),
        Action::Write => {
            let input = arguments
                .input
                .or(arguments.eof.then(String::new))
                .ok_or_else(|| needs("input"))?;
            (id?, ProcessAction::Write { input, eof: arguments.eof })
        }
        Action::Kill => (id?, ProcessAction::Kill),
    };

    let Context { runtime, mut operation, .. } = context;
    // A change that happens while the call only waits is just as likely to be the user's.
    operation.is_tracked &= arguments.action != Action::Read;
    let command = match arguments.action {
        Action::Start => Some(runtime.commands().add(&operation.call, Some(process))),
        _ => runtime.commands().of_process(process),
    };
    let manage = ManageProcess { process, act, until, limit };
    let Progress { mut output, exit, missed } =
        runtime.perform_within(limit + GRACE, &operation, manage).await?;
    if output.len() > MAX_OUTPUT {
        return Err(ToolError::unexpected_reply());
    }

    let mut signs = FailureSigns::default();
    signs.observe(&output);
    let from_proxy = command.as_ref().map(|command| command.take_notes()).unwrap_or_default();
    let notes = runtime.notes(signs, exit.as_ref(), from_proxy);
    for note in notes.into_iter().chain(runtime.take_warnings(operation.call.number())) {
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

fn what_to_wait_for(arguments: &Process) -> (Until, Duration) {
    let pattern = arguments.wait_for.clone().filter(|pattern| !pattern.is_empty());
    let (until, seconds) = match (pattern, arguments.timeout.filter(|&seconds| seconds >= 0.0)) {
        _ if arguments.action == Action::Kill => (Until::Exit, PAUSE_SECONDS),
        (Some(pattern), seconds) => (Until::Pattern(pattern), seconds.unwrap_or(PATTERN_SECONDS)),
        (None, Some(seconds)) => (Until::Exit, seconds),
        (None, None) => (Until::Pause, PAUSE_SECONDS),
    };
    (until, Duration::from_secs_f64(seconds.min(MAX_SECONDS)))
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
