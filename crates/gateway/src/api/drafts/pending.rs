//! Works out what a draft has that the workspace has not been given.
//!
//! The draft's [`Base`] is the snapshot that it started as, with the files of each apply that has not been
//! undone. What is [`Pending`] is the difference from that base to the draft's latest snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node, Omission};

use super::commits::{self, Commits};
use super::{DraftChanges, Drafts};
use crate::api::review::{ChangeSet, Flag};
use crate::base::error::{StartError, ToolError};
use crate::base::paths::is_within;
use crate::model::frozen::{self, PROJECT};
use crate::model::path_filter::PathFilter;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::model::tree::{Tracking, Tree};
use crate::plan;
use crate::store::changes::{select, summarize};
use crate::store::copies::{Copies, StoreError, Version};
use crate::store::drafts::{Draft, DraftLock, Marker};
use crate::store::journal::Log;

pub(super) struct Base {
    tree: i64,
    applied: BTreeMap<Relative, Option<Node>>,
    /// The last commit that the workspace is known to have.
    pub(super) commit: Option<String>,
    pub(super) shown: Option<Version>,
}

pub(super) struct Pending {
    pub(super) base: Base,
    /// The tree with the draft's latest snapshot.
    pub(super) latest: i64,
    /// In order of path, with git's own files.
    changes: Vec<Change>,
    pub(super) commits: Commits,
}

/// The paths that are frozen in the workspace, and so are applied only when they are named.
pub(super) struct Held(Vec<PathBuf>);

impl Drafts {
    pub(super) async fn pending(&self, draft: &Draft) -> Result<Pending, ToolError> {
        self.fetch(draft, false).await?;
        let (latest, record) = (self.latest(draft).await?, draft.record.clone());
        let (base, changes) = Log::read_off_thread(move |log| {
            let copies = log.copies()?;
            let base = Base::of(record.id, record.commit, &copies, log)?;
            let mut nodes = copies.nodes_at(latest, base.applied.keys())?;
            nodes.extend(
                copies.differences(base.tree, latest)?.into_iter().map(|it| (it.path, it.after)),
            );
            let changes = base.changes_to(nodes, &copies)?;
            Ok((base, changes))
        })
        .await?;
        let mut pending = Pending { base, latest, changes, commits: Commits::default() };
        if draft.record.has_repository
            && pending.changes.iter().any(|it| commits::moves_a_ref(&it.path))
        {
            let reader = reader_settings(draft, latest)?;
            let copies = Copies::open(&self.state)?;
            let reading =
                self.within(reader, async |runtime| commits::read(runtime, &pending, copies).await);
            pending.commits = reading.await?;
        }
        Ok(pending)
    }

    /// A tree whose stored snapshot has the draft's files as they are now.
    pub(super) async fn latest(&self, draft: &Draft) -> Result<i64, ToolError> {
        let (id, marked, own) =
            (draft.record.id, Marker::Scanned.get(&draft.view), own_tree(draft).id);
        let known = self.admission.store.with(move |stores| {
            let is_stored = |tree| stores.copies.tracks(tree, &Relative::default());
            Ok((is_stored(id)?, marked.map_or(Ok(false), is_stored)?))
        });
        match (known.await?, marked) {
            ((false, _), _) => {
                let (name, files) = (draft.name(), draft.view.files.display());
                return Err(ToolError::new(format!(
                    "the store of copies no longer has what the draft {name} started as. Its files are in {files}"
                )));
            }
            ((_, true), Some(tree)) => return Ok(tree),
            _ => {}
        }
        // With the lock, no agent can write during the scan, so its result holds until the next start.
        let lock = DraftLock::try_take(draft.view.folder());
        self.admission.store.with(move |stores| stores.copies.seed(own, id)).await?;
        let reader = reader_settings(draft, own)?;
        self.within(reader, async |runtime| runtime.track(&self.admission).await).await?;
        if lock.is_some() {
            Marker::Scanned.set(&draft.view, own)?;
        }
        Ok(own)
    }

    pub(super) fn held(&self, draft: &Draft) -> Result<Held, StartError> {
        let undoing = Settings::for_undo(draft.record.source.clone())?;
        let working = Settings { tracking: Tracking::Off, ..undoing };
        let mut frozen =
            plan::make(&RuntimeSpec::Sandbox, &working, &self.factory.machine(), None)?.frozen;
        // `obeyed_by` knows these, and which instructions in them are not frozen.
        frozen.retain(|path| PROJECT.iter().all(|entry| path != Path::new(entry.path)));
        Ok(Held(frozen))
    }

    pub(super) fn describe(
        &self,
        draft: &Draft,
        pending: Pending,
        paths: &PathFilter,
    ) -> Result<DraftChanges, ToolError> {
        let (version, frozen) = (token(&pending.version()), self.held(draft)?);
        let Pending { mut changes, commits, latest, .. } = pending;
        let copies = Copies::open(&self.state)?;
        let untracked = self.changed_ignored_folders(draft, latest, &copies)?;
        let has_new_repository = changes
            .iter()
            .any(|it| it.path.is_in_git() && it.before.is_none() && it.path.split().1 == b".git");
        let has_submodule_commit = changes.iter().any(|it| {
            it.path.0.starts_with(b".git/modules/") && it.path.0.ends_with(b"/logs/HEAD")
        });
        changes.retain(|change| !is_gits(&change.path));
        let changes = select(changes, paths);
        let held = Vec::from_iter(
            changes
                .iter()
                .filter(|it| frozen.holds(it) && !is_of_folder(it))
                .map(|it| it.path.to_string()),
        );

        let mut set = ChangeSet::new(changes, copies);
        set.add_untracked(untracked, paths);
        let reason = "the commits hold another version of it than this diff shows";
        set.flags.extend(commits.differing.iter().map(|path| Flag::new(path, reason)));
        set.commits = commits.subjects;
        set.notes
            .extend(held.iter().map(|path| format!("{path} is applied only if --path names it")));
        set.notes.extend(
            commits
                .other_refs
                .iter()
                .map(|name| format!("the commits of {name} stay in the draft")),
        );
        set.notes.extend(
            has_new_repository.then(|| "a new repository's .git stays in the draft".into()),
        );
        set.notes.extend(
            has_submodule_commit.then(|| "the commits of submodules stay in the draft".into()),
        );
        Ok(DraftChanges { name: draft.name(), version, set, held })
    }

    fn changed_ignored_folders(
        &self,
        draft: &Draft,
        latest: i64,
        copies: &Copies,
    ) -> Result<Vec<Relative>, StoreError> {
        let made = draft.made_at();
        let mut changed = crate::api::review::changed_ignored_folders(
            copies,
            latest,
            &draft.view.files,
            |time| time > made,
        )?;
        changed
            .retain(|folder| draft.view.overlays.iter().all(|overlay| overlay != folder.as_path()));
        changed.extend(draft.changed_overlays().map(|path| Relative::from(path.as_path())));
        Ok(changed)
    }
}

impl Base {
    fn of(
        tree: i64,
        commit: Option<String>,
        copies: &Copies,
        log: &Log,
    ) -> Result<Self, ToolError> {
        let mut base = Self { tree, applied: BTreeMap::new(), commit, shown: None };
        for version in copies.versions(tree)? {
            match version.call {
                None => base.shown = Some(version),
                Some(call) if log.is_undone(call)? => {}
                Some(_) => {
                    base.applied.extend(version.nodes);
                    base.commit = version.tip.or(base.commit);
                }
            }
        }
        Ok(base)
    }

    /// The changes that lead from the base to `nodes`, in order of path.
    pub(super) fn changes_to(
        &self,
        nodes: BTreeMap<Relative, Option<Node>>,
        copies: &Copies,
    ) -> Result<Vec<Change>, StoreError> {
        let mut first = copies.nodes_at(self.tree, nodes.keys())?;
        let changes = nodes.into_iter().map(|(path, after)| {
            let before = self.applied.get(&path).cloned().or_else(|| first.remove(&path)).flatten();
            Change { path, before, after }
        });
        Ok(without_unscanned(changes.filter(|change| change.before != change.after).collect()))
    }
}

impl Pending {
    pub(super) fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub(super) fn files_changed(&self) -> usize {
        let files = self
            .changes
            .iter()
            .filter(|it| !is_gits(&it.path) && !is_of_folder(it) && has_copies(it));
        summarize(&Vec::from_iter(files.cloned())).len()
    }

    /// The changes that an apply can make.
    pub(super) fn into_files(self) -> Vec<Change> {
        self.changes
            .into_iter()
            .filter(|change| !is_gits(&change.path) && has_copies(change))
            .collect()
    }

    pub(super) fn version(&self) -> Version {
        let files = self.changes.iter().filter(|change| !is_gits(&change.path));
        let nodes = files.map(|change| (change.path.clone(), change.after.clone())).collect();
        Version { call: None, nodes, tip: self.commits.tip.clone() }
    }
}

impl Held {
    pub(super) fn has(&self, path: &Path) -> bool {
        frozen::obeyed_by(path, || None).is_some() || is_within(path, &self.0)
    }

    /// A link in the place of a folder would decide what is at each path in that folder.
    pub(super) fn holds(&self, change: &Change) -> bool {
        let path = change.path.as_path();
        let mut frozen =
            self.0.iter().map(PathBuf::as_path).chain(PROJECT.iter().map(|it| it.path.as_ref()));
        self.has(path)
            || (matches!(change.after, Some(Node::Link { .. }))
                && frozen.any(|other| other.starts_with(path)))
    }
}

/// Drops what only seems to have changed, because one of the two snapshots did not look inside a folder.
pub(super) fn without_unscanned(mut changes: Vec<Change>) -> Vec<Change> {
    let unscanned =
        BTreeSet::from_iter(changes.iter().filter(|it| !has_copies(it)).map(|it| it.path.clone()));
    // An overlaid folder is a mount point in one runtime, and an ignored folder in another.
    let is_skipped = |node: &Option<Node>| {
        matches!(
            node.as_ref().and_then(Node::omission),
            Some(Omission::Ignored | Omission::Mounted)
        )
    };
    changes.retain(|change| {
        !(is_skipped(&change.before) && is_skipped(&change.after))
            && !change.path.ancestors().any(|folder| unscanned.contains(&folder))
    });
    changes
}

pub(super) fn has_copies(change: &Change) -> bool {
    change.nodes().all(|node| node.omission().is_none())
}

pub(super) fn is_of_folder(change: &Change) -> bool {
    change.nodes().all(Node::is_folder)
}

/// On a file system that ignores case, `.GIT` is git's folder too.
fn is_gits(path: &Relative) -> bool {
    path.parts().any(|part| part.eq_ignore_ascii_case(b".git"))
}

fn token(version: &Version) -> String {
    let encoded = toolgate_protocol::message::encode(&version.tip).into_iter();
    let nodes = version.nodes.iter().flat_map(|node| toolgate_protocol::message::encode(&node));
    let mut hasher = blake3::Hasher::new();
    encoded.chain(nodes).for_each(|bytes| _ = hasher.update(&bytes));
    hasher.finalize().to_hex()[..16].into()
}

/// Fails if the caller has seen another version than `actual`.
pub(super) fn expect_version(actual: &Version, seen: Option<&str>) -> Result<(), ToolError> {
    match seen.is_none_or(|seen| seen == token(actual)) {
        true => Ok(()),
        false => Err(ToolError::new(
            "the draft has changed since it was shown, so nothing was done; look at it again",
        )),
    }
}

/// The draft's files, as toolgate's own runtimes see them. No agent's runtime has this tree: its tracker
/// would not know of the scans that these runtimes store while a call is running.
fn own_tree(draft: &Draft) -> Tree {
    let place = draft.view.files.display().to_string();
    Tree { id: draft.record.id ^ 1, place, ..draft.record.source.clone() }
}

/// For a runtime that changes the draft's files.
pub(super) fn own_settings(draft: &Draft) -> Result<Settings, StartError> {
    Settings::for_undo(own_tree(draft))
}

/// For a runtime that can only read the draft. A scan there stores its snapshot as `tree`.
pub(super) fn reader_settings(draft: &Draft, tree: i64) -> Result<Settings, StartError> {
    let mut settings = Settings::for_undo(Tree { id: tree, ..own_tree(draft) })?;
    (settings.commands_cannot_write, settings.child.scans_everything) = (true, true);
    Ok(settings)
}
