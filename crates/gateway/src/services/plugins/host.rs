//! Runs a plugin's program on the host, for an admitted call. If the call is given up, the program and all
//! that it has started are terminated.

use std::io;
use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};

use super::link::{Job, JobControl, JobInput, JobOutput};
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::base::process::{self, Cleanup, HostProcess, ProcessEvent};
use crate::runtime::program::Output;

/// The signals that reach the program. An agent must not be able to stop or trace a process of the host's.
const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// Starts a program whose stdio a launcher will be attached to.
pub(super) fn start(_: &AdmittedCall, command: &mut Command) -> io::Result<impl Job + use<>> {
    HostProcess::spawn_piped(command, Cleanup::Terminate)
}

/// Runs a command that takes no input. Returns its stdout, or its stderr if it fails. If the command can
/// reach a credential, that stderr is for the operator only.
pub(super) async fn output(call: &AdmittedCall, command: &mut Command) -> Result<Vec<u8>, String> {
    output_for(call, command, b"").await
}

/// As [`output`], for a command that reads `input`.
pub(super) async fn output_for(
    _: &AdmittedCall,
    command: &mut Command,
    input: &[u8],
) -> Result<Vec<u8>, String> {
    let ran = process::output(command, input, Cleanup::Terminate)
        .await
        .map_err(|cause| cause.to_string())?;
    match ran.status.success() {
        true => Ok(ran.stdout),
        false => Err(format!("{:.4000}", String::from_utf8_lossy(&ran.stderr).trim())),
    }
}

impl Job for HostProcess {
    fn parts(mut self) -> (impl JobInput, impl JobOutput, impl JobControl) {
        let (stdin, group) = (self.stdin.take().expect("it is piped"), self.pid());
        (stdin, self, group)
    }
}

impl JobInput for ChildStdin {
    async fn write(&mut self, bytes: &[u8]) -> bool {
        self.write_all(bytes).await.is_ok()
    }
}

impl JobOutput for HostProcess {
    async fn next(&mut self) -> Result<Output, ToolError> {
        Ok(match self.next_event().await.map_err(|cause| ToolError::new(cause.to_string()))? {
            ProcessEvent::Stdout(bytes) => Output::Stdout(bytes),
            ProcessEvent::Stderr(bytes) => Output::Stderr(bytes),
            ProcessEvent::Exit(status) => {
                let code =
                    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
                Output::Exit { code, notes: Vec::new() }
            }
        })
    }
}

impl JobControl for Pid {
    async fn signal(&self, number: i32) {
        if let Some(&signal) = PASSED_ON.iter().find(|signal| signal.as_raw() == number) {
            let _ = kill_process_group(*self, signal);
        }
    }
}
