//! Packs files into a tar archive on a call's stream, and unpacks one from it, in constant memory.
//!
//! [`StreamWriter`] and [`StreamReader`] adapt the stream to the blocking I/O that `tar` needs, so
//! [`pack`] and [`unpack`] must each run on a thread of their own.

use std::fs;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Write};
use std::path::Path;

use rustix::fs::Access;
use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use toolgate_protocol::call::{Event, Failure, Pack, Unpack};
use toolgate_protocol::pipe::{Receiver, Sender};

use crate::paths::{self, Folder};

const CHUNK_SIZE: usize = 64 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

pub(crate) fn pack(request: &Pack, folder: &Folder, out: &mut Sender) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    let is_folder =
        fs::metadata(&target.path).map_err(|cause| target.failure("pack", &cause))?.is_dir();
    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK_SIZE, StreamWriter(out)));
    archive.follow_symlinks(false);
    archive.sparse(false);
    let added = match target.path.file_name().filter(|_| !is_folder) {
        Some(name) => {
            target.path.canonicalize().and_then(|file| add(&mut archive, &file, name.as_ref()))
        }
        None => add_contents(&mut archive, &target.path),
    };
    let finished = archive.into_inner().and_then(|mut buffered| match added {
        Ok(()) => buffered.flush(),
        Err(cause) => {
            // Dropping the buffer would flush the end marker, and a partial archive would then look
            // complete.
            let _ = buffered.into_parts();
            Err(cause)
        }
    });
    finished.map_err(|cause| target.refusal("pack", cause))
}

/// Adds entries in order of name, so that the same files give the same archive.
fn add_contents(archive: &mut tar::Builder<impl Write>, root: &Path) -> io::Result<()> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    let paths =
        || walk.build().skip(1).map(|entry| entry.map(|e| e.into_path()).map_err(io::Error::other));
    let name = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    // Check every file before the first byte is sent, while an error can still name the file.
    for path in paths() {
        let path = path?;
        if !path.is_symlink() && rustix::fs::access(&path, Access::READ_OK).is_err() {
            return Err(io::Error::other(format!("{} cannot be read", paths::spell(&name(&path)))));
        }
    }
    paths().try_for_each(|path| path.and_then(|path| add(archive, &path, &name(&path))))
}

/// Sockets, FIFOs and devices hold no content, and are left out.
fn add(archive: &mut tar::Builder<impl Write>, path: &Path, name: &Path) -> io::Result<()> {
    let added = path.symlink_metadata().and_then(|found| {
        let has_content = found.is_file() || found.is_dir() || found.is_symlink();
        if has_content { archive.append_path_with_name(path, name) } else { Ok(()) }
    });
    added.map_err(|cause| {
        io::Error::other(format!("{}: {}", paths::spell(name), paths::plainly(&cause)))
    })
}

pub(crate) fn unpack(request: &Unpack, folder: &Folder, input: Receiver) -> Result<(), Failure> {
    let target = folder.resolve(&request.path);
    fs::create_dir_all(&target.path).map_err(|cause| target.failure("unpack into", &cause))?;
    for path in &request.replaced {
        remove_within(&target.path, path.as_ref())
            .map_err(|cause| target.refusal("unpack into", format!("{path}: {cause}")))?;
    }
    let mut input = BufReader::new(StreamReader { input, chunk: Cursor::default() });
    let unpacked = input.fill_buf().map(|start| (start.is_empty(), start.starts_with(&GZIP_MAGIC)));
    unpacked
        .and_then(|start| match start {
            (true, _) => Err(io::Error::other("the archive is empty")),
            (_, true) => extract(flate2::bufread::MultiGzDecoder::new(input), &target.path),
            _ => extract(input, &target.path),
        })
        .map_err(|cause| {
            let source = std::error::Error::source(&cause).map(|source| format!(": {source}"));
            target.refusal(
                "unpack the tar archive into",
                format!("{cause}{}", source.unwrap_or_default()),
            )
        })
}

/// Does nothing if a link on the way leads out of `root`.
fn remove_within(root: &Path, path: &Path) -> io::Result<()> {
    let (root, path) = (root.canonicalize()?, root.join(path));
    let parent = path.parent().and_then(|parent| parent.canonicalize().ok());
    match path.symlink_metadata() {
        _ if !parent.is_some_and(|parent| parent.starts_with(root)) => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

fn extract(input: impl Read, root: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(input);
    let mut folders = Vec::new();
    let place = |mut entry: tar::Entry<_>| match entry.unpack_in(root)? {
        true => Ok(()),
        false => Err(io::Error::other(format!("{} leads out of it", paths::spell(&entry.path()?)))),
    };
    for entry in archive.entries()? {
        match entry? {
            entry if entry.header().entry_type().is_dir() => folders.push(entry),
            entry => place(entry)?,
        }
    }
    // Folders are unpacked last, deepest first, because a folder's mode may forbid writing into it.
    folders.into_iter().rev().try_for_each(place)?;
    // What remains is the second half of the end marker, any padding, and gzip's checksum.
    match io::copy(&mut archive.into_inner(), &mut io::sink())? {
        0 => Err(io::Error::other("it is cut short: its end marker is missing")),
        _ => Ok(()),
    }
}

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

struct StreamReader {
    input: Receiver,
    chunk: Cursor<Vec<u8>>,
}

impl Read for StreamReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.fill_buf()?.is_empty() {
            match Handle::current().block_on(self.input.receive::<ByteBuf>())? {
                Some(chunk) => self.chunk = Cursor::new(chunk.into_vec()),
                None => break,
            }
        }
        self.chunk.read(buffer)
    }
}
