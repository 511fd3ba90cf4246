//! A launcher's [`Connection`] to the gateway, by way of the worker.
//!
//! The connection is a Unix socket. On a runtime that forbids sockets, the launcher creates two
//! pipes, and writes their `/proc` paths to a FIFO for the worker to open. Any thread can send
//! through a clone of the [`Outbox`].

use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use toolgate_protocol::launcher::{MAX_MESSAGE_SIZE, SOCKET, ToLauncher};
use toolgate_protocol::message;
use toolgate_protocol::sockets::short_address;

pub(super) struct Connection {
    pub(super) outbox: Outbox,
    inbox: BufReader<File>,
    /// The worker's ends of the two pipes, kept open until the worker has opened them.
    workers_ends: Option<(io::PipeReader, io::PipeWriter)>,
}

#[derive(Clone)]
pub(super) struct Outbox(Arc<Mutex<File>>);

impl Connection {
    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join(SOCKET);
        let (inbox, outbox, workers_ends): (OwnedFd, OwnedFd, _) =
            if path.metadata()?.file_type().is_fifo() {
                let ((inbox, theirs_out), (theirs_in, outbox)) = (io::pipe()?, io::pipe()?);
                let place = |end: i32| format!("{}/fd/{end}", std::process::id());
                let request =
                    format!("{} {}\n", place(theirs_in.as_raw_fd()), place(theirs_out.as_raw_fd()));
                OpenOptions::new().write(true).open(path)?.write_all(request.as_bytes())?;
                (inbox.into(), outbox.into(), Some((theirs_in, theirs_out)))
            } else {
                let socket = UnixStream::connect(short_address(&File::open(folder)?, SOCKET))?;
                (socket.try_clone()?.into(), socket.into(), None)
            };
        let outbox = Outbox(Arc::new(Mutex::new(outbox.into())));
        Ok(Self { outbox, inbox: BufReader::new(inbox.into()), workers_ends })
    }

    /// The file to poll for the next message, or `None` if part of that message is already
    /// buffered.
    pub(super) fn source(&self) -> Option<&File> {
        self.inbox.buffer().is_empty().then(|| self.inbox.get_ref())
    }

    pub(super) fn receive(&mut self) -> io::Result<ToLauncher> {
        let received = message::read(&mut self.inbox);
        // The worker has opened its ends by now. If our copies stayed open, we would not notice
        // when the worker hangs up.
        self.workers_ends = None;
        received
    }
}

impl Outbox {
    pub(super) fn send(&self, value: &impl Serialize) -> io::Result<()> {
        let bytes = message::encode(value)?;
        // The gateway would reject a larger message by hanging up, with no explanation.
        if bytes.len() > MAX_MESSAGE_SIZE {
            let limit = MAX_MESSAGE_SIZE >> 20;
            return Err(io::Error::other(format!("its arguments are larger than {limit} MiB")));
        }
        self.0.lock().write_all(&bytes)
    }
}
