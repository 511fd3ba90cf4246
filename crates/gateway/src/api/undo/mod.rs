//! Takes back what calls changed, and keeps what has been done since.
//!
//! A [`Choice`] finds the calls and their `History`. The history and the files as they are now give a `Plan`,
//! and `repository` checks that the plan breaks no git repository. The frontend may [`Review`] the plan. A worker
//! then writes the files, in the runtime that the calls had, as a tracked call like any other. So an undo reaches
//! nothing that those calls could not reach, and the undo can itself be undone.

mod choice;
mod drafts;
mod marks;
mod repository;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use toolgate_protocol::git::{LocateRepository, Location};

use super::gateway::Gateway;
pub use super::merge::Obstacle;
use super::merge::{self, Plan};
use crate::admission::call::AdmittedCall;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::model::call::Caller;
use crate::model::draft::DraftView;
use crate::model::policy::Verdict;
use crate::model::record::{Ending, UNDO};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::runtime::Runtime;
use crate::services::inbound::runtime_factory;
use crate::store::Store;
use crate::store::changes::{Changed, summarize};
use crate::store::drafts::Marker;
use crate::store::journal::Log;
pub use choice::Choice;
use choice::Chosen;
use drafts::DraftEffect;
use marks::Marks;
use repository::Context;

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
    /// Whether the user or another agent may have made some of the changes that it takes back.
    pub uncertain: bool,
    /// If the last call was chosen, the call before it that is not undone.
    #[serde(skip)]
    pub previous: Option<CallId>,
}

/// Shows a frontend what an undo would do, just before the undo writes anything.
pub type Review<'a> = Box<dyn FnOnce(&Undone) -> BoxFuture<'a, Decision> + Send + 'a>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// For a dry run, or if the user says no.
    Stop,
    Apply,
    /// For an answer that took time. The undo is planned again, and fails if the plan is different.
    ApplyIfUnchanged,
}

impl Decision {
    /// A review that decides this, whatever the plan is.
    pub fn unasked<'a>(self) -> Review<'a> {
        Box::new(move |_| Box::pin(async move { self }))
    }
}

impl Undone {
    fn of(chosen: &Chosen, plan: &Plan, location: Location) -> Self {
        let mut git_notes = Vec::new();
        match location {
            Location::Outside if chosen.has_command => git_notes.push(
                "the repository is outside the workspace, so any commit, branch or staged change stays",
            ),
            Location::Linked if chosen.has_command => {
                git_notes.push(
                    "tags, stashes and the branches that this worktree did not have checked out stay as they are",
                );
                // The log does not say which release recorded a call.
                git_notes.push("a commit stays if an earlier release of toolgate recorded its call");
                git_notes.extend(chosen.calls.iter().any(|call| call.is_late).then_some(
                    "a commit that was made in this linked worktree just before the crash stays",
                ));
            }
            _ => {}
        }
        Self {
            id: None,
            calls: chosen.calls.iter().map(|call| call.id).collect(),
            changes: summarize(&plan.changes),
            conflicts: plan.conflicts.clone(),
            left: plan.left.clone(),
            notes: chosen
                .notes
                .iter()
                .cloned()
                .chain(git_notes.into_iter().map(Into::into))
                .collect(),
            uncertain: chosen.is_uncertain,
            previous: chosen.previous,
        }
    }

    /// Whether there are changes to take back, and none of them can be.
    pub fn is_impossible(&self) -> bool {
        self.changes.is_empty() && !self.left.is_empty()
    }
}

impl Gateway {
    /// For the operator: no rule applies.
    pub fn undo<'a>(
        &'a self,
        caller: &'a Caller,
        workspace: &'a str,
        choice: Choice,
        review: Review<'a>,
    ) -> BoxFuture<'a, Result<Undone, ToolError>> {
        Box::pin(self.choose_and_undo(caller, workspace, choice, review))
    }

    async fn choose_and_undo(
        &self,
        caller: &Caller,
        workspace: &str,
        choice: Choice,
        review: Review<'_>,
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
            self.agents().iter().filter_map(|agent| agent.runtime().tree_id()).collect();
        let own = workspace.to_owned();
        let mut chosen =
            Log::read_off_thread(move |log| choice.resolve(log, &own, &open_trees)).await?;
        chosen.notes.extend(notes);
        let tree = chosen.calls.last().expect("it is never empty").tree;
        self.within(tree, async |runtime| {
            self.undo_in(runtime, caller, workspace, chosen, review).await
        })
        .await
    }

    /// Does `work` in a running runtime that shows the tree. If there is none, starts one for the purpose.
    async fn within<T>(
        &self,
        tree: i64,
        work: impl AsyncFnOnce(&Arc<Runtime>) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let mut running =
            self.agents().iter().map(|agent| agent.runtime()).chain(self.sandboxes.runtimes());
        if let Some(runtime) = running.find(|runtime| runtime.tree_id() == Some(tree)) {
            return work(&runtime).await;
        }
        let stored = Log::read_off_thread(move |log| Ok(log.tree(tree)?)).await?.ok_or_else(|| {
            ToolError::new("that workspace lasts only as long as its runtime or its draft; while a runtime does, use that server's /api/undo")
        })?;
        let draft = DraftView::of(&stored);
        let forget_scan = || draft.iter().try_for_each(|draft| Marker::Scanned.clear(draft));
        forget_scan()?;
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
        forget_scan()?;
        outcome
    }

    async fn undo_in(
        &self,
        runtime: &Arc<Runtime>,
        caller: &Caller,
        workspace: &str,
        chosen: Chosen,
        review: Review<'_>,
    ) -> Result<Undone, ToolError> {
        let store = self.admission.store.with_own_connections();
        let location = runtime.query(None, LocateRepository).await?;
        let plan = self.plan(runtime, &store, &chosen, location).await?;
        let mut undone = Undone::of(&chosen, &plan, location);
        if !plan.conflicts.is_empty() || undone.is_impossible() {
            return Ok(undone);
        }
        match review(&undone).await {
            Decision::Stop => return Ok(undone),
            Decision::Apply => {}
            Decision::ApplyIfUnchanged => {
                if self.plan(runtime, &store, &chosen, location).await? != plan {
                    let why =
                        "the files have changed since they were listed, so nothing was undone";
                    return Err(ToolError::new(why));
                }
            }
        }

        let marks = Marks::of(&chosen, &plan).await?;
        if plan.changes.is_empty() && marks.calls.is_empty() {
            return Ok(undone);
        }
        let mut params = json!({"calls": undone.calls});
        if !marks.left.is_empty() {
            params = json!({"left": marks.left, "calls": undone.calls});
        }
        let mut pending = self.pending_call(CallId::fresh(), caller, UNDO, params);
        pending.record.workspace = workspace.into();
        pending.record.classify(UNDO, UNDO);
        runtime.place(&mut pending.record, None);
        pending.span = runtime.change_span();
        undone.id = Some(pending.record.id).filter(|_| !plan.changes.is_empty());

        let effect_on_drafts = DraftEffect::of(&chosen, &plan, &self.state, workspace)?;
        let effect = |admitted: AdmittedCall| async move {
            let mut outcome = merge::write(runtime, &admitted, plan.changes, &store).await;
            if outcome.is_ok() {
                let (undo, id) = (admitted.number(), admitted.id());
                let noting = store.with(move |connections| {
                    effect_on_drafts.store(id, &mut connections.copies)?;
                    Ok(connections.change_log.note_undo(&marks.calls, undo)?)
                });
                outcome = noting.await.map_err(Into::into);
            }
            Ending::paired_with(outcome)
        };
        pending.execute(Verdict::by_default(), effect).await?.map(|()| undone)
    }

    /// Plans the undo from the files as they are now.
    async fn plan(
        &self,
        runtime: &Arc<Runtime>,
        store: &Store,
        Chosen { calls, history, began, .. }: &Chosen,
        location: Location,
    ) -> Result<Plan, ToolError> {
        let mut seen = merge::inspect(runtime, &self.admission, history).await?;
        let is_linked_worktree = location == Location::Linked;
        if is_linked_worktree {
            // The worker reports only files of the shared git folder, and creates their folders itself.
            seen.retain(|path, _| {
                !path.0.starts_with(b".git/") || history.first_step(path).is_some()
            });
        }
        let seen = Arc::new(seen);
        let plan_sparing = |spared| {
            let (history, seen) = (history.clone(), seen.clone());
            store.with(move |connections| history.plan(&seen, &spared, &mut connections.copies))
        };
        let mut plan = plan_sparing(BTreeMap::new()).await?;
        plan = store
            .with(|connections| plan.verify_copies(&connections.copies).map(|()| plan))
            .await?;
        if !plan.conflicts.is_empty() {
            return Ok(plan);
        }
        let is_one_call = calls.len() == 1;
        let context = Context {
            runtime,
            store,
            history,
            seen: &seen,
            is_linked_worktree,
            is_one_call,
            began: *began,
        };
        let spared = repository::check(&context, &plan).await;
        // Sparing a repository only takes changes away, so the copies need no second check.
        if spared.is_empty() { Ok(plan) } else { Ok(plan_sparing(spared).await?) }
    }
}
