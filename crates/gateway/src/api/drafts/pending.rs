//! Works out what a draft has that the workspace has not been given.
//!
//! The draft's [`Base`] is the snapshot that it started as, with the files of each apply that has not been
//! undone. What is [`Pending`] is the difference from that base to the draft's latest snapshot.

use std::collections::{BTreeMap, BTreeSet};

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Change, Node, Omission};

use super::Drafts;
use super::commits::{self, Commits};
use crate::base::error::{StartError, ToolError};
use crate::model::path_filter::PathFilter;
use crate::model::settings::Settings;
use crate::model::tree::Tree;
use crate::store::changes::{has_copies, is_of_folder, select, summarize};
use crate::store::copies::{Copies, StoreError, Version};
use crate::store::drafts::{Draft, DraftLock, Marker};

pub(super) struct Base {
    tree: i64,
    applied: BTreeMap<Relative, Option<Node>>,
    /// The last commit that the workspace is known to have.
    pub(super) commit: Option<String>,
    /// The last commit of each apply.
    pub(super) tips: Vec<String>,
    pub(super) shown: Option<Version>,
}

/// All of a draft's files at one time.
pub(super) struct Files {
    /// The tree that the draft started as.
    pub(super) first: i64,
    /// What a diff has shown to be different from that tree.
    pub(super) changed: BTreeMap<Relative, Option<Node>>,
}

pub(super) struct Pending {
    pub(super) base: Base,
    /// The tree with the draft's latest snapshot.
    pub(super) latest: i64,
    /// In order of path, with git's own files.
    pub(super) changes: Vec<Change>,
    pub(super) commits: Commits,
}

impl Drafts {
    pub(super) async fn pending(&self, draft: &Draft) -> Result<Pending, ToolError> {
        self.fetch(draft, false).await?;
        let (latest, record) = (self.latest(draft).await?, draft.record.clone());
        let (base, changes) = self
            .admission
            .store
            .with_own_connections()
            .with(move |stores| {
                let copies = &stores.copies;
                let base = Base::of(record.id, record.commit, copies)?;
                let mut nodes = copies.nodes_at(latest, base.applied.keys())?;
                nodes.extend(
                    copies
                        .differences(base.tree, latest)?
                        .into_iter()
                        .map(|it| (it.path, it.after)),
                );
                let changes = base.changes_to(nodes, copies)?;
                Ok((base, changes))
            })
            .await?;
        let mut pending = Pending { base, latest, changes, commits: Commits::default() };
        if draft.record.has_repository
            && pending.changes.iter().any(|it| commits::moves_a_ref(&it.path))
        {
            let reader = reader_settings(draft, latest)?;
            let store = self.admission.store.with_own_connections();
            let reading = self.within(reader, async |runtime| {
                commits::read(runtime, &draft.record, &pending, &store).await
            });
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
}

impl Base {
    fn of(tree: i64, commit: Option<String>, copies: &Copies) -> Result<Self, StoreError> {
        let mut base =
            Self { tree, applied: BTreeMap::new(), commit, tips: Vec::new(), shown: None };
        for version in copies.versions(tree)? {
            match version.call {
                None => base.shown = Some(version),
                Some(_) => {
                    base.applied.extend(version.nodes);
                    base.tips.extend(version.tip.clone());
                    base.commit = version.tip.or(base.commit);
                }
            }
        }
        Ok(base)
    }

    pub(super) fn with(&self, nodes: BTreeMap<Relative, Option<Node>>) -> Files {
        Files { first: self.tree, changed: self.applied.clone().into_iter().chain(nodes).collect() }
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

    /// What the user has seen of the draft once the changes to `paths` are shown. The other paths stay as they
    /// were last shown, and so do the commits, which can change any path.
    pub(super) fn version_after_showing(&self, paths: &PathFilter) -> Version {
        let mut now = self.version();
        let Some(mut shown) = self.base.shown.clone().filter(|_| !paths.is_everything()) else {
            return now;
        };
        let chosen = BTreeSet::from_iter(
            select(self.changes.clone(), paths).into_iter().map(|change| change.path),
        );
        shown.nodes.retain(|path, _| !paths.includes(path.as_path()));
        shown.nodes.extend(now.nodes.extract_if(.., |path, _| chosen.contains(path)));
        shown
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
        let stays_skipped = is_skipped(&change.before) && is_skipped(&change.after);
        !stays_skipped && !change.path.ancestors().any(|folder| unscanned.contains(&folder))
    });
    changes
}

/// On a file system that ignores case, `.GIT` is git's folder too.
pub(super) fn is_gits(path: &Relative) -> bool {
    path.parts().any(|part| part.eq_ignore_ascii_case(b".git"))
}

pub(super) fn token(version: &Version) -> String {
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
    // The draft's id is random, so the id that differs from it in one bit is free too.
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
