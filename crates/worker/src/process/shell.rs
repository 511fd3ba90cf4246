//! Performs a [`Shell`] call: a model's command line, with no input and a time limit. Stdout and
//! stderr are merged, and cut to size by a [`Clip`].

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use toolgate_jail::spawn::Stdio;
use toolgate_protocol::call::{Event, Exit, Failure, Shell};
use toolgate_protocol::pipe::Sender;

use super::clip::Clip;
use super::limits::Counters;
use super::output::OutputReader;
use super::reaper::Child;
use super::{Launch, Processes, cannot_run, plain};
use crate::paths::Folder;

/// Variables for a command that has no user to page, edit or type a password. `SHLVL` is set
/// because a bash under sshd would otherwise assume that it is the session's first shell, and run
/// `~/.bashrc` for every command.
pub(super) const UNATTENDED: [(&str, &str); 5] = [
    ("SHLVL", "1"),
    ("GIT_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("PAGER", "cat"),
];

impl Processes {
    pub(crate) async fn shell(
        &self,
        request: Shell,
        folder: &Folder,
        out: &mut Sender,
    ) -> Result<Exit, Failure> {
        let (output, childs_end) = OutputReader::pipe().map_err(cannot_run)?;
        let merged = Stdio::Descriptor(childs_end.as_fd());
        let stdio = [Stdio::Device(c"/dev/null"), merged, merged];
        let launch = |program: &Path, argv: &[OsString]| {
            self.launch(Launch {
                program,
                argv,
                folder,
                call: &request.call,
                bare: None,
                defaults: &UNATTENDED,
                env: &[],
                stdio,
            })
        };

        let start = self.limits.counters();
        // If the program cannot be started directly, fall back on the shell, which either starts it
        // or prints the reason.
        let direct =
            self.plain_program(&request.command).and_then(|(at, argv)| launch(&at, &argv).ok());
        let child = match direct {
            Some(child) => child,
            None => {
                let shell = self.default_shell()?;
                let name = shell.file_name().unwrap_or_default();
                let argv = [name, "-c".as_ref(), "--".as_ref(), request.command.as_ref()];
                launch(&shell, &argv.map(OsStr::to_owned)).map_err(cannot_run)?
            }
        };
        // Our copy of the child's end stays open. That saves a wake-up for the end of the pipe just
        // before the exit.
        self.wait_and_relay(child, &start, output, &request, out).await.map_err(cannot_run)
    }

    fn plain_program(&self, command: &str) -> Option<(PathBuf, Vec<OsString>)> {
        let is_safe =
            !self.bare_env.iter().any(|(name, value)| plain::changes_meaning(name, value));
        let words = plain::words(command).filter(|_| is_safe)?;
        let is_bare_name = !words[0].as_encoded_bytes().contains(&b'/');
        Some((self.find_on_path(&words[0]).filter(|_| is_bare_name)?, words))
    }

    async fn wait_and_relay(
        &self,
        mut child: Child,
        start: &Counters,
        output: OutputReader,
        request: &Shell,
        out: &mut Sender,
    ) -> io::Result<Exit> {
        let mut clip = Clip::new(request.max_output);
        // The time limit must hold even while the caller is slow to read the output, so waiting and
        // relaying run concurrently.
        let (exited, mut has_exited) = tokio::sync::oneshot::channel();
        let watch = async {
            let (code, timed_out) = child.wait_within(request.timeout).await;
            let _ = exited.send(());
            Ok(Exit {
                code,
                timed_out,
                exceeded: self.limits.exceeded_since(start, code, child.pid),
            })
        };
        let relay = async {
            loop {
                tokio::select! {
                    biased;
                    _ = &mut has_exited => return io::Result::Ok(()),
                    Some(bytes) = output.read() => send_text(out, clip.push(&bytes)).await?,
                }
            }
        };
        let (exit, ()) = tokio::try_join!(watch, relay)?;

        let last = clip.push(&output.leftover());
        output.discard_the_rest();
        send_text(out, last + &clip.finish()).await?;
        Ok(exit)
    }
}

async fn send_text(out: &mut Sender, text: String) -> io::Result<()> {
    if text.is_empty() { Ok(()) } else { out.send(&Event::<Exit>::Text(text)).await }
}
