//! A model's shell command: no input, one stream of output, a time limit.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use toolgate_jail::spawn::Stdio;
use toolgate_protocol::call::{Event, Exit, Failure, Shell};
use toolgate_protocol::pipe::Sender;

use super::clip::Clip;
use super::outlet::Outlet;
use super::{Launch, Processes, cannot_run};
use crate::paths::Folder;

/// Nobody is there to page, edit or type a password.
const UNATTENDED: [(&str, &str); 4] =
    [("GIT_EDITOR", "true"), ("GIT_PAGER", "cat"), ("GIT_TERMINAL_PROMPT", "0"), ("PAGER", "cat")];

impl Processes {
    pub(crate) async fn shell(
        &self,
        request: Shell,
        folder: &Folder,
        out: &mut Sender,
    ) -> Result<Exit, Failure> {
        self.attend(&self.default_shell()?, request, folder, out).await.map_err(cannot_run)
    }

    async fn attend(
        &self,
        shell: &Path,
        request: Shell,
        folder: &Folder,
        out: &mut Sender,
    ) -> io::Result<Exit> {
        let (output, childs_end) = Outlet::pipe()?;
        let merged = Stdio::Descriptor(childs_end.as_fd());
        let name = shell.file_name().unwrap_or_default().to_owned();
        let start = self.limits.reading();
        let mut child = self.launch(Launch {
            program: shell,
            argv: &[name, "-c".into(), "--".into(), request.command.into()],
            folder,
            defaults: &UNATTENDED,
            stdio: [Stdio::Device(c"/dev/null"), merged, merged],
        })?;

        let mut clip = Clip::new(request.max_output);
        // The time limit must hold even while the caller is slow to take output, so the two
        // proceed side by side.
        let (exited, mut has_exited) = tokio::sync::oneshot::channel();
        let watch = async {
            let waited = tokio::time::timeout(request.timeout, child.wait()).await;
            child.kill();
            let timed_out = waited.is_err();
            let code = if let Ok(code) = waited { code } else { child.wait().await };
            let _ = exited.send(());
            Ok(Exit { code, timed_out, exceeded: self.limits.blame(&start, code, child.pid) })
        };
        let relay = async {
            loop {
                tokio::select! {
                    biased;
                    _ = &mut has_exited => return io::Result::Ok(()),
                    Some(bytes) = output.read() => say(out, clip.push(&bytes)).await?,
                }
            }
        };
        let (exit, ()) = tokio::try_join!(watch, relay)?;
        // Held until now, which spares a wake-up for the pipe's end just before the exit.
        drop(childs_end);

        let last = clip.push(&output.leftover());
        // A process left in the background would die of SIGPIPE if nobody read on.
        tokio::spawn(async move { while output.read().await.is_some() {} });
        say(out, last + &clip.finish()).await?;
        Ok(exit)
    }
}

async fn say(out: &mut Sender, text: String) -> io::Result<()> {
    if text.is_empty() { Ok(()) } else { out.send(&Event::<Exit>::Text(text)).await }
}
