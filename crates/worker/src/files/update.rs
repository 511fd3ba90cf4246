//! Replaces a file with an edited version, without losing what other programs write meanwhile.
//!
//! Linux cannot rename a file on the condition that another is unchanged, and editors take no locks.
//! So an [`Update`] checks the original twice. It checks before the rename, which catches nearly
//! every change. It checks again after the rename, once the last writer has closed the original.
//! Bytes that were appended to the original are appended to the new file. After any other change the
//! original stays or comes back, and the caller starts again.
//!
//! A program that keeps the file open would go on writing to the original. If that program is idle, the file
//! is edited in place. If it is writing, the edit is refused.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, OFlags, RenameFlags};
use rustix::io::Errno;

use super::atomic::{Draft, WriteLock};
use super::read;

/// How long another program may keep the file open for writing.
const WRITER_LIMIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// Where the kernel does not tell whether there are writers, they get this long to finish.
const GRACE: Duration = Duration::from_millis(5);
const CHUNK_SIZE: usize = 64 << 10;

/// A file that has been read in order to be replaced.
pub(super) struct Update<'a> {
    lock: &'a WriteLock,
    original: File,
    /// The bytes of the original that the new file accounts for.
    content: Vec<u8>,
    is_in_place: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Saved,
    /// Another program changed the file. The file has that program's content, without the edit.
    Conflict,
}

/// The new file, and the bytes that this module has written to it.
struct NewFile {
    draft: Draft,
    content: Vec<u8>,
}

impl<'a> Update<'a> {
    pub(super) fn begin(lock: &'a WriteLock) -> io::Result<Self> {
        let (original, _) = read::open(&lock.path)?;
        let version = || original.metadata().map(|it| (it.len(), it.mtime(), it.mtime_nsec()));
        let (first, is_held_open) = (version()?, wait_for_writers(&original) == Some(true));
        if is_held_open && version()? != first {
            return Err(io::Error::other(
                "another program keeps it open and is writing to it, and what that program writes \
                 during the edit could be lost. Wait for the program, or stop it",
            ));
        }
        let content = read::to_end(&original, original.metadata()?.len())?;
        Ok(Self {
            lock,
            original,
            content,
            is_in_place: is_held_open || lock.is_in_frozen_folder(),
        })
    }

    pub(super) fn content(&self) -> &[u8] {
        &self.content
    }

    pub(super) fn commit(mut self, edited: Vec<u8>) -> io::Result<Outcome> {
        if self.is_in_place {
            let appended = appended_to(&self.original, &self.content)?;
            let Some(appended) = appended.filter(|_| is_at(&self.original, &self.lock.path)) else {
                return Ok(Outcome::Conflict);
            };
            return self.lock.overwrite(&[edited, appended].concat()).map(|()| Outcome::Saved);
        }
        match self.prepare(edited)? {
            Some(new) => self.install(new),
            None => Ok(Outcome::Conflict),
        }
    }

    /// Writes the new file, and makes the first check. `None` is a conflict.
    fn prepare(&mut self, mut content: Vec<u8>) -> io::Result<Option<NewFile>> {
        let draft = self.lock.draft(&content)?;
        // Other programs may append to this file as soon as it is in place.
        rustix::fs::fcntl_setfl(&draft.file, OFlags::APPEND)?;
        let appended = appended_to(&self.original, &self.content)?;
        let Some(appended) = appended.filter(|_| is_at(&self.original, &self.lock.path)) else {
            return Ok(None);
        };
        (&draft.file).write_all(&appended)?;
        self.content.extend(&appended);
        content.extend(&appended);
        Ok(Some(NewFile { draft, content }))
    }

    /// Puts the new file in place, and makes the second check.
    fn install(self, new: NewFile) -> io::Result<Outcome> {
        let (path, draft) = (&self.lock.path, &new.draft);
        let is_exchanged = match exchange(path, draft) {
            Ok(()) => true,
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {
                draft.rename_to(path).map(|()| false)?
            }
            Err(cause) => return Err(cause.into()),
        };
        // Many editors save by renaming. The exchange has then displaced the editor's file.
        if !is_exchanged || is_at(&self.original, &draft.path) {
            let has_writers = wait_for_writers(&self.original);
            if has_writers.is_none() {
                sleep(GRACE);
            }
            // Only an exchange can give a lasting writer its file back.
            let must_return = is_exchanged && has_writers == Some(true);
            if !must_return && let Some(appended) = appended_to(&self.original, &self.content)? {
                return (&draft.file).write_all(&appended).map(|()| Outcome::Saved);
            }
        }
        self.roll_back(&new, is_exchanged)
    }

    fn roll_back(&self, new: &NewFile, is_exchanged: bool) -> io::Result<Outcome> {
        let (path, NewFile { draft, content }) = (&self.lock.path, new);
        // A save that came after the rename is newer than the displaced file, so that save stays.
        if !is_at(&draft.file, path) || appended_to(&draft.file, content)?.is_none() {
            return Ok(Outcome::Saved);
        }
        match is_exchanged {
            true => exchange(path, draft)?,
            false => self.lock.replace(&appended_to(&self.original, &[])?.unwrap_or_default())?,
        }
        // The draft is open for writing here, so the kernel cannot tell of its other writers.
        sleep(GRACE);
        match appended_to(&draft.file, content)? {
            Some(appended) if !appended.is_empty() => {
                let flags = OFlags::NONBLOCK.bits() as i32;
                let mut options = File::options();
                options.append(true).custom_flags(flags).open(path)?.write_all(&appended)?;
            }
            _ => {}
        }
        Ok(Outcome::Conflict)
    }
}

/// With the arguments in this order, the last event that a file watcher gets for `path` is that a
/// file has arrived there.
fn exchange(path: &Path, draft: &Draft) -> Result<(), Errno> {
    rustix::fs::renameat_with(CWD, path, CWD, &draft.path, RenameFlags::EXCHANGE)
}

/// Returns whether `file` still has writers at the time limit, or `None` if that is unknown.
fn wait_for_writers(file: &File) -> Option<bool> {
    let deadline = Instant::now() + WRITER_LIMIT;
    while toolgate_jail::has_writers(file.as_fd())? {
        if Instant::now() > deadline {
            return Some(true);
        }
        sleep(POLL_INTERVAL);
    }
    Some(false)
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let found = file.metadata().ok().zip(path.symlink_metadata().ok());
    found.is_some_and(|(open, named)| identity(open) == identity(named))
}

/// What follows `known` in `file`, or `None` if the file no longer starts with `known`. The bytes
/// are compared because a file's times are too coarse to show every write.
fn appended_to(file: &File, known: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let size = file.metadata()?.len() as usize;
    if size < known.len() || (size - known.len()) as u64 > read::MAX_WHOLE_FILE {
        return Ok(None);
    }
    let read = |buffer: &mut [u8], at: usize| match file.read_exact_at(buffer, at as u64) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    };
    let mut buffer = vec![0; CHUNK_SIZE.min(known.len())];
    for (index, expected) in known.chunks(CHUNK_SIZE).enumerate() {
        let found = &mut buffer[..expected.len()];
        if !read(found, index * CHUNK_SIZE)? || found != expected {
            return Ok(None);
        }
    }
    let mut appended = vec![0; size - known.len()];
    Ok(read(&mut appended, known.len())?.then_some(appended))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::atomic::Parents;
    use super::*;

    #[derive(Debug, Clone, Copy)]
    enum Save {
        Append,
        InPlace,
        ByRename,
    }

    fn save(path: &Path, how: Save, line: &str) {
        let whole = format!("{line}{}", fs::read_to_string(path).unwrap());
        match how {
            Save::Append => open_to_append(path).write_all(line.as_bytes()).unwrap(),
            Save::InPlace => fs::write(path, whole).unwrap(),
            Save::ByRename => {
                fs::write(path.with_extension("new"), whole).unwrap();
                fs::rename(path.with_extension("new"), path).unwrap();
            }
        }
    }

    fn open_to_append(path: &Path) -> File {
        File::options().append(true).open(path).unwrap()
    }

    fn file_with(content: &str) -> (tempfile::TempDir, std::path::PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        fs::write(&path, content).unwrap();
        (folder, path)
    }

    #[test]
    fn a_writer_that_opened_the_original_before_the_rename_loses_nothing() {
        let (_folder, path) = file_with("old\n");
        let lock = WriteLock::new(&path, Parents::MustExist).unwrap();
        let update = Update::begin(&lock).unwrap();
        let (mut writer, path) = (open_to_append(&path), &path);
        let outcome = std::thread::scope(|threads| {
            threads.spawn(move || {
                while is_at(&writer, path) {
                    std::thread::yield_now();
                }
                writer.write_all(b"late\n").unwrap();
            });
            update.commit("new\n".into()).unwrap()
        });
        assert_eq!((outcome, &*fs::read_to_string(path).unwrap()), (Outcome::Saved, "new\nlate\n"));
    }

    #[test]
    fn a_writer_that_stays_gets_its_file_back() {
        let (_folder, path) = file_with("old\n");
        let lock = WriteLock::new(&path, Parents::MustExist).unwrap();
        let update = Update::begin(&lock).unwrap();
        let mut writer = open_to_append(&path);
        assert_eq!(update.commit("new\n".into()).unwrap(), Outcome::Conflict);
        writer.write_all(b"late\n").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old\nlate\n");
    }

    fn saves() -> impl Strategy<Value = Vec<Save>> {
        let kinds = vec![Save::Append, Save::Append, Save::InPlace, Save::ByRename];
        prop::collection::vec(prop::sample::select(kinds), 0..3)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), cases: 96, ..Default::default() })]

        #[test]
        fn no_save_around_the_first_check_is_lost(early in saves(), late in saves()) {
            let (folder, path) = file_with("old\n");
            let lock = WriteLock::new(&path, Parents::MustExist).unwrap();
            let mut lines = Vec::new();
            let mut save_all = |saves: &[Save]| for &how in saves {
                lines.push(format!("line {}", lines.len()));
                save(&path, how, &format!("{}\n", lines[lines.len() - 1]));
            };

            let mut update = Update::begin(&lock).unwrap();
            save_all(&early);
            let new = update.prepare("new\n".into()).unwrap();
            save_all(&late);
            let outcome = new.map_or(Outcome::Conflict, |new| update.install(new).unwrap());

            let only_appends = early.iter().chain(&late).all(|how| matches!(how, Save::Append));
            prop_assert_eq!(outcome == Outcome::Saved, only_appends);
            lines.push(if only_appends { "new" } else { "old" }.into());
            let content = fs::read_to_string(&path).unwrap();
            let mut found: Vec<_> = content.lines().collect();
            found.sort_unstable();
            prop_assert_eq!(found, lines);
            prop_assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }
}
