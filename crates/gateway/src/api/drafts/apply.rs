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
use toolgate_protocol::tracking::{Change, Node, Seen};

use super::Drafts;
use super::commits::{self, Delivery};
use super::pending::{self, Held, has_copies, is_of_folder};
use crate::admission::call::AdmittedCall;
use crate::api::merge::{self, History, Obstacle, Plan, reversed};
use crate::api::review::Picked;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::hostfs::untrusted;
use crate::model::path_filter::PathFilter;
use crate::model::policy::Verdict;
use crate::model::record::{APPLY, Ending};
use crate::model::settings::{EnvSpec, Settings};
use crate::runtime::Runtime;
use crate::runtime::git::Git;
use crate::store::changes::{Changed, select, summarize, with_their_folders};
use crate::store::copies::Version;
use crate::store::drafts::Draft;

#[derive(Default)]
pub struct ApplyRequest {
    /// It may be left out if the workspace has one draft.
    pub name: Option<String>,
    pub paths: PathFilter,
    /// If present, only these hunks are applied.
    pub picked: Option<Picked>,
    pub branch: Option<String>,
    /// If present, the apply fails unless this is the version that was shown last.
    pub version: Option<String>,
    pub is_dry_run: bool,
}

/// What an apply did, or would do.
#[derive(Default, Serialize, JsonSchema)]
pub struct Applied {
    /// The apply's own call, if there was anything to apply.
    pub id: Option<CallId>,
    pub draft: String,
    /// What it changes in the workspace.
    pub changes: Vec<Changed>,
    /// If there is any, nothing was changed.
    pub conflicts: Vec<Obstacle>,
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
        let ApplyRequest { paths, picked, branch, version, is_dry_run, .. } = request;
        let (mut pending, held) = (self.pending(draft).await?, self.held(draft)?);
        let (now, name) = (pending.version(), draft.name());
        let shown =
            pending.base.shown.take().filter(|_| picked.is_none()).unwrap_or_else(|| now.clone());
        pending::expect_version(&shown, version.as_deref())?;
        let mut applied = Applied { draft: name.clone(), ..Applied::default() };
        if shown != now {
            applied.notes.push(
                "the draft has changed since it was shown. The later changes stay in the draft"
                    .into(),
            );
        }

        let (base, tip, is_partial) =
            (pending.base.commit.clone(), shown.tip, picked.is_some() || !paths.is_everything());
        let changes = match picked {
            Some(Picked(changes)) => changes,
            None => {
                self.admission
                    .store
                    .with(move |stores| pending.base.changes_to(shown.nodes, &stores.copies))
                    .await?
            }
        };
        let changes = without_left(select(changes, &paths), &held, &paths, &mut applied.left);
        let delivery = tip.as_deref().map(|tip| Delivery {
            draft: &name,
            base: base.as_deref(),
            tip,
            branch: branch.as_deref(),
            is_partial,
            held: &held,
        });
        if delivery.is_some() && is_partial && branch.is_none() {
            applied.notes.push("the commits stay in the draft until all of it is applied, or --branch names a branch".into());
        }
        let delivery = delivery.filter(|_| !is_partial || branch.is_some());
        let selection = Selection { draft, changes, delivery, is_dry_run };

        let mut settings = Settings::for_undo(draft.record.source.clone())?;
        // Git changes files that are not known beforehand.
        settings.child.scans_everything = selection.delivery.is_some();
        let path =
            untrusted::safe_path(&draft.record.source.writable).to_string_lossy().into_owned();
        settings.env.push(EnvSpec { name: "PATH".into(), value: Some(path) });
        if selection.delivery.is_none() {
            return self
                .within(settings, async |runtime| {
                    self.merge(selection, runtime, None, applied).await
                })
                .await;
        }
        self.within(pending::reader_settings(draft, draft.record.id)?, async |reader| {
            let from = Git::new(reader, None).ok_or_else(commits::no_git)?;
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
        Selection { draft, changes, delivery, is_dry_run }: Selection<'_>,
        runtime: &Arc<Runtime>,
        from: Option<&Git<'_>>,
        mut applied: Applied,
    ) -> Result<Applied, ToolError> {
        let (store, history) = (
            self.admission.store.with_own_connections(),
            History::new(changes.iter().cloned().map(reversed)),
        );
        let seen = merge::inspect(runtime, &self.admission, &history).await?;
        let planning = store.with(move |stores| {
            let mut plan = history.plan(&seen, &BTreeMap::new(), &mut stores.copies)?;
            plan.verify_copies(&stores.copies).map(|()| (plan, seen))
        });
        let (plan, seen) = planning.await?;
        let nodes = taken(changes, &plan, &seen);
        (applied.changes, applied.conflicts) = (summarize(&plan.changes), plan.conflicts);
        applied.left.extend(plan.left);
        let delivery = delivery.zip(from);
        if let Some((delivery, from)) = &delivery {
            applied.commits = commits::subjects(from, delivery.base, delivery.tip).await?;
        }
        if is_dry_run || !applied.conflicts.is_empty() {
            return Ok(applied);
        }
        let id = draft.record.id;
        if nodes.is_empty() && delivery.is_none() {
            return Ok(store
                .with(move |stores| stores.copies.forget_shown(id))
                .await
                .map(|()| applied)?);
        }

        let mut call = self.pending_call(draft.workspace(), APPLY, json!({"draft": applied.draft}));
        runtime.place(&mut call.record, None);
        (call.span, applied.id) = (runtime.change_span(), Some(call.record.id));
        let write = async |admitted: AdmittedCall| {
            // Git goes first, while the workspace has no file of the draft's that its settings could name.
            if let Some((delivery, from)) = &delivery {
                let to = Git::new(runtime, Some(&admitted)).ok_or_else(commits::no_git)?;
                let (branch, why_not_current) = delivery.carry_out(from, &to).await?;
                applied.notes.extend(why_not_current.map(|why| {
                    format!("the commits are not on the current branch, because {why}")
                }));
                applied.branch = Some(branch);
            }
            let written = merge::write(runtime, &admitted, plan.changes, &store).await;
            written.map_err(|cause| {
                ToolError::new(format!("the apply is not complete; run it again. {cause}"))
            })?;
            let tip = delivery.map(|(delivery, _)| delivery.tip.to_owned());
            let version = Version { call: applied.id, nodes, tip };
            Ok::<_, ToolError>(
                store
                    .with(move |stores| stores.copies.add_version(id, &version))
                    .await
                    .map(|()| applied)?,
            )
        };
        call.execute(Verdict::by_default(), |admitted| async {
            Ending::paired_with(write(admitted).await)
        })
        .await?
    }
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
        let is_named = || paths.naming(path).any(|glob| glob == path || held.has(glob));
        match change.nodes().find_map(Node::omission) {
            Some(why) => {
                left.push(Obstacle::new(&change.path, format!("it is not tracked ({why})")))
            }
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

/// What the workspace has from the draft once `plan` is carried out.
fn taken(
    changes: Vec<Change>,
    plan: &Plan,
    seen: &BTreeMap<Relative, Seen>,
) -> BTreeMap<Relative, Option<Node>> {
    let left: HashSet<_> = plan.left.iter().map(|left| &left.at).collect();
    let is_taken = |Change { path, after, .. }: &Change| {
        let is_there = seen.get(path).is_some_and(|seen| seen.node.is_some());
        // A folder stays while other files are in it.
        let stays = after.is_none() && is_there && plan.change_of(path).is_none();
        !left.contains(path) && !stays
    };
    changes.into_iter().filter(is_taken).map(|change| (change.path, change.after)).collect()
}
