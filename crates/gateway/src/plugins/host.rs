//! A program on this machine, in a process group of its own that ends if its call is given up.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::sleep;
use toolgate_protocol::launcher::MAX_CHUNK_SIZE;

use super::link::{Feed, Flow, Job, Steer};
use crate::call::ToolError;
use crate::program::Output;

/// Between SIGTERM and SIGKILL.
const KILL_GRACE: Duration = Duration::from_secs(2);
/// After its exit, how long a silent pipe is waited on. A daemon may hold it open for good.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// And how many more reads it gets, which is enough to empty it.
const LAST_READS: u32 = 32;
/// An agent must not be able to stop or trace a process of the host's.
const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

pub(super) struct HostJob {
    /// Taken only by `drop`.
    child: Option<Child>,
    group: Pid,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    exit_code: Option<i32>,
    reads_since_exit: u32,
}

impl HostJob {
    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn()?;
        let group =
            child.id().and_then(|id| Pid::from_raw(id as i32)).expect("it has not been waited for");
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        Ok(Self { child: Some(child), group, stdout, stderr, exit_code: None, reads_since_exit: 0 })
    }

    /// Runs a command that takes no input. Returns its stdout, or else its stderr.
    pub(super) async fn output(command: &mut Command) -> Result<Vec<u8>, String> {
        let (stdin, mut flow, _) = Self::start(command).map_err(|cause| cause.to_string())?.parts();
        drop(stdin);
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            match flow.next().await.map_err(|cause| cause.to_string())? {
                Output::Stdout(bytes) => stdout.extend(bytes),
                Output::Stderr(bytes) => stderr.extend(bytes),
                Output::Exit { code: 0, .. } => return Ok(stdout),
                Output::Exit { .. } => {
                    return Err(format!("{:.4000}", String::from_utf8_lossy(&stderr).trim()));
                }
            }
        }
    }
}

impl Job for HostJob {
    fn parts(mut self) -> (impl Feed, impl Flow, impl Steer) {
        let stdin = self.child.as_mut().and_then(|child| child.stdin.take()).expect("it is piped");
        let group = self.group;
        (stdin, self, group)
    }
}

impl Feed for ChildStdin {
    async fn write(&mut self, bytes: &[u8]) -> bool {
        self.write_all(bytes).await.is_ok()
    }
}

impl Flow for HostJob {
    async fn next(&mut self) -> Result<Output, ToolError> {
        let Self { child, stdout, stderr, exit_code, reads_since_exit, .. } = self;
        *reads_since_exit += u32::from(exit_code.is_some());
        let child = child.as_mut().expect("it is there until dropped");
        loop {
            let is_silent =
                (stdout.is_none() && stderr.is_none()) || *reads_since_exit > LAST_READS;
            if let (Some(code), true) = (*exit_code, is_silent) {
                return Ok(Output::Exit { code, notes: Vec::new() });
            }
            tokio::select! {
                bytes = read(stdout), if stdout.is_some() => match bytes {
                    Some(bytes) => return Ok(Output::Stdout(bytes)),
                    None => *stdout = None,
                },
                bytes = read(stderr), if stderr.is_some() => match bytes {
                    Some(bytes) => return Ok(Output::Stderr(bytes)),
                    None => *stderr = None,
                },
                status = child.wait(), if exit_code.is_none() => {
                    let status = status.map_err(|cause| ToolError::new(cause.to_string()))?;
                    *exit_code = status.code().or(status.signal().map(|signal| 128 + signal));
                }
                () = sleep(LAST_WORDS), if exit_code.is_some() => (*stdout, *stderr) = (None, None),
            }
        }
    }
}

async fn read(pipe: &mut Option<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(MAX_CHUNK_SIZE);
    pipe.as_mut()?.read_buf(&mut bytes).await.ok().filter(|&size| size > 0).map(|_| bytes)
}

impl Steer for Pid {
    async fn signal(&self, number: i32) {
        if let Some(&signal) = PASSED_ON.iter().find(|signal| signal.as_raw() == number) {
            let _ = kill_process_group(*self, signal);
        }
    }
}

impl Drop for HostJob {
    fn drop(&mut self) {
        let Some(child) = self.child.take().filter(|_| self.exit_code.is_none()) else { return };
        let _ = kill_process_group(self.group, Signal::TERM);
        // Unreaped, it keeps its number from being given out again. Its pipes let it say goodbye.
        let doomed = (Doomed(self.group), child, self.stdout.take(), self.stderr.take());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                sleep(KILL_GRACE).await;
                drop(doomed);
            });
        }
    }
}

/// Also if toolgate exits first.
struct Doomed(Pid);

impl Drop for Doomed {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}
