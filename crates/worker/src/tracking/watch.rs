//! [`Watch`] learns from inotify which entries of the tracked folder the next scan must check.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::{Mutex, RwLock};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, Result};
use toolgate_protocol::relative::Relative;

use super::restore::by_descriptor;
use crate::entry_watch::lacks_inotify_events;

/// Past this many bytes, the kernel finds an open folder sooner through `/proc` than by its path.
const LONG_PATH: usize = 128;
const IN_FOLDER: WatchFlags = WatchFlags::ONLYDIR.union(WatchFlags::EXCL_UNLINK);
const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE))
    .union(IN_FOLDER);
const OPENS: WatchFlags = WatchFlags::OPEN.union(WatchFlags::CLOSE).union(IN_FOLDER);
const WRITES: WatchFlags =
    WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::DONT_FOLLOW);

pub(super) struct Watch {
    changes: Instance,
    /// Every read raises these events too. They have a queue of their own, so that a search of the
    /// workspace cannot overflow the queue of changes. This instance is given up first when the
    /// user's limits are short.
    opens: RwLock<Option<Instance>>,
    /// Why some folder could not be watched.
    pub(super) failure: OnceLock<String>,
}

struct Instance {
    inotify: OwnedFd,
    watched: Mutex<HashMap<i32, Relative>>,
}

impl Watch {
    pub(super) fn new(root: &Path) -> std::result::Result<Self, String> {
        if lacks_inotify_events(root) == Ok(true) {
            return Err("this file system does not report every change".into());
        }
        let changes = Instance::new().map_err(|_| "fs.inotify.max_user_instances is used up")?;
        Ok(Self { changes, opens: Instance::new().ok().into(), failure: OnceLock::new() })
    }

    /// Watches `folder`. A folder that has moved keeps its watch descriptor, and this records its
    /// new path. Pass `handle` if the folder is open.
    pub(super) fn add(&self, root: &Path, folder: &Relative, handle: Option<&OwnedFd>) {
        let short = handle.filter(|_| folder.0.len() > LONG_PATH).map(by_descriptor);
        // Not every runtime has `/proc`.
        let at = &short.filter(|it| it.exists()).unwrap_or_else(|| root.join(folder.as_path()));
        let mut added = self.changes.add(at, folder, CHANGES).and_then(|()| {
            self.opens.read().as_ref().map_or(Ok(()), |opens| opens.add(at, folder, OPENS))
        });
        if added == Err(Errno::NOSPC) {
            *self.opens.write() = None;
            added = self.changes.add(at, folder, CHANGES);
        }
        let why = match added {
            Ok(()) => return,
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

    /// Watches the file itself, which also reports a write through a hard link that is not tracked.
    pub(super) fn add_file(&self, root: &Path, file: &Relative) {
        let _ = self.changes.add(&root.join(file.as_path()), file, WRITES);
    }

    pub(super) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.changes.inotify) == Ok(0)
    }

    /// The paths that have changed. `None` if everything must be scanned.
    pub(super) fn changes(&mut self) -> Option<Vec<Relative>> {
        let (mut changes, mut has_root_changed) = (Vec::new(), false);
        let is_whole = self.changes.drain(|watched, name, flags| match name {
            Some(name) => changes.push(watched.join(name)),
            None if watched.0.is_empty() => has_root_changed = true,
            None if flags.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE) => {
                changes.push(watched.clone())
            }
            None => {}
        });
        (is_whole && !has_root_changed).then_some(changes)
    }

    /// The files that have been opened more often than closed since the last time.
    pub(super) fn opened(&mut self) -> impl Iterator<Item = Relative> + use<> {
        let mut counts = HashMap::<_, usize>::new();
        if let Some(opens) = self.opens.get_mut() {
            opens.drain(|folder, name, flags| {
                if let Some(name) = name.filter(|_| !flags.contains(ReadFlags::ISDIR)) {
                    let count = counts.entry(folder.join(name)).or_default();
                    let is_open = flags.contains(ReadFlags::OPEN);
                    *count = if is_open { *count + 1 } else { count.saturating_sub(1) };
                }
            });
        }
        counts.into_iter().filter(|&(_, count)| count > 0).map(|(path, _)| path)
    }
}

impl Instance {
    fn new() -> Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, watched: Mutex::default() })
    }

    fn add(&self, at: &Path, path: &Relative, events: WatchFlags) -> Result<()> {
        let id = inotify::add_watch(&self.inotify, at, events)?;
        self.watched.lock().insert(id, path.clone());
        Ok(())
    }

    /// Passes each event to `take`, with the watched path and the name inside it. Returns false if
    /// events were lost.
    fn drain(&mut self, mut take: impl FnMut(&Relative, Option<&[u8]>, ReadFlags)) -> bool {
        let watched = self.watched.get_mut();
        // Bound the loop by what is queued now (an event is at least 16 bytes), so that a process
        // that never stops writing cannot keep it running.
        let Ok(queued) = rustix::io::ioctl_fionread(&self.inotify) else { return false };
        let (mut unread, mut is_whole) = (queued / 16, true);
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        while unread > 0 || !events.is_buffer_empty() {
            unread = unread.saturating_sub(1);
            let Ok(event) = events.next() else { break };
            if let Some(path) = watched.get(&event.wd()) {
                take(path, event.file_name().map(|name| name.to_bytes()), event.events());
            }
            is_whole &= !event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                watched.remove(&event.wd());
            }
        }
        is_whole
    }
}
