//! What the store of copies keeps for a draft: the snapshot that the draft started as, and its [`Version`]s.
//!
//! Pruning spares all of this, and the contents that it names, until the draft is discarded.

use std::collections::BTreeMap;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Node;

use super::{Copies, StoreError, range_beneath};
use crate::base::call_id::CallId;
use crate::store::journal::node::{self, Stored};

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

    /// The shown version comes first, if there is one. The applied ones follow, oldest first.
    pub(crate) fn versions(&self, draft: i64) -> Result<Vec<Version>, StoreError> {
        let sql = "SELECT version, tip, path, node FROM draft_versions LEFT JOIN draft_nodes USING (draft, version)
            WHERE draft = ? ORDER BY version";
        let (mut select, mut all) = (self.0.prepare(sql)?, Vec::<Version>::new());
        for row in select.query_map([draft], |row| row.try_into())? {
            let (call, tip, path, node): (CallId, _, Option<_>, Option<Stored>) = row?;
            let call = Some(call).filter(|call| call.0 != 0);
            if all.last().is_none_or(|last| last.call != call) {
                all.push(Version { call, nodes: BTreeMap::new(), tip });
            }
            let entry = path.map(|path| (Relative(path), node.map(|Stored(node)| node)));
            all.last_mut().into_iter().for_each(|last| last.nodes.extend(entry.clone()));
        }
        Ok(all)
    }

    /// Stores a version. Any version replaces the shown one, since what was shown has now been applied.
    pub(crate) fn add_version(&mut self, draft: i64, version: &Version) -> Result<(), StoreError> {
        let (batch, call) = (self.begin()?, version.call.unwrap_or(CallId(0)));
        for table in ["draft_versions", "draft_nodes"] {
            batch.execute(
                &format!("DELETE FROM {table} WHERE draft = ? AND version = 0"),
                [draft],
            )?;
        }
        batch
            .execute("INSERT INTO draft_versions VALUES (?, ?, ?)", (draft, call, &version.tip))?;
        for (path, node) in &version.nodes {
            let mut insert = batch.prepare_cached("INSERT INTO draft_nodes VALUES (?, ?, ?, ?)")?;
            insert.execute((draft, call, &path.0, node.as_ref().map(node::encode)))?;
        }
        Ok(batch.commit()?)
    }

    pub(crate) fn forget_shown(&self, draft: i64) -> Result<(), StoreError> {
        for table in ["draft_versions", "draft_nodes"] {
            self.0.execute(
                &format!("DELETE FROM {table} WHERE draft = ? AND version = 0"),
                [draft],
            )?;
        }
        Ok(())
    }

    pub(crate) fn each_draft_node(&self, mut visit: impl FnMut(&Node)) -> Result<(), StoreError> {
        let mut select = self.0.prepare("SELECT node FROM draft_nodes WHERE node IS NOT NULL")?;
        let mut nodes = select.query_map([], |row| row.get(0))?;
        Ok(nodes.try_for_each(|node| node.map(|Stored(node)| visit(&node)))?)
    }

    /// `place` is the path of the draft's files.
    pub(crate) fn forget_draft(&self, draft: i64, place: &str) -> Result<(), StoreError> {
        for (tree, _) in self.pinned()?.into_iter().filter(|&(_, owner)| owner == draft) {
            self.unpin(tree)?;
        }
        for table in ["draft_versions", "draft_nodes"] {
            self.0.execute(&format!("DELETE FROM {table} WHERE draft = ?"), [draft])?;
        }
        let sql = "DELETE FROM ignore_rules WHERE path >= ? AND path < ?";
        Ok(self.0.execute(sql, range_beneath(place.as_bytes())).map(drop)?)
    }
}
