//! Spreads work on many files over the machine's cores. If a process limit prevents new threads, the
//! calling thread does all the work.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};

/// Threads are worth starting for this many folders or files.
const PARALLEL_FROM: usize = 16;
/// More threads than this only fight over the disk.
const MAX_THREADS: usize = 12;

/// Finding this out reads the whole table of mounts, so it is done once.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));

/// Returns each item with its result, in no particular order.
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
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..*THREADS)
            .flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, share))
            .collect();
        let mut all = share()?;
        for helper in helpers {
            all.extend(helper.join().map_err(|_| io::Error::other("a thread crashed"))??);
        }
        Ok(all)
    })
}

/// Performs `first`, and every task that performing a task leads to. Each thread makes one performer. A performer returns the
/// further tasks, which are begun in that order and before any older task.
pub(crate) fn depth_first<T: Send, P: FnMut(T) -> Vec<T>>(
    first: T,
    performer: impl Fn() -> P + Sync,
) {
    let stack = Stack { state: Mutex::new((vec![first], 0)), changed: Condvar::new() };
    let share = || {
        let mut perform = performer();
        while let Some((task, mut running)) = stack.take() {
            running.further = perform(task);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..*THREADS {
            let _ = std::thread::Builder::new().spawn_scoped(scope, share);
        }
        share();
    });
}

struct Stack<T> {
    /// The tasks that wait, and the number that are running.
    state: Mutex<(Vec<T>, usize)>,
    changed: Condvar,
}

/// Ends a task when it is dropped, so that a panic leaves no thread waiting.
struct Running<'a, T> {
    stack: &'a Stack<T>,
    further: Vec<T>,
}

impl<T> Stack<T> {
    /// `None` once every task has ended.
    fn take(&self) -> Option<(T, Running<'_, T>)> {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |(waiting, running)| waiting.is_empty() && *running > 0);
        let task = state.0.pop()?;
        state.1 += 1;
        Some((task, Running { stack: self, further: Vec::new() }))
    }
}

impl<T> Drop for Running<'_, T> {
    fn drop(&mut self) {
        let (waiting, running) = &mut *self.stack.state.lock();
        waiting.extend(self.further.drain(..).rev());
        *running -= 1;
        self.stack.changed.notify_all();
    }
}
