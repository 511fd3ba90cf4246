//! Reads paths that an agent may have written, without being redirected by a link that the agent made.
//!
//! [`read`] refuses a path with any link in it. A [`Route`] resolves a path and lists the links on the
//! way, so that the caller can reject one that the agent could have changed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use crate::base::paths::is_within;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Reads a regular file of at most `limit` bytes, by a path that has no link in it.
pub(crate) fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file =
        File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()?);
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= limit)?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Opens an existing regular file for writing, by a path that has no link in it.
pub(crate) fn open_to_overwrite(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// Reads a small text file, such as one of git's pointers.
pub(crate) fn read_text(path: &Path) -> Option<String> {
    String::from_utf8(read(path, 1 << 20)?).ok()
}

/// Where a path leads, and by way of which links.
pub(crate) struct Route {
    pub(crate) end: PathBuf,
    /// As `(link, target)`.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
}

impl Route {
    /// `path` must be absolute, and must exist.
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        Self::trace(path, false)
    }

    /// The route that `path` will have once its missing folders have been created.
    pub(crate) fn once_created(path: &Path) -> io::Result<Self> {
        Self::trace(path, true)
    }

    fn trace(path: &Path, may_be_missing: bool) -> io::Result<Self> {
        let mut route = Self { end: PathBuf::new(), links: Vec::new() };
        route.follow(path, may_be_missing)?;
        Ok(route)
    }

    fn follow(&mut self, path: &Path, may_be_missing: bool) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                _ => self.end.push(part),
            }
            match fs::read_link(&self.end) {
                Ok(_) if self.links.len() == MAX_LINKS => return Err(Errno::LOOP.into()),
                Ok(target) => {
                    self.links.push((self.end.clone(), target.clone()));
                    self.end.pop();
                    self.follow(&target, may_be_missing)?;
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                Err(error) if may_be_missing && error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The first link that an agent could have pointed anywhere.
    pub(crate) fn link_within(&self, writable: &[PathBuf]) -> Option<&Path> {
        let mut links = self.links.iter().map(|(link, _)| link.as_path());
        links.find(|link| is_within(link, writable))
    }

    /// The route of `path`, unless the path is missing, or its end or one of its links is in a
    /// `writable` folder.
    pub(crate) fn outside(path: &Path, writable: &[PathBuf]) -> Option<Self> {
        let route = Self::of(path).ok().filter(|_| path.is_absolute())?;
        (route.link_within(writable).is_none() && !is_within(&route.end, writable)).then_some(route)
    }
}

/// The host's `PATH`, without the folders that an agent could add a program to.
pub(crate) fn safe_path(writable: &[PathBuf]) -> std::ffi::OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_safe = |folder: &PathBuf| Route::outside(folder, writable).is_some();
    std::env::join_paths(std::env::split_paths(&path).filter(is_safe)).unwrap_or_default()
}

/// Finds a program on `PATH` for the host to run, passing over any that an agent could have written.
pub(crate) fn find_program(name: &str, writable: &[PathBuf]) -> Option<PathBuf> {
    find_program_on(&std::env::var_os("PATH")?, name, writable)
}

/// As [`find_program`], with `path` in the place of `PATH`.
pub(crate) fn find_program_on(
    path: &std::ffi::OsStr,
    name: &str,
    writable: &[PathBuf],
) -> Option<PathBuf> {
    let candidates = std::env::split_paths(path).map(|folder| folder.join(name));
    candidates.filter(|file| file.is_file()).find(|file| Route::outside(file, writable).is_some())
}
