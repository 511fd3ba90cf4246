//! Makes a folder for the worker's own files, in a runtime that has no folder set aside for them.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use rustix::fs::{StatVfsMountFlags, statvfs};

/// A private folder from which programs can run. `purpose` becomes a part of its name.
pub(crate) fn folder(purpose: &str) -> io::Result<PathBuf> {
    let places = [std::env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()]
        .into_iter()
        .chain(std::env::home_dir());
    let runs_programs = |place: &PathBuf| {
        statvfs(place).is_ok_and(|fs| !fs.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let mut folders = places
        .filter(runs_programs)
        .map(|place| place.join(format!("toolgate-{purpose}-{:x}", fastrand::u64(..))));
    let made = folders.find(|folder| DirBuilder::new().mode(0o700).create(folder).is_ok());
    made.ok_or_else(|| {
        io::Error::other("no temporary folder can be written and allows programs to run")
    })
}
