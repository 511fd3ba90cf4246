//! Replaces a file's content atomically. A reader sees either the old content or the new, even
//! after a crash or a full disk.
//!
//! [`WriteLock`] keeps the worker's calls from replacing one file at the same time. A [`Draft`] is
//! the complete new file, before it is renamed into place.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{Access, AtFlags, CWD, FallocateFlags, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::read::expect_regular;

/// The kernel's own limit on symlinks in a path.
const MAX_LINKS: usize = 40;

/// A file's hash picks its lock. Files may share a lock, so the table never grows.
static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

#[derive(PartialEq, Eq)]
pub(super) enum Parents {
    Create,
    MustExist,
}

/// The sole right, among this worker's calls, to replace one file.
pub(super) struct WriteLock {
    folder: PathBuf,
    /// The file itself, not a link to it: renaming over a link would replace the link.
    pub(super) path: PathBuf,
    _lock: MutexGuard<'static, ()>,
}

impl WriteLock {
    pub(super) fn new(path: &Path, parents: Parents) -> io::Result<Self> {
        let path = follow_links(path)?;
        let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_folder)
        else {
            return Err(io::Error::other("it names a folder (directory), not a file"));
        };
        if parents == Parents::Create && !folder.exists() {
            fs::create_dir_all(folder)?;
        }
        // Hash the folder's inode and not its path, because one folder can have several paths.
        let mut hasher = DefaultHasher::new();
        (fs::metadata(folder)?.ino(), name).hash(&mut hasher);
        let _lock = LOCKS[hasher.finish() as usize % LOCKS.len()].lock();
        Ok(Self { folder: folder.to_owned(), path, _lock })
    }

    pub(super) fn replace(&self, content: &[u8]) -> io::Result<()> {
        match self.is_in_frozen_folder() {
            true => self.overwrite(content),
            false => self.draft(content)?.rename_to(&self.path),
        }
    }

    /// Writes in place, which a crash can leave half done.
    pub(super) fn overwrite(&self, content: &[u8]) -> io::Result<()> {
        let file = File::options()
            .write(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(&self.path)?;
        expect_regular(&file.metadata()?)?;
        // A full disk must show before the first byte is replaced.
        let reserved =
            rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, content.len() as u64);
        if let Err(cause @ (Errno::NOSPC | Errno::DQUOT)) = reserved {
            return Err(cause.into());
        }
        (&file).write_all(content).and_then(|()| file.set_len(content.len() as u64))?;
        file.sync_data()
    }

    /// Whether the file is writable although its folder is frozen. Such a file is a mount point, which
    /// cannot be replaced.
    pub(super) fn is_in_frozen_folder(&self) -> bool {
        let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
        toolgate_jail::is_mount_point(&self.path)
            && device(&self.path) == device(&self.folder)
            && rustix::fs::access(&self.folder, Access::WRITE_OK) == Err(Errno::ROFS)
    }

    /// A file with this content and the original's attributes.
    pub(super) fn draft(&self, content: &[u8]) -> io::Result<Draft> {
        let old = self.writable_original()?;
        let fill = |mut file: &File| {
            if let Some(old) = &old {
                self.pass_on_attributes(old, file)?;
            }
            file.write_all(content)?;
            // Some file systems report a full disk only here.
            file.sync_data()
        };
        // The new file stays private until it gets the original's mode.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        Draft::new(&self.folder, mode, fill)
    }

    /// A rename needs permission only on the folder, so this checks the permission on the file
    /// itself.
    fn writable_original(&self) -> io::Result<Option<Metadata>> {
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        expect_regular(&metadata)?;
        rustix::fs::access(&self.path, Access::WRITE_OK)?;
        if toolgate_jail::is_mount_point(&self.path) {
            return Err(io::Error::other(
                "it is mounted by itself, so it cannot be replaced safely; mount its folder",
            ));
        }
        Ok(Some(metadata))
    }

    /// Copies the mode, and fails if it cannot. Copies the owner and ACLs only where this user and
    /// file system allow.
    fn pass_on_attributes(&self, old: &Metadata, new: &File) -> io::Result<()> {
        let _ = fchown(new, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(new, None, Some(old.gid())));
        let (mut names, mut value) = ([0; 4096], [0; 4096]);
        let size = rustix::fs::listxattr(&self.path, &mut names).unwrap_or(0);
        for name in names[..size].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
            if let Ok(size) = rustix::fs::getxattr(&self.path, name, &mut value) {
                let _ = rustix::fs::fsetxattr(new, name, &value[..size], XattrFlags::empty());
            }
        }
        new.set_permissions(old.permissions())
    }
}

/// Has `fill` write a new file in `folder`, and only then renames that file to `path`.
pub(crate) fn put_whole(
    folder: &Path,
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    Draft::new(folder, mode, fill)?.rename_to(path)
}

pub(crate) fn temporary_name() -> String {
    format!(".toolgate-{:016x}", fastrand::u64(..))
}

/// A complete file under a temporary name. Dropping the draft removes whatever has that name.
pub(super) struct Draft {
    pub(super) file: File,
    pub(super) path: PathBuf,
}

impl Draft {
    /// Uses `O_TMPFILE` where possible. The file then has no name until it is complete, so a killed
    /// worker leaves nothing behind.
    fn new(
        folder: &Path,
        mode: u32,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<Self> {
        let path = folder.join(temporary_name());
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let nameless = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok();
        let handle = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if let Some(file) = nameless.map(File::from).filter(|file| handle(file).exists()) {
            fill(&file)?;
            rustix::fs::linkat(CWD, handle(&file), CWD, &path, AtFlags::SYMLINK_FOLLOW)?;
            return Ok(Self { file, path });
        }
        let file =
            File::options().read(true).write(true).create_new(true).mode(mode).open(&path)?;
        let draft = Self { file, path };
        fill(&draft.file).map(|()| draft)
    }

    pub(super) fn rename_to(&self, path: &Path) -> io::Result<()> {
        fs::rename(&self.path, path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Unlike `canonicalize`, this also follows a link whose target does not exist yet.
pub(super) fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}
