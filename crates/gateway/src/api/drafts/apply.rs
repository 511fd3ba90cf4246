//! Merges a draft's change into the workspace, as a tracked call that undo can take back.
//!
//! The merge is planned in full before anything is written. The draft's base moves only after everything is
//! written, so the same apply completes one that was cut off.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node, Omission, Seen};

use super::commits::{self, Surprise};
use super::delivery::Delivery;
use super::held::Held;
use super::{Drafts, OnConflict, pending, summary};
use crate::admission::call::AdmittedCall;
use crate::api::merge::{self, History, Obstacle, Plan, reversed};
use crate::api::review::{Flag, Picked};
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::hostfs::untrusted;
use crate::model::path_filter::PathFilter;
use crate::model::policy::Verdict;
use crate::model::record::{APPLY, Ending};
use crate::model::settings::{EnvSpec, Settings};
use crate::runtime::Runtime;
use crate::runtime::git::Git;
use crate::store::changes::{
    Changed, has_copies, is_of_folder, select, summarize, with_their_folders,
};
use crate::store::copies::{Copies, Version};
use crate::store::drafts::Draft;
use crate::store::journal::{Attribution, Filter, Log, Record, Status};

/// How many of the latest applies are checked for having been cut off.
const MAX_INTERRUPTED: u32 = 20;

#[derive(Default)]
pub struct ApplyRequest {
    /// It may be left out if the workspace has one draft.
    pub name: Option<String>,
    pub paths: PathFilter,
    /// If present, only these hunks are applied.
    pub picked: Option<Picked>,
    pub branch: Option<String>,
    pub on_conflict: OnConflict,
    /// If present, the apply fails unless this is the version that was shown last.
    pub version: Option<String>,
    pub is_dry_run: bool,
}

/// What an apply did, or would do.
#[derive(Default, Serialize, JsonSchema)]
pub struct Applied {
    /// The apply's own call, if there was anything to apply.
    pub id: Option<CallId>,
    /// The earlier applies that were cut off, and that this one completes. Undo them together with it.
    pub completes: Vec<CallId>,
    pub draft: String,
    /// What it changes in the workspace.
    pub changes: Vec<Changed>,
    /// If there is any, nothing was changed.
    pub conflicts: Vec<Obstacle>,
    /// The conflicts that were settled as the request asked.
    pub settled: Vec<Obstacle>,
    /// The files that stay in the draft.
    pub left: Vec<Obstacle>,
    /// The subjects of the commits that come back.
    pub commits: Vec<String>,
    /// The branch that those commits are on.
    pub branch: Option<String>,
    pub notes: Vec<String>,
}

/// What one apply takes from the draft.
struct Selection<'a> {
    draft: &'a Draft,
    changes: Vec<Change>,
    /// Present if commits come back.
    delivery: Option<Delivery<'a>>,
    on_conflict: OnConflict,
    is_partial: bool,
    is_dry_run: bool,
}

impl Drafts {
    pub fn apply<'a>(
        &'a self,
        workspace: &'a str,
        request: ApplyRequest,
    ) -> BoxFuture<'a, Result<Applied, ToolError>> {
        Box::pin(async move {
            self.select_and_apply(&self.find(workspace, request.name.as_deref())?, request).await
        })
    }

    async fn select_and_apply(
        &self,
        draft: &Draft,
        request: ApplyRequest,
    ) -> Result<Applied, ToolError> {
        let ApplyRequest { paths, picked, branch, on_conflict, version, is_dry_run, .. } = request;
        let _lock = draft.lock_for_apply()?;
        let (pending, held) =
            (self.pending(draft).await?, Held::of(draft, &self.factory.machine())?);
        let (now, name) = (pending.version(), draft.name());
        let shown = pending.base.shown.clone().unwrap_or_else(|| now.clone());
        pending::expect_version(&shown, version.as_deref())?;
        let is_partial = picked.is_some() || !paths.is_everything();
        let mut applied = Applied { draft: name.clone(), ..Applied::default() };
        if !is_partial {
            let folders = self.changed_ignored_folders(draft, &pending).await?;
            applied
                .left
                .extend(folders.iter().map(|folder| not_tracked(folder, Omission::Ignored)));
            applied.notes = summary::git_notes(&pending);
        }

        let (files, base) = (pending.base.with(shown.nodes.clone()), pending.base);
        let (known, tip) = (base.commit.clone(), shown.tip.filter(|tip| !base.tips.contains(tip)));
        let changes = self
            .admission
            .store
            .with(move |stores| base.changes_to(shown.nodes, &stores.copies))
            .await?;
        if tip != now.tip
            || !changes.iter().map(|change| (&change.path, &change.after)).eq(&now.nodes)
        {
            applied.notes.push(format!(
                "the draft has changed since it was shown. The later changes stay in the draft: see `toolgate diff --draft {name}`"
            ));
        }
        let changes = select(picked.map_or(changes, |Picked(changes)| changes), &paths);
        if changes.is_empty() && paths.is_narrowed() {
            return Err(ToolError::new(format!(
                "nothing was applied: none of the changes in the draft {name} is at such a path"
            )));
        }
        let changes = without_left(changes, &held, &paths, &mut applied.left);

        match (&tip, &branch) {
            (None, Some(_)) => applied.notes.push("no branch was made, because the draft has no commits to apply".into()),
            (Some(_), None) if is_partial => {
                applied.notes.push("the commits stay in the draft until all of it is applied, or --branch names a branch".into())
            }
            _ => {}
        }
        let delivery =
            tip.as_deref().filter(|_| !is_partial || branch.is_some()).map(|tip| Delivery {
                draft: &name,
                base: known.as_deref(),
                tip,
                branch: branch.as_deref(),
                is_partial,
                held: &held,
                surprises: Vec::new(),
                is_dry_run,
            });
        let mut selection =
            Selection { draft, changes, delivery, on_conflict, is_partial, is_dry_run };

        let mut settings = workspace_settings(draft)?;
        // Git changes files that are not known beforehand.
        settings.child.scans_everything = selection.delivery.is_some();
        let Some(Delivery { base, tip, .. }) = selection.delivery else {
            return self
                .within(settings, async |runtime| {
                    self.merge(selection, runtime, None, applied).await
                })
                .await;
        };
        self.within(pending::reader_settings(draft, draft.record.id)?, async |reader| {
            let from = Git::new(reader, None).ok_or_else(commits::no_git)?;
            let surprises =
                commits::surprises(&from, base, tip, files, &self.admission.store).await?;
            let flags = surprises.iter().map(Surprise::flag);
            applied
                .notes
                .extend(flags.map(|Flag { path, reason, .. }| format!("{path}: {reason}")));
            applied.commits = commits::subjects(&from, base, tip).await?;
            selection.delivery =
                selection.delivery.map(|delivery| Delivery { surprises, ..delivery });
            self.within(settings, async |runtime| {
                self.merge(selection, runtime, Some(&from), applied).await
            })
            .await
        })
        .await
    }

    /// `runtime` shows the workspace, and `from` is the git in the draft.
    async fn merge(
        &self,
        Selection { draft, changes, delivery, on_conflict, is_partial, is_dry_run }: Selection<'_>,
        runtime: &Arc<Runtime>,
        from: Option<&Git<'_>>,
        mut applied: Applied,
    ) -> Result<Applied, ToolError> {
        let (store, id) = (self.admission.store.with_own_connections(), draft.record.id);
        let history = History::new(changes.iter().cloned().map(reversed));
        let seen = merge::inspect(runtime, &self.admission, &history).await?;
        let planning = store.with(move |stores| {
            let (plan, settled) = on_conflict.plan(&changes, &seen, &mut stores.copies)?;
            Ok((taken(changes, &plan, &settled, &seen), plan, settled))
        });
        let (nodes, plan, settled) = planning.await?;
        (applied.changes, applied.conflicts, applied.settled) =
            (summarize(&plan.changes), plan.conflicts, settled);
        applied.left.extend(plan.left);
        if !applied.conflicts.is_empty() {
            return Ok(applied);
        }
        let deliver =
            async |runtime: &Arc<Runtime>, call: Option<&AdmittedCall>, applied: &mut Applied| {
                let Some((delivery, from)) = delivery.as_ref().zip(from) else { return Ok(()) };
                let to = Git::new(runtime, call).ok_or_else(commits::no_git)?;
                let (branch, why_not_current) = delivery.carry_out(from, &to).await?;
                applied.notes.extend(why_not_current.map(|why| {
                    format!("the commits are not on the current branch, because {why}")
                }));
                applied.branch = Some(branch);
                Ok::<_, ToolError>(())
            };
        if is_dry_run {
            if delivery.is_some() {
                let reading =
                    Settings { commands_cannot_write: true, ..workspace_settings(draft)? };
                self.within(reading, async |reader| deliver(reader, None, &mut applied).await)
                    .await?;
            }
            return Ok(applied);
        }
        // After a part is applied, the rest of what was shown is still what the user means.
        let forget_shown =
            move |copies: &Copies| if is_partial { Ok(()) } else { copies.forget_shown(id) };
        if nodes.is_empty() && delivery.is_none() {
            return Ok(store
                .with(move |stores| forget_shown(&stores.copies))
                .await
                .map(|()| applied)?);
        }

        applied.completes = interrupted_applies(draft).await?;
        let mut call = self.pending_call(draft.workspace(), APPLY, json!({"draft": applied.draft}));
        runtime.place(&mut call.record, None);
        (call.span, applied.id) = (runtime.change_span(), Some(call.record.id));
        let write = async |admitted: AdmittedCall| {
            // Git goes first, while the workspace has no file of the draft's that its settings could name.
            deliver(runtime, Some(&admitted), &mut applied).await?;
            let written = merge::write(runtime, &admitted, plan.changes, &store).await;
            written.map_err(|cause| {
                ToolError::new(format!("the apply is not complete; run it again. {cause}"))
            })?;
            let tip = delivery.as_ref().map(|delivery| delivery.tip.to_owned());
            let version = Version { call: applied.id, nodes, tip };
            let storing = store.with(move |stores| {
                stores.copies.put_version(id, &version)?;
                forget_shown(&stores.copies)
            });
            Ok::<_, ToolError>(storing.await.map(|()| applied)?)
        };
        call.execute(Verdict::by_default(), |admitted| async {
            Ending::paired_with(write(admitted).await)
        })
        .await?
    }
}

fn workspace_settings(draft: &Draft) -> Result<Settings, StartError> {
    let mut settings = Settings::for_undo(draft.record.source.clone())?;
    let path = untrusted::safe_path(&draft.record.source.writable).to_string_lossy().into_owned();
    settings.env.push(EnvSpec { name: "PATH".into(), value: Some(path) });
    Ok(settings)
}

/// Moves the changes that have no copy, and those of frozen files that `paths` does not name, to `left`.
fn without_left(
    changes: Vec<Change>,
    held: &Held,
    paths: &PathFilter,
    left: &mut Vec<Obstacle>,
) -> Vec<Change> {
    let holders: HashSet<_> = changes.iter().map(|change| change.path.split().0).collect();
    let mut chosen = HashSet::new();
    for change in changes.iter().filter(|it| !(is_of_folder(it) && holders.contains(&it.path))) {
        let path = change.path.as_path();
        let is_named = || paths.naming(path).any(|glob| glob == path || held.has(glob, false));
        match change.nodes().find_map(Node::omission) {
            Some(why) if left.iter().all(|left| left.at != change.path) => {
                left.push(not_tracked(&change.path, why))
            }
            Some(_) => {}
            None if held.holds(change) && !is_named() => {
                left.push(Obstacle::new(
                    &change.path,
                    "programs on this machine obey it; name it with --path",
                ));
            }
            None => drop(chosen.insert(change.path.clone())),
        }
    }
    with_their_folders(changes, chosen).into_iter().filter(has_copies).collect()
}

fn not_tracked(path: &Relative, why: Omission) -> Obstacle {
    Obstacle::new(path, format!("it is not tracked ({why})"))
}

/// The latest applies of the draft, if they were cut off after they had changed files.
async fn interrupted_applies(draft: &Draft) -> Result<Vec<CallId>, ToolError> {
    let (name, workspace, since) =
        (draft.name(), Some(draft.workspace().into()), draft.record.created_at.parse().ok());
    Log::read_off_thread(move |log| {
        let filter = Filter { workspace, since, tool: Some(APPLY.into()), ..Filter::default() };
        let calls = log.read(&filter, &mut log.start(&filter, Some(MAX_INTERRUPTED))?)?;
        let own = calls.iter().rev().filter(|call| call.params["draft"] == name);
        let cut_off =
            own.take_while(|call| call.status != Status::Done && call.undone_by.is_none());
        let has_changes = |call: &&Record| {
            call.attribution == Some(Attribution::Pending)
                || call.changes.iter().flatten().next().is_some()
        };
        Ok(cut_off.filter(has_changes).map(|call| call.id).collect())
    })
    .await
}

/// What the workspace has from the draft once `plan` is carried out.
fn taken(
    changes: Vec<Change>,
    plan: &Plan,
    settled: &[Obstacle],
    seen: &BTreeMap<Relative, Seen>,
) -> BTreeMap<Relative, Option<Node>> {
    let left: HashSet<_> = plan.left.iter().map(|left| &left.at).collect();
    let is_taken = |Change { path, after, .. }: &Change| {
        let is_there = seen.get(path).is_some_and(|seen| seen.node.is_some());
        // A folder stays while other files are in it.
        let stays = after.is_none() && is_there && plan.change_of(path).is_none();
        !left.contains(path) && (!stays || settled.iter().any(|conflict| conflict.at == *path))
    };
    changes.into_iter().filter(is_taken).map(|change| (change.path, change.after)).collect()
}
