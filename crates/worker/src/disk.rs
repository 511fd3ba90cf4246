//! Measures how much of the disk a separate sandbox uses, and holds its limit where the runtime cannot.
//!
//! The kernel has no quota that an ordinary user can set. So [`Disk`] adds up the sandbox's files around each call that
//! can write, and again and again while commands run. It kills the commands when the sum grows past the limit.

use std::collections::HashSet;
use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use toolgate_jail::process_tree;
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

    /// The size that a new command's files may reach. With no room, a command can still delete files.
    pub(crate) fn max_file_size(&self) -> Option<u64> {
        self.limit.map(|limit| if self.room() == Some(0) { 0 } else { limit })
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
                disk_bytes: sum.bytes,
            }
        };
        tokio::task::spawn_blocking(measure).await.ok()
    }
}

#[derive(Default)]
struct Sum {
    bytes: u64,
    counted: HashSet<(u64, u64)>,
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
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let is_own = |inner: &Metadata| {
                    inner.dev() == found.dev() && !(inner.is_dir() && is_mount(&entry.path()))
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

/// The user's package caches are mounted in the home, and may be on the same device.
fn is_mount(folder: &Path) -> bool {
    statx(CWD, folder, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
