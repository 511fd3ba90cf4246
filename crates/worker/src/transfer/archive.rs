//! Packs files into a tar archive on a call's stream, and unpacks one from it, in constant memory.

use std::fs;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use rustix::fs::Access;
use toolgate_protocol::call::{ErrorKind, Failure, Pack, Unpack, Unpacked};
use toolgate_protocol::pipe::Sender;

use super::extractor::Extractor;
use super::{CHUNK_SIZE, StreamReader, StreamWriter};
use crate::files;
use crate::paths::{self, Folder};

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

pub(crate) fn unpack(
    request: &Unpack,
    folder: &Folder,
    input: StreamReader,
    room: Option<u64>,
) -> Result<Unpacked, Failure> {
    let target = folder.resolve(&request.path);
    let root = fs::create_dir_all(&target.path).and_then(|()| target.path.canonicalize());
    let root = root.map_err(|cause| target.failure("unpack into", &cause))?;
    for path in &request.replaced {
        remove_within(&root, path)
            .map_err(|cause| target.refusal("unpack into", format!("{path}: {cause}")))?;
    }
    let mut extractor = Extractor::new(root, folder.path(), room, request.keeps_owners);
    let mut input = BufReader::with_capacity(CHUNK_SIZE, input);
    let start = input.fill_buf().map(|start| (start.is_empty(), start.starts_with(&GZIP_MAGIC)));
    let unpacked = start.and_then(|start| match start {
        (true, _) => Err(io::Error::other("the archive is empty")),
        (_, true) => extractor.extract(flate2::bufread::MultiGzDecoder::new(input)),
        _ => extractor.extract(input),
    });
    unpacked.map(|()| Unpacked { is_in_workspace: extractor.is_in_workspace }).map_err(|cause| {
        let source = std::error::Error::source(&cause).map(|source| format!(": {source}"));
        let why = format!("{cause}{}", source.unwrap_or_default());
        Failure {
            kind: ErrorKind::of(&cause),
            ..target.refusal("unpack the tar archive into", why)
        }
    })
}

/// Does nothing if a link or a mount is on the way.
fn remove_within(root: &Path, path: &str) -> io::Result<()> {
    if path.is_empty() {
        return files::empty_folder(root);
    }
    let path = root.join(path);
    let mut steps = path.ancestors().take_while(|&step| step != root);
    let leads_away =
        |step: &Path| toolgate_jail::is_mount_point(step) || (step != path && step.is_symlink());
    match path.symlink_metadata() {
        _ if steps.any(leads_away) => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
