//! The tools folder, through which commands call plugins. [`ToolsFolder`] fills the folder, and a
//! [`Forwarder`] forwards each launcher's connection to the gateway.
//!
//! ```text
//! bin/NAME         a link to this program
//! packages/NAME/   the plugin's Markdown files
//! socket           where no socket may be opened, a FIFO on which launchers name two pipes
//! path.sh          puts `bin` first again, after a login shell has reset PATH
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::sync::Semaphore;
use toolgate_protocol::launcher::{self, SOCKET, TOOLS_VARIABLE};
use toolgate_protocol::network::{Accepted, Listener, MAX_CONNECTIONS};
use toolgate_protocol::pipe::{Pipe, Tunnel};
use toolgate_protocol::plan::DEFAULT_PATH;
use toolgate_protocol::sockets::{accept_with_retry, short_address};

use crate::temporary;

const PATH_SCRIPT: &str = "path.sh";
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FIFO_REQUEST_SIZE: u64 = 128;

pub(crate) struct ToolsFolder {
    folder: PathBuf,
    is_temporary: bool,
    /// `None` on a runtime that forbids sockets, where a FIFO is used instead.
    listener: Option<std::os::unix::net::UnixListener>,
}

impl ToolsFolder {
    pub(crate) fn fill(plan: &launcher::ToolsFolder, has_other_users: bool) -> io::Result<Self> {
        let folder = plan.folder.clone().map_or_else(|| temporary::folder("tools"), Ok)?;
        let mut tools_folder =
            Self { folder: folder.clone(), is_temporary: plan.folder.is_none(), listener: None };
        // Remove what an earlier worker left here.
        crate::files::empty_folder(&folder)?;
        let copy =
            || fs::copy("/proc/self/exe", folder.join("launcher")).map(|_| folder.join("launcher"));
        let program = plan.program.clone().map_or_else(copy, Ok)?;
        fs::create_dir(folder.join("bin"))?;
        plan.launchers
            .iter()
            .try_for_each(|name| symlink(&program, folder.join("bin").join(name)))?;
        plan.pages.iter().try_for_each(|(path, text)| put_page(&folder, path, text))?;
        let bin = format!("${TOOLS_VARIABLE}/bin");
        let script = format!("case :$PATH: in *:\"{bin}\":*) ;; *) PATH={bin}:$PATH ;; esac\n");
        fs::write(folder.join(PATH_SCRIPT), script)?;

        match std::os::unix::net::UnixListener::bind(short_address(&File::open(&folder)?, SOCKET)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                mknodat(CWD, folder.join(SOCKET), FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
            }
            bound => tools_folder.listener = Some(bound?),
        }
        if has_other_users {
            rustix::fs::chmod(folder.join(SOCKET), Mode::from_raw_mode(0o666))?;
        }
        Ok(tools_folder)
    }

    /// The variables that let commands find the tools folder. They extend the values in `planned`.
    pub(crate) fn variables(
        &self,
        planned: &BTreeMap<String, OsString>,
    ) -> BTreeMap<OsString, OsString> {
        let current = |name: &str| planned.get(name).cloned().or_else(|| std::env::var_os(name));
        let mut path = self.folder.join("bin").into_os_string();
        path.extend([":".into(), current("PATH").unwrap_or(DEFAULT_PATH.into())]);
        let script = current("BASH_ENV").unwrap_or(self.folder.join(PATH_SCRIPT).into());
        let all =
            [("PATH", path), ("BASH_ENV", script), (TOOLS_VARIABLE, self.folder.clone().into())];
        all.map(|(name, value)| (name.into(), value)).into()
    }

    pub(crate) fn start(&mut self, pipe: &Arc<Pipe>) -> io::Result<()> {
        let forwarder =
            Forwarder { pipe: pipe.clone(), slots: Semaphore::new(MAX_CONNECTIONS).into() };
        match self.listener.take() {
            Some(listener) => {
                listener.set_nonblocking(true)?;
                tokio::spawn(forwarder.accept(UnixListener::from_std(listener)?));
            }
            None => {
                let listener = pipe::OpenOptions::new()
                    .read_write(true)
                    .open_receiver(self.folder.join(SOCKET))?;
                tokio::spawn(forwarder.accept_from_fifo(listener));
            }
        }
        Ok(())
    }
}

impl Drop for ToolsFolder {
    fn drop(&mut self) {
        if self.is_temporary {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}

/// Writes a documentation page. The page is renamed into place, so that a symlink or FIFO that a
/// command has left at the path is never opened.
pub(crate) fn put_page(tools: &Path, path: &str, text: &str) -> io::Result<()> {
    let path = tools.join("packages").join(path);
    let folder = path.parent().unwrap_or(tools);
    fs::create_dir_all(folder)?;
    crate::files::put_whole(folder, &path, 0o644, |mut file| {
        io::Write::write_all(&mut file, text.as_bytes())
    })
}

struct Forwarder {
    pipe: Arc<Pipe>,
    slots: Arc<Semaphore>,
}

impl Forwarder {
    async fn accept(self, listener: UnixListener) {
        loop {
            self.forward(accept_with_retry(|| listener.accept()).await).await;
        }
    }

    async fn accept_from_fifo(self, listener: pipe::Receiver) -> io::Result<()> {
        let mut listener = BufReader::new(listener);
        loop {
            let mut request = Vec::new();
            (&mut listener).take(MAX_FIFO_REQUEST_SIZE).read_until(b'\n', &mut request).await?;
            if let Some(ends) = open_ends(&String::from_utf8_lossy(&request)) {
                self.forward(ends).await;
            }
        }
    }

    async fn forward(&self, mut socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let (slot, pipe) = (self.slots.clone().acquire_owned().await, self.pipe.clone());
        tokio::spawn(async move {
            // Wait for the launcher's first bytes, and send them together with `Accepted`. In a
            // container, each separate write passes through three of the engine's processes.
            let (_slot, mut first) = (slot, Vec::with_capacity(4 << 10));
            tokio::time::timeout(FIRST_BYTES_TIMEOUT, socket.read_buf(&mut first)).await??;
            let mut stream = pipe.open()?;
            stream.sender.send(&Accepted { listener: Listener::Tools, call: None }).await?;
            let mut tunnel = Tunnel::from(stream);
            tunnel.write_all(&first).await?;
            tunnel.splice(socket).await
        });
    }
}

/// Opens the two pipes that a launcher names, as `PID/fd/N PID/fd/N`. A launcher may not name the
/// worker's own descriptors.
fn open_ends(request: &str) -> Option<tokio::io::Join<pipe::Receiver, pipe::Sender>> {
    let place = |end: &str| {
        let (process, descriptor) = end.split_once("/fd/")?;
        let (process, descriptor): (u32, u32) = (process.parse().ok()?, descriptor.parse().ok()?);
        let is_ours = Path::new(&format!("/proc/self/task/{process}")).exists();
        (!is_ours).then(|| format!("/proc/{process}/fd/{descriptor}"))
    };
    let ((input, output), options) =
        (request.trim_end().split_once(' ')?, pipe::OpenOptions::new());
    Some(tokio::io::join(
        options.open_receiver(place(input)?).ok()?,
        options.open_sender(place(output)?).ok()?,
    ))
}
