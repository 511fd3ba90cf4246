//! Lets a scan look inside a tracked folder that a call has made unreadable, as `chmod 0` does.
//!
//! [`Locked`] gives the folder's owner permission to list and search the folder, and takes that
//! permission away again before the scan ends.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::{self, Stat};
use rustix::io::{Errno, Result};
use toolgate_protocol::relative::Relative;

use super::beneath::{self, PATH_ONLY};
use super::restore::set_mode;

const OWNER_RX: u32 = 0o500;

#[derive(Default)]
pub(super) struct Locked {
    /// The real mode of each folder that is unlocked now.
    unlocked: Mutex<BTreeMap<Relative, u32>>,
    /// The `ctime` of each folder when it was locked again.
    relocked: HashMap<Relative, (i64, u64)>,
}

impl Locked {
    /// Opens `folder` for listing, after unlocking it and the folders on the way.
    pub(super) fn unlock(&self, root: &Path, folder: &Relative) -> Result<OwnedFd> {
        let unlock = |handle: &OwnedFd, depth: usize| {
            // The lock keeps another thread from taking the changed mode for the real one.
            let mut unlocked = self.unlocked.lock();
            let mode = fs::fstat(handle)?.st_mode & 0o7777;
            if mode & OWNER_RX != OWNER_RX && set_mode(handle, mode | OWNER_RX).is_ok() {
                let parts: Vec<_> = folder.parts().take(depth).collect();
                unlocked.insert(Relative(parts.join(&b'/')), mode);
            }
            Ok(())
        };
        unlock(&beneath::open(root, &Relative::default(), PATH_ONLY)?, 0)?;
        beneath::folder(root, folder, unlock)?;
        beneath::readable(beneath::open(root, folder, PATH_ONLY)?)
    }

    /// Whether nobody has touched `folder` since it was locked again. Locking it raises an inotify
    /// event, which must not make the next scan unlock it once more.
    pub(super) fn is_untouched(&self, root: &Path, folder: &Relative) -> bool {
        self.relocked.get(folder).is_some_and(|&known| {
            let stat = beneath::open(root, folder, PATH_ONLY).and_then(fs::fstat);
            stat.is_ok_and(|stat| changed(&stat) == known)
        })
    }

    pub(super) fn relock(&mut self, root: &Path) {
        while let Some((folder, mode)) = self.unlocked.get_mut().pop_last() {
            let relocked = beneath::open(root, &folder, PATH_ONLY).and_then(|handle| {
                // A mode that somebody has set meanwhile stays.
                if fs::fstat(&handle)?.st_mode & 0o7777 != mode | OWNER_RX {
                    return Err(Errno::BUSY);
                }
                set_mode(&handle, mode).and_then(|()| fs::fstat(&handle))
            });
            self.relocked.extend(relocked.map(|stat| (folder, changed(&stat))));
        }
    }
}

fn changed(stat: &Stat) -> (i64, u64) {
    (stat.st_ctime, stat.st_ctime_nsec)
}
