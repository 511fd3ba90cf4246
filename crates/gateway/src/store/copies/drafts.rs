//! What the store of copies keeps for a draft: the snapshot that the draft started as, and its [`Version`]s.
//!
//! Pruning spares all of this, and the contents that it names, until the draft is discarded.

use std::collections::BTreeMap;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Node;

use super::{Copies, StoreError, range_beneath};
use crate::base::call_id::CallId;
use crate::store::journal::node::{self, Stored};

/// Stands for the call of the version that was shown.
const SHOWN: CallId = CallId(0);
/// The path of the row that stands for a version's commits.
const COMMITS: &[u8] = b".git";
const FORGET_VERSION: &str = "DELETE FROM draft_files WHERE draft = ? AND version = ?";

/// Some of a draft's files, as they were at one time.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Version {
    /// The apply that took these files. `None` for the version that the user was last shown.
    pub(crate) call: Option<CallId>,
    pub(crate) nodes: BTreeMap<Relative, Option<Node>>,
    /// The last of the commits that go with the files.
    pub(crate) tip: Option<String>,
}

impl Copies {
    pub(crate) fn pin(&self, tree: i64, draft: i64) -> Result<(), StoreError> {
        Ok(self.0.execute("REPLACE INTO pinned VALUES (?, ?)", [tree, draft]).map(drop)?)
    }

    pub(crate) fn unpin(&self, tree: i64) -> Result<(), StoreError> {
        self.0.execute("DELETE FROM pinned WHERE tree = ?", [tree])?;
        self.forget(tree)
    }

    /// Each pinned tree, with its draft.
    pub(crate) fn pinned(&self) -> Result<Vec<(i64, i64)>, StoreError> {
        let mut select = self.0.prepare("SELECT tree, draft FROM pinned")?;
        Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// The shown version comes first, if there is one. The applied ones follow, oldest first, without what has
    /// been undone.
    pub(crate) fn versions(&self, draft: i64) -> Result<Vec<Version>, StoreError> {
        let sql =
            "SELECT version, path, node, tip FROM draft_files WHERE draft = ? AND NOT is_undone
            ORDER BY version";
        let (mut select, mut all) = (self.0.prepare(sql)?, BTreeMap::<u64, Version>::new());
        for row in select.query_map([draft], |row| row.try_into())? {
            let (call, path, node, tip): (CallId, Vec<u8>, Option<Stored>, _) = row?;
            let version = all.entry(call.0).or_default();
            version.call = Some(call).filter(|call| *call != SHOWN);
            match path == COMMITS {
                true => version.tip = tip,
                false => drop(version.nodes.insert(Relative(path), node.map(|Stored(node)| node))),
            }
        }
        Ok(all.into_values().collect())
    }

    /// Stores a version, in the place of any from the same call.
    pub(crate) fn put_version(&mut self, draft: i64, version: &Version) -> Result<(), StoreError> {
        let (batch, call) = (self.begin()?, version.call.unwrap_or(SHOWN));
        batch.execute(FORGET_VERSION, (draft, call))?;
        let files = version.nodes.iter().map(|(path, node)| (&path.0[..], node.as_ref(), None));
        for (path, node, tip) in files.chain([(COMMITS, None, version.tip.as_ref())]) {
            let sql =
                "INSERT INTO draft_files (draft, version, path, node, tip) VALUES (?, ?, ?, ?, ?)";
            batch.prepare_cached(sql)?.execute((draft, call, path, node.map(node::encode), tip))?;
        }
        Ok(batch.commit()?)
    }

    pub(crate) fn forget_shown(&self, draft: i64) -> Result<(), StoreError> {
        Ok(self.0.execute(FORGET_VERSION, (draft, SHOWN)).map(drop)?)
    }

    /// Records that `undo` has taken `calls` back, at the paths for which `is_restored` is true. What an apply
    /// took there is then pending again, and what an earlier undo took back counts as applied again.
    ///
    /// The journal cannot tell this: it knows no partial undo, and it is pruned.
    pub(crate) fn note_undo(
        &mut self,
        calls: &[CallId],
        undo: CallId,
        is_restored: impl Fn(&Relative) -> bool,
    ) -> Result<(), StoreError> {
        let batch = self.begin()?;
        for call in calls.iter().rev() {
            let sql = "SELECT draft, version, path FROM draft_files WHERE ? IN (version, undo)";
            let rows: Vec<(i64, CallId, Vec<u8>)> = batch
                .prepare_cached(sql)?
                .query_map([call], |row| row.try_into())?
                .collect::<Result<_, _>>()?;
            for (draft, version, path) in
                rows.into_iter().filter(|(.., path)| is_restored(&Relative(path.clone())))
            {
                let sql = "UPDATE draft_files SET is_undone = ? OR NOT is_undone, undo = ?
                    WHERE draft = ? AND version = ? AND path = ?";
                batch.prepare_cached(sql)?.execute((
                    version == *call,
                    undo,
                    draft,
                    version,
                    path,
                ))?;
                // What was shown lacks the files that were applied by then.
                batch.prepare_cached(FORGET_VERSION)?.execute((draft, SHOWN))?;
            }
        }
        Ok(batch.commit()?)
    }

    pub(crate) fn each_draft_node(&self, mut visit: impl FnMut(&Node)) -> Result<(), StoreError> {
        let mut select = self.0.prepare("SELECT node FROM draft_files WHERE node IS NOT NULL")?;
        let mut nodes = select.query_map([], |row| row.get(0))?;
        Ok(nodes.try_for_each(|node| node.map(|Stored(node)| visit(&node)))?)
    }

    /// `place` is the path of the draft's files.
    pub(crate) fn forget_draft(&self, draft: i64, place: &str) -> Result<(), StoreError> {
        for (tree, _) in self.pinned()?.into_iter().filter(|&(_, owner)| owner == draft) {
            self.unpin(tree)?;
        }
        self.0.execute("DELETE FROM draft_files WHERE draft = ?", [draft])?;
        let sql = "DELETE FROM ignore_rules WHERE path >= ? AND path < ?";
        Ok(self.0.execute(sql, range_beneath(place.as_bytes())).map(drop)?)
    }
}
