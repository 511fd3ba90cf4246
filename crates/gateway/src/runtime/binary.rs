//! Embeds the worker's program, and installs it in the state folder, from where it runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::error::StartError;
use crate::base::state::{self, State};

/// This is a `static`, because each use of a `const` could embed another copy.
pub static WORKER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/worker"));
pub(super) const HASH: &str = env!("WORKER_HASH");

/// Another version's worker is kept this long, in case that version is still in use.
const KEEP_OTHERS: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn path(state: &State) -> PathBuf {
    state.root.join("workers").join(HASH)
}

/// Unpacks the worker, unless it is there already.
pub(crate) fn install(state: &State) -> Result<PathBuf, StartError> {
    let path = path(state);
    if !fs::metadata(&path).is_ok_and(|found| found.len() == WORKER.len() as u64) {
        remove_old(&state.folder("workers")?);
        state::put(&path, WORKER, 0o755)?;
    }
    Ok(path)
}

fn remove_old(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|found| found.modified()).map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > KEEP_OTHERS) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
