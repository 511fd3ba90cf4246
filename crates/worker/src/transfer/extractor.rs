//! Writes the entries of a tar archive beneath one folder.
//!
//! Most of the time goes into creating small files. So those are collected, and several threads write each batch. Any
//! entry that could change where a collected file lands waits for that batch.

use std::collections::BTreeMap;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::parallel::in_parallel;
use crate::paths;

const SMALL: u64 = 256 << 10;
/// Each file counts as its size plus `FILE_OVERHEAD`.
const BATCH_SIZE: u64 = 4 << 20;
const FILE_OVERHEAD: u64 = 4 << 10;

pub(super) struct Extractor<'a> {
    /// With no link in it.
    root: PathBuf,
    workspace: &'a Path,
    room: Option<u64>,
    keeps_owners: bool,
    pub(super) is_in_workspace: bool,
    /// By folder. Each folder exists, and has no link in its path.
    batch: BTreeMap<PathBuf, BTreeMap<PathBuf, SmallFile>>,
    batch_size: u64,
}

struct SmallFile {
    bytes: Vec<u8>,
    mode: u32,
    modified: SystemTime,
}

impl<'a> Extractor<'a> {
    pub(super) fn new(
        root: PathBuf,
        workspace: &'a Path,
        room: Option<u64>,
        keeps_owners: bool,
    ) -> Self {
        Self {
            root,
            workspace,
            room,
            keeps_owners,
            is_in_workspace: false,
            batch: BTreeMap::new(),
            batch_size: 0,
        }
    }

    pub(super) fn extract(&mut self, input: impl Read) -> io::Result<()> {
        let mut archive = tar::Archive::new(input);
        archive.set_preserve_ownerships(self.keeps_owners);
        archive.set_preserve_permissions(self.keeps_owners);
        let mut folders = Vec::new();
        for entry in archive.entries()? {
            match entry? {
                entry if entry.header().entry_type().is_dir() => folders.push(entry),
                entry => self.place(entry)?,
            }
        }
        self.write_batch()?;
        // Folders are unpacked last, deepest first, because a folder's mode may forbid writing into it.
        folders.into_iter().rev().try_for_each(|entry| self.place(entry))?;
        // What remains is the second half of the end marker, any padding, and gzip's checksum.
        match io::copy(&mut archive.into_inner(), &mut io::sink())? {
            0 => Err(io::Error::other("it is cut short: its end marker is missing")),
            _ => Ok(()),
        }
    }

    fn place(&mut self, mut entry: tar::Entry<impl Read>) -> io::Result<()> {
        super::spend(&mut self.room, entry.size())?;
        let name = entry.path()?.into_owned();
        let leads_out = || io::Error::other(format!("{} leads out of it", paths::spell(&name)));
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(leads_out());
        }
        let path = self.path_of(&name);
        self.is_in_workspace |= path.starts_with(self.workspace);

        let is_small_file = entry.header().entry_type().is_file()
            && entry.size() <= SMALL
            && !entry.path_bytes().ends_with(b"/")
            && !self.keeps_owners;
        match path.parent().filter(|_| is_small_file && path != self.root) {
            Some(folder)
                if self.batch.contains_key(folder)
                    || folder.canonicalize().is_ok_and(|real| real == folder) =>
            {
                return self.collect(folder, &path, entry);
            }
            Some(folder) if self.is_plainly_missing(folder) => {}
            _ => self.write_batch()?,
        }
        if let Some(source) =
            entry.link_name()?.filter(|_| entry.header().entry_type().is_hard_link())
        {
            // tar stores a file that it was given twice as a link to itself.
            if self.path_of(&source) == path {
                return Ok(());
            }
            if path
                .parent()
                .and_then(|folder| folder.canonicalize().ok())
                .is_some_and(|real| real.starts_with(&self.root))
            {
                let _ = fs::remove_file(&path);
            }
        }
        if entry.unpack_in(&self.root)? { Ok(()) } else { Err(leads_out()) }
    }

    fn path_of(&self, name: &Path) -> PathBuf {
        self.root
            .components()
            .chain(name.components().filter(|part| matches!(part, Component::Normal(_))))
            .collect()
    }

    /// Whether `folder` is missing, and neither a link nor a file in the batch is on the way to it.
    fn is_plainly_missing(&self, folder: &Path) -> bool {
        let missing =
            folder.ancestors().take_while(|around| around.symlink_metadata().is_err()).last();
        missing.and_then(|first| first.parent().zip(Some(first))).is_some_and(
            |(existing, first)| {
                existing.canonicalize().is_ok_and(|real| real == existing)
                    && self.batch.get(existing).is_none_or(|files| !files.contains_key(first))
            },
        )
    }

    fn collect(
        &mut self,
        folder: &Path,
        path: &Path,
        mut entry: tar::Entry<impl Read>,
    ) -> io::Result<()> {
        let mut bytes = vec![0; entry.size() as usize];
        entry.read_exact(&mut bytes).map_err(|cause| self.failure(path, &cause))?;
        let age = Duration::from_secs(entry.header().mtime().unwrap_or_default().max(1));
        let modified = SystemTime::UNIX_EPOCH.checked_add(age).unwrap_or_else(SystemTime::now);
        let file =
            SmallFile { bytes, mode: entry.header().mode().unwrap_or(0o644) & 0o777, modified };
        self.batch.entry(folder.into()).or_default().insert(path.into(), file);
        self.batch_size += entry.size() + FILE_OVERHEAD;
        if self.batch_size < BATCH_SIZE { Ok(()) } else { self.write_batch() }
    }

    /// Each folder goes to one thread, because the kernel locks a folder to create a file in it.
    fn write_batch(&mut self) -> io::Result<()> {
        let folders = Vec::from_iter(std::mem::take(&mut self.batch).into_values());
        self.batch_size = 0;
        let writing = in_parallel(&folders, |files| {
            files.iter().try_for_each(|(path, file)| {
                file.write(path).map_err(|cause| self.failure(path, &cause))
            })
        });
        writing.map(drop)
    }

    fn failure(&self, path: &Path, cause: &io::Error) -> io::Error {
        let name = paths::spell(path.strip_prefix(&self.root).unwrap_or(path));
        io::Error::new(cause.kind(), format!("{name}: {}", paths::plainly(cause)))
    }
}

impl SmallFile {
    /// Replaces what is at `path`, and so never writes through a link.
    fn write(&self, path: &Path) -> io::Result<()> {
        let mut file = File::create_new(path).or_else(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                fs::remove_file(path).and_then(|()| File::create_new(path))
            }
            _ => Err(cause),
        })?;
        file.write_all(&self.bytes)?;
        file.set_times(FileTimes::new().set_accessed(self.modified).set_modified(self.modified))?;
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}
