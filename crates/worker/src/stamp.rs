//! Condenses a file's `stat` into a [`Stamp`], which tells later whether the file has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rustix::fs::Stat;
use toolgate_protocol::tracking::Stamp;

/// The assumed resolution of file times: `TICK` if a time has a fraction of a second, and
/// `COARSE_TICK` if it has none.
const TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The stamp has no `status` if the file changed so shortly before `now` that a second change could get the same time.
pub(crate) fn stamp(stat: &Stat, now: Duration) -> Stamp {
    let changed = Duration::new(stat.st_ctime as u64, stat.st_ctime_nsec as u32);
    let tick = if stat.st_ctime_nsec == 0 { COARSE_TICK } else { TICK };
    Stamp {
        content: hash((stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec)),
        status: (now.abs_diff(changed) > tick).then(|| hash((changed, stat.st_mode))),
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
