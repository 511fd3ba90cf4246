//! Takes back what calls changed, and keeps what has been done since.
//!
//! A [`Choice`] finds the calls and their `History`. The history and the files as they are now give a `Plan`.
//! A worker then writes the files, in the runtime that the calls had, as a tracked call like any other. So an
//! undo reaches nothing that those calls could not reach, and the undo can itself be undone.

mod choice;
mod merge;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_bytes::ByteBuf;
use serde_json::json;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Hash, Restore, Seen};

use super::gateway::Gateway;
use crate::admission::call::AdmittedCall;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::model::call::Caller;
use crate::model::policy::Verdict;
use crate::model::record::{Ending, UNDO};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::runtime::{OperationContext, Runtime};
use crate::services::inbound::runtime_factory;
use crate::store::Store;
use crate::store::changes::{Changed, summarize};
use crate::store::journal::Log;
pub use choice::Choice;
use choice::Chosen;
use plan::Plan;

/// This many paths of the greatest length fit in one message.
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
    pub fn undo<'a>(
        &'a self,
        caller: &'a Caller,
        workspace: &'a str,
        choice: Choice,
        is_dry_run: bool,
    ) -> BoxFuture<'a, Result<Undone, ToolError>> {
        Box::pin(self.choose_and_undo(caller, workspace, choice, is_dry_run))
    }

    async fn choose_and_undo(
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
        let open_trees: Vec<_> =
            self.agents().iter().filter_map(|agent| agent.runtime.tree_id()).collect();
        let own = workspace.to_owned();
        let mut chosen =
            Log::read_off_thread(move |log| choice.resolve(log, &own, &open_trees)).await?;
        chosen.notes.extend(notes);
        let tree = chosen.calls.last().expect("it is never empty").tree;
        self.within(tree, async |runtime| {
            self.undo_in(runtime, caller, workspace, chosen, is_dry_run).await
        })
        .await
    }

    /// Does `work` in a running runtime that shows the tree. If there is none, starts one for the purpose.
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
        let folder = stored.folder.clone();
        let settings = Settings::for_undo(stored)?;
        // A call may have deleted the workspace itself.
        if let Some(folder) =
            folder.filter(|_| !settings.runtime.as_ref().is_some_and(RuntimeSpec::is_attached))
        {
            std::fs::create_dir_all(&folder).map_err(StartError::cannot("create", &folder))?;
        }
        let factory = runtime_factory(self.state.clone(), self.own_port, Vec::new());
        let runtime = factory.start(settings.into()).await?;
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
            (chosen, self.admission.store.with_own_connections());
        let mut seen = BTreeMap::<Relative, Seen>::new();
        for some in Vec::from_iter(history.paths()).chunks(PATHS_AT_ONCE) {
            seen.extend(
                some.iter().cloned().zip(runtime.inspect(&self.admission, some.into()).await?),
            );
        }
        let Plan { changes, conflicts, left } =
            store.with(move |connections| history.plan(&seen, &mut connections.copies)).await?;
        let ids = calls.iter().map(|call| call.id).collect();
        let mut undone =
            Undone { id: None, calls: ids, changes: summarize(&changes), conflicts, left, notes };
        if is_dry_run || !undone.conflicts.is_empty() {
            return Ok(undone);
        }

        let mut pending =
            self.pending_call(CallId::fresh(), caller, UNDO, json!({"calls": undone.calls}));
        pending.record.workspace = workspace.into();
        pending.record.classify(UNDO, UNDO);
        runtime.place(&mut pending.record, None);
        pending.span = runtime.change_span();
        undone.id = Some(pending.record.id).filter(|_| !changes.is_empty());

        let effect = |admitted: AdmittedCall| async move {
            let mut outcome = restore(runtime, &admitted, changes, &store).await;
            if outcome.is_ok() && !is_partial {
                let (calls, undo): (Vec<_>, _) =
                    (calls.iter().map(|call| call.number).collect(), admitted.number());
                let noting = store
                    .with(move |connections| Ok(connections.change_log.note_undo(&calls, undo)?));
                outcome = noting.await.map_err(Into::into);
            }
            Ending::paired_with(outcome)
        };
        pending.execute(Verdict::by_default(), effect).await?.map(|()| undone)
    }
}

async fn restore(
    runtime: &Arc<Runtime>,
    call: &AdmittedCall,
    changes: Vec<Change>,
    store: &Store,
) -> Result<(), ToolError> {
    let (mut sender, mut answers) =
        runtime.begin(&OperationContext::new(call, None), Restore { count: changes.len() }).await?;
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
            let pieces = store.with(move |connections| {
                some.iter()
                    .map(|hash| connections.copies.piece(hash))
                    .collect::<Result<Vec<_>, _>>()
            });
            for piece in pieces.await? {
                let Ok(()) = sender.send(&ByteBuf::from(piece)).await else { break 'sending };
            }
        }
    }
    runtime.answer(answers.next().await?)
}
