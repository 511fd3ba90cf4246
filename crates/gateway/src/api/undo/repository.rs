//! Checks that a plan leaves each git repository whole.
//!
//! Git's files depend on each other, so restoring some of them can break a repository although no single
//! file conflicts. [`check`] finds the repositories that a [`Plan`] would harm. The undo is then planned
//! again without those repositories, and still restores the files outside `.git`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toolgate_protocol::git::{
    FindMissingObject, PackedRefs, ReadRefs, Refs, pack_index_lists, parse_packed_refs,
    symbolic_target,
};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node, Seen};

use crate::api::merge::{GitFile, History, Plan, Role, Spared};
use crate::base::error::ToolError;
use crate::runtime::Runtime;
use crate::store::Store;

/// This many object ids fit in one message.
const IDS_AT_ONCE: usize = 100_000;
/// Some file systems round a file's time down by this much.
const COARSE_TICK: Duration = Duration::from_secs(2);

pub(super) struct Context<'a> {
    pub(super) runtime: &'a Arc<Runtime>,
    pub(super) store: &'a Store,
    pub(super) history: &'a History,
    pub(super) seen: &'a BTreeMap<Relative, Seen>,
    pub(super) is_linked_worktree: bool,
    pub(super) is_one_call: bool,
    /// When the oldest call arrived.
    pub(super) began: Timestamp,
}

/// The part of a plan that concerns one set of objects and refs.
struct Repository<'a> {
    context: &'a Context<'a>,
    common: Relative,
    changes: Vec<(GitFile, &'a Change)>,
}

/// Why a repository is to be left as it is.
struct Harm(String);

impl From<ToolError> for Harm {
    fn from(error: ToolError) -> Self {
        Self(format!("the repository cannot be checked: {error}"))
    }
}

/// Returns the `.git` folders that must be left as they are.
pub(super) async fn check(context: &Context<'_>, plan: &Plan) -> BTreeMap<Relative, Spared> {
    let mut spared = partly_removed(plan);
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    for file in context.history.steps().filter_map(|(path, _)| GitFile::of(path)) {
        if file.role.is_pointer() && !spared.contains_key(&file.top) {
            repositories.entry((file.top, file.common)).or_default();
        }
    }
    for change in &plan.changes {
        let Some(file) = GitFile::of(&change.path) else { continue };
        if let Some(changes) = repositories.get_mut(&(file.top.clone(), file.common.clone())) {
            changes.push((file, change));
        }
    }
    for ((top, common), changes) in repositories {
        if let Err(Harm(why)) = (Repository { context, common, changes }).check(plan).await {
            let reason = format!("its commits, branches and index stay as they are, because {why}");
            spared.insert(top, Spared { reason, includes_settings: false });
        }
    }
    spared
}

/// A git folder that the calls created is removed whole or not at all.
fn partly_removed(plan: &Plan) -> BTreeMap<Relative, Spared> {
    let removals = plan.changes.iter().filter(|change| change.after.is_none());
    let removed = removals.filter_map(|change| GitFile::of(&change.path));
    let mut spared = BTreeMap::new();
    for GitFile { top, folder, .. } in
        removed.filter(|file| matches!(file.role, Role::Head | Role::Object))
    {
        let is_removed = plan
            .change_of(&folder)
            .is_some_and(|change| !change.after.as_ref().is_some_and(Node::is_folder));
        if is_removed || spared.contains_key(&top) {
            continue;
        }
        let stuck = plan.left.iter().find(|left| left.at.as_path().starts_with(folder.as_path()));
        let why = match stuck {
            Some(left) => format!("{} cannot be removed: {}", left.path, left.reason),
            None => format!("{folder} holds other work too"),
        };
        let reason = format!("the repository stays whole, because {why}");
        let includes_settings = folder == top;
        spared.insert(top, Spared { reason, includes_settings });
    }
    spared
}

impl Repository<'_> {
    async fn check(&self, plan: &Plan) -> Result<(), Harm> {
        if plan.change_of(&self.common).is_some_and(|change| change.after.is_none()) {
            return Ok(());
        }
        let refs =
            self.context.runtime.query(None, ReadRefs { folder: self.common.clone() }).await?;
        self.check_packed_since(&refs).await?;
        if !self.changes.iter().any(|(file, _)| file.role.is_pointer()) {
            return Ok(());
        }
        // The rebase would stay active, and ending it would then move the restored branch.
        if refs.has_untracked_rebase {
            return Err(Harm("a rebase is in progress; run `git rebase --abort`".into()));
        }
        let lost = plan.left.iter().find(|left| {
            GitFile::of(&left.at).is_some_and(|file| {
                file.common == self.common && (file.role.is_pointer() || file.role == Role::Object)
            })
        });
        if let Some(lost) = lost {
            return Err(Harm(format!("{} cannot be restored: {}", lost.path, lost.reason)));
        }
        self.check_checkouts(&refs).await?;
        self.check_objects().await
    }

    /// A ref's file overrides its line in `packed-refs`. So removing the file does not remove a ref that
    /// has been packed since, and restoring the file would hide a newer commit.
    async fn check_packed_since(&self, refs: &Refs) -> Result<(), Harm> {
        let Context { history, seen, is_linked_worktree, began, .. } = self.context;
        let calls_age = Timestamp::now().duration_since(*began).unsigned_abs();
        if refs.packed_age.is_some_and(|age| age > calls_age + COARSE_TICK) {
            return Ok(());
        }
        let last_step = history.last_step(&self.common.join(b"packed-refs"));
        let packed_by_calls = self.read(last_step.and_then(|step| step.after.as_ref())).await?;
        let packed_by_calls = parse_packed_refs(&packed_by_calls);
        for (name, id) in &refs.packed {
            let path = self.common.join(&name.0);
            let Some(first) = history.first_step(&path) else { continue };
            let is_packed_since = match &first.before {
                // A linked worktree reports a packed branch as a file.
                before if *is_linked_worktree && self.common.0 == b".git" => before.is_none(),
                _ if seen[&path].node.is_some() || packed_by_calls.get(name) == Some(id) => false,
                before => !Role::Ref.objects_in(&self.read(before.as_ref()).await?).contains(id),
            };
            if is_packed_since {
                return Err(Harm(format!("git has packed {name} since")));
            }
        }
        Ok(())
    }

    /// No worktree may lose its branch, and no two worktrees may share one.
    async fn check_checkouts(&self, refs: &Refs) -> Result<(), Harm> {
        let Context { history, is_linked_worktree, .. } = self.context;
        let branches = self.branches_afterwards(refs).await?;
        let is_untouched = |worktree: &Relative| {
            ["HEAD", "index", "logs/HEAD"]
                .iter()
                .all(|name| history.first_step(&worktree.join(name.as_bytes())).is_none())
        };
        let in_use: BTreeSet<_> = (refs.checked_out.iter())
            .filter_map(|(worktree, branch)| is_untouched(worktree).then_some(branch))
            .collect();
        let exists =
            |branch| refs.loose_branches.contains(branch) || refs.packed.contains_key(branch);
        if let Some(branch) = in_use.iter().find(|&&it| exists(it) && !branches.contains(it)) {
            return Err(Harm(format!("{branch} is checked out, and would be gone")));
        }
        for (file, change) in &self.changes {
            if file.role == Role::Ref && in_use.contains(&file.name) && *is_linked_worktree {
                return Err(Harm(format!("{} has been checked out since", file.name)));
            }
            if file.role == Role::Head
                && change.before.is_some()
                && let Some(branch) = symbolic_target(&self.read(change.after.as_ref()).await?)
            {
                if in_use.contains(&branch) {
                    return Err(Harm(format!("{branch} is checked out in another worktree")));
                }
                // In a repository with no commit, HEAD names a branch that does not exist yet.
                if !branches.is_empty() && !branches.contains(&branch) {
                    return Err(Harm(format!("HEAD would name {branch}, which is gone")));
                }
            }
        }
        Ok(())
    }

    async fn branches_afterwards(&self, refs: &Refs) -> Result<BTreeSet<Relative>, Harm> {
        let (mut loose, mut packed) = (refs.loose_branches.clone(), None::<PackedRefs>);
        for (file, Change { after, .. }) in &self.changes {
            match (file.role, after) {
                (Role::PackedRefs, _) => {
                    packed = Some(parse_packed_refs(&self.read(after.as_ref()).await?));
                }
                (Role::Ref, Some(Node::File { .. })) => drop(loose.insert(file.name.clone())),
                (Role::Ref, _) => drop(loose.remove(&file.name)),
                _ => {}
            }
        }
        loose.extend(packed.as_ref().unwrap_or(&refs.packed).keys().cloned());
        loose.retain(|name| name.0.starts_with(b"refs/heads/"));
        Ok(loose)
    }

    /// Every object that the plan makes a file name must exist, or be restored too. Git keeps all that a
    /// kept object depends on, so the history behind a commit need not be walked.
    async fn check_objects(&self) -> Result<(), Harm> {
        let restored: BTreeMap<_, _> = (self.changes.iter())
            .filter(|(file, _)| file.role == Role::Object)
            .filter_map(|(file, change)| Some((&file.name.0[..], change.after.as_ref()?)))
            .collect();
        // The repository comes back as the call found it. An object that was missing even then must not
        // stop that.
        if self.context.is_one_call && restored.contains_key(&b"objects"[..]) {
            return Ok(());
        }
        let mut wanted = BTreeMap::new();
        for (file, change) in self.changes.iter().filter(|(file, _)| file.role.is_pointer()) {
            let after = file.role.objects_in(&self.read(change.after.as_ref()).await?);
            if !after.is_empty() {
                let now = file.role.objects_in(&self.read(change.before.as_ref()).await?);
                wanted.extend(after.difference(&now).map(|id| (id.clone(), &change.path)));
            }
        }
        wanted.retain(|id, _| {
            !restored.contains_key(format!("objects/{}/{}", &id[..2], &id[2..]).as_bytes())
        });
        for (_, node) in restored.iter().filter(|(name, _)| name.ends_with(b".idx")) {
            let index = self.read(Some(node)).await?;
            let read_at = |buffer: &mut [u8], at: u64| {
                buffer.copy_from_slice(index.get(at as usize..)?.get(..buffer.len())?);
                Some(())
            };
            wanted.retain(|id, _| !pack_index_lists(id, read_at));
        }
        for ids in Vec::from_iter(wanted.keys().cloned()).chunks(IDS_AT_ONCE) {
            let request = FindMissingObject { folder: self.common.clone(), ids: ids.into() };
            if let Some(id) = self.context.runtime.query(None, request).await? {
                let path = wanted.get(&id).ok_or_else(ToolError::unexpected_reply)?;
                return Err(Harm(format!(
                    "{path} would name {id:.12}, which git has deleted since"
                )));
            }
        }
        Ok(())
    }

    /// Empty unless the node is a file.
    async fn read(&self, node: Option<&Node>) -> Result<Vec<u8>, ToolError> {
        let Some(content) = node.and_then(Node::content).cloned() else { return Ok(Vec::new()) };
        let limit = self.context.runtime.tracker().map_or(0, |tracker| tracker.tree.bounds.file);
        if content.size > limit {
            return Err(ToolError::unexpected_reply());
        }
        Ok(self.context.store.with(move |connections| connections.copies.read(&content)).await?)
    }
}
