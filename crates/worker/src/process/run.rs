//! Performs a [`Run`]: a program whose stdio, terminal and signals belong to a caller on the other
//! side of the pipe. While the program runs, it is a [`Job`] that [`Control`] calls can signal or
//! resize.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_bytes::ByteBuf;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use toolgate_protocol::call::{Action, Control, Event, Exit, Failure, Run};
use toolgate_protocol::pipe::{Receiver, Sender};

use super::output::OutputReader;
use super::stdio::{ChildsEnd, Ends, resize};
use super::{Launch, Processes, SYSTEM_PATH, cannot_run, find_in};
use crate::paths::{self, Folder};

/// The exit codes that shells use for a program that cannot be started.
const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;

/// The running programs, by the caller's numbers.
pub(super) type Jobs = Mutex<HashMap<u64, Job>>;

pub(super) struct Job {
    leader: Pid,
    terminal: Option<OwnedFd>,
}

/// Takes a job off the list when dropped.
struct JobRegistration<'a>(&'a Jobs, u64);

impl Processes {
    pub(crate) async fn run(
        &self,
        request: Run,
        folder: &Folder,
        out: &mut Sender,
        input: Receiver,
    ) -> Result<Exit, Failure> {
        let mut argv = request.argv;
        if argv.is_empty() {
            let chosen = self.variable("SHELL").map(PathBuf::from).filter(|shell| shell.is_file());
            argv.push(chosen.map_or_else(|| self.default_shell(), Ok)?.into());
        }
        let (ours, theirs) = self.connect(request.terminal)?;
        let start = self.limits.counters();
        let launched =
            self.find_program(&argv[0], folder, request.bare.is_some()).and_then(|program| {
                let stdio = theirs.each_ref().map(ChildsEnd::as_stdio);
                self.launch(Launch {
                    program: &program,
                    argv: &argv,
                    folder,
                    call: &request.call,
                    bare: request.bare.as_deref(),
                    defaults: &[],
                    stdio,
                })
            });
        let mut child = match launched {
            Ok(child) => child,
            Err(cause) => return report(&argv[0], &cause, out).await.map_err(cannot_run),
        };
        drop(theirs);

        let Ends { stdin, stdout, stderr, terminal } = ours;
        self.jobs.lock().insert(request.job, Job { leader: child.pid, terminal });
        let _registration = JobRegistration(&self.jobs, request.job);
        let feeding = tokio::spawn(feed(input, stdin));
        let code = relay(child.wait(), &stdout, &stderr, out).await;
        feeding.abort();
        let code = code.map_err(cannot_run)?;
        Ok(Exit {
            code,
            timed_out: false,
            exceeded: self.limits.exceeded_since(&start, code, child.pid),
        })
    }

    pub(crate) fn control(&self, request: &Control) -> Result<(), Failure> {
        let jobs = self.jobs.lock();
        let job =
            jobs.get(&request.job).ok_or_else(|| Failure::new("the program is not running"))?;
        let done = match (request.action, &job.terminal) {
            (Action::Signal(number), _) => Signal::from_named_raw(number)
                .ok_or(rustix::io::Errno::INVAL)
                .and_then(|signal| kill_process_group(job.leader, signal)),
            (Action::Resize(size), Some(terminal)) => resize(terminal, size),
            (Action::Resize(_), None) => Ok(()),
        };
        done.map_err(|cause| Failure::new(format!("cannot reach the program: {cause}")))
    }

    fn find_program(&self, name: &OsString, folder: &Folder, is_bare: bool) -> io::Result<PathBuf> {
        if name.as_encoded_bytes().contains(&b'/') {
            return Ok(folder.path().join(name));
        }
        let missing = || io::Error::new(io::ErrorKind::NotFound, "command not found");
        let path = if is_bare { &self.bare_env } else { &self.env }.get(OsStr::new("PATH"));
        find_in(path.map_or(SYSTEM_PATH.as_ref(), OsString::as_os_str), name).ok_or_else(missing)
    }
}

impl Drop for JobRegistration<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

/// A program that cannot start fails as it would in a shell.
async fn report(name: &OsString, cause: &io::Error, out: &mut Sender) -> io::Result<Exit> {
    let line = format!("toolgate: {}: {}\n", paths::spell(Path::new(name)), paths::plainly(cause));
    out.send(&Event::<Exit>::Stderr(line.into_bytes().into())).await?;
    let code = if cause.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE };
    Ok(Exit { code, timed_out: false, exceeded: None })
}

async fn feed(mut input: Receiver, mut stdin: pipe::Sender) {
    while let Ok(Some(bytes)) = input.receive::<ByteBuf>().await
        && stdin.write_all(&bytes).await.is_ok()
    {}
}

async fn relay(
    exit: impl Future<Output = i32>,
    stdout: &OutputReader,
    stderr: &OutputReader,
    out: &mut Sender,
) -> io::Result<i32> {
    tokio::pin!(exit);
    loop {
        let event: Event<Exit> = tokio::select! {
            Some(bytes) = stdout.read() => Event::Stdout(bytes.into()),
            Some(bytes) = stderr.read() => Event::Stderr(bytes.into()),
            code = &mut exit => {
                out.send(&Event::<Exit>::Stdout(stdout.leftover().into())).await?;
                out.send(&Event::<Exit>::Stderr(stderr.leftover().into())).await?;
                return Ok(code);
            }
        };
        out.send(&event).await?;
    }
}
