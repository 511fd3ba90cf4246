//! Embeds the worker's program, and installs it in the state folder, from where it runs.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::StartError;
use crate::base::state::{self, State};

/// The worker's program for one architecture.
pub struct WorkerProgram {
    /// As `uname -m` names it.
    pub(super) architecture: &'static str,
    pub bytes: &'static [u8],
    pub(super) hash: &'static str,
}

/// The worker for this machine. It is a `static`, because each use of a `const` could embed another copy.
pub(crate) static WORKER: WorkerProgram = WorkerProgram {
    architecture: ARCH,
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/WORKER")),
    hash: env!("WORKER_HASH"),
};
/// Empty unless the build was given one, as that of the packages is.
static OTHER_WORKER: WorkerProgram = WorkerProgram {
    architecture: if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" },
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/OTHER_WORKER")),
    hash: env!("OTHER_WORKER_HASH"),
};

impl WorkerProgram {
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        [&WORKER, &OTHER_WORKER].into_iter().filter(|program| !program.bytes.is_empty())
    }

    /// The worker for `target`, whose `architecture` is named as `uname -m` or an image names it.
    pub fn of(target: &str, architecture: &str) -> Result<&'static Self, StartError> {
        let wanted = match architecture {
            "" => ARCH,
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            other => other,
        };
        Self::all().find(|program| program.architecture == wanted).ok_or_else(|| {
            let own = Vec::from_iter(Self::all().map(|program| program.architecture)).join(" and ");
            StartError::new(format!("foreign architecture: {target} is for {architecture}, and this toolgate has a worker only for {own}"))
                .hint("toolgate's packages have workers for x86_64 and aarch64")
        })
    }

    pub(super) fn path(&self, state: &State) -> PathBuf {
        state.root.join("workers").join(self.hash)
    }

    /// Unpacks the worker, unless it is there already.
    pub(crate) fn install(&self, state: &State) -> Result<PathBuf, StartError> {
        let path = self.path(state);
        if !fs::metadata(&path).is_ok_and(|found| found.len() == self.bytes.len() as u64) {
            remove_old(&state.folder("workers")?);
            state::put(&path, self.bytes, 0o755)?;
        }
        Ok(path)
    }
}

/// Another version's worker is kept this long, in case that version is still in use.
const KEEP_OTHERS: Duration = Duration::from_secs(7 * 24 * 3600);

fn remove_old(folder: &Path) {
    let is_current =
        |entry: &fs::DirEntry| WorkerProgram::all().any(|it| entry.file_name() == it.hash);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|it| !is_current(it)) {
        let age = entry.metadata().and_then(|found| found.modified()).map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > KEEP_OTHERS) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
