//! Runs one shell command, and adds notes on what the sandbox seems to have blocked.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use toolgate_protocol::call::{Event, Exit, Shell};

use super::Context;
use crate::base::budget::{COPIES, Exhausted};
use crate::base::error::ToolError;
use crate::model::call::Reply;
use crate::model::tools::exec::ExecShellCommand;
use crate::model::tools::positive;
use crate::plan::advice::FailureSigns;

const DEFAULT_SECONDS: f64 = 120.0;
pub(super) const MAX_SECONDS: f64 = 3600.0;
const DEFAULT_OUTPUT: usize = 16 << 10;
const MAX_OUTPUT: usize = 8 << 20;
/// How long after a command's time limit its worker must have reported.
pub(crate) const GRACE: Duration = Duration::from_secs(15);

pub(super) async fn run(arguments: ExecShellCommand, context: Context) -> Result<Reply, ToolError> {
    let Context { runtime, operation, live_output, memory, .. } = context;
    let (call, running) =
        (operation.call.id().to_string(), runtime.commands().begin(&operation.call));
    let seconds = arguments.timeout.filter(|&seconds| seconds > 0.0).unwrap_or(DEFAULT_SECONDS);
    let timeout = Duration::from_secs_f64(seconds.min(MAX_SECONDS));
    let max_output = positive(arguments.max_output_size).unwrap_or(DEFAULT_OUTPUT).min(MAX_OUTPUT);
    let shell = Shell { call, command: arguments.command, timeout, max_output };
    let (_sender, mut answers) = runtime.begin(&operation, shell).await?;

    // The worker enforces both limits, but is not trusted to. An invalid UTF-8 byte becomes three bytes
    // of text.
    let deadline = Instant::now() + timeout + GRACE;
    let mut bytes_left = 3 * max_output + 1024;
    let (mut text, mut signs) = (String::new(), FailureSigns::default());
    let mut was_paused = false;
    let reserve = async |size| {
        timeout_at(deadline, memory.wait_to_grow(size)).await.map_err(|_| {
            ToolError::new(format!("the command ran, but its output is lost: {Exhausted}"))
        })
    };
    let exit = loop {
        let event = timeout_at(deadline, answers.next()).await;
        match event.map_err(|_| ToolError::new("timed out, and the runtime does not answer"))?? {
            Event::Text(chunk) if chunk.len() <= bytes_left => {
                bytes_left -= chunk.len();
                if memory.try_grow(chunk.len()).is_err() {
                    was_paused = true;
                    reserve(chunk.len()).await?;
                }
                signs.observe(&chunk);
                text += &chunk;
                if let Some(listener) = &live_output {
                    drop(listener.send(chunk).await);
                }
            }
            last => break runtime.answer(last)?,
        }
    };

    // A command can sit idle for an hour, so the copies that only the reply needs are reserved last.
    reserve((COPIES - 1) * text.len()).await?;

    let streamed = live_output.map(|_| std::mem::take(&mut text)).unwrap_or_default();
    let Exit { code, timed_out, .. } = exit;

    let notes = runtime.notes(signs, Some(&exit), running.take_notes());
    for note in notes.into_iter().chain(runtime.take_warnings(operation.call.number())) {
        text += &format!("\n[{note}]");
    }
    if !arguments.ignored.is_empty() {
        let ignored = arguments.ignored.join(", ");
        text += &format!(
            "\n[note: this tool has no argument {ignored}, so the command ran without. Write it into the command]"
        );
    }
    if timed_out && was_paused {
        text += "\n[note: the command was paused while toolgate's memory budget was used up; \
                 try again, or with a smaller max_output_size]";
    }
    text += &format!("\n[exit code: {code}]");
    if timed_out {
        text += " [exit due to timed out]";
    }
    Ok(Reply::Command { plain_text_response: text, streamed, exit_code: code })
}
