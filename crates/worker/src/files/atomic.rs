//! Replaces a file's content all at once: a reader, a crash or a full disk finds the old or the new.

use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use parking_lot::{Mutex, MutexGuard};
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

use super::read::expect_regular;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Files share these by hash, which keeps the table from growing.
static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];

#[derive(PartialEq, Eq)]
pub(super) enum Parents {
    Create,
    MustExist,
}

/// The sole right, among this worker's calls, to replace one file.
pub(super) struct Claim {
    folder: PathBuf,
    /// The file itself, not a link to it: renaming over a link would replace the link.
    pub(super) path: PathBuf,
    _lock: MutexGuard<'static, ()>,
}

impl Claim {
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
        // By the folder's identity, since one folder can have several paths.
        let mut hasher = DefaultHasher::new();
        (fs::metadata(folder)?.ino(), name).hash(&mut hasher);
        let _lock = LOCKS[hasher.finish() as usize % LOCKS.len()].lock();
        Ok(Self { folder: folder.to_owned(), path, _lock })
    }

    pub(super) fn replace(&self, content: &[u8]) -> io::Result<()> {
        let old = self.writable_original()?;
        let fill = |mut file: &File| {
            if let Some(old) = &old {
                self.pass_on_attributes(old, file)?;
            }
            file.write_all(content)?;
            // Some file systems report a full disk only here.
            file.sync_data()
        };
        // Private until it has the original's mode.
        let mode = if old.is_some() { 0o600 } else { 0o666 };
        put_whole(&self.folder, &self.path, mode, fill)
    }

    /// A rename asks only the folder's permission, so the file's own is checked here.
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

    /// The mode must carry over. The owner and ACLs do where this user and file system allow.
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

/// Has `fill` write a new file in `folder`, and only then puts that at `path`.
pub(crate) fn put_whole(
    folder: &Path,
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let draft = folder.join(draft_name());
    let put = write_draft(folder, &draft, mode, fill).and_then(|()| fs::rename(&draft, path));
    if put.is_err() {
        let _ = fs::remove_file(&draft);
    }
    put
}

pub(crate) fn draft_name() -> String {
    format!(".toolgate-{:016x}", fastrand::u64(..))
}

/// Where it can, fills a file that has no name yet, so that being killed leaves nothing behind.
fn write_draft(
    folder: &Path,
    draft: &Path,
    mode: u32,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let nameless = rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok().map(File::from);
    let handle = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    match nameless.filter(|file| handle(file).exists()) {
        Some(file) => {
            fill(&file)?;
            Ok(rustix::fs::linkat(CWD, handle(&file), CWD, draft, AtFlags::SYMLINK_FOLLOW)?)
        }
        None => fill(&File::options().write(true).create_new(true).mode(mode).open(draft)?),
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
