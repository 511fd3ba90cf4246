//! Spreads work on many files over the machine's cores.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Threads are worth starting for this many folders or files.
const PARALLEL_FROM: usize = 16;
const MAX_THREADS: usize = 8;

/// Returns each item with its result, in no particular order. If a process limit prevents new
/// threads, this thread does all the work.
pub(crate) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> io::Result<U> + Sync,
) -> io::Result<Vec<(&T, U)>> {
    let next = AtomicUsize::new(0);
    let share = || -> io::Result<Vec<(&T, U)>> {
        std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed)))
            .map(|item| Ok((item, work(item)?)))
            .collect()
    };
    if items.len() < PARALLEL_FROM {
        return share();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads)
            .flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, share))
            .collect();
        let mut all = share()?;
        for helper in helpers {
            all.extend(helper.join().map_err(|_| io::Error::other("a thread crashed"))??);
        }
        Ok(all)
    })
}
