//! Works out what taking some changes back comes to, from those changes and from what is there now.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Content, Node, Omission, Seen};

use super::git_file::{GitFile, Role};
use super::{Obstacle, text};
use crate::store::copies::{Copies, StoreError};

/// For each path, its changes in order of time. Two changes with nothing between them are folded into one.
pub(crate) struct History(BTreeMap<Relative, Vec<Change>>);

#[derive(Default, PartialEq)]
pub(crate) struct Plan {
    /// From how things are now, in order of path.
    pub(crate) changes: Vec<Change>,
    pub(crate) conflicts: Vec<Obstacle>,
    pub(crate) left: Vec<Obstacle>,
}

/// A `.git` folder that an undo leaves as it is.
pub(crate) struct Spared {
    pub(crate) reason: String,
    /// If false, the repository's config and hooks are still restored.
    pub(crate) includes_settings: bool,
}

/// Why a path cannot be put back.
enum RevertError {
    /// Stops the whole undo.
    Conflict(String),
    /// Leaves only this path as it is.
    Left(String),
    Store(StoreError),
}

impl From<StoreError> for RevertError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Sqlite(_) | StoreError::Io(_) | StoreError::Start(_) => Self::Store(error),
            // Only this file's copy is unusable.
            _ => Self::Conflict(error.to_string()),
        }
    }
}

impl History {
    pub(crate) fn new(changes: impl IntoIterator<Item = Change>) -> Self {
        let mut paths = BTreeMap::<_, Vec<Change>>::new();
        for change in changes {
            let steps = paths.entry(change.path.clone()).or_default();
            let before = steps
                .pop_if(|last| last.after == change.before)
                .map_or(change.before, |last| last.before);
            steps.extend((before != change.after).then_some(Change { before, ..change }));
        }
        paths.retain(|_, steps| !steps.is_empty());
        let created =
            |path: &Relative| paths.get(path).is_some_and(|steps| steps[0].before.is_none());
        let is_left_to_git = |path: &&Relative| match GitFile::of(path) {
            // A later commit may need a new object, and git deletes the ones that nothing uses.
            Some(GitFile { role: Role::Object, common, .. }) => created(path) && !created(&common),
            // The git that held the lock has ended, so nothing would remove a restored lock.
            Some(GitFile { role: Role::Lock, .. }) => !created(path),
            _ => false,
        };
        let left_to_git: BTreeSet<_> = paths.keys().filter(is_left_to_git).cloned().collect();
        paths.retain(|path, _| !left_to_git.contains(path));
        Self(paths)
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = (&Relative, &[Change])> {
        self.0.iter().map(|(path, steps)| (path, &steps[..]))
    }

    pub(crate) fn first_step(&self, path: &Relative) -> Option<&Change> {
        self.0.get(path)?.first()
    }

    pub(crate) fn last_step(&self, path: &Relative) -> Option<&Change> {
        self.0.get(path)?.last()
    }

    /// Whether the calls did more than create ignored folders, as a build or a test run does.
    pub(crate) fn is_worth_undoing(&self) -> bool {
        self.0.values().flatten().any(|Change { before, after, .. }| {
            before.is_some() || after.as_ref().and_then(Node::omission) != Some(Omission::Ignored)
        })
    }

    /// One change for each path, from the file without any of the steps to the file after the last. An edit
    /// that someone else made between two steps is on both sides, and so is no part of the change.
    ///
    /// Also returns the paths for which such an edit could not be told apart, and is a part of the change.
    pub(crate) fn net(
        &self,
        copies: &mut Copies,
    ) -> Result<(Vec<Change>, Vec<Relative>), StoreError> {
        let (mut net, mut mixed) = (Vec::new(), Vec::new());
        for (path, steps) in &self.0 {
            let after = steps.last().and_then(|step| step.after.clone());
            let before = match steps
                .iter()
                .rev()
                .try_fold(after.clone(), |now, step| revert(step, now, copies))
            {
                Ok(before) => before,
                Err(RevertError::Store(error)) => return Err(error),
                Err(_) => {
                    mixed.push(path.clone());
                    steps[0].before.clone()
                }
            };
            net.extend((before != after).then(|| Change { path: path.clone(), before, after }));
        }
        Ok((net, mixed))
    }

    /// All that [`Self::plan`] needs to have seen.
    pub(crate) fn paths(&self) -> BTreeSet<Relative> {
        self.0.keys().flat_map(|path| path.ancestors().take(1).chain([path.clone()])).collect()
    }

    fn outermost_new_folder(&self, path: &Relative) -> Option<Relative> {
        let is_new = |path: &Relative| {
            let first = self.0.get(path).map(|steps| &steps[0]);
            first.is_some_and(|step| step.before.is_none() && step.nodes().all(Node::is_folder))
        };
        path.ancestors().chain([path.clone()]).filter(is_new).min()
    }

    /// Whether `path` is the `shallow` file of a repository that outlasts the undo. New objects stay, so the
    /// lines that say where their history ends must stay too.
    fn is_lasting_shallow_list(&self, path: &Relative) -> bool {
        GitFile::of(path).is_some_and(|GitFile { role, common, .. }| {
            role == Role::Shallow && self.first_step(&common).is_none()
        })
    }

    pub(crate) fn plan(
        &self,
        seen: &BTreeMap<Relative, Seen>,
        spared: &BTreeMap<Relative, Spared>,
        copies: &mut Copies,
    ) -> Result<Plan, StoreError> {
        let (mut plan, mut wanted) = (Plan::default(), BTreeMap::new());
        let vanished = self.0.iter().find(|(path, steps)| {
            let before = steps[0].before.as_ref().and_then(Node::omission);
            before == Some(Omission::Ignored) && seen[*path].node.is_none()
        });
        plan.left.extend(spared.iter().map(|(top, spared)| Obstacle::new(top, &spared.reason)));
        let is_spared = |path: &Relative| {
            GitFile::of(path).is_some_and(|GitFile { top, folder, role, .. }| {
                let is_setting = role == Role::Setting && folder == top;
                let can_stand_alone = is_setting && self.first_step(&top).is_none();
                spared.get(&top).is_some_and(|spared| spared.includes_settings || !can_stand_alone)
            })
        };
        for (path, steps) in self.0.iter().filter(|(path, _)| !is_spared(path)) {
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
            let left = |reason: String| Err(RevertError::Left(reason));
            let reverted = match omission {
                _ if *now == steps[0].before => continue,
                Some(why) if !has_first_copy => left(format!("no copy is kept ({why})")),
                _ if *is_frozen => left("it is read-only in the runtime".into()),
                Some(_) if now.is_none() => Ok(steps[0].before.clone()),
                Some(why) => left(format!(
                    "no copy is kept of what replaced it ({why}); move that away, and undo again"
                )),
                None if self.is_lasting_shallow_list(path) => {
                    with_all_lines(&steps[0].before, now, copies).map_err(Into::into)
                }
                None => {
                    steps.iter().rev().try_fold(now.clone(), |now, step| revert(step, now, copies))
                }
            };
            match reverted {
                Ok(node) if node == *now => {}
                Ok(node) => drop(wanted.insert(path, node)),
                Err(RevertError::Conflict(why)) => plan.conflicts.push(Obstacle::new(path, why)),
                Err(RevertError::Left(why)) => plan.left.push(Obstacle::new(path, why)),
                Err(RevertError::Store(error)) => return Err(error),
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
                Some(_) => None,
            };
            plan.conflicts.extend(conflict.map(|reason| Obstacle::new(path, reason)));
            *leaving.entry(folder).or_default() += usize::from(after.is_none());
            changes.push(change);
        }
        plan.changes = changes.into_iter().rev().collect();
        Ok(plan)
    }
}

impl Plan {
    pub(crate) fn change_of(&self, path: &Relative) -> Option<&Change> {
        let found = self.changes.binary_search_by(|change| change.path.cmp(path));
        found.ok().map(|index| &self.changes[index])
    }

    /// Reads every copy that the plan needs, so that a pruned or damaged copy is found before any file
    /// has been changed.
    pub(crate) fn verify_copies(&mut self, copies: &Copies) -> Result<(), StoreError> {
        let mut sound = HashSet::new();
        for change in &self.changes {
            let mut pieces = change.new_content().into_iter().flat_map(|content| &content.pieces);
            let read = pieces.try_for_each(|hash| {
                if !sound.contains(hash) {
                    copies.piece(hash)?;
                    sound.insert(hash);
                }
                Ok::<_, StoreError>(())
            });
            match read.map_err(RevertError::from) {
                Ok(()) => {}
                Err(RevertError::Conflict(why) | RevertError::Left(why)) => {
                    self.conflicts.push(Obstacle::new(&change.path, why))
                }
                Err(RevertError::Store(error)) => return Err(error),
            }
        }
        self.conflicts.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(())
    }
}

/// The file `now`, with the lines of `before` that it lacks.
fn with_all_lines(
    before: &Option<Node>,
    now: &Option<Node>,
    copies: &mut Copies,
) -> Result<Option<Node>, StoreError> {
    let (Some(Node::File { content: old, .. }), Some(Node::File { mode, content })) = (before, now)
    else {
        return Ok(before.clone().or(now.clone()));
    };
    let both = [copies.read(old)?, copies.read(content)?];
    let lines = both.iter().flat_map(|text| text.split_inclusive(|&byte| byte == b'\n'));
    let merged = Vec::from_iter(BTreeSet::from_iter(lines)).concat();
    Ok(Some(Node::File { mode: *mode, content: copies.put_whole(&merged)? }))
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
        (Some(Node::File { .. }), Some(Node::File { .. }), Some(Node::File { .. }))
            if GitFile::of(path).is_some_and(|file| !file.role.can_be_merged()) =>
        {
            Err(RevertError::Conflict("it has been changed since".into()))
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
    if [before, after, now].iter().any(|content| content.size > text::MAX_SIZE) {
        return Err(RevertError::Conflict(
            "it has been changed since, and is too large to merge".into(),
        ));
    }
    let merged = text::unapply(&copies.read(before)?, &copies.read(after)?, &copies.read(now)?);
    let merged = merged.ok_or_else(|| {
        RevertError::Conflict("it has been changed since, in a way that cannot be merged".into())
    })?;
    Ok(copies.put_whole(&merged)?)
}
