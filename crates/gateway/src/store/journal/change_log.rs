//! Records what calls changed.
//!
//! A [`Scan`] is a worker's report on one tree. The [`ChangeLog`] stores the scan's changes, and
//! attributes them to calls. One scan can be 500,000 rows, so the change log has a connection of its
//! own.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, Result, TransactionBehavior};
use serde_json::json;
use toolgate_protocol::tracking::{CallNumber, Change, Node};

use super::node::{self, Stored};
use super::{Attribution, open};
use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::base::state::State;
use crate::model::record::UNDO;
use crate::model::tree::Tree;

/// After this long, a call that is still unsettled stops holding back the pruning of copies.
const UNSETTLED_GRACE: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct ChangeLog(Connection);

pub(crate) struct Scan<'a> {
    pub(crate) tree: &'a Tree,
    pub(crate) tracker: i64,
    /// The calls that the worker says were running. The journal accepts only calls of this tree.
    pub(crate) calls: Vec<CallNumber>,
    pub(crate) abandoned: Option<CallNumber>,
    /// Earlier calls that were interrupted before their changes were stored.
    pub(crate) late: Vec<CallNumber>,
    pub(crate) changes: Vec<Change>,
}

impl ChangeLog {
    pub(crate) fn open(state: &State) -> Result<Self, StartError> {
        open(state).map(Self)
    }

    /// Stores a lasting `tree`, so that undo can open it again. Returns the tree's unsettled calls that
    /// no other tracker will settle.
    pub(crate) fn unsettled(
        &self,
        tree: &Tree,
        tracker: i64,
        state: &State,
    ) -> Result<Vec<CallNumber>> {
        if tree.is_lasting {
            register(&self.0, tree)?;
        }
        let orphans = orphans(&self.0, "tree = ?1", tree.id, Some(tracker), state)?;
        Ok(orphans.into_iter().map(|(call, _)| call).collect())
    }

    pub(crate) fn record(&mut self, scan: &Scan, state: &State) -> Result<()> {
        let Scan { tree, tracker, calls, abandoned, late, changes } = scan;
        let settled: Vec<_> = late.iter().chain(abandoned).collect();
        if changes.is_empty() && settled.is_empty() {
            return Ok(());
        }
        let batch = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let listed = "tree = ?1 AND seq IN (SELECT value FROM json_each(?2))";
        let blamed: Vec<(CallNumber, i64)> = (batch
            .prepare_cached(&format!("SELECT seq, time_us FROM calls WHERE {listed}"))?)
        .query_map((tree.id, json!([&calls[..], late].concat()).to_string()), |row| row.try_into())?
        .collect::<Result<_>>()?;
        if let Some(began) =
            blamed.iter().map(|&(_, time)| time).min().filter(|_| !changes.is_empty())
        {
            register(&batch, tree)?;
            let attribution = match () {
                () if !late.is_empty() => Attribution::Late,
                () if blamed.len() > 1 || has_concurrent_call(&batch, scan, began, state)? => {
                    Attribution::Overlapping
                }
                () => Attribution::Exact,
            };
            let id =
                (batch.prepare_cached("INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?)")?).insert(
                    (Timestamp::now().as_microsecond(), tree.id, tracker, attribution.to_string()),
                )?;
            for (call, _) in blamed {
                batch.prepare_cached("INSERT INTO blame VALUES (?, ?)")?.execute((call, id))?;
            }
            // One scan can report a path twice.
            let mut insert = batch.prepare_cached(
                "INSERT INTO changes VALUES (?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET after = excluded.after",
            )?;
            for Change { path, before, after } in changes {
                insert.execute((
                    id,
                    &path.0,
                    before.as_ref().map(node::encode),
                    after.as_ref().map(node::encode),
                ))?;
            }
        }
        if !settled.is_empty() {
            batch.execute(
                &format!("UPDATE calls SET unsettled = NULL WHERE {listed}"),
                (tree.id, json!(settled).to_string()),
            )?;
        }
        batch.commit()
    }

    /// Takes out of `changes` what the user's undos have done to `tree` since `since_us`. Each undo has recorded that
    /// itself, and a call that was running meanwhile must not be blamed for it.
    pub(crate) fn subtract_undos(
        &self,
        tree: i64,
        tracker: i64,
        since_us: i64,
        changes: &mut Vec<Change>,
    ) -> Result<()> {
        let mut select = self.0.prepare_cached(
            "SELECT path, before, after FROM snapshots INDEXED BY snapshots_by_time CROSS JOIN changes ON snapshot = id
            WHERE time_us > ?1 AND tree = ?2 AND tracker <> ?3
            AND EXISTS (SELECT 1 FROM blame JOIN calls ON call = seq WHERE blame.snapshot = snapshots.id AND tool = ?4)
            ORDER BY time_us",
        )?;
        let mut undone = HashMap::<Vec<u8>, Vec<[Option<Node>; 2]>>::new();
        for row in select.query_map((since_us, tree, tracker, UNDO), |row| row.try_into())? {
            let (path, before, after): (_, Option<Stored>, Option<Stored>) = row?;
            undone
                .entry(path)
                .or_default()
                .push([before, after].map(|stored| stored.map(|Stored(node)| node)));
        }
        changes.retain_mut(|change| {
            let Some(undos) = undone.remove(&change.path.0) else { return true };
            for [before, after] in undos {
                if before == change.before {
                    change.before = after;
                }
            }
            change.before != change.after
        });
        Ok(())
    }

    pub(crate) fn note_undo(&self, calls: &[CallNumber], undo: CallNumber) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO undos SELECT value, ?2 FROM json_each(?1)";
        self.0.execute(sql, (json!(calls).to_string(), undo)).map(drop)
    }

    /// Visits the nodes before and after every change, each with the time of its scan.
    pub(crate) fn each_node(&self, mut visit: impl FnMut(&Node, i64)) -> Result<()> {
        let mut select = self.0.prepare(
            "SELECT before, after, time_us FROM snapshots JOIN changes ON snapshot = id",
        )?;
        select.query_map([], |row| row.try_into())?.try_for_each(|row| {
            let (before, after, time): (Option<Stored>, Option<Stored>, i64) = row?;
            before.iter().chain(&after).for_each(|Stored(node)| visit(node, time));
            Ok(())
        })
    }

    /// Whether a call of another tracker may have changed the file at `path` without reporting that yet.
    /// `path` starts with a tree's place, and only calls that began by `time_us` count.
    pub(crate) fn has_unsettled_at(&self, path: &[u8], tracker: i64, time_us: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM calls INDEXED BY unsettled_calls
            WHERE unsettled IS NOT NULL AND unsettled <> ?2 AND status <> 'waiting' AND time_us <= ?3
            AND tree IN (SELECT id FROM trees WHERE instr(?1, CAST(place || '/' AS BLOB)) = 1)";
        self.0.prepare_cached(sql)?.exists((path, tracker, time_us))
    }

    /// Whether a call has removed a tracked folder at `path`, in any tree with the same place as `tree`.
    pub(crate) fn has_removed_folder(&self, tree: &Tree, path: &[u8]) -> Result<bool> {
        let sql = "SELECT before FROM snapshots CROSS JOIN changes ON snapshot = id AND path = ?2
            WHERE before IS NOT NULL AND tree IN (SELECT id FROM trees WHERE place = ?1)";
        let mut select = self.0.prepare_cached(sql)?;
        let mut nodes = select.query_map((&tree.place, path), |row| row.get::<_, Stored>(0))?;
        nodes.try_fold(false, |found, node| Ok(found || node?.0.is_folder()))
    }

    /// The other trees that show the same files as `tree`.
    pub(crate) fn siblings(&self, tree: &Tree) -> Result<Vec<i64>> {
        let mut select = self.0.prepare("SELECT id FROM trees WHERE place = ? AND id <> ?")?;
        select.query_map((&tree.place, tree.id), |row| row.get(0))?.collect()
    }

    /// Notes that the files at `place` are gone for good, so that no undo tries to open them. Returns their trees.
    pub(crate) fn end_trees_at(&self, place: &str) -> Result<Vec<i64>> {
        let sql = "UPDATE calls SET unsettled = NULL WHERE unsettled IS NOT NULL
            AND tree IN (SELECT id FROM trees WHERE place = ?)";
        self.0.execute(sql, [place])?;
        let mut update =
            self.0.prepare("UPDATE trees SET route = NULL WHERE place = ? RETURNING id")?;
        update.query_map([place], |row| row.get(0))?.collect()
    }

    pub(crate) fn has_unsettled(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM calls INDEXED BY unsettled_calls WHERE unsettled IS NOT NULL AND time_us > ?";
        self.0.prepare(sql)?.exists([(Timestamp::now() - UNSETTLED_GRACE).as_microsecond()])
    }
}

/// The unsettled calls that meet `condition`, have run, and have no worker left to report their changes.
/// Each comes with its tree. A cancelled call's worker will still report, unless the call belongs to
/// `tracker`, which is restarting.
pub(super) fn orphans(
    connection: &Connection,
    condition: &str,
    value: impl rusqlite::ToSql,
    tracker: Option<i64>,
    state: &State,
) -> Result<Vec<(CallNumber, i64)>> {
    let sql = format!(
        "SELECT seq, tree, writer, status IN ('done', 'failed') OR (status = 'cancelled' AND unsettled IS ?2)
        FROM calls INDEXED BY unsettled_calls WHERE unsettled IS NOT NULL AND status <> 'waiting' AND {condition}"
    );
    let rows: Vec<(CallNumber, i64, String, bool)> = connection
        .prepare(&sql)?
        .query_map((value, tracker), |row| row.try_into())?
        .collect::<Result<_>>()?;
    let orphans =
        rows.into_iter().filter(|(.., writer, is_over)| *is_over || !Lease::is_held(state, writer));
    Ok(orphans.map(|(call, tree, ..)| (call, tree)).collect())
}

fn register(connection: &Connection, tree: &Tree) -> Result<()> {
    if !connection.prepare_cached("SELECT 1 FROM trees WHERE id = ?")?.exists([tree.id])? {
        let route = tree.is_lasting.then(|| serde_json::to_string(tree).ok());
        connection.execute(
            "INSERT OR IGNORE INTO trees VALUES (?, ?, ?)",
            (tree.id, &tree.place, route.flatten()),
        )?;
    }
    Ok(())
}

/// Whether another runtime has run a call on the same files since `began`.
fn has_concurrent_call(
    connection: &Connection,
    scan: &Scan,
    began: i64,
    state: &State,
) -> Result<bool> {
    let (here, ours) =
        ("tree IN (SELECT id FROM trees WHERE place = ?1)", (&scan.tree.place, scan.tracker));
    let running = format!(
        "SELECT DISTINCT writer FROM calls INDEXED BY unsettled_calls
        WHERE unsettled IS NOT NULL AND unsettled <> ?2 AND status = 'running' AND {here}"
    );
    let writers: Vec<String> = connection
        .prepare_cached(&running)?
        .query_map(ours, |row| row.get(0))?
        .collect::<Result<_>>()?;
    let ended = format!("SELECT 1 FROM snapshots WHERE time_us > ?3 AND tracker <> ?2 AND {here}");
    Ok(writers.iter().any(|writer| Lease::is_held(state, writer))
        || connection.prepare_cached(&ended)?.exists((ours.0, ours.1, began))?)
}
