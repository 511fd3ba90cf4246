//! Reads and writes one file's exact bytes.
//!
//! Unlike the tools for models, these behave as `cat` and `>` do: a file is written in place, and only if its mode allows.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use toolgate_protocol::call::Failure;
use toolgate_protocol::pipe::Sender;
use toolgate_protocol::sandbox::{GetFile, PutFile};

use super::{CHUNK_SIZE, StreamReader, StreamWriter};
use crate::paths::Folder;

pub(crate) fn get(request: &GetFile, folder: &Folder, out: &mut Sender) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    let mut out = BufWriter::with_capacity(CHUNK_SIZE, StreamWriter(out));
    let sent = open(&target.path, OFlags::RDONLY)
        .and_then(|mut file| io::copy(&mut file, &mut out))
        .and_then(|_| out.flush());
    sent.map_err(|cause| target.failure("read", &cause))
}

pub(crate) fn put(
    request: &PutFile,
    folder: &Folder,
    input: StreamReader,
    room: Option<u64>,
) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    write(&target.path, input, room).map_err(|cause| target.failure("write", &cause))
}

fn write(path: &Path, input: StreamReader, room: Option<u64>) -> io::Result<()> {
    let parent = path.parent().unwrap_or(path);
    match open(path, OFlags::WRONLY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(parent)?;
            let mut file = open(path, OFlags::WRONLY | OFlags::CREATE)?;
            receive(input, &mut file, room).inspect_err(|_| drop(fs::remove_file(path)))
        }
        existing => {
            // The old content stays until the new has arrived whole.
            let mut file = existing?;
            let mut whole = tempfile::tempfile_in(parent).or_else(|_| tempfile::tempfile())?;
            let old_size = file.metadata()?.len();
            receive(input, &mut whole, room.map(|room| room + old_size))?;
            whole.rewind()?;
            file.set_len(0)?;
            io::copy(&mut whole, &mut file).map(drop)
        }
    }
}

fn receive(mut input: StreamReader, to: &mut File, mut room: Option<u64>) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_SIZE];
    loop {
        match input.read(&mut chunk)? {
            0 if input.is_whole => return Ok(()),
            0 => return Err(io::Error::other("the upload was broken off")),
            size => {
                super::spend(&mut room, size as u64).and_then(|()| to.write_all(&chunk[..size]))?
            }
        }
    }
}

/// A FIFO or a device could keep the call waiting for good, so only a regular file is accepted.
fn open(path: &Path, access: OFlags) -> io::Result<File> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(rustix::io::Errno::ISDIR.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}
