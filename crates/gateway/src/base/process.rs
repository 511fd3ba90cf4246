//! Supervises the programs that toolgate runs on the host: workers, container clients, MCP servers,
//! plugin handlers and git.
//!
//! A [`HostProcess`] owns one child and its pipes, and its [`Cleanup`] says how the child ends if the
//! owner is dropped first. [`output`] runs a child to its end. Code that cannot await, such as
//! planning or a `Drop`, uses a [`BlockingProcess`].

#![expect(
    clippy::disallowed_methods,
    reason = "every other module starts processes through this one"
)]

use std::io::{self, Read};
use std::process::{ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};
use toolgate_protocol::launcher::MAX_CHUNK_SIZE;

/// The time between SIGTERM and SIGKILL.
const KILL_GRACE: Duration = Duration::from_secs(2);
/// How long to wait on a silent pipe after the exit. A daemon may hold the pipe open for good.
const DRAIN_WAIT: Duration = Duration::from_millis(100);
/// How many reads follow the exit at most. That is enough to empty both pipes.
const DRAIN_READS: u32 = 32;
const STDERR_KEPT: usize = 2 << 10;

/// How a process that is still running ends when its [`HostProcess`] is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    /// It gets no signal, because it exits by itself when its stdin closes.
    CloseStdin,
    /// It runs in a process group of its own, which gets SIGKILL.
    Kill,
    /// It runs in a process group of its own, which gets SIGTERM and then SIGKILL.
    Terminate,
}

/// A running child. Each pipe is present if the command asked for it, until its user takes it.
pub struct HostProcess {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    /// Taken only by `drop`.
    child: Option<Child>,
    pid: Pid,
    cleanup: Cleanup,
    status: Option<ExitStatus>,
    reads_since_exit: u32,
}

pub(crate) enum ProcessEvent {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(ExitStatus),
}

impl HostProcess {
    pub fn spawn(command: &mut Command, cleanup: Cleanup) -> io::Result<Self> {
        if cleanup != Cleanup::CloseStdin {
            command.process_group(0);
        }
        let mut child = command.spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self {
            pid: pid.expect("it has not been waited for"),
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child: Some(child),
            cleanup,
            status: None,
            reads_since_exit: 0,
        })
    }

    /// Spawns with a pipe for each of stdin, stdout and stderr.
    pub(crate) fn spawn_piped(command: &mut Command, cleanup: Cleanup) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self::spawn(command, cleanup)
    }

    /// Takes the three pipes of a process from [`Self::spawn_piped`].
    pub(crate) fn take_pipes(&mut self) -> (ChildStdin, ChildStdout, ChildStderr) {
        match (self.stdin.take(), self.stdout.take(), self.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => (stdin, stdout, stderr),
            _ => unreachable!("all three are piped, and taken once"),
        }
    }

    /// Also the id of its process group, if it has one of its own.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// How the process has ended, if it has. It is not reaped, so dropping this still kills the rest of its group.
    pub(crate) fn peek_exit_code(&self) -> Option<i32> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(self.pid), options).ok()??;
        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
    }

    pub(crate) fn is_running(&mut self) -> bool {
        matches!(self.child().try_wait(), Ok(None))
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child().wait().await
    }

    /// Waits for a process that should be exiting, and kills it after `limit`. Returns its exit code.
    pub(crate) async fn wait_or_kill(&mut self, limit: Duration) -> Option<i32> {
        let exit = timeout(limit, self.wait()).await;
        if exit.is_err() {
            let _ = self.child().kill().await;
        }
        exit.ok()?.ok()?.code()
    }

    /// The next chunk of output. The exit comes last, once the pipes are empty.
    pub(crate) async fn next_event(&mut self) -> io::Result<ProcessEvent> {
        let Self { child, stdout, stderr, status, reads_since_exit, .. } = self;
        let child = child.as_mut().expect("it is there until dropped");
        let exit = match *status {
            Some(exit) => exit,
            None => tokio::select! {
                Some(chunk) = read_either(stdout, stderr) => return Ok(chunk),
                exit = child.wait() => *status.insert(exit?),
            },
        };
        *reads_since_exit += 1;
        if *reads_since_exit <= DRAIN_READS
            && let Ok(Some(chunk)) = timeout(DRAIN_WAIT, read_either(stdout, stderr)).await
        {
            return Ok(chunk);
        }
        Ok(ProcessEvent::Exit(exit))
    }

    fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("it is there until dropped")
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        // A child has an id only until it is reaped. After that, the number may be another group's.
        let Some(child) = self.child.take().filter(|child| child.id().is_some()) else { return };
        match self.cleanup {
            Cleanup::CloseStdin => {}
            Cleanup::Kill => drop(KillOnDrop(self.pid)),
            Cleanup::Terminate => {
                let _ = kill_process_group(self.pid, Signal::TERM);
                // The unreaped child keeps its id reserved, and the open pipes spare it a SIGPIPE.
                let ending = (KillOnDrop(self.pid), child, self.stdout.take(), self.stderr.take());
                if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                    runtime.spawn(async move {
                        sleep(KILL_GRACE).await;
                        drop(ending);
                    });
                }
            }
        }
    }
}

/// Kills a process group, also if toolgate exits before the grace period is over.
struct KillOnDrop(Pid);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// `None` once both pipes have ended.
async fn read_either(
    stdout: &mut Option<ChildStdout>,
    stderr: &mut Option<ChildStderr>,
) -> Option<ProcessEvent> {
    tokio::select! {
        Some(bytes) = read(stdout) => Some(ProcessEvent::Stdout(bytes)),
        Some(bytes) = read(stderr) => Some(ProcessEvent::Stderr(bytes)),
        else => None,
    }
}

/// Closes the pipe at its end.
async fn read(pipe: &mut Option<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let (open, mut bytes) = (pipe.as_mut()?, Vec::with_capacity(MAX_CHUNK_SIZE));
    if let Ok(1..) = open.read_buf(&mut bytes).await {
        return Some(bytes);
    }
    *pipe = None;
    None
}

/// Runs `command` to its end, with `input` on its stdin.
pub(crate) async fn output(
    command: &mut Command,
    input: &[u8],
    cleanup: Cleanup,
) -> io::Result<Output> {
    let mut process = HostProcess::spawn_piped(command, cleanup)?;
    let mut stdin = process.stdin.take().expect("it is piped");
    // If the process stops reading, its exit status says why.
    let write = async move { drop(stdin.write_all(input).await) };
    let collect = async {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        loop {
            match process.next_event().await? {
                ProcessEvent::Stdout(bytes) => stdout.extend(bytes),
                ProcessEvent::Stderr(bytes) => stderr.extend(bytes),
                ProcessEvent::Exit(status) => return Ok(Output { status, stdout, stderr }),
            }
        }
    };
    tokio::join!(collect, write).0
}

/// Reads stderr to its end, so that the process never blocks on it, and returns the last part.
pub(crate) async fn stderr_tail(mut stderr: ChildStderr) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; 512]);
    while let Ok(size @ 1..) = stderr.read(&mut chunk).await {
        kept.extend(&chunk[..size]);
        kept.drain(..kept.len().saturating_sub(STDERR_KEPT));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}

/// A short-lived child that is waited for on the calling thread. Dropping it kills the child.
pub(crate) struct BlockingProcess(std::process::Child);

impl BlockingProcess {
    /// Runs `command` to its end on the user's terminal, where it may ask for a password.
    pub(crate) fn run_attached(command: &mut std::process::Command) -> io::Result<ExitStatus> {
        command.status()
    }

    pub(crate) fn spawn(command: &mut std::process::Command, stdin: Stdio) -> io::Result<Self> {
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// What it printed, if it succeeds within `limit`.
    pub(crate) fn stdout_within(mut self, limit: Duration) -> Option<Vec<u8>> {
        let (deadline, mut pipe) = (Instant::now() + limit, self.0.stdout.take()?);
        let (mut printed, mut chunk) = (Vec::new(), [0; 4096]);
        loop {
            let left = deadline.checked_duration_since(Instant::now())?.try_into().ok()?;
            // After a timeout or a signal, the deadline decides whether to go on.
            if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&left)) != Ok(1) {
                continue;
            }
            match pipe.read(&mut chunk).ok()? {
                0 => return self.0.wait().ok()?.success().then_some(printed),
                size => printed.extend(&chunk[..size]),
            }
        }
    }
}

impl Drop for BlockingProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sh(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[tokio::test]
    async fn output_is_whole_although_a_daemon_keeps_the_pipes_open() {
        let script = "cat; sleep 600 </dev/null & echo $! >&2; exit 3";
        let input = vec![b'x'; 1 << 20];
        let ran = output(&mut sh(script), &input, Cleanup::Kill).await.unwrap();
        let daemon = Pid::from_raw(str::from_utf8(&ran.stderr).unwrap().trim().parse().unwrap());
        rustix::process::kill_process(daemon.unwrap(), Signal::KILL).unwrap();
        assert!(ran.stdout == input && ran.status.code() == Some(3));
    }

    #[tokio::test]
    async fn dropping_a_process_ends_its_whole_group_in_the_way_asked_for() {
        let child = "trap 'echo term' TERM; echo up; while :; do sleep 0.1; done";
        let script = format!("({child}) & wait");
        for (cleanup, last_output) in [(Cleanup::Kill, ""), (Cleanup::Terminate, "term\n")] {
            let mut process = HostProcess::spawn_piped(&mut sh(&script), cleanup).unwrap();
            let (_stdin, mut stdout, _stderr) = process.take_pipes();
            stdout.read_exact(&mut [0; 3]).await.unwrap();
            drop(process);
            // The pipe ends only when every process of the group has gone.
            let mut rest = String::new();
            stdout.read_to_string(&mut rest).await.unwrap();
            assert_eq!(rest, last_output);
        }
    }

    #[test]
    fn a_blocking_process_gives_its_output_only_if_it_succeeds_in_time() {
        for (script, seconds, printed) in [
            ("echo a", 600, Some("a\n")),
            ("echo a; exit 1", 600, None),
            ("exec sleep 600", 0, None),
        ] {
            let process = BlockingProcess::spawn(sh(script).as_std_mut(), Stdio::null()).unwrap();
            let limit = Duration::from_secs(seconds) + Duration::from_millis(10);
            assert_eq!(process.stdout_within(limit), printed.map(Vec::from), "{script}");
        }
    }
}
