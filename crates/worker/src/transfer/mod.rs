//! Moves files over a call's stream in constant memory: one `file` as its bytes, or a folder as a tar `archive`.
//!
//! [`StreamWriter`] and [`StreamReader`] adapt the stream to blocking I/O, so each transfer runs on a thread of its own.

mod archive;
mod extractor;
mod file;

use std::io::{self, BufRead, Cursor, Read, Write};

use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use toolgate_protocol::call::Event;
use toolgate_protocol::pipe::{Receiver, Sender};

pub(crate) use archive::{pack, unpack};
pub(crate) use file::{get, put};

const CHUNK_SIZE: usize = 64 << 10;

struct StreamWriter<'a>(&'a mut Sender);

impl Write for StreamWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Handle::current().block_on(self.0.send(&Event::<()>::Stdout(bytes.to_vec().into())))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct StreamReader {
    input: Receiver,
    chunk: Cursor<Vec<u8>>,
    /// Whether the sender has marked the end with an empty chunk.
    is_whole: bool,
}

impl From<Receiver> for StreamReader {
    fn from(input: Receiver) -> Self {
        Self { input, chunk: Cursor::default(), is_whole: false }
    }
}

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.fill_buf()?.is_empty() && !self.is_whole {
            let Some(chunk) = Handle::current().block_on(self.input.receive::<ByteBuf>())? else {
                break;
            };
            (self.is_whole, self.chunk) = (chunk.is_empty(), Cursor::new(chunk.into_vec()));
        }
        self.chunk.read(buffer)
    }
}

/// Takes `size` bytes from the `room` that a disk limit leaves.
fn spend(room: &mut Option<u64>, size: u64) -> io::Result<()> {
    let full = || io::Error::new(io::ErrorKind::StorageFull, "the sandbox's disk limit is reached");
    *room = room.map(|room| room.checked_sub(size).ok_or_else(full)).transpose()?;
    Ok(())
}
