//! Reads regular files, either whole or one page of lines at a time. A page takes memory in
//! proportion to its own size, not the file's.

use std::fmt::Write;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use serde_bytes::ByteBuf;
use toolgate_protocol::call::{Failure, ReadBytes, ReadLines};

use crate::cancel::Cancel;
use crate::paths::Folder;
use crate::text::{self, Text};

const PAGE_SIZE: usize = 16 << 10;
const QUICK_SIZE: u64 = 64 << 10;
pub(super) const MAX_WHOLE_FILE: u64 = 32 << 20;

/// Whether the read cannot block for long: the file is small, and the kernel can resolve its path
/// from the cache, without asking a file system.
pub(crate) fn is_quick(request: &ReadLines, folder: &Folder) -> bool {
    let (path, flags) = (folder.resolve(&request.path).path, OFlags::PATH | OFlags::CLOEXEC);
    let found = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
    // Files in /proc report a size of 0, and some of them never end.
    let is_small = |found: Metadata| found.is_file() && (1..=QUICK_SIZE).contains(&found.len());
    found.is_ok_and(|found| File::from(found).metadata().is_ok_and(is_small))
}

pub(crate) fn read_lines(
    request: ReadLines,
    folder: &Folder,
    cancel: &Cancel,
) -> Result<String, Failure> {
    let target = folder.resolve(&request.path);
    let read = || {
        let (file, size) = open(&target.path)?;
        match Text::new(cancel.wrap(file), &mut [0; text::SAMPLE_SIZE])? {
            Some(Text::Whole(bytes)) => page(bytes, &request),
            Some(Text::Stream(stream)) => page(BufReader::new(stream), &request),
            None => Err(io::Error::other(format!("it is a binary file of {size} bytes"))),
        }
    };
    read().map_err(|cause| target.failure("read", &cause))
}

pub(crate) fn read_bytes(
    request: ReadBytes,
    folder: &Folder,
    _: &Cancel,
) -> Result<ByteBuf, Failure> {
    let target = folder.resolve(&request.path);
    whole(&target.path).map(ByteBuf::from).map_err(|cause| target.failure("read", &cause))
}

pub(super) fn whole(path: &Path) -> io::Result<Vec<u8>> {
    open(path).and_then(|(file, size)| to_end(&file, size))
}

/// Reads all of a file that has just been opened, and has this size.
pub(super) fn to_end(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if size <= MAX_WHOLE_FILE {
        file.take(MAX_WHOLE_FILE + 1).read_to_end(&mut bytes)?;
    }
    if size.max(bytes.len() as u64) > MAX_WHOLE_FILE {
        let limit = MAX_WHOLE_FILE >> 20;
        return Err(io::Error::other(format!("it is too large: {size} bytes, past {limit} MiB")));
    }
    Ok(bytes)
}

/// Opens a regular file, and gives its size. Opening anything else may block, or have effects.
pub(crate) fn open(path: &Path) -> io::Result<(File, u64)> {
    let found = fs::metadata(path)?;
    expect_regular(&found)?;
    // A mask may be an empty file that opens.
    if found.len() == 0 && toolgate_jail::is_hidden(path) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    // Check again, because a symlink may have replaced the file meanwhile. It could even point to
    // the worker's own pipe.
    let metadata = file.metadata()?;
    expect_regular(&metadata).map(|()| (file, metadata.len()))
}

pub(super) fn expect_regular(metadata: &Metadata) -> io::Result<()> {
    let what = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => "a folder (directory)",
        kind if kind.is_fifo() => "a FIFO (named pipe)",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    };
    Err(io::Error::other(format!("it is {what}, not a regular file")))
}

fn page(mut lines: impl BufRead, request: &ReadLines) -> io::Result<String> {
    let ReadLines { first, last, numbered, resume_with, .. } = request;
    for passed in 0..first.saturating_sub(1) {
        let skipped = lines.skip_until(b'\n')?;
        if lines.fill_buf()?.is_empty() {
            let count = passed + u64::from(skipped > 0);
            return Err(io::Error::other(format!("it has {count} lines, so no line {first}")));
        }
    }

    let (mut page, mut line) = (String::new(), Vec::new());
    for number in *first..=last.unwrap_or(u64::MAX) {
        line.clear();
        if lines.by_ref().take(PAGE_SIZE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let start = page.len();
        if *numbered {
            let _ = write!(page, "{number}→");
        }
        let is_cut = line.len() > PAGE_SIZE;
        let kept = text::boundary_before(&line, PAGE_SIZE);
        page += &text::display(&line[..kept]);
        if !page.ends_with('\n') {
            page.push('\n');
        }

        if start > 0 && page.len() > PAGE_SIZE {
            page.truncate(start);
            let _ = writeln!(page, "[output truncated; continue with {resume_with}={number}]");
            break;
        }
        if is_cut {
            let next = number + 1;
            let _ = writeln!(
                page,
                "[output truncated: line {number} is cut after {kept} bytes; \
                 search it for the rest, or continue with {resume_with}={next}]"
            );
            break;
        }
    }
    Ok(page)
}
