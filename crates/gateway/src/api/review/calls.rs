//! Makes the [`ChangeSet`] of some calls in the journal.

use std::collections::BTreeMap;

use toolgate_protocol::relative::Relative;

use super::{ChangeSet, Flag, changed_ignored_folders};
use crate::api::merge::History;
use crate::base::error::ToolError;
use crate::model::path_filter::PathFilter;
use crate::model::record::{BACKGROUND, UNDO};
use crate::store::changes::select;
use crate::store::journal::{Attribution, ChangingCall, Filter, Log, Period};

/// How far a file's time can lag behind the clock.
const FILE_TIME_LAG_US: i64 = 10_000;

impl ChangeSet {
    /// The net change of the calls that match `filter`. With a blank filter, that of the last session that
    /// changed files.
    pub fn of_calls(log: &Log, mut filter: Filter, paths: &PathFilter) -> Result<Self, ToolError> {
        if filter.is_blank() {
            filter.session = log.last_session(&Filter { has_changes: true, ..filter.clone() })?;
        }
        let (calls, notes) = standing_calls(log, &filter)?;
        let numbers: Vec<_> = calls.iter().map(|call| call.number).collect();
        let mut copies = log.copies()?;
        let (net, mixed) = History::new(select(log.changes(&numbers)?, paths)).net(&mut copies)?;

        let mut set = Self { notes, ..Self::new(net, copies) };
        let reason = "someone else edited it between two calls, and that edit is shown too";
        set.flags.extend(
            mixed.iter().filter(|path| !path.is_in_git()).map(|path| Flag::new(path, reason)),
        );
        set.add_untracked(untracked_changes(log, &filter)?, paths);
        Ok(set)
    }
}

/// The calls whose changes are shown, oldest first, and notes on the others. A call that is named by its id
/// is always shown.
fn standing_calls(
    log: &Log,
    filter: &Filter,
) -> Result<(Vec<ChangingCall>, Vec<String>), ToolError> {
    let (mut calls, mut notes) = (Vec::new(), Vec::new());
    for call in log.changing_calls(filter)? {
        let (id, is_named) = (call.id, !filter.ids.is_empty());
        if !is_named && (call.tool == UNDO || log.undone_by(call.number)?.is_some()) {
            continue;
        }
        if !is_named && call.tool == BACKGROUND {
            notes.push(format!(
                "{id} is left out: changes between calls, by a background process or by you"
            ));
            continue;
        }
        notes.extend(call.is_late.then(|| format!("{id}: {}", Attribution::Late.meaning())));
        calls.push(call);
    }
    // A server's session can span the workspace and separate sandboxes, and one patch is for one folder.
    let last = calls.iter().rfind(|call| call.is_lasting).or(calls.last());
    let place = last.map(|call| call.place.clone()).unwrap_or_default();
    if let count @ 1.. = calls.extract_if(.., |call| call.place != place).count() {
        notes.push(format!(
            "{count} of the calls ran in another place than {place}, and are left out"
        ));
    }
    Ok((calls, notes))
}

/// The ignored folders in which something changed while one of the calls ran.
fn untracked_changes(log: &Log, filter: &Filter) -> Result<Vec<Relative>, ToolError> {
    let mut periods = BTreeMap::<i64, Vec<Period>>::new();
    for (tree, period) in log.tracked_periods(filter)? {
        periods.entry(tree).or_default().push(period.start() - FILE_TIME_LAG_US..=*period.end());
    }
    let (copies, mut changed) = (log.copies()?, Vec::new());
    for (tree, periods) in periods {
        let Some(tree) = log.tree(tree)?.filter(|tree| tree.is_on_this_machine()) else { continue };
        let is_during_call = |ns: i64| periods.iter().any(|period| period.contains(&(ns / 1000)));
        changed.extend(changed_ignored_folders(
            &copies,
            tree.id,
            tree.place.as_ref(),
            is_during_call,
        )?);
    }
    Ok(changed)
}
