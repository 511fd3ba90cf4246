//! The queries of [`Log`] about changes to files: what each call changed, and whether it has been
//! undone.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, params_from_iter};
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{CallNumber, Change};

use super::log::unreadable;
use super::node::Stored;
use super::{Attribution, Filter, Log, Record, Status, change_log};
use crate::base::call_id::CallId;
use crate::base::error::StartError;
use crate::model::draft::DraftView;
use crate::model::record::{BACKGROUND, UNDO};
use crate::model::tools::{self, Access};
use crate::model::tree::Tree;
use crate::store::changes::{Diff, fold, summarize};
use crate::store::copies::Copies;

/// In microseconds since 1970.
pub(crate) type Period = std::ops::RangeInclusive<i64>;

/// A call that changed files.
#[derive(Clone)]
pub(crate) struct ChangingCall {
    pub(crate) number: CallNumber,
    pub(crate) id: CallId,
    pub(crate) time: Timestamp,
    pub(crate) tool: String,
    pub(crate) tree: i64,
    pub(crate) place: String,
    /// The draft on this machine that it ran in.
    pub(crate) draft: Option<String>,
    pub(crate) is_lasting: bool,
    /// Whether some of its changes were found only at a later start.
    pub(crate) is_late: bool,
    /// The absolute path that its arguments name.
    pub(crate) named_file: Option<String>,
}

impl Log {
    pub fn diffs(&self, call: &Record) -> Result<Vec<Diff>, StartError> {
        let changes = fold(self.changes(&[call.seq]).map_err(unreadable)?);
        Ok(if changes.is_empty() { Vec::new() } else { Diff::all(&changes, &self.copies()?) })
    }

    /// The paths that the last scan of the call's workspace took no copy of.
    pub fn left_out(&self, call: &Record) -> Result<Vec<String>, StartError> {
        let Some(tree) = call.tree else { return Ok(Vec::new()) };
        Ok(self.copies()?.left_out(tree).unwrap_or_default())
    }

    /// Fills in what the call changed, where that is known.
    pub(super) fn add_changes(&self, call: &mut Record, is_unsettled: bool) -> Result<()> {
        let only_reads = tools::find(&call.tool).is_some_and(|tool| tool.access == Access::Read);
        if only_reads || matches!(call.status, Status::Denied | Status::Refused | Status::Waiting) {
            (call.changes, call.attribution) = (Some(Vec::new()), Some(Attribution::Exact));
        } else if call.tree.is_some() {
            let sql =
                "SELECT attribution FROM blame JOIN snapshots ON id = snapshot WHERE call = ?";
            let all: Vec<String> = self
                .connection
                .prepare_cached(sql)?
                .query_map([call.seq], |row| row.get(0))?
                .collect::<Result<_>>()?;
            let worst = all
                .iter()
                .flat_map(|name| name.parse())
                .chain(is_unsettled.then_some(Attribution::Pending))
                .max();
            call.attribution = worst.or(Some(Attribution::Exact));
            call.changes = Some(if all.is_empty() {
                Vec::new()
            } else {
                summarize(&fold(self.changes(&[call.seq])?))
            });
            call.undone_by = if all.is_empty() { None } else { self.undone_by(call.seq)? };
            if call.undone_by.is_some() {
                call.not_undone = self.not_undone(call)?;
            }
        }
        Ok(())
    }

    /// The changes that these calls made, oldest first.
    pub(crate) fn changes(&self, calls: &[CallNumber]) -> Result<Vec<Change>> {
        let sql = "SELECT path, before, after FROM changes WHERE snapshot IN
            (SELECT snapshot FROM blame WHERE call IN (SELECT value FROM json_each(?))) ORDER BY snapshot";
        let mut select = self.connection.prepare_cached(sql)?;
        let rows = select.query_map([json!(calls).to_string()], |row| {
            let node =
                |column| row.get(column).map(|node: Option<Stored>| node.map(|Stored(node)| node));
            Ok(Change { path: Relative(row.get(0)?), before: node(1)?, after: node(2)? })
        })?;
        rows.collect()
    }

    /// The undo that reverted `call`, unless that undo has itself been undone.
    pub(crate) fn undone_by(&self, call: CallNumber) -> Result<Option<CallId>> {
        let sql = "SELECT seq, id FROM undos JOIN calls ON seq = undo WHERE call = ? ORDER BY undo DESC LIMIT 1";
        let mut last_undo = self.connection.prepare_cached(sql)?;
        let mut chain: Vec<(CallNumber, CallId)> = Vec::new();
        while let Some(undo) = last_undo
            .query_row([chain.last().map_or(call, |undo| undo.0)], |row| row.try_into())
            .optional()?
        {
            chain.push(undo);
        }
        Ok(chain.first().filter(|_| chain.len() % 2 == 1).map(|undo| undo.1))
    }

    /// The paths of `call` that its last undo left, which that undo has in its arguments.
    fn not_undone(&self, call: &Record) -> Result<Vec<String>> {
        let sql = "SELECT params FROM undos JOIN calls ON seq = undo WHERE call = ? ORDER BY undo DESC LIMIT 1";
        let params: String =
            self.connection.prepare_cached(sql)?.query_row([call.seq], |row| row.get(0))?;
        let params: Value = serde_json::from_str(&params).unwrap_or_default();
        Ok(Vec::deserialize(&params["left"][call.id.to_string()]).unwrap_or_default())
    }

    /// The calls that match `filter` and changed files, oldest first.
    pub(crate) fn changing_calls(&self, filter: &Filter) -> Result<Vec<ChangingCall>> {
        let (conditions, values) = filter.conditions();
        let sql = format!(
            "SELECT seq, call, time_us, tool, tree, place, route IS NOT NULL, path,
            EXISTS (SELECT 1 FROM blame JOIN snapshots ON snapshots.id = snapshot WHERE blame.call = seq AND attribution = 'late')
            FROM trees JOIN
            (SELECT seq, id AS call, time_us, tool, tree, path FROM calls NOT INDEXED WHERE seq IN (SELECT call FROM blame) AND {conditions})
            ON id = tree ORDER BY seq"
        );
        let mut select = self.connection.prepare(&sql)?;
        let rows = select.query_map(params_from_iter(values), |row| {
            let (number, id, time_us, tool, tree, place, is_lasting, named_file, is_late) =
                row.try_into()?;
            let time = Timestamp::from_microsecond(time_us).unwrap_or_default();
            Ok(ChangingCall {
                number,
                id,
                time,
                tool,
                tree,
                draft: DraftView::name_at(row.get_ref("place")?.as_str()?),
                place,
                is_lasting,
                is_late,
                named_file,
            })
        })?;
        rows.collect()
    }

    /// The tree of each tracked call that matches `filter`, and the times at which the call began and ended.
    pub(crate) fn tracked_periods(&self, filter: &Filter) -> Result<Vec<(i64, Period)>> {
        let (conditions, values) = filter.conditions();
        let sql = format!(
            "SELECT tree, time_us, time_us + duration_us FROM calls NOT INDEXED WHERE tree IS NOT NULL AND {conditions}"
        );
        let mut select = self.connection.prepare(&sql)?;
        let rows = select.query_map(params_from_iter(values), |row| {
            let (tree, start, end): (_, i64, Option<i64>) = row.try_into()?;
            Ok((tree, start..=end.unwrap_or(i64::MAX)))
        })?;
        rows.collect()
    }

    /// How many commands that match `filter` ran after `call`, and have no tracked changes.
    pub(crate) fn unchanging_commands_after(
        &self,
        call: CallNumber,
        filter: &Filter,
    ) -> Result<usize> {
        let (conditions, values) = filter.conditions();
        let sql = format!(
            "SELECT tool, tree IS NOT NULL FROM calls NOT INDEXED WHERE seq > {call} AND parent IS NULL
            AND status NOT IN ('denied', 'refused', 'waiting')
            AND NOT EXISTS (SELECT 1 FROM blame WHERE call = seq) AND {conditions}"
        );
        let mut select = self.connection.prepare(&sql)?;
        let mut rows = select.query_map(params_from_iter(values), |row| {
            let (name, is_tracked): (String, bool) = row.try_into()?;
            Ok(match tools::find(&name) {
                Some(tool) => tool.access == Access::Execute,
                None => name == "run" || (is_tracked && name != UNDO && name != BACKGROUND),
            })
        })?;
        rows.try_fold(0, |count, is_command| Ok(count + usize::from(is_command?)))
    }

    /// The children of these calls, their children, and so on.
    pub(crate) fn descendants(&self, calls: &[ChangingCall]) -> Result<Vec<Record>, StartError> {
        let first = calls.iter().map(|call| call.number).min().unwrap_or(CallNumber::MAX);
        let mut family: BTreeSet<u64> = calls.iter().map(|call| call.id.0).collect();
        let mut later = self.select(
            &format!("WHERE seq > {first} AND parent IS NOT NULL ORDER BY seq"),
            Vec::new(),
        )?;
        later.retain(|call| {
            call.parent.is_some_and(|parent| family.contains(&parent.0)) && family.insert(call.id.0)
        });
        Ok(later)
    }

    /// The tree with this id, or `None` if the tree ended with its runtime.
    pub(crate) fn tree(&self, id: i64) -> Result<Option<Tree>> {
        let route: Option<String> = self.connection.query_row(
            "SELECT (SELECT route FROM trees WHERE id = ?)",
            [id],
            |row| row.get(0),
        )?;
        Ok(route.and_then(|route| serde_json::from_str(&route).ok()))
    }

    /// The trees of `workspace` in which a call was interrupted before its changes were stored.
    pub(crate) fn unsettled_trees(&self, workspace: &str) -> Result<BTreeSet<i64>> {
        let condition = "workspace = (SELECT id FROM workspaces WHERE path = ?1)";
        Ok(change_log::orphans(&self.connection, condition, workspace, None, &self.state)?
            .into_iter()
            .map(|(_, tree)| tree)
            .collect())
    }

    pub(crate) fn copies(&self) -> Result<Copies, StartError> {
        Copies::open(&self.state).map_err(|cause| StartError::new(cause.to_string()))
    }
}
