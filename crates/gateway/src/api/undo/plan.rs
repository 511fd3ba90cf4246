//! Works out what an undo comes to, from what the calls did and what is there now.

use std::collections::{BTreeMap, BTreeSet};

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Content, Node, Omission, Seen};

use super::{Obstacle, merge};
use crate::store::copies::{Copies, StoreError};

/// For each path, its changes in order of time. Two changes with nothing between them are folded into one.
pub(super) struct History(BTreeMap<Relative, Vec<Change>>);

#[derive(Default)]
pub(super) struct Plan {
    /// From how things are now, in order of path.
    pub(super) changes: Vec<Change>,
    pub(super) conflicts: Vec<Obstacle>,
    pub(super) left: Vec<Obstacle>,
}

/// Why a path cannot be put back.
enum RevertError {
    Conflict(String),
    Store(StoreError),
}

impl From<StoreError> for RevertError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Pruned => Self::Conflict(error.to_string()),
            other => Self::Store(other),
        }
    }
}

impl History {
    pub(super) fn new(changes: impl IntoIterator<Item = Change>) -> Self {
        let mut paths = BTreeMap::<_, Vec<Change>>::new();
        for change in changes {
            let steps = paths.entry(change.path.clone()).or_default();
            let before = steps
                .pop_if(|last| last.after == change.before)
                .map_or(change.before, |last| last.before);
            steps.extend((before != change.after).then_some(Change { before, ..change }));
        }
        paths.retain(|_, steps| !steps.is_empty());
        // New git objects stay. A later commit may need them, and git deletes the ones that nothing uses.
        let created =
            |path: &Relative| paths.get(path).is_some_and(|steps| steps[0].before.is_none());
        let is_new_object = |path: &&Relative| {
            let repository = path.ancestors().find(|around| around.split().1 == b".git");
            created(path)
                && in_git(path).any(|part| part == b"objects")
                && !is_ref(path)
                && repository.is_some_and(|git| !created(&git))
        };
        let objects: BTreeSet<_> = paths.keys().filter(is_new_object).cloned().collect();
        paths.retain(|path, _| !objects.contains(path));
        Self(paths)
    }

    /// All that [`Self::plan`] needs to have seen.
    pub(super) fn paths(&self) -> BTreeSet<Relative> {
        self.0.keys().flat_map(|path| path.ancestors().take(1).chain([path.clone()])).collect()
    }

    fn outermost_new_folder(&self, path: &Relative) -> Option<Relative> {
        let is_new = |path: &Relative| {
            let first = self.0.get(path).map(|steps| &steps[0]);
            first.is_some_and(|step| step.before.is_none() && step.nodes().all(Node::is_folder))
        };
        path.ancestors().chain([path.clone()]).filter(is_new).min()
    }

    pub(super) fn plan(
        &self,
        seen: &BTreeMap<Relative, Seen>,
        copies: &mut Copies,
    ) -> Result<Plan, StoreError> {
        let (mut plan, mut wanted) = (Plan::default(), BTreeMap::new());
        let vanished = self.0.iter().find(|(path, steps)| {
            let before = steps[0].before.as_ref().and_then(Node::omission);
            before == Some(Omission::Ignored) && seen[*path].node.is_none()
        });
        for (path, steps) in &self.0 {
            let Seen { node: now, is_frozen, .. } = &seen[path];
            if let Some((ignored, _)) = vanished
                && let Some(top) = self.outermost_new_folder(path)
            {
                let reason = format!("it may be {ignored}, moved, of which no copy is kept");
                plan.left.extend((top == *path).then(|| Obstacle::new(path, reason)));
                continue;
            }
            let omission = steps.iter().flat_map(Change::nodes).find_map(Node::omission);
            let has_first_copy = steps[0].before.as_ref().is_some_and(|it| it.omission().is_none());
            let made_a_file = || steps.iter().flat_map(Change::nodes).any(|node| !node.is_folder());
            let reverted = match omission {
                _ if now.is_none()
                    && steps[0].before.is_none()
                    && is_ref(path)
                    && made_a_file() =>
                {
                    Err("it has gone since; if git has packed it, the ref still stands".into())
                }
                _ if *now == steps[0].before => continue,
                Some(why) if !has_first_copy => Err(format!("no copy is kept ({why})")),
                _ if *is_frozen => Err("it is read-only in the runtime".into()),
                Some(_) if now.is_none() => Ok(Ok(steps[0].before.clone())),
                Some(why) => Err(format!(
                    "no copy is kept of what replaced it ({why}); move that away, and undo again"
                )),
                None => Ok(steps
                    .iter()
                    .rev()
                    .try_fold(now.clone(), |now, step| revert(step, now, copies))),
            };
            match reverted {
                Ok(Ok(node)) if node == *now => {}
                Ok(Ok(node)) => drop(wanted.insert(path, node)),
                Ok(Err(RevertError::Conflict(reason))) => {
                    plan.conflicts.push(Obstacle::new(path, reason))
                }
                Ok(Err(RevertError::Store(error))) => return Err(error),
                Err(reason) => plan.left.push(Obstacle::new(path, reason)),
            }
        }

        // Deepest first: a folder goes only if all in it does.
        let (mut leaving, mut changes) = (BTreeMap::<Relative, usize>::new(), Vec::new());
        for (&path, after) in wanted.iter().rev() {
            let (Seen { node: before, children, .. }, folder) = (&seen[path], path.split().0);
            let stays_filled = *children > leaving.get(path).copied().unwrap_or(0)
                && !after.as_ref().is_some_and(Node::is_folder);
            let around = wanted.get(&folder).or(seen.get(&folder).map(|seen| &seen.node));
            let change =
                Change { path: path.clone(), before: before.clone(), after: after.clone() };
            let conflict = match after {
                None if stays_filled => continue,
                None => None,
                Some(_) if stays_filled => Some("it is a folder now, with later files in it"),
                Some(_)
                    if around.is_some_and(|node| !node.as_ref().is_some_and(Node::is_folder)) =>
                {
                    Some("its folder is no longer there")
                }
                Some(_) => {
                    (!change.new_content().map_or(Ok(true), |content| copies.has(content))?)
                        .then_some("its copy has been pruned")
                }
            };
            plan.conflicts.extend(conflict.map(|reason| Obstacle::new(path, reason)));
            *leaving.entry(folder).or_default() += usize::from(after.is_none());
            changes.push(change);
        }
        plan.changes = changes.into_iter().rev().collect();
        plan.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(plan)
    }
}

/// The parts of `path` below `.git`.
fn in_git(path: &Relative) -> impl Iterator<Item = &[u8]> {
    path.parts().skip_while(|&part| part != b".git").skip(1)
}

fn is_ref(path: &Relative) -> bool {
    in_git(path).any(|part| part == b"refs")
}

/// What `now` would be had `step` not happened.
fn revert(
    step: &Change,
    now: Option<Node>,
    copies: &mut Copies,
) -> Result<Option<Node>, RevertError> {
    let Change { path, before, after } = step;
    let is_folder = |node: &Option<Node>| node.as_ref().is_some_and(Node::is_folder);
    let since = Change { path: path.clone(), before: after.clone(), after: now.clone() };
    match (before, after, &now) {
        _ if now == *after || now == *before || copies.is_index_refresh(&since) => {
            Ok(before.clone())
        }
        (
            Some(Node::File { mode: first, content: original }),
            Some(Node::File { mode: second, content: changed }),
            Some(Node::File { mode, content }),
        ) => {
            let mode = if mode == second { *first } else { *mode };
            Ok(Some(Node::File {
                mode,
                content: revert_content(original, changed, content, copies)?,
            }))
        }
        // Its mode is later work.
        _ if is_folder(before) && is_folder(after) && is_folder(&now) => Ok(now),
        // A folder has no content to lose. An interrupted undo leaves either a folder or nothing here.
        _ if is_folder(&now) && (is_folder(before) || is_folder(after)) => Ok(before.clone()),
        (_, _, None) if is_folder(before) != is_folder(after) => Ok(before.clone()),
        (_, _, None) if is_folder(before) => Ok(None),
        (_, _, None) => Err(RevertError::Conflict("it has been deleted since".into())),
        (_, None, _) => Err(RevertError::Conflict("it has been created again since".into())),
        _ => Err(RevertError::Conflict("it has been changed since".into())),
    }
}

fn revert_content(
    before: &Content,
    after: &Content,
    now: &Content,
    copies: &mut Copies,
) -> Result<Content, RevertError> {
    if now == after {
        return Ok(before.clone());
    }
    if before == after || now == before {
        return Ok(now.clone());
    }
    if [before, after, now].iter().any(|content| content.size > merge::MAX_SIZE) {
        return Err(RevertError::Conflict(
            "it has been changed since, and is too large to merge".into(),
        ));
    }
    let merged = merge::unapply(&copies.read(before)?, &copies.read(after)?, &copies.read(now)?);
    let merged = merged.ok_or_else(|| {
        RevertError::Conflict("it has been changed since, in a way that cannot be merged".into())
    })?;
    Ok(copies.put_whole(&merged)?)
}
