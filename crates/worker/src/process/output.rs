//! [`OutputReader`] is the worker's end of a pipe or terminal that a child writes to.

use std::io;
use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::net::unix::pipe;

const CHUNK_SIZE: usize = 64 << 10;
/// The largest capacity that a pipe can be given. Anything beyond it comes from a process that is
/// still writing.
const MAX_LEFTOVER: usize = 1 << 20;

pub(super) struct OutputReader(pipe::Receiver);

impl OutputReader {
    pub(super) fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        pipe::Receiver::from_owned_fd_unchecked(fd).map(Self)
    }

    /// Our end, and the child's.
    pub(super) fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        Ok((Self::new(ours)?, theirs))
    }

    /// `None` at the end, which a terminal reports as an error. Safe to cancel.
    pub(super) async fn read(&self) -> Option<Vec<u8>> {
        // If output never stops, no read ever waits. Yield anyway, so that other calls get their
        // turn.
        tokio::task::coop::consume_budget().await;
        loop {
            self.0.readable().await.ok()?;
            match self.0.try_io(|| self.read_now()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read.ok().filter(|chunk| !chunk.is_empty()),
            }
        }
    }

    /// The unread output of a child that has exited. This does not wait for the end of the pipe,
    /// because the child's background processes may never close it.
    pub(super) fn leftover(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_LEFTOVER {
            match self.read_now() {
                Ok(chunk) if !chunk.is_empty() => bytes.extend(chunk),
                _ => break,
            }
        }
        bytes
    }

    /// A process left in the background would die of SIGPIPE if nobody read on.
    pub(super) fn discard_the_rest(self) {
        tokio::spawn(async move { while self.read().await.is_some() {} });
    }

    fn read_now(&self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::with_capacity(CHUNK_SIZE);
        rustix::io::read(&self.0, spare_capacity(&mut chunk))?;
        Ok(chunk)
    }
}
