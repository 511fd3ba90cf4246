//! [`EntryWatch`] learns from inotify which entries have appeared in some folders.
//!
//! Each folder is watched for a *rule*, which is the caller's number for the reason.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// File systems that another machine can change without an inotify event here: NFS, SMB (three
/// magic numbers), Ceph, 9p, and FUSE, which includes sshfs and virtiofs.
const REMOTE_FILE_SYSTEMS: [u32; 7] =
    [0x6969, 0x517B, 0xFF53_4D42, 0xFE53_4D42, 0x00C3_6400, 0x0102_1997, 0x6573_5546];

pub(crate) fn lacks_inotify_events(folder: &Path) -> Result<bool, Errno> {
    Ok(REMOTE_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder)?.f_type as u32)))
}

pub(crate) struct EntryWatch {
    inotify: OwnedFd,
    /// For each watch descriptor: the indexes of the rules that watch the folder, each with that
    /// rule's path for the folder.
    folders: HashMap<i32, BTreeMap<usize, PathBuf>>,
    vetted_rules: BTreeSet<usize>,
}

impl EntryWatch {
    pub(crate) fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { inotify, folders: HashMap::new(), vetted_rules: BTreeSet::new() })
    }

    /// A descriptor that is readable while there are changes.
    pub(crate) fn descriptor(&self) -> Option<OwnedFd> {
        self.inotify.try_clone().ok()
    }

    /// Fails if changes in `folder` could go unreported.
    pub(crate) fn add(
        &mut self,
        rule: usize,
        folder: &Path,
        more_events: WatchFlags,
    ) -> Result<(), Errno> {
        if self.vetted_rules.insert(rule) && lacks_inotify_events(folder)? {
            return Err(Errno::NOTSUP);
        }
        let events = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::MASK_ADD | more_events;
        match inotify::add_watch(&self.inotify, folder, events) {
            Ok(id) => drop(self.folders.entry(id).or_default().insert(rule, folder.to_owned())),
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(crate) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }

    /// The paths that each rule must check again, or `None` if events were lost.
    pub(crate) fn changes(&mut self) -> Option<BTreeSet<(usize, PathBuf)>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changes = BTreeSet::new();
        loop {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return Some(changes),
                _ => return None,
            };
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            if let Some((name, rules)) = event.file_name().zip(self.folders.get(&event.wd())) {
                let name = OsStr::from_bytes(name.to_bytes());
                changes.extend(rules.iter().map(|(&rule, folder)| (rule, folder.join(name))));
            }
        }
    }
}
