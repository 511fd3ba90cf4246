//! Receives the results of a worker's scans, and stores them for undo.
//!
//! Each tracked runtime has a [`Tracker`]. For each worker it opens one `TrackingStream`, which sends
//! the latest stored snapshot to the worker, and then stores the changes and file contents that each
//! scan reports.

use std::io;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use serde_json::json;
use tokio::sync::watch;
use toolgate_protocol::call::Call;
use toolgate_protocol::handshake::Ready;
use toolgate_protocol::message;
use toolgate_protocol::pipe::{Sender, Stream};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{
    CallNumber, Change, PIECE_SIZE, Question, Report, RuleChange, ScanSummary, Stored, Track,
};

use super::host_warnings::{self, HostWarnings};
use super::placeholders;
use super::worker::Worker;
use crate::admission::Admission;
use crate::admission::call::PendingCall;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::base::state::State;
use crate::model::call::{Caller, Principal};
use crate::model::policy::Verdict;
use crate::model::record::{BACKGROUND, CallRecord, Status};
use crate::model::settings::Settings;
use crate::model::tree::{Coverage, Tree};
use crate::store::copies::claim::claim;
use crate::store::copies::rules::RulePath;
use crate::store::copies::{Copies, Snapshot, StoreError, Update};
use crate::store::journal::{ChangeSpan, Scan};

/// Pieces are stored in batches of this many bytes. Each piece counts as its size plus
/// `PIECE_OVERHEAD`.
const BATCH_SIZE: usize = 4 << 20;
const PIECE_OVERHEAD: usize = 256;
/// Bounds the names and hashes of one scan, which are held in memory until the scan ends.
const MAX_SNAPSHOT_SIZE: usize = 256 << 20;
/// A temporary workspace with fewer entries than this is scanned rather than watched. Otherwise
/// hundreds of small sandboxes would use up a user's 128 inotify instances.
const SCANNED_UP_TO: usize = 500;
/// How far a file's time can lag behind the clock.
const FILE_TIME_LAG_US: i64 = 10_000;

pub(crate) struct Tracker {
    pub(crate) tree: Tree,
    /// Distinguishes this runtime's calls from those of another runtime that tracks the same tree.
    id: i64,
    /// The workspace under which the journal lists this runtime's calls.
    workspace: String,
    /// Whether the runtime was started only for an undo, and so needs to see only the undo's paths.
    is_for_undo: bool,
    /// Whether the tree is a separate sandbox's.
    has_baseline: bool,
    following: Mutex<(Weak<Worker>, watch::Receiver<Phase>)>,
    progress: watch::Sender<Progress>,
    pub(super) warnings: HostWarnings,
}

#[derive(Clone)]
enum Phase {
    Starting,
    Following,
    Failed(String),
}

#[derive(Clone, Default)]
pub struct Progress {
    /// Whether the first scan of the workspace is under way.
    pub is_starting: bool,
    pub bytes_copied: u64,
    /// Why each call scans the workspace, if it does.
    pub fallback: Option<String>,
    /// Whether the first scan has ended.
    pub has_started: bool,
    /// What the first scan had no room to copy, in words.
    pub shortfall: Option<String>,
    /// How many scans have found a change.
    pub(crate) changing_scans: u64,
}

impl Tracker {
    pub(crate) fn new(tree: Tree, settings: &Settings, warnings: HostWarnings) -> Self {
        let following = (Weak::new(), watch::channel(Phase::Starting).1).into();
        let progress = Default::default();
        let workspace = settings.logged_workspace();
        let is_for_undo = settings.is_for_undo() && !settings.child.scans_everything;
        Self {
            id: fastrand::i64(1..),
            tree,
            workspace,
            is_for_undo,
            has_baseline: settings.child.sandbox.is_some(),
            following,
            progress,
            warnings,
        }
    }

    pub(super) fn span(&self) -> ChangeSpan {
        ChangeSpan::new(self.tree.id, self.id)
    }

    pub(crate) fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    pub(crate) fn coverage(&self, ready: Option<&Ready>, state: &State) -> Coverage {
        if ready.is_some_and(|ready| self.declines(ready)) {
            return Coverage::none(match self.has_baseline {
                true => "it starts in /; name a workdir",
                false => "it starts in / or a home folder; name a --workspace",
            });
        }
        let found = Copies::open(state)
            .and_then(|copies| copies.left_out(self.tree.id))
            .unwrap_or_default();
        Coverage { fallback: self.progress.borrow().fallback.clone(), ..self.tree.coverage(found) }
    }

    /// Whether a worker has been asked to track anything.
    pub(crate) fn is_in_use(&self) -> bool {
        self.following.lock().0.strong_count() > 0
    }

    /// Whether every scan so far has been stored.
    pub(super) fn is_following(&self) -> bool {
        matches!(*self.following.lock().1.borrow(), Phase::Following)
    }

    fn declines(&self, ready: &Ready) -> bool {
        (ready.holds_home && self.tree.has_no_named_folder())
            || (self.has_baseline && ready.cwd == "/")
    }

    /// Has the next call start the tracking again, and judge every folder anew.
    pub(crate) fn restart(&self) {
        self.following.lock().0 = Weak::new();
    }

    /// Returns once `worker` has a stored snapshot to compare with. Returns false if its folder is not
    /// to be tracked.
    pub(crate) async fn follow(
        self: &Arc<Self>,
        worker: &Arc<Worker>,
        admission: &Arc<Admission>,
    ) -> Result<bool, ToolError> {
        if self.declines(&worker.ready) {
            return Ok(false);
        }
        let refusal = |why: &str| ToolError::new(format!("the call did not run: {why}"));
        admission.store.check().map_err(|cause| refusal(&failure(&cause)))?;
        let mut phase = {
            let (followed, phase) = &mut *self.following.lock();
            if followed.as_ptr() != Arc::as_ptr(worker)
                || matches!(*phase.borrow(), Phase::Failed(_))
            {
                let stream =
                    worker.pipe.open().map_err(|cause| ToolError::new(cause.to_string()))?;
                let tracking = TrackingStream {
                    tracker: self.clone(),
                    admission: admission.clone(),
                    phase: watch::Sender::new(Phase::Starting),
                    predecessor: Mutex::default(),
                };
                (*followed, *phase) = (Arc::downgrade(worker), tracking.phase.subscribe());
                tokio::spawn(tracking.run(stream));
            }
            phase.clone()
        };
        match phase.wait_for(|phase| !matches!(phase, Phase::Starting)).await.as_deref() {
            Ok(Phase::Following) => Ok(true),
            Ok(Phase::Failed(why)) => Err(refusal(why)),
            _ => Err(ToolError::new("the runtime is shutting down")),
        }
    }
}

/// The tracking stream to one worker. After a failure, the next call opens a new one from the stored
/// snapshot.
struct TrackingStream {
    tracker: Arc<Tracker>,
    admission: Arc<Admission>,
    phase: watch::Sender<Phase>,
    /// The tree whose folders a first snapshot must track too, unless the user has changed the rules.
    predecessor: Mutex<Option<i64>>,
}

#[derive(Default)]
struct Received {
    changes: Vec<Change>,
    folders: Vec<(Relative, Update)>,
}

impl TrackingStream {
    async fn run(self, mut stream: Stream) {
        self.tracker
            .progress
            .send_modify(|progress| (progress.is_starting, progress.bytes_copied) = (true, 0));
        let Err(cause) = self.follow(&mut stream).await;
        let why = failure(&cause);
        if !matches!(cause, StoreError::Io(_)) {
            tracing::error!(%cause, "cannot keep copies for undo");
        }
        self.tracker
            .progress
            .send_modify(|progress| (progress.is_starting, progress.has_started) = (false, true));
        self.phase.send_replace(Phase::Failed(why.clone()));
        drop(stream.receiver);
        let _ = stream.sender.send(&Err::<(), _>(why)).await;
    }

    async fn follow(&self, stream: &mut Stream) -> Result<std::convert::Infallible, StoreError> {
        let tracker = self.tracker.clone();
        let loading = self.admission.store.with(move |connections| {
            let (Tracker { tree, id, is_for_undo, .. }, copies) = (&*tracker, &connections.copies);
            let claim = claim(tree.id, tree.is_lasting, &connections.state)?;
            let unsettled = connections.change_log.unsettled(tree, *id, &connections.state)?;
            let has_snapshot = copies.tracks(tree.id, &Relative::default())?;
            let predecessor = if has_snapshot { None } else { connections.predecessor(tree)? };
            let track = Track {
                max_file_size: tree.bounds.file,
                max_total_size: tree.bounds.workspace(),
                skipped: tree.skipped.clone(),
                watch_from: if tree.is_lasting { 0 } else { SCANNED_UP_TO },
                is_recovering: !unsettled.is_empty(),
                // An unsettled call may have changed any path.
                is_on_demand: *is_for_undo && unsettled.is_empty() && has_snapshot,
                has_predecessor: predecessor.is_some(),
                has_baseline: tracker.has_baseline,
                damaged: copies.damaged()?,
            };
            let rules = copies.rules(tree)?.into_iter();
            let mut stored: Vec<_> = rules.map(|(path, file)| Stored::Rules(path, file)).collect();
            if !track.is_on_demand {
                let folders = copies.encoded(tree.id, Snapshot::Latest)?.into_iter();
                stored.extend(folders.map(|(path, listing)| Stored::Folder(path, listing.into())));
            }
            Ok((claim, unsettled, predecessor, track, stored))
        });
        let (_claim, mut unsettled, predecessor, track, stored) = loading.await?;
        *self.predecessor.lock() = predecessor;
        stream.sender.send(&Call::plain(track)).await?;
        for item in stored {
            stream.sender.send(&Some(item)).await?;
        }
        stream.sender.send(&None::<()>).await?;

        let mut previous_us = None;
        loop {
            let (mut received, summary) = self.receive(stream).await?;
            // An undo changes files, so the first report after it is the one that has those changes.
            let since_us = previous_us.replace(Timestamp::now().as_microsecond());
            if let Some(since_us) = since_us.filter(|_| !received.changes.is_empty()) {
                let (tracker, mut changes) = (self.tracker.clone(), received.changes);
                let subtracting = self.admission.store.with(move |connections| {
                    connections.change_log.subtract_undos(
                        tracker.tree.id,
                        tracker.id,
                        since_us,
                        &mut changes,
                    )?;
                    Ok(changes)
                });
                received.changes = subtracting.await?;
            }
            let fallback = summary.fallback.as_ref().map(|why| format!("{why:.200}"));
            let shortfall = (summary.shortfall.as_ref())
                .map(|(count, first)| self.tracker.tree.shortfall(*count, first));
            let has_changes = !received.changes.is_empty();
            self.store(received, summary, std::mem::take(&mut unsettled)).await?;
            stream.sender.send(&Ok::<(), String>(())).await?;
            self.tracker.progress.send_modify(|progress| {
                (progress.is_starting, progress.has_started) = (false, true);
                progress.fallback = fallback;
                progress.changing_scans += u64::from(has_changes);
                progress.shortfall = shortfall.or(progress.shortfall.take());
            });
            self.phase.send_replace(Phase::Following);
        }
    }

    async fn answer(&self, question: Question, out: &mut Sender) -> Result<(), StoreError> {
        let (tracker, store) = (self.tracker.clone(), &self.admission.store);
        let sent = match question {
            Question::Listing(folder) => {
                let listing = store.with(move |it| it.copies.listing(tracker.tree.id, &folder));
                out.send(&Ok::<_, String>(listing.await?.map(ByteBuf::from))).await
            }
            Question::WasTracked(folder) => {
                let was_tracked = store.with(move |it| {
                    Ok(it.change_log.has_removed_folder(&tracker.tree, &folder.0)?)
                });
                out.send(&Ok::<_, String>(was_tracked.await?)).await
            }
            Question::IsInPredecessor(folder) => {
                let tree = *self.predecessor.lock();
                let is_tracked = store
                    .with(move |it| tree.map_or(Ok(false), |tree| it.copies.tracks(tree, &folder)));
                out.send(&Ok::<_, String>(is_tracked.await?)).await
            }
            Question::IsInBaseline(folder) => {
                let is_there =
                    store.with(move |it| it.copies.is_in_baseline(tracker.tree.id, &folder));
                out.send(&Ok::<_, String>(is_there.await?)).await
            }
            Question::Missing(hashes) => {
                let missing = store.with(move |it| it.copies.missing(hashes));
                out.send(&Ok::<_, String>(missing.await?)).await
            }
            Question::RulesGone(path) => {
                let forgetting = store
                    .with(move |it| it.copies.forget_rules(&RulePath::new(&tracker.tree, &path)?));
                out.send(&Ok::<_, String>(forgetting.await.map(|()| true)?)).await
            }
            Question::Rules(RuleChange { path, text, changed_us, is_attributed }) => {
                let editing = store.with(move |connections| {
                    let Tracker { tree, id, .. } = &*tracker;
                    let path = RulePath::new(tree, &path)?;
                    // Another machine's clock cannot be compared with the journal's.
                    let changed_us = (changed_us.filter(|_| tree.is_on_this_machine()))
                        .map_or(i64::MAX, |time| time.saturating_add(FILE_TIME_LAG_US));
                    let is_by_user = !is_attributed
                        && !connections.change_log.has_unsettled_at(&path.key, *id, changed_us)?;
                    let (trusted, is_by_user) =
                        connections.copies.edit_rules(tree, &path, text, is_by_user)?;
                    Ok((trusted, is_by_user && !path.is_outer))
                });
                let (trusted, has_new_rules) = editing.await?;
                self.predecessor.lock().take_if(|_| has_new_rules);
                out.send(&Ok::<_, String>(trusted)).await
            }
        };
        Ok(sent?)
    }

    /// Receives the reports of one scan. Each batch of pieces is stored while the next batch arrives.
    async fn receive(&self, stream: &mut Stream) -> Result<(Received, ScanSummary), StoreError> {
        let (mut received, mut bytes_left) = (Received::default(), MAX_SNAPSHOT_SIZE);
        let (mut batch, mut batch_size, mut since_us) = (Vec::new(), 0, None);
        let mut storing: BoxFuture<Result<(), StoreError>> = ready(Ok(())).boxed();
        let cap = self.tracker.tree.bounds.store;
        let too_many = || {
            let size = MAX_SNAPSHOT_SIZE >> 20;
            io::Error::other(format!(
                "the list of its changes is over {size} MiB; look for a flood of new files"
            ))
        };
        loop {
            let report: Report = stream
                .receiver
                .receive()
                .await?
                .ok_or_else(|| io::Error::other("the worker has gone"))?;
            let since_us = *since_us.get_or_insert_with(|| Timestamp::now().as_microsecond());
            if !matches!(report, Report::Piece(_)) {
                bytes_left = bytes_left
                    .checked_sub(message::encode(&report)?.len() + size_of::<Change>())
                    .ok_or_else(too_many)?;
            }
            let mut summary = None;
            match report {
                Report::Piece(piece) if piece.bytes.len() <= PIECE_SIZE => {
                    batch_size += piece.bytes.len() + PIECE_OVERHEAD;
                    batch.push(piece);
                }
                Report::Change(change) if change.path.is_plain() => received.changes.push(change),
                Report::Folder(folder, listing) => received
                    .folders
                    .push((folder, listing.map_or(Update::Removed, Update::Replaced))),
                Report::Amended(folder, entries) => {
                    received.folders.push((folder, Update::Amended(entries)))
                }
                Report::Question(question) => self.answer(question, &mut stream.sender).await?,
                Report::End(end) => summary = Some(end),
                _ => return Err(io::Error::other("the worker sent an invalid report").into()),
            }
            if batch_size >= BATCH_SIZE.min(cap as usize / 16)
                || (summary.is_some() && batch_size > 0)
            {
                storing.await?;
                let (pieces, size) = (std::mem::take(&mut batch), std::mem::take(&mut batch_size));
                self.tracker.progress.send_modify(|progress| {
                    progress.bytes_copied += (size - pieces.len() * PIECE_OVERHEAD) as u64
                });
                storing = self
                    .admission
                    .store
                    .with(move |connections| connections.put_within(cap, &pieces, since_us))
                    .boxed();
            }
            if let Some(summary) = summary {
                return storing.await.map(|()| (received, summary));
            }
        }
    }

    async fn store(
        &self,
        Received { mut changes, folders }: Received,
        summary: ScanSummary,
        late: Vec<CallNumber>,
    ) -> Result<(), StoreError> {
        let ScanSummary { mut calls, abandoned, .. } = summary;
        placeholders::leave_out(&mut changes);
        if changes.is_empty() && folders.is_empty() && late.is_empty() && abandoned.is_none() {
            return Ok(());
        }
        let running = calls.clone();
        if !changes.is_empty() && calls.is_empty() && late.is_empty() {
            calls.push(self.record_background_call().await.map_err(io::Error::other)?);
        }
        let tracker = self.tracker.clone();
        let storing = self.admission.store.with(move |connections| {
            changes.retain(|change| !connections.copies.is_index_refresh(change));
            let Tracker { tree, id, .. } = &*tracker;
            let warning = tracker.warnings.find(&changes, &connections.copies);
            let scan = Scan { tree, tracker: *id, calls, late, abandoned, changes };
            connections.change_log.record(&scan, &connections.state)?;
            connections
                .copies
                .update_snapshot(tree.id, &folders)
                .map(|()| connections.copies.checkpoint(&connections.state))
                .map(|()| warning)
        });
        if let Some(warning) = storing.await? {
            self.tracker
                .warnings
                .report(warning, running, self.own_call(host_warnings::TOOL))
                .await;
        }
        Ok(())
    }

    /// Records a call to own the changes that were made between calls, while a process of the agent's
    /// was running.
    async fn record_background_call(&self) -> Result<CallNumber, ToolError> {
        let mut call = self.own_call(BACKGROUND);
        call.span = Some(self.tracker.span());
        call.execute(Verdict::by_default(), |call| ready((call.number(), Status::Done.into())))
            .await
    }

    /// A row for the journal that no caller has asked for.
    fn own_call(&self, tool: &'static str) -> PendingCall {
        let (caller, workspace) =
            (Caller::new("unknown", Principal::Client), self.tracker.workspace.clone());
        let mut record = CallRecord::new(CallId::fresh(), &caller, workspace, tool, json!({}));
        record.classify(tool, tool);
        record.runtime = Some(self.tracker.tree.runtime.clone());
        PendingCall::new(&self.admission, record)
    }
}

/// Why calls that can write do not run, and what to do about it.
fn failure(cause: &StoreError) -> String {
    let remedy = match cause {
        StoreError::Gone(_) => "restart toolgate",
        _ => "make room, or pass --no-undo",
    };
    format!("a copy of the workspace cannot be kept for undo: {cause}. The user can {remedy}")
}
