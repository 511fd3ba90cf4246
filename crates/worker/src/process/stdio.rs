//! Creates the pipes or the terminal between the worker and a program that takes input. The worker
//! keeps the [`Ends`], and the program gets three [`ChildsEnd`]s.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::PipeFlags;
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::unix::pipe;
use toolgate_jail::Pty;
use toolgate_jail::spawn::Stdio;
use toolgate_protocol::call::{Failure, Terminal, WindowSize};

use super::output::OutputReader;
use super::{Processes, cannot_run};
use crate::paths;

/// The worker's ends of a program's stdio.
pub(super) struct Ends {
    pub(super) stdin: pipe::Sender,
    pub(super) stdout: OutputReader,
    pub(super) stderr: OutputReader,
    pub(super) terminal: Option<OwnedFd>,
}

pub(super) enum ChildsEnd {
    Pipe(OwnedFd),
    Terminal(CString),
}

impl ChildsEnd {
    pub(super) fn as_stdio(&self) -> Stdio<'_> {
        match self {
            Self::Pipe(pipe) => Stdio::Descriptor(pipe.as_fd()),
            Self::Terminal(path) => Stdio::Device(path),
        }
    }
}

impl Processes {
    pub(super) fn connect(
        &self,
        terminal: Option<Terminal>,
    ) -> Result<(Ends, [ChildsEnd; 3]), Failure> {
        let spare = || self.spare_terminal.lock().take();
        connect(terminal, terminal.and_then(|_| spare())).map_err(|cause| match terminal {
            Some(_) => Failure::new(format!(
                "this runtime has no terminal to give: {}",
                paths::plainly(&cause)
            )),
            None => cannot_run(cause),
        })
    }
}

fn connect(terminal: Option<Terminal>, spare: Option<Pty>) -> io::Result<(Ends, [ChildsEnd; 3])> {
    let (stderr, childs_stderr) = OutputReader::pipe()?;
    let Some(Terminal { size, takes_stderr }) = terminal else {
        let (childs_stdin, stdin) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let stdin = pipe::Sender::from_owned_fd(stdin)?;
        let (stdout, childs_stdout) = OutputReader::pipe()?;
        let theirs = [childs_stdin, childs_stdout, childs_stderr].map(ChildsEnd::Pipe);
        return Ok((Ends { stdin, stdout, stderr, terminal: None }, theirs));
    };

    let Pty { master, slave: path } = spare.map_or_else(Pty::open, Ok)?;
    resize(&master, size)?;
    let slave = || ChildsEnd::Terminal(path.clone());
    let third = if takes_stderr { slave() } else { ChildsEnd::Pipe(childs_stderr) };
    let stdout = OutputReader::new(master.try_clone()?)?;
    let stdin = pipe::Sender::from_owned_fd_unchecked(master.try_clone()?)?;
    Ok((Ends { stdin, stdout, stderr, terminal: Some(master) }, [slave(), slave(), third]))
}

pub(super) fn resize(
    terminal: &OwnedFd,
    WindowSize { rows, columns }: WindowSize,
) -> rustix::io::Result<()> {
    tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
}
