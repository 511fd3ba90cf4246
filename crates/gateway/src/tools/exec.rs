use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use toolgate_protocol::call::{Event, Exit, Shell};

use super::{Access, BuiltIn, Context, positive};
use crate::advice::Symptoms;
use crate::call::{Reply, ToolError};

const DEFAULT_SECONDS: f64 = 120.0;
pub(super) const MAX_SECONDS: f64 = 3600.0;
const DEFAULT_OUTPUT: usize = 16 << 10;
const MAX_OUTPUT: usize = 8 << 20;
/// How long after a command's time limit its worker must have reported.
pub(super) const GRACE: Duration = Duration::from_secs(15);

/// Run a bash command and return its output and exit code. Each call is a new shell.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ExecShellCommand {
    /// The command
    pub(super) command: String,
    /// Seconds until it is killed (default 120)
    pub(super) timeout: Option<f64>,
    /// Most bytes of output (default 16384)
    pub(super) max_output_size: Option<i64>,
}

impl BuiltIn for ExecShellCommand {
    const NAME: &str = "exec_shell_command";
    const DISPLAY_NAME: &str = "Execute shell command";
    const FAMILY: &str = "exec";
    const ACCESS: Access = Access::Execute;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let (call, Context { runtime, setting, origin, live_output, .. }) =
            (context.call(), context);
        let attendance = origin.map(|origin| runtime.attend(origin));
        let seconds = self.timeout.filter(|&seconds| seconds > 0.0).unwrap_or(DEFAULT_SECONDS);
        let timeout = Duration::from_secs_f64(seconds.min(MAX_SECONDS));
        let max_output = positive(self.max_output_size).unwrap_or(DEFAULT_OUTPUT).min(MAX_OUTPUT);
        let shell = Shell { call, command: self.command, timeout, max_output };
        let (_sender, mut answers) = runtime.open(setting, shell).await?;

        // The worker keeps both limits, but is not trusted to. A stray byte becomes three.
        let deadline = Instant::now() + timeout + GRACE;
        let mut room = 3 * max_output + 1024;
        let (mut text, mut symptoms) = (String::new(), Symptoms::default());
        let exit = loop {
            let event = timeout_at(deadline, answers.next()).await;
            match event
                .map_err(|_| ToolError::new("timed out, and the runtime does not answer"))??
            {
                Event::Text(chunk) if chunk.len() <= room => {
                    room -= chunk.len();
                    symptoms.observe(&chunk);
                    text += &chunk;
                    if let Some(listener) = &live_output {
                        drop(listener.send(chunk).await);
                    }
                }
                last => break runtime.answer(last)?,
            }
        };

        let streamed = live_output.map(|_| std::mem::take(&mut text)).unwrap_or_default();
        let Exit { code, timed_out, .. } = exit;
        let from_proxy = attendance.map(|command| command.0.take_notes()).unwrap_or_default();
        for note in symptoms.notes(Some(&exit), from_proxy, runtime.plan()) {
            text += &format!("\n[{note}]");
        }
        text += &format!("\n[exit code: {code}]");
        if timed_out {
            text += " [exit due to timed out]";
        }
        Ok(Reply::Command { plain_text_response: text, streamed, exit_code: code })
    }
}
