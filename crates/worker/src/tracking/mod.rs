//! Finds out what each call changes in the worker's folder.
//!
//! [`Tracking`] owns a [`Tree`], which holds the snapshot of the folder. A *scan* compares the disk
//! with the snapshot, and sends the differences to the gateway through a [`Reporter`]. Each tracked
//! call is a [`ChangeSpan`], with one scan at its start and one at its end. A scan attributes what
//! it finds to the calls that were open since the previous scan. While inotify reports nothing, a
//! scan is one system call.

mod beneath;
mod copy;
mod examine;
mod export;
mod git;
mod ignores;
mod links;
mod locked;
mod restore;
mod scan;
mod tree;
mod watch;
mod worktree;
mod writers;

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::{Instant, timeout};
use toolgate_jail::process_tree::has_descendants;
use toolgate_protocol::call::{Event, Failure};
use toolgate_protocol::draft::{Export, Exported};
use toolgate_protocol::message;
use toolgate_protocol::pipe::{Receiver, Sender, Stream};
use toolgate_protocol::plan::MaskRule;
use toolgate_protocol::sandbox::FindIgnored;
use toolgate_protocol::tracking::{
    CallNumber, Inspect, Question, Report, Restore, ScanSummary, Seen, Track,
};

use crate::{cancel, paths, search};
use export::Exporter;
pub(crate) use restore::stop_restoring;
use tree::Tree;
use worktree::Worktree;

/// How long the processes of a cancelled call get to exit, before the call's last scan.
const EXIT_DELAY: Duration = Duration::from_millis(20);
/// The time between scans while a background process runs.
const BACKGROUND_SCAN_INTERVAL: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// A machine may hold thousands of separate sandboxes, most of them waiting for a model. One that has been idle this
/// long suspends its tree, which costs its next call a scan of everything.
const SUSPEND_AFTER: Duration = Duration::from_secs(10);
/// A scan that adds more entries than this leaves enough free memory behind to be worth giving back.
const LARGE_SCAN: usize = 1000;

#[derive(Clone)]
pub(crate) struct Tracking(Arc<AsyncMutex<State>>);

struct State {
    root: PathBuf,
    mask_rules: Vec<MaskRule>,
    /// `None` until the gateway has sent [`Track`], and after any failure.
    session: Option<(Tree, Stream)>,
    /// Present if the folder is a linked worktree.
    worktree: Option<Worktree>,
    open: Vec<CallNumber>,
    /// Whether a process may have been running outside any call since the previous scan.
    has_background_processes: bool,
    has_periodic_scan: bool,
    /// Present while a task waits to suspend the tree.
    suspend_at: Option<Instant>,
}

/// The time during which changes are attributed to one call. If the span is dropped without
/// [`ChangeSpan::close`], the call was cancelled, and the final scan still runs.
pub(crate) struct ChangeSpan(Option<(Tracking, CallNumber)>);

/// Sends reports to the gateway. It blocks, so it must not be used on the async runtime's thread.
struct Reporter<'a> {
    runtime: Handle,
    /// The stream, and whether anything has been sent on it.
    out: Mutex<(&'a mut Stream, bool)>,
}

#[derive(Clone, Copy, Default)]
struct ScanOptions {
    is_first: bool,
    is_recovering: bool,
    abandoned: Option<CallNumber>,
}

impl Tracking {
    pub(crate) fn new(root: PathBuf, mask_rules: Vec<MaskRule>) -> Self {
        let (session, worktree, open, has_background_processes, has_periodic_scan, suspend_at) =
            Default::default();
        Self(Arc::new(
            State {
                root,
                mask_rules,
                session,
                worktree,
                open,
                has_background_processes,
                has_periodic_scan,
                suspend_at,
            }
            .into(),
        ))
    }

    pub(crate) async fn follow(&self, track: Track, mut stream: Stream) -> io::Result<()> {
        let mut state = self.lock().await;
        let mut tree = Tree::new(state.root.clone(), &state.mask_rules, &track);
        while let Some(Some(stored)) = stream.receiver.receive().await? {
            tree.load(stored)?;
        }
        state.worktree = Worktree::find(&state.root, track.max_file_size);
        state.session = Some((tree, stream));
        let first =
            ScanOptions { is_first: true, is_recovering: track.is_recovering, abandoned: None };
        self.mark_in_use(&mut state);
        scan(state, first, |_| {}).await.map(drop).map_err(io::Error::other)
    }

    pub(crate) async fn begin(&self, call: CallNumber) -> Result<ChangeSpan, Failure> {
        let mut span = ChangeSpan(Some((self.clone(), call)));
        if let Err(why) =
            scan(self.lock().await, ScanOptions::default(), move |state| state.open.push(call))
                .await
        {
            self.lock().await.open.retain(|&open| open != call);
            span.0 = None;
            return Err(Failure::new(format!("the call did not run: {why}")));
        }
        Ok(span)
    }

    pub(crate) async fn inspect(&self, Inspect { paths }: Inspect) -> Result<Vec<Seen>, Failure> {
        let mut state = self.lock().await;
        if let Some((tree, _)) = &mut state.session {
            tree.demand(&paths);
        }
        let state = scan(state, ScanOptions::default(), |_| {}).await.map_err(Failure::new)?;
        on_thread(move || {
            let tree = state.tree()?;
            let in_worktree = |path| state.worktree.as_ref()?.inspect(path);
            Ok(paths
                .iter()
                .map(|path| in_worktree(path).unwrap_or_else(|| tree.inspect(path)))
                .collect())
        })
        .await
        .map_err(Failure::new)
    }

    /// With `is_seed`, the scans track every new folder for as long as the result is held. See `Unpack::is_seed`.
    pub(crate) async fn seeding(&self, is_seed: bool) -> Option<Arc<()>> {
        if !is_seed {
            return None;
        }
        self.lock().await.session.as_ref().map(|(tree, _)| tree.seeds.clone())
    }

    pub(crate) async fn find_ignored(&self, request: FindIgnored) -> Result<Vec<bool>, Failure> {
        let state = self.lock().await;
        let finding = on_thread(move || {
            let ignores = &state.tree()?.ignores;
            Ok(request.paths.iter().map(|path| ignores.is_passed_over(path)).collect())
        });
        finding.await.map_err(Failure::new)
    }

    pub(crate) async fn restore(&self, request: Restore, input: Receiver) -> Result<(), Failure> {
        let state = self.lock().await;
        on_thread(move || restore::restore(state.tree()?, state.worktree.as_ref(), &request, input))
            .await
            .map_err(Failure::new)
    }

    /// Dropping the future stops the copying.
    pub(crate) async fn export(
        &self,
        request: Export,
        out: &mut Sender,
    ) -> Result<Exported, Failure> {
        let mut state = self.lock().await;
        // A separate sandbox can be copied under `--no-undo` too.
        let is_untracked = request.is_exact && state.session.is_none();
        if !is_untracked {
            state = scan(state, ScanOptions::default(), |_| {}).await.map_err(Failure::new)?;
        }
        let (bytes_copied, (cancel, _on_drop)) = (Arc::<AtomicU64>::default(), cancel::pair());
        let counter = bytes_copied.clone();
        let mut copying = pin!(on_thread(move || {
            let blank = |root: &PathBuf| Tree::new(root.clone(), &[], &Track::default());
            let copy = |tree: &Tree, to: &Path| {
                let exporter = Exporter {
                    tree,
                    to,
                    request: &request,
                    bytes_copied: &counter,
                    cancel: &cancel,
                    result: Mutex::default(),
                };
                exporter.run().map_err(|cause| paths::plainly(&cause))
            };
            let (mut exported, listings) = match is_untracked {
                true => copy(&blank(&state.root), &request.to)?,
                false => copy(state.tree()?, &request.to)?,
            };
            for (from, to) in &request.others {
                exported.unreadable.extend(copy(&blank(from), to)?.0.unreadable);
            }
            Ok((exported, listings))
        }));
        let lost = |cause: io::Error| Failure::new(cause.to_string());
        let (exported, listings) = loop {
            match timeout(PROGRESS_INTERVAL, &mut copying).await {
                Ok(copied) => break copied.map_err(Failure::new)?,
                Err(_) => {
                    let count = bytes_copied.load(Ordering::Relaxed).to_string();
                    out.send(&Event::<()>::Text(count)).await.map_err(lost)?;
                }
            }
        };
        for listing in &listings {
            let encoded = message::encode(listing).map_err(lost)?;
            out.send(&Event::<()>::Stdout(encoded.into())).await.map_err(lost)?;
        }
        Ok(exported)
    }

    /// Ends the tracking first, so that the deletion is not reported as a change.
    pub(crate) async fn remove_root(&self) -> Result<(), Failure> {
        let mut state = self.lock().await;
        state.session = None;
        let removing = on_thread(move || {
            std::fs::remove_dir_all(&state.root).map_err(|cause| cause.to_string())
        });
        removing.await.map_err(Failure::new)
    }

    /// Call this after killing every process. Returns once all that those processes changed is
    /// stored.
    pub(crate) async fn flush(&self) {
        while !self.lock().await.open.is_empty() {
            tokio::time::sleep(EXIT_DELAY).await;
        }
        let state = self.lock().await;
        if state.has_background_processes {
            let _ = scan(state, ScanOptions::default(), |_| {}).await;
        }
    }

    /// Returns whether the call's changes are stored.
    async fn end(self, call: CallNumber, is_abandoned: bool) -> bool {
        let last =
            ScanOptions { abandoned: is_abandoned.then_some(call), ..ScanOptions::default() };
        let scanned =
            scan(self.lock().await, last, move |state| state.open.retain(|&open| open != call));
        let Ok(mut state) = scanned.await else { return false };
        if state.has_background_processes && !std::mem::replace(&mut state.has_periodic_scan, true)
        {
            tokio::spawn(self.scan_periodically());
        }
        true
    }

    /// Scans periodically while background processes run. What such a process deletes must be
    /// recorded even before the next call.
    async fn scan_periodically(self) {
        loop {
            tokio::time::sleep(BACKGROUND_SCAN_INTERVAL).await;
            let mut state = self.lock().await;
            if !state.has_background_processes || state.session.is_none() {
                state.has_periodic_scan = false;
                return;
            }
            if state.open.is_empty() {
                let _ = scan(state, ScanOptions::default(), |_| {}).await;
            }
        }
    }

    async fn lock(&self) -> OwnedMutexGuard<State> {
        let mut state = self.0.clone().lock_owned().await;
        self.mark_in_use(&mut state);
        state
    }

    fn mark_in_use(&self, state: &mut State) {
        let Some((tree, _)) = state.session.as_mut().filter(|(tree, _)| tree.has_baseline) else {
            return;
        };
        tree.resume();
        if state.suspend_at.replace(Instant::now() + SUSPEND_AFTER).is_none() {
            tokio::spawn(self.clone().suspend_when_idle());
        }
    }

    async fn suspend_when_idle(self) {
        let mut state = self.0.lock().await;
        while let Some(deadline) = state.suspend_at.take().filter(|&at| at > Instant::now()) {
            state.suspend_at = Some(deadline);
            drop(state);
            tokio::time::sleep_until(deadline).await;
            state = self.0.lock().await;
        }
        // A call or a process that is still running leads to another scan, and so to another wait.
        let is_idle = state.open.is_empty() && !state.has_background_processes;
        if let Some((tree, _)) = state.session.as_mut().filter(|_| is_idle) {
            toolgate_jail::shrink_heaps_eagerly();
            // A tree that cannot be encoded just stays as it is.
            let _ = tree.suspend();
            search::forget_listings();
            toolgate_jail::trim_heap();
        }
    }
}

impl ChangeSpan {
    /// Returns whether the call's changes are stored.
    pub(crate) async fn close(mut self) -> bool {
        let Some((tracking, call)) = self.0.clone() else { return true };
        let is_stored = tracking.end(call, false).await;
        self.0 = None;
        is_stored
    }
}

impl Drop for ChangeSpan {
    fn drop(&mut self) {
        if let Some((tracking, call)) = self.0.take() {
            tokio::spawn(async move {
                tokio::time::sleep(EXIT_DELAY).await;
                tracking.end(call, true).await
            });
        }
    }
}

/// Scans, and then runs `then`. Once the scan has begun, both finish even if this future is
/// dropped.
async fn scan(
    mut state: OwnedMutexGuard<State>,
    options: ScanOptions,
    then: impl FnOnce(&mut State) + Send + 'static,
) -> Result<OwnedMutexGuard<State>, String> {
    let is_needless = options.abandoned.is_none()
        && state.session.as_mut().is_some_and(|(tree, _)| tree.is_current())
        && state.worktree.iter().all(Worktree::is_current);
    let perform = move || {
        // Check before the scan. A process that exits during the scan may have changed a file that
        // the scan had already passed.
        let has_background_processes = has_descendants();
        let outcome = if is_needless { Ok(()) } else { state.scan_and_report(options) };
        state.has_background_processes = has_background_processes;
        then(&mut state);
        outcome.map(|()| state)
    };
    if is_needless { perform() } else { on_thread(perform).await }
}

impl State {
    fn tree(&self) -> Result<&Tree, String> {
        self.session
            .as_ref()
            .map(|(tree, _)| tree)
            .ok_or_else(|| tracking_error("the store failed; try again"))
    }

    fn scan_and_report(
        &mut self,
        ScanOptions { is_first, is_recovering, abandoned }: ScanOptions,
    ) -> Result<(), String> {
        self.tree()?;
        let (mut tree, mut stream) = self.session.take().expect("it has a tree");
        let known = if is_first { 0 } else { tree.count };
        let reporter = Reporter { runtime: Handle::current(), out: (&mut stream, false).into() };
        let is_attributed = is_recovering || self.has_background_processes || !self.open.is_empty();
        let updated = scan::update(&mut tree, &reporter, is_attributed, is_first).and_then(|()| {
            tree.ignores.forget_gone(|folder| tree.folders.contains_key(folder), &reporter)?;
            self.worktree.iter_mut().try_for_each(|it| it.update(&reporter, is_attributed))
        });
        if is_first || abandoned.is_some() || reporter.has_sent() {
            let summary = ScanSummary {
                calls: self.open.clone(),
                abandoned,
                fallback: tree.fallback.clone(),
                shortfall: is_first.then(|| tree.shortfall()).flatten(),
            };
            let sent = updated.and_then(|()| reporter.send(&Report::End(summary)));
            // Read the gateway's answer before checking `sent`, because its error explains more
            // than a closed stream does.
            match Handle::current().block_on(stream.receiver.receive::<Result<(), String>>()) {
                Ok(Some(stored)) => stored?,
                _ => {
                    sent.map_err(tracking_error)?;
                    return Err(tracking_error("the gateway hung up"));
                }
            }
            sent.map_err(tracking_error)?;
        }
        if tree.count > known + LARGE_SCAN {
            toolgate_jail::trim_heap();
        }
        self.session = Some((tree, stream));
        Ok(())
    }
}

impl Reporter<'_> {
    fn send(&self, report: &Report) -> io::Result<()> {
        let mut out = self.out.lock();
        out.1 = true;
        self.runtime.block_on(out.0.sender.send(report))
    }

    fn ask<A: DeserializeOwned>(&self, question: Question) -> io::Result<A> {
        let (stream, has_sent) = &mut *self.out.lock();
        *has_sent = true;
        let answer: Option<Result<A, String>> = self.runtime.block_on(async {
            stream.sender.send(&Report::Question(question)).await?;
            stream.receiver.receive().await
        })?;
        answer.unwrap_or_else(|| Err("the gateway hung up".into())).map_err(io::Error::other)
    }

    fn has_sent(&self) -> bool {
        self.out.lock().1
    }
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(tracking_error)?
}

fn tracking_error(cause: impl std::fmt::Display) -> String {
    format!("changes cannot be tracked: {cause}")
}
