//! Drafts: an agent works in a private copy of the workspace, and the user applies the change or discards it.
//!
//! `opening` makes or finds a draft before an agent's runtime starts. `pending` works out what the draft has
//! that the workspace has not been given. `commits` reads git's part of that, and `summary` describes it.
//! `apply` merges it into the workspace, with `held`, `conflicts` and `delivery`. `remote` carries a draft to a pod or
//! an ssh account, and back.
//!
//! The host never reads the copy's files. All such work is done by a worker, in a short-lived runtime.

mod apply;
mod commits;
mod conflicts;
mod delivery;
mod held;
mod opening;
mod pending;
mod remote;
mod summary;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::gateway::Gateway;
use super::merge::{self, History};
use super::review::ChangeSet;
use crate::admission::Admission;
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::base::state::State;
use crate::model::call::Caller;
use crate::model::path_filter::PathFilter;
use crate::model::policy::Verdict;
use crate::model::record::{CallRecord, DISCARD, Ending};
use crate::model::settings::Settings;
use crate::runtime::{Runtime, RuntimeFactory};
use crate::services::inbound::runtime_factory;
use crate::store::changes::select;
use crate::store::drafts::{Draft, DraftLock, Marker};
pub use apply::{Applied, ApplyRequest};
pub use conflicts::OnConflict;
pub use opening::DraftInUse;
pub(crate) use opening::OpenDraft;

#[derive(Serialize, JsonSchema)]
pub struct DraftInfo {
    pub name: String,
    pub workspace: String,
    /// RFC 3339.
    pub created_at: String,
    /// The files and the commits that have not been applied. They are null if there is an `error`.
    pub files_changed: Option<usize>,
    pub commits: Option<usize>,
    /// Whether a toolgate is working in it.
    pub in_use: bool,
    /// The disk space that its folder takes.
    pub bytes: u64,
    /// Why the draft cannot be read. Absent if it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// What a draft has that has not been applied.
pub struct DraftChanges {
    pub name: String,
    /// Differs whenever the files or the commits do.
    pub version: String,
    pub set: ChangeSet,
    /// The paths that an apply leaves out unless they are named.
    pub held: Vec<String>,
    /// Whether the draft has nothing new at all, not even a commit that only git's reflog knows.
    pub is_untouched: bool,
}

/// The work on the drafts of one toolgate's workspaces. It is for the operator: no rule applies.
#[derive(Clone)]
pub struct Drafts {
    state: Arc<State>,
    admission: Arc<Admission>,
    factory: RuntimeFactory,
    caller: Caller,
}

impl Gateway {
    pub fn drafts(&self, caller: Caller) -> Drafts {
        Drafts::new(&self.admission, &self.state, caller)
    }
}

/// Every workspace that has a draft.
pub fn workspaces() -> Result<Vec<String>, StartError> {
    let mut all = Vec::from_iter(
        Draft::all(&State::open()?, None)?.iter().map(|it| it.workspace().to_owned()),
    );
    all.sort();
    all.dedup();
    Ok(all)
}

impl Drafts {
    pub(super) fn new(admission: &Arc<Admission>, state: &Arc<State>, caller: Caller) -> Self {
        let factory = runtime_factory(state.clone(), None, Vec::new());
        Self { state: state.clone(), admission: admission.clone(), factory, caller }
    }

    /// Oldest first.
    pub fn names(&self, workspace: &str) -> Result<Vec<String>, StartError> {
        Ok(Draft::all(&self.state, Some(workspace.as_ref()))?.iter().map(Draft::name).collect())
    }

    pub fn list<'a>(
        &'a self,
        workspace: &'a str,
    ) -> BoxFuture<'a, Result<Vec<DraftInfo>, ToolError>> {
        Box::pin(async move {
            let mut all = Vec::new();
            for draft in Draft::all(&self.state, Some(workspace.as_ref()))? {
                let (pending, own) = (self.pending(&draft).await, draft.clone());
                all.push(DraftInfo {
                    name: draft.name(),
                    workspace: workspace.into(),
                    files_changed: pending.as_ref().ok().map(|it| it.files_changed()),
                    commits: pending.as_ref().ok().map(|it| it.commits.subjects.len()),
                    error: pending.err().map(|why| format!("the draft {}: {why}", draft.name())),
                    in_use: draft.is_in_use(),
                    bytes: tokio::task::spawn_blocking(move || own.size())
                        .await
                        .unwrap_or_default(),
                    created_at: draft.record.created_at,
                });
            }
            Ok(all)
        })
    }

    /// With `is_shown`, the next apply takes this version of the draft, whatever the agent writes meanwhile.
    pub fn changes<'a>(
        &'a self,
        workspace: &'a str,
        name: Option<&'a str>,
        paths: &'a PathFilter,
        is_shown: bool,
    ) -> BoxFuture<'a, Result<DraftChanges, ToolError>> {
        Box::pin(async move {
            let draft = self.find(workspace, name)?;
            let pending = self.pending(&draft).await?;
            if is_shown {
                let (id, version) = (draft.record.id, pending.version_after_showing(paths));
                self.admission
                    .store
                    .with(move |stores| stores.copies.put_version(id, &version))
                    .await?;
            }
            self.describe(&draft, pending, paths).await
        })
    }

    pub fn discard<'a>(
        &'a self,
        workspace: &'a str,
        name: &'a str,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async move {
            let _no_apply = self.find(workspace, Some(name))?.lock_for_apply()?;
            let lock = DraftLock::take(&self.state, workspace.as_ref(), name).await?;
            let lock = lock.ok_or_else(|| in_use(name))?;
            let effect = |_| async {
                let removed = self.admission.store.with(|stores| lock.remove(stores)).await;
                Ending::paired_with(removed.map_err(ToolError::from))
            };
            self.pending_call(workspace, DISCARD, json!({"draft": name}))
                .execute(Verdict::by_default(), effect)
                .await?
        })
    }

    /// Takes the changes to some paths back, in the draft itself. Fails unless the draft is at `version`.
    pub fn discard_files<'a>(
        &'a self,
        workspace: &'a str,
        name: &'a str,
        paths: &'a PathFilter,
        version: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), ToolError>> {
        Box::pin(async move {
            let draft = self.find(workspace, Some(name))?;
            let pending = self.pending(&draft).await?;
            pending::expect_version(&pending.version(), version)?;
            if Marker::Remote.get(&draft.view).is_some() {
                return Err(in_use(name).into());
            }
            let changes = select(pending.into_files(), paths);
            let files: Vec<_> = changes.iter().map(|change| change.path.to_string()).collect();
            let call = self.pending_call(workspace, DISCARD, json!({"draft": name, "args": files}));
            self.take_out(&draft, History::new(changes), call, true).await?;
            let id = draft.record.id;
            Ok(self.admission.store.with(move |stores| stores.copies.forget_shown(id)).await?)
        })
    }

    /// Takes `history` out of the draft's own files, as `call`. With `is_tracked`, the call can be undone.
    async fn take_out(
        &self,
        draft: &Draft,
        history: History,
        mut call: PendingCall,
        is_tracked: bool,
    ) -> Result<(), ToolError> {
        Marker::Scanned.clear(&draft.view)?;
        let outcome = self
            .within(pending::own_settings(draft)?, async |runtime| {
                let (store, tree, id) =
                    (&self.admission.store, runtime.tree_id().unwrap_or_default(), draft.record.id);
                store.with(move |stores| stores.copies.seed(tree, id)).await?;
                let seen = merge::inspect(runtime, &self.admission, &history).await?;
                let plan = store
                    .with(move |stores| {
                        history.plan(&seen, &Default::default(), &mut stores.copies)
                    })
                    .await?;
                if let Some(first) = plan.conflicts.first() {
                    return Err(ToolError::new(format!(
                        "nothing was changed: {}: {}",
                        first.path, first.reason
                    )));
                }
                runtime.place(&mut call.record, None);
                call.span = runtime.change_span().filter(|_| is_tracked);
                let effect = |admitted: AdmittedCall| async move {
                    Ending::paired_with(merge::write(runtime, &admitted, plan.changes, store).await)
                };
                call.execute(Verdict::by_default(), effect).await?
            })
            .await;
        // Another toolgate may have scanned the draft meanwhile.
        Marker::Scanned.clear(&draft.view)?;
        outcome
    }

    /// With no name, the workspace must have just one draft.
    fn find(&self, workspace: &str, name: Option<&str>) -> Result<Draft, StartError> {
        let mut all = Draft::all(&self.state, Some(Path::new(workspace)))?;
        let names = Vec::from_iter(all.iter().map(Draft::name)).join(", ");
        all.retain(|draft| name.is_none_or(|name| draft.name() == name));
        let hint = match names.is_empty() {
            true => "`toolgate drafts` lists the drafts of every workspace".to_owned(),
            false => format!("name one of: {names}"),
        };
        match (all.pop(), all.is_empty(), name) {
            (Some(draft), true, _) => Ok(draft),
            (Some(_), ..) => {
                Err(StartError::new(format!("{workspace} has several drafts")).hint(hint))
            }
            (None, _, Some(name)) => {
                Err(StartError::new(format!("{workspace} has no draft {name:.100}")).hint(hint))
            }
            (None, _, None) => Err(StartError::new(format!("{workspace} has no draft")).hint(hint)),
        }
    }

    fn pending_call(
        &self,
        workspace: &str,
        tool: &'static str,
        params: serde_json::Value,
    ) -> PendingCall {
        let mut record =
            CallRecord::new(CallId::fresh(), &self.caller, workspace.into(), tool, params);
        record.classify(tool, tool);
        PendingCall::new(&self.admission, record)
    }

    /// Does `work` in a runtime that is started for the purpose.
    async fn within<T>(
        &self,
        settings: Settings,
        work: impl AsyncFnOnce(&Arc<Runtime>) -> Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let runtime = self.factory.start(settings.into()).await?;
        let outcome = work(&runtime).await;
        runtime.abandon().await;
        outcome
    }
}

fn in_use(name: &str) -> StartError {
    StartError::new(format!("the draft {name} is in use"))
        .hint("stop the toolgate that is working in it")
}
