//! Measures how much of the disk a separate sandbox uses, and holds its limit where the runtime cannot.
//!
//! The kernel has no quota that an ordinary user can set. So [`Disk`] adds up the sandbox's files around each call that
//! can write, and again and again while commands run. It kills the commands when the sum grows past the limit.

use std::collections::HashSet;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use toolgate_jail::{is_mount_point, process_tree};
use toolgate_protocol::sandbox::{DiskPlan, Usage};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The pause after a walk is at least this many times as long as the walk.
const PAUSE_FACTOR: u32 = 3;
/// The unit of `st_blocks`.
const BLOCK_SIZE: u64 = 512;

pub(crate) struct Disk {
    folders: Vec<PathBuf>,
    limit: Option<u64>,
    /// As last measured.
    used: AtomicU64,
}

impl Disk {
    pub(crate) fn new(cwd: &Path, plan: &DiskPlan) -> Arc<Self> {
        let folders = plan.folders.iter().cloned().chain([cwd.into()]).collect();
        Arc::new(Self { folders, limit: plan.limit, used: AtomicU64::new(0) })
    }

    /// The bytes that may still be written, by the last measurement. `None` if there is no limit.
    pub(crate) fn room(&self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.used.load(Relaxed)))
    }

    /// Limits the size of the files of a command that `spawn` starts. With no room, the command can still delete files.
    ///
    /// The command inherits the limit from the worker, since it could fork before a limit was set on it.
    pub(crate) fn with_max_file_size<T>(
        &self,
        spawn: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(limit) = self.limit else { return spawn() };
        let set =
            |size| setrlimit(Resource::Fsize, Rlimit { current: Some(size), maximum: Some(limit) });
        set(if self.room() == Some(0) { 0 } else { limit })?;
        let spawned = spawn();
        let _ = set(limit);
        spawned
    }

    /// Measures again, if there is a limit. Returns whether the use has grown, and is past the limit.
    pub(crate) async fn refresh(self: &Arc<Self>) -> bool {
        if self.limit.is_none() {
            return false;
        }
        let Some(Usage { disk_bytes, .. }) = self.usage().await else { return false };
        self.used.swap(disk_bytes, Relaxed) < disk_bytes && self.room() == Some(0)
    }

    pub(crate) fn start_polling(self: &Arc<Self>) {
        let Some(disk) = self.limit.map(|_| self.clone()) else { return };
        // With a handler, a write of the worker's own past the limit fails, and does not kill the worker.
        let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()));
        tokio::spawn(async move {
            loop {
                let start = Instant::now();
                if process_tree::has_descendants() && disk.refresh().await {
                    process_tree::kill_descendants();
                }
                tokio::time::sleep(POLL_INTERVAL.max(start.elapsed() * PAUSE_FACTOR)).await;
            }
        });
    }

    pub(crate) async fn usage(self: &Arc<Self>) -> Option<Usage> {
        let disk = self.clone();
        let measure = move || {
            let (totals, mut sum) = (process_tree::totals(), Sum::default());
            for folder in disk.folders.iter().filter(|folder| folder.parent().is_some()) {
                let Ok(found) = folder.metadata() else { continue };
                sum.add_folder(folder, &found, disk.limit.is_some());
                sum.add_deleted_but_open(&totals.ids, found.dev());
            }
            Usage {
                processes: totals.ids.len() as u64,
                memory_bytes: totals.resident_bytes,
                cpu_seconds: totals.cpu_seconds,
                disk_bytes: sum.bytes + disk.limit.filter(|_| sum.is_too_deep).unwrap_or(0),
            }
        };
        tokio::task::spawn_blocking(measure).await.ok()
    }
}

#[derive(Default)]
struct Sum {
    bytes: u64,
    counted: HashSet<(u64, u64)>,
    /// Whether some folder's path is too long to list. It may hold anything, so it counts as the whole limit.
    is_too_deep: bool,
}

impl Sum {
    fn add(&mut self, found: &Metadata) -> bool {
        let is_new = self.counted.insert((found.dev(), found.ino()));
        self.bytes += if is_new { found.blocks() * BLOCK_SIZE } else { 0 };
        is_new
    }

    /// With `may_unlock`, a folder that a command has made unreadable is opened for the walk.
    fn add_folder(&mut self, folder: &Path, found: &Metadata, may_unlock: bool) {
        let (mut unlisted, mut unlocked) = (vec![(folder.to_owned(), found.mode())], Vec::new());
        while let Some((folder, mode)) = unlisted.pop() {
            if may_unlock && mode & 0o500 != 0o500 {
                let _ = fs::set_permissions(&folder, Permissions::from_mode(mode | 0o500));
                unlocked.push((folder.clone(), mode));
            }
            let entries = fs::read_dir(&folder);
            self.is_too_deep |=
                entries.as_ref().is_err_and(|why| why.kind() == ErrorKind::InvalidFilename);
            for entry in entries.into_iter().flatten().flatten() {
                // The user's package caches are mounted in the home, and may be on the same device.
                let is_own = |inner: &Metadata| {
                    inner.dev() == found.dev() && !(inner.is_dir() && is_mount_point(&entry.path()))
                };
                let own = entry.metadata().ok().filter(is_own);
                let subfolder = own.filter(|inner| self.add(inner) && inner.is_dir());
                unlisted.extend(subfolder.map(|inner| (entry.path(), inner.mode())));
            }
        }
        for (folder, mode) in unlocked.into_iter().rev() {
            let _ = fs::set_permissions(folder, Permissions::from_mode(mode));
        }
    }

    fn add_deleted_but_open(&mut self, processes: &[i32], device: u64) {
        let lists = processes.iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")));
        let open = lists.flatten().flatten().flat_map(|entry| fs::metadata(entry.path()));
        for found in open.filter(|found| found.nlink() == 0 && found.dev() == device) {
            self.add(&found);
        }
    }
}
