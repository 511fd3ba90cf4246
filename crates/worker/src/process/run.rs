//! Performs a [`Run`]: a program whose stdio, terminal and signals belong to a caller on the other
//! side of the pipe. While the program runs, it is a [`Job`] that [`Control`] calls can signal or
//! resize.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_bytes::ByteBuf;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use toolgate_jail::process_tree;
use toolgate_protocol::call::{Action, Control, Event, Exit, Failure, Run};
use toolgate_protocol::pipe::{Receiver, Sender};

use super::output::OutputReader;
use super::stdio::{ChildsEnd, Ends, resize};
use super::{Launch, Processes, SYSTEM_PATH, cannot_run, find_in};
use crate::paths::{self, Folder};

/// The exit codes that shells use for a program that cannot be started.
const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;
const MAX_WORD_SIZE: usize = 120 << 10;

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
        if let Some(script) = &request.script {
            argv = shell_words(self.default_shell()?, script);
        } else if argv.is_empty() {
            let chosen = self.variable("SHELL").map(PathBuf::from).filter(|shell| shell.is_file());
            argv.push(chosen.map_or_else(|| self.default_shell(), Ok)?.into());
        }
        let (ours, theirs) = self.connect(request.terminal)?;
        let start = self.limits.counters();
        let launched = self
            .find_program(&argv[0], folder, request.bare.is_some(), &request.env)
            .and_then(|program| {
                let stdio = theirs.each_ref().map(ChildsEnd::as_stdio);
                self.launch(Launch {
                    program: &program,
                    argv: &argv,
                    folder,
                    call: &request.call,
                    bare: request.bare.as_deref(),
                    defaults: &[],
                    env: &request.env,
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
        // The time limit must hold even while the caller is slow to read the output.
        let (leader, (exited, has_exited)) = (child.pid, oneshot::channel());
        let wait = async {
            let ended = child.wait_within(request.timeout.unwrap_or(Duration::MAX)).await;
            let _ = exited.send(());
            Ok(ended)
        };
        let ended = tokio::try_join!(wait, relay(has_exited, &stdout, &stderr, out));
        feeding.abort();
        let ((code, timed_out), ()) = ended.map_err(cannot_run)?;
        if request.terminal.is_none() {
            [stdout, stderr].into_iter().for_each(OutputReader::discard_the_rest);
        }
        Ok(Exit { code, timed_out, exceeded: self.limits.exceeded_since(&start, code, leader) })
    }

    pub(crate) fn control(&self, request: &Control) -> Result<(), Failure> {
        let jobs = self.jobs.lock();
        let job =
            jobs.get(&request.job).ok_or_else(|| Failure::new("the program is not running"))?;
        let done = match (request.action, &job.terminal) {
            (Action::Signal(number), _) => Signal::from_named_raw(number)
                .ok_or(rustix::io::Errno::INVAL)
                .and_then(|signal| kill_process_group(job.leader, signal)),
            (Action::Kill, _) => {
                process_tree::kill_session(job.leader);
                Ok(())
            }
            (Action::Resize(size), Some(terminal)) => resize(terminal, size),
            (Action::Resize(_), None) => Ok(()),
        };
        done.map_err(|cause| Failure::new(format!("cannot reach the program: {cause}")))
    }

    fn find_program(
        &self,
        name: &OsString,
        folder: &Folder,
        is_bare: bool,
        env: &[(String, String)],
    ) -> io::Result<PathBuf> {
        if name.as_encoded_bytes().contains(&b'/') {
            return Ok(folder.path().join(name));
        }
        let missing = || io::Error::new(io::ErrorKind::NotFound, "command not found");
        let path = if is_bare { &self.bare_env } else { &self.env }.get(OsStr::new("PATH"));
        let own = env.iter().find(|(name, _)| name == "PATH").map(|(_, path)| path.as_ref());
        find_in(own.or(path.map(OsString::as_os_str)).unwrap_or(SYSTEM_PATH.as_ref()), name)
            .ok_or_else(missing)
    }
}

impl Drop for JobRegistration<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

/// The kernel takes no argument of 128 KiB or more, so a longer script is passed in parts, which the shell joins.
fn shell_words(shell: PathBuf, mut script: &str) -> Vec<OsString> {
    let start = |script: &str| vec![shell.clone().into(), "-c".into(), "--".into(), script.into()];
    if script.len() <= MAX_WORD_SIZE {
        return start(script);
    }
    let mut parts = Vec::new();
    while !script.is_empty() {
        let (part, rest) = script.split_at(script.floor_char_boundary(MAX_WORD_SIZE));
        parts.push(OsString::from(part));
        script = rest;
    }
    let joined = String::from_iter((1..=parts.len()).map(|number| format!("${{{number}}}")));
    [start(&format!("eval \"set --; {joined}\"")), vec![shell.clone().into()], parts].concat()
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
    mut has_exited: oneshot::Receiver<()>,
    stdout: &OutputReader,
    stderr: &OutputReader,
    out: &mut Sender,
) -> io::Result<()> {
    loop {
        let event: Event<Exit> = tokio::select! {
            Some(bytes) = stdout.read() => Event::Stdout(bytes.into()),
            Some(bytes) = stderr.read() => Event::Stderr(bytes.into()),
            _ = &mut has_exited => {
                out.send(&Event::<Exit>::Stdout(stdout.leftover().into())).await?;
                out.send(&Event::<Exit>::Stderr(stderr.leftover().into())).await?;
                return Ok(());
            }
        };
        out.send(&event).await?;
    }
}
