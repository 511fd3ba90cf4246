//! Lists folders for a walk, and keeps the listings for the next walk.
//!
//! Reading a folder and matching its entries against the ignore rules is most of a walk's work. A kept
//! [`Listing`] is used again if the folder's `stat` and the text of its rules are unchanged. Both are checked at each use, so
//! a search is never out of date.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use toolgate_protocol::tracking::Stamp;

use super::gitignore::{self, Rules};
use crate::stamp::stamp;

/// The most memory for what is kept. It holds about 200,000 entries.
const MAX_SIZE: usize = 16 << 20;
/// What an entry takes beside its name.
const ENTRY_OVERHEAD: usize = 64;
/// Long enough for a model to think between two searches.
const FORGET_AFTER: Duration = Duration::from_secs(300);
/// The file systems on which a folder's times are sure to change with its entries: ext4, XFS, Btrfs, tmpfs, F2FS and ZFS.
const RELIABLE: [u32; 6] =
    [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0xF2F5_2010, 0x2FC1_2FC1];

static KEPT: LazyLock<Mutex<Kept>> = LazyLock::new(Mutex::default);
static USED: Notify = Notify::const_new();

#[derive(Default)]
struct Kept {
    listings: HashMap<OsString, Arc<Listing>>,
    /// For the folders that have rules of their own.
    rules: HashMap<PathBuf, Rules>,
    /// An estimate, in bytes. It still counts what has been replaced.
    size: usize,
}

pub(super) struct Listing {
    /// Sorted by name. Ignored entries are left out.
    pub(super) entries: Vec<(OsString, FileType)>,
    pub(super) rules: Rules,
    has_own_rules: bool,
    /// Absent if it would not reveal a change.
    version: Option<(u64, Stamp)>,
}

/// Gives the listings for one walk.
pub(super) struct Lister {
    follows_gitignore: bool,
    /// The device whose listings may be kept and used again.
    device: Option<u64>,
}

impl Lister {
    /// Pass `is_own_user` if the walk has the worker's own rights. Another user may not see what the worker has listed.
    pub(super) fn new(base: &Path, follows_gitignore: bool, is_own_user: bool) -> Self {
        // A walk that fills the store must not keep all later walks out of it.
        if KEPT.lock().size > MAX_SIZE {
            forget_listings();
        }
        USED.notify_one();
        let is_reliable =
            rustix::fs::statfs(base).is_ok_and(|it| RELIABLE.contains(&(it.f_type as u32)));
        let device =
            rustix::fs::stat(base).ok().filter(|_| is_own_user && is_reliable).map(|it| it.st_dev);
        Self { follows_gitignore, device }
    }

    /// The rules that `base` inherits.
    pub(super) fn rules_above(&self, base: &Path) -> Rules {
        let top = base.ancestors().position(|folder| folder.join(".git").exists());
        let above =
            base.ancestors().skip(1).take(top.filter(|_| self.follows_gitignore).unwrap_or(0));
        Vec::from_iter(above)
            .into_iter()
            .rfold(Rules::default(), |outer, folder| rules_in(folder, &outer))
    }

    /// `None` if the folder cannot be read.
    pub(super) fn list(&self, folder: &Path, inherited: &Rules) -> Option<Arc<Listing>> {
        let mut version = self.version(folder);
        let earlier = KEPT.lock().listings.get(folder.as_os_str()).cloned();
        let rules = |has_own_rules: bool| match has_own_rules && self.follows_gitignore {
            true => rules_in(folder, inherited),
            false => inherited.clone(),
        };
        let is_current = |it: &&Arc<Listing>| {
            version.is_some() && it.version == version && it.rules == rules(it.has_own_rules)
        };
        if let Some(current) = earlier.as_ref().filter(is_current) {
            return Some(current.clone());
        }

        let mut entries = Vec::new();
        for entry in fs::read_dir(folder).ok()? {
            match entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?))) {
                Ok(entry) => entries.push(entry),
                // A listing that lacks an entry must not be used again.
                Err(_) => version = None,
            }
        }
        let has_own_rules =
            entries.iter().any(|(name, _)| gitignore::SOURCES.iter().any(|it| name == it));
        let rules = rules(has_own_rules);
        entries.retain(|(name, kind)| !rules.ignores(&folder.join(name), kind.is_dir()));
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        entries.shrink_to_fit();
        let listing = Arc::new(Listing { entries, rules, has_own_rules, version });
        let names = listing.entries.iter().map(|(name, _)| &**name).chain([folder.as_os_str()]);
        let (size, mut kept) = (names.map(|name| name.len() + ENTRY_OVERHEAD).sum(), KEPT.lock());
        if version.is_some() && kept.makes_room_for(size) {
            kept.listings.insert(folder.into(), listing.clone());
        }
        Some(listing)
    }

    fn version(&self, folder: &Path) -> Option<(u64, Stamp)> {
        let (device, now) = (self.device?, SystemTime::UNIX_EPOCH.elapsed().ok()?);
        let stat = rustix::fs::stat(folder).ok().filter(|stat| stat.st_dev == device)?;
        Some((device, stamp(&stat, now))).filter(|(_, stamp)| stamp.status.is_some())
    }
}

impl Kept {
    /// After one refusal, nothing more is kept. So no kept listing holds rules that were too large to keep.
    fn makes_room_for(&mut self, size: usize) -> bool {
        self.size = self.size.saturating_add(size);
        self.size <= MAX_SIZE
    }
}

fn rules_in(folder: &Path, inherited: &Rules) -> Rules {
    let earlier = KEPT.lock().rules.get(folder).cloned();
    let (rules, mut kept) = (inherited.inside(folder, earlier.as_ref()), KEPT.lock());
    let is_new = rules != *inherited && earlier.as_ref() != Some(&rules);
    if is_new && kept.makes_room_for(rules.size() + folder.as_os_str().len()) {
        kept.rules.insert(folder.into(), rules.clone());
    }
    rules
}

/// Runs for as long as the worker does.
pub(crate) async fn forget_listings_when_idle() {
    loop {
        USED.notified().await;
        while timeout(FORGET_AFTER, USED.notified()).await.is_ok() {}
        forget_listings();
        toolgate_jail::trim_heap();
    }
}

/// Frees the memory of the kept listings.
pub(crate) fn forget_listings() {
    *KEPT.lock() = Kept::default();
}
