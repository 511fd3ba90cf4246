//! Takes back what calls changed, and keeps what has been done since.
//!
//! The gateway only plans. The files are written by a worker, in the runtime that the calls had, as a
//! tracked call like any other. So an undo reaches nothing that they could not, and can itself be undone.

mod choice;
mod merge;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_bytes::ByteBuf;
use serde_json::json;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Hash, Restore, Seen};

use crate::admission::Ending;
use crate::call::{Caller, ToolError};
use crate::call_id::CallId;
use crate::changes::{Changed, Store, summarize};
use crate::gateway::Gateway;
use crate::journal::{Log, UNDO};
use crate::policy::Verdict;
use crate::runtime::{Runtime, Setting};
pub use choice::Choice;
use choice::Chosen;
use plan::Plan;

/// So many of the longest paths fit in one message.
const PATHS_AT_ONCE: usize = 8000;
const PIECES_AT_ONCE: usize = 32;

/// What an undo did, or would do.
#[derive(Serialize, JsonSchema)]
pub struct Undone {
    /// The undo's own call, if it changed anything.
    pub id: Option<CallId>,
    /// The calls that it is about, oldest first.
    pub calls: Vec<CallId>,
    /// What it changes.
    pub changes: Vec<Changed>,
    /// If there is any, nothing was changed.
    pub conflicts: Vec<Obstacle>,
    /// The files that it cannot put back.
    pub left: Vec<Obstacle>,
    /// What else it cannot take back, and doubts about whose the changes were.
    pub notes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Obstacle {
    pub path: String,
    pub reason: String,
}

impl Obstacle {
    fn new(path: &Relative, reason: impl Into<String>) -> Self {
        Self { path: path.to_string(), reason: reason.into() }
    }
}

impl Gateway {
    /// For the operator: no rule applies.
    pub async fn undo(
        &self,
        caller: &Caller,
        workspace: &str,
        choice: Choice,
        is_dry_run: bool,
    ) -> Result<Undone, ToolError> {
        let (own, mut notes) = (workspace.to_owned(), Vec::new());
        for tree in Log::read_off_thread(move |log| Ok(log.unsettled_trees(&own)?)).await? {
            let settled = self
                .within(tree, async |runtime| runtime.inspect(&self.admission, Vec::new()).await)
                .await;
            notes.extend(
                settled
                    .err()
                    .map(|why| format!("a call was cut off, and its changes are not known: {why}")),
            );
        }
        let at_hand: Vec<_> =
            self.agents().iter().filter_map(|agent| agent.runtime.tree_id()).collect();
        let own = workspace.to_owned();
        let mut chosen =
            Log::read_off_thread(move |log| choice.resolve(log, &own, &at_hand)).await?;
        chosen.notes.extend(notes);
        let tree = chosen.calls.last().expect("it is never empty").tree;
        self.within(tree, async |runtime| {
            self.undo_in(runtime, caller, workspace, chosen, is_dry_run).await
        })
        .await
    }

    /// In a runtime of ours that shows the tree, or else in one that is started for this.
    async fn within<T>(
        &self,
        tree: i64,
        work: impl AsyncFnOnce(&Arc<Runtime>) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let mut running = self
            .agents()
            .iter()
            .map(|agent| agent.runtime.clone())
            .chain(self.sandboxes.runtimes());
        if let Some(runtime) = running.find(|runtime| runtime.tree_id() == Some(tree)) {
            return work(&runtime).await;
        }
        let stored = Log::read_off_thread(move |log| Ok(log.tree(tree)?)).await?.ok_or_else(|| {
            ToolError::new("that workspace lasts only as long as its runtime; while it does, use that server's /api/undo")
        })?;
        let runtime = Arc::new(Runtime::start(&stored.settings()?, &self.state).await?);
        let outcome = work(&runtime).await;
        runtime.shut_down().await;
        outcome
    }

    async fn undo_in(
        &self,
        runtime: &Arc<Runtime>,
        caller: &Caller,
        workspace: &str,
        chosen: Chosen,
        is_dry_run: bool,
    ) -> Result<Undone, ToolError> {
        let (Chosen { calls, history, is_partial, notes }, store) =
            (chosen, self.admission.store.apart());
        let mut seen = BTreeMap::<Relative, Seen>::new();
        for some in Vec::from_iter(history.paths()).chunks(PATHS_AT_ONCE) {
            seen.extend(
                some.iter().cloned().zip(runtime.inspect(&self.admission, some.into()).await?),
            );
        }
        let Plan { changes, conflicts, left } =
            store.with(move |shelves| history.plan(&seen, &mut shelves.copies)).await?;
        let ids = calls.iter().map(|call| call.id).collect();
        let mut undone =
            Undone { id: None, calls: ids, changes: summarize(&changes), conflicts, left, notes };
        if is_dry_run || !undone.conflicts.is_empty() {
            return Ok(undone);
        }

        let mut intent = self.intent(CallId::fresh(), caller, UNDO, json!({"calls": undone.calls}));
        intent.workspace = workspace.into();
        intent.name(UNDO, UNDO);
        intent.place(runtime, None);
        let window = intent.track(runtime, &self.admission);
        undone.id = Some(intent.id).filter(|_| !changes.is_empty());
        let ticket = self.admission.admit(intent, Verdict::by_default()).await?;
        let mut outcome = restore(runtime, Setting { cwd: None, window }, changes, &store).await;
        if outcome.is_ok() && !is_partial {
            let (calls, undo): (Vec<_>, _) =
                (calls.iter().map(|call| call.number).collect(), ticket.number());
            outcome = store
                .with(move |shelves| Ok(shelves.ledger.note_undo(&calls, undo)?))
                .await
                .map_err(Into::into);
        }
        ticket.finish(Ending::of(&outcome)).await;
        outcome.map(|()| undone)
    }
}

async fn restore(
    runtime: &Runtime,
    setting: Setting,
    changes: Vec<Change>,
    store: &Store,
) -> Result<(), ToolError> {
    let (mut sender, mut answers) = runtime.open(setting, Restore { count: changes.len() }).await?;
    let hashes: Vec<Hash> = changes
        .iter()
        .filter_map(Change::new_content)
        .flat_map(|content| content.pieces.clone())
        .collect();
    // A worker that has failed reads no more, and its answer says why.
    'sending: {
        for change in &changes {
            let Ok(()) = sender.send(change).await else { break 'sending };
        }
        for some in hashes.chunks(PIECES_AT_ONCE).map(Vec::from) {
            let pieces = store.with(move |shelves| {
                some.iter().map(|hash| shelves.copies.piece(hash)).collect::<Result<Vec<_>, _>>()
            });
            for piece in pieces.await? {
                let Ok(()) = sender.send(&ByteBuf::from(piece)).await else { break 'sending };
            }
        }
    }
    runtime.answer(answers.next().await?)
}
