//! Background processes: servers, watchers and interpreters that live on between calls.
//!
//! The [`Table`] holds each [`Process`] under its number. One task for each process collects its
//! output into a [`Backlog`], and [`Processes::manage`] reads from there.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use toolgate_jail::process_tree;
use toolgate_protocol::background::{Listed, ManageProcess, ProcessAction, Progress, Until};
use toolgate_protocol::call::{Exit, Failure, Terminal, WindowSize};

use super::backlog::Backlog;
use super::limits::Counters;
use super::output::OutputReader;
use super::reaper::Child;
use super::shell::UNATTENDED;
use super::stdio::{ChildsEnd, Ends};
use super::{Launch, Processes, cannot_run};
use crate::paths::Folder;

const MAX_PROCESSES: usize = 64;
const MAX_PATTERN_SIZE: usize = 1 << 10;
const WINDOW: WindowSize = WindowSize { rows: 50, columns: 200 };
/// Output that stops for this long has paused.
const PAUSE: Duration = Duration::from_millis(200);
/// However fast output arrives, a pattern is tried at most once in this interval.
const MATCH_INTERVAL: Duration = Duration::from_millis(10);
const WRITE_LIMIT: Duration = Duration::from_secs(5);
/// Between SIGTERM and SIGKILL.
const KILL_GRACE: Duration = Duration::from_secs(2);
/// Variables that make output arrive line by line. Python buffers its output on a pipe, and from 3.13
/// redraws its prompt at every key.
const LINE_BY_LINE: [(&str, &str); 3] =
    [("PYTHONUNBUFFERED", "1"), ("PYTHON_BASIC_REPL", "1"), ("TERM", "dumb")];
const END_OF_INPUT: &[u8] = b"\x04";

#[derive(Default)]
pub(super) struct Table(Mutex<BTreeMap<u32, Arc<Process>>>);

struct Process {
    command: String,
    leader: Pid,
    is_terminal: bool,
    stdin: tokio::sync::Mutex<Option<pipe::Sender>>,
    /// Changes with each piece of output, and at the end.
    state: watch::Sender<State>,
    start: Counters,
}

struct State {
    backlog: Backlog,
    exit_code: Option<i32>,
    /// Whether the program, or something that it started, can still write.
    has_writers: bool,
}

impl Processes {
    pub(crate) async fn manage(
        &self,
        request: ManageProcess,
        folder: &Folder,
    ) -> Result<Progress, Failure> {
        let ManageProcess { process: number, act, until, limit } = request;
        if matches!(&until, Until::Pattern(pattern) if pattern.len() > MAX_PATTERN_SIZE) {
            return Err(Failure::new(format!("wait_for is longer than {MAX_PATTERN_SIZE} bytes")));
        }
        if let ProcessAction::Start { call, command, terminal } = &act {
            self.background.make_room()?;
            let process = self.start(call, command, *terminal, folder)?;
            self.background.0.lock().insert(number, process);
        }
        let process = self.background.0.lock().get(&number).cloned().ok_or_else(|| {
            Failure::new(format!(
                "there is no process {number}; the action list shows those there are"
            ))
        })?;
        match act {
            ProcessAction::Write { input, eof } => process.write(&input, eof).await?,
            ProcessAction::Kill => process.kill().await,
            ProcessAction::Start { .. } | ProcessAction::Read => {}
        }
        let is_met = timeout(limit, process.wait(&until)).await == Ok(true);

        let (mut output, mut code) = (String::new(), None);
        process.state.send_if_modified(|state| {
            (output, code) = (state.backlog.take(state.has_writers), state.exit_code);
            false
        });
        let exit = code.map(|code| {
            let exceeded = self.limits.exceeded_since(&process.start, code, process.leader);
            Exit { code, timed_out: false, exceeded }
        });
        Ok(Progress { output, exit, missed: matches!(until, Until::Pattern(_)) && !is_met })
    }

    pub(crate) fn list(&self) -> Vec<Listed> {
        let listed = |(&number, process): (&u32, &Arc<Process>)| Listed {
            process: number,
            command: process.command.clone(),
            exit_code: process.state.borrow().exit_code,
        };
        self.background.0.lock().iter().map(listed).collect()
    }

    fn start(
        &self,
        call: &str,
        command: &str,
        is_terminal: bool,
        folder: &Folder,
    ) -> Result<Arc<Process>, Failure> {
        let terminal = is_terminal.then_some(Terminal { size: WINDOW, takes_stderr: true });
        let (Ends { stdin, stdout, .. }, theirs) = self.connect(terminal)?;
        let [input, merged, _] = theirs.each_ref().map(ChildsEnd::as_stdio);
        let (shell, start) = (self.default_shell()?, self.limits.counters());
        let name = shell.file_name().unwrap_or_default();
        let argv = [name, "-c".as_ref(), "--".as_ref(), command.as_ref()].map(OsStr::to_owned);
        let defaults = [&UNATTENDED[..], &LINE_BY_LINE].concat();
        let stdio = [input, merged, merged];
        let launch = Launch {
            program: &shell,
            argv: &argv,
            folder,
            call,
            bare: None,
            defaults: &defaults,
            env: &[],
            stdio,
        };
        let child = self.launch(launch).map_err(cannot_run)?;

        let state =
            State { backlog: Backlog::new(is_terminal), exit_code: None, has_writers: true };
        let process = Arc::new(Process {
            command: format!("{command:.200}"),
            leader: child.pid,
            is_terminal,
            stdin: Some(stdin).into(),
            state: watch::Sender::new(state),
            start,
        });
        tokio::spawn(process.clone().collect(child, stdout));
        Ok(process)
    }
}

impl Table {
    /// If the table is full, removes the oldest process that has ended.
    fn make_room(&self) -> Result<(), Failure> {
        let mut table = self.0.lock();
        if table.len() >= MAX_PROCESSES {
            let mut ended = table.iter().filter(|(_, process)| process.is_over());
            let full = || Failure::new(format!("{MAX_PROCESSES} processes are running; kill one"));
            let oldest = *ended.next().ok_or_else(full)?.0;
            table.remove(&oldest);
        }
        Ok(())
    }
}

impl Process {
    async fn collect(self: Arc<Self>, mut child: Child, output: OutputReader) {
        let push = |bytes: Vec<u8>| self.state.send_modify(|state| state.backlog.push(&bytes));
        let code = loop {
            tokio::select! {
                Some(bytes) = output.read() => push(bytes),
                code = child.wait() => break code,
            }
        };
        push(output.leftover());
        self.state.send_modify(|state| state.exit_code = Some(code));
        while let Some(bytes) = output.read().await {
            push(bytes);
        }
        self.state.send_modify(|state| state.has_writers = false);
        *self.stdin.lock().await = None;
    }

    fn is_over(&self) -> bool {
        !self.state.borrow().has_writers
    }

    async fn write(&self, input: &str, eof: bool) -> Result<(), Failure> {
        let closed = || Failure::new("the process takes no more input; read it to see why");
        let write = async {
            let mut slot = self.stdin.lock().await;
            let stdin = slot.as_mut().ok_or_else(closed)?;
            stdin.write_all(input.as_bytes()).await.map_err(|_| closed())?;
            match (eof, self.is_terminal) {
                (true, true) => {
                    // In the middle of a line, the first Ctrl-D only sends the line, so a second
                    // one is needed.
                    let times = if input.is_empty() || input.ends_with('\n') { 1 } else { 2 };
                    stdin.write_all(&END_OF_INPUT.repeat(times)).await.map_err(|_| closed())?;
                }
                (true, false) => *slot = None,
                (false, _) => {}
            }
            Ok(())
        };
        let stalled = "the process is not reading its input, and got only a part of it";
        timeout(WRITE_LIMIT, write).await.unwrap_or_else(|_| Err(Failure::new(stalled)))
    }

    async fn kill(&self) {
        // After the leader has exited, a process with the leader's id must be an unrelated one, and
        // is not signalled. The kernel does not reuse a session's id while any member of the
        // session lives.
        let has_exited = self.state.borrow().exit_code.is_some();
        if !has_exited || test_kill_process(self.leader) == Err(Errno::SRCH) {
            // An interactive shell ignores SIGTERM.
            let signal = if self.is_terminal { Signal::HUP } else { Signal::TERM };
            let _ = kill_process_group(self.leader, signal);
            let mut changes = self.state.subscribe();
            let _ = timeout(KILL_GRACE, changes.wait_for(|state| !state.has_writers)).await;
            process_tree::kill_session(self.leader);
        }
    }

    /// Returns whether the condition was met.
    async fn wait(&self, until: &Until) -> bool {
        let mut changes = self.state.subscribe();
        let Until::Pattern(pattern) = until else {
            loop {
                let (has_exited, may_pause) = {
                    let state = changes.borrow_and_update();
                    (state.exit_code.is_some(), !state.backlog.is_empty())
                };
                tokio::select! {
                    () = async {}, if has_exited => return true,
                    () = sleep(PAUSE), if may_pause && matches!(until, Until::Pause) => return true,
                    _ = changes.changed() => {}
                }
            }
        };
        // The pattern is tried as plain text too, because a prompt such as `(Pdb) ` or `$ ` is
        // usually meant literally.
        let regex = fancy_regex::Regex::new(&format!("(?m){pattern}")).ok();
        loop {
            let (is_over, mut is_found) = (self.is_over(), false);
            self.state.send_if_modified(|state| {
                let text = state.backlog.peek();
                is_found = text.contains(pattern)
                    || regex.as_ref().is_some_and(|regex| regex.is_match(&*text).unwrap_or(false));
                false
            });
            if is_found || is_over {
                return is_found;
            }
            let _ = tokio::join!(changes.changed(), sleep(MATCH_INTERVAL));
        }
    }
}
