//! [`Watch`] learns from inotify which entries of the tracked folder the next scan must check.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use toolgate_protocol::relative::Relative;

use crate::mask_rules::lacks_inotify_events;

/// Writes through `mmap` show only when the file is closed.
const EVENTS: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE))
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::EXCL_UNLINK);

pub(super) struct Watch {
    inotify: OwnedFd,
    folders: Mutex<HashMap<i32, Relative>>,
    /// Why some folder could not be watched.
    pub(super) failure: OnceLock<String>,
}

impl Watch {
    pub(super) fn new(root: &Path) -> Result<Self, String> {
        if lacks_inotify_events(root) == Ok(true) {
            return Err("this file system does not report every change".into());
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(|_| "fs.inotify.max_user_instances is used up")?;
        Ok(Self { inotify, folders: Mutex::default(), failure: OnceLock::new() })
    }

    /// Watches `folder`. A folder that has moved keeps its watch descriptor, and this records its
    /// new path.
    pub(super) fn add(&self, root: &Path, folder: &Relative) {
        let why = match inotify::add_watch(&self.inotify, root.join(folder.as_path()), EVENTS) {
            Ok(id) => {
                self.folders.lock().insert(id, folder.clone());
                return;
            }
            // The folder is gone or inaccessible. The watch on its parent reports when that
            // changes.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP)
                if !folder.0.is_empty() =>
            {
                return;
            }
            Err(Errno::NOSPC) => "fs.inotify.max_user_watches is used up".into(),
            Err(cause) => format!("a folder cannot be watched: {cause}"),
        };
        let _ = self.failure.set(why);
    }

    pub(super) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }

    /// The changed entries, each as a folder and a name in it. `None` if everything must be
    /// scanned.
    pub(super) fn changes(&mut self) -> Option<Vec<(Relative, Vec<u8>)>> {
        let folders = self.folders.get_mut();
        // Bound the loop by what is queued now (an event is at least 16 bytes), so that a process
        // that never stops writing cannot keep it running.
        let mut unread = rustix::io::ioctl_fionread(&self.inotify).ok()? / 16;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let (mut changes, mut is_whole) = (Vec::new(), true);
        while unread > 0 || !events.is_buffer_empty() {
            unread = unread.saturating_sub(1);
            let Ok(event) = events.next() else { break };
            match (folders.get(&event.wd()), event.file_name()) {
                (Some(folder), Some(name)) => {
                    changes.push((folder.clone(), name.to_bytes().into()))
                }
                (Some(folder), None) => is_whole &= !folder.0.is_empty(),
                (None, _) => is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW),
            }
            if event.events().contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            }
        }
        is_whole.then_some(changes)
    }
}
