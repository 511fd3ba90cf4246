//! Makes the [`ChangeSet`] of some calls in the journal.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Change;

use super::{ChangeSet, Flag, changed_ignored_folders};
use crate::api::merge::History;
use crate::base::error::ToolError;
use crate::model::draft::DraftView;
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
        let (mut calls, mut notes) = (log.changing_calls(&filter)?, Vec::new());
        if !filter.names_calls() {
            let in_drafts = Vec::from_iter(calls.extract_if(.., |call| call.draft.is_some()));
            let last = calls.iter().rfind(|call| ![UNDO, BACKGROUND].contains(&&*call.tool));
            let since = last.filter(|_| filter.is_blank()).map(|call| call.number);
            let later = in_drafts.into_iter().filter(|call| Some(call.number) > since);
            notes.extend(BTreeSet::from_iter(later.filter(|call| call.is_lasting).filter_map(|call| call.draft)).iter().map(|name| {
                format!("the calls in the draft {name} are left out; `toolgate diff --draft {name}` shows its changes")
            }));
            if let Some(last) = since {
                filter.session = log.session_of(last)?;
                calls = log.changing_calls(&filter)?;
                calls.retain(|call| call.draft.is_none());
            }
        }
        let calls = standing_calls(log, calls, !filter.ids.is_empty(), &mut notes)?;
        let changes = match filter.ids.is_empty() {
            true => less_partial_undos(log, &filter, &calls)?,
            false => log.changes(&Vec::from_iter(calls.iter().map(|call| call.number)))?,
        };
        let mut copies = log.copies()?;
        let (net, mixed) = History::new(select(changes, paths)).net(&mut copies)?;

        let mut set = Self { notes, ..Self::new(net, copies) };
        let reason = "someone else edited it between two calls, and that edit is shown too";
        set.flags.extend(
            mixed.iter().filter(|path| !path.is_in_git()).map(|path| Flag::new(path, reason)),
        );
        set.add_untracked(untracked_changes(log, &filter)?, paths);
        Ok(set)
    }
}

/// The calls whose changes are shown, oldest first. A call that is named by its id is always shown.
fn standing_calls(
    log: &Log,
    all: Vec<ChangingCall>,
    is_named: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<ChangingCall>, ToolError> {
    let mut calls = Vec::new();
    for call in all {
        let id = call.id;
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
    let draft = calls.last().and_then(|call| call.draft.as_ref());
    notes.extend(draft.map(|name| format!("these calls ran in the draft {name}")));
    Ok(calls)
}

/// The changes of `calls`, and of the undos that took back a part of those changes, in order of time.
fn less_partial_undos(
    log: &Log,
    filter: &Filter,
    calls: &[ChangingCall],
) -> Result<Vec<Change>, ToolError> {
    let Some(first) = calls.first() else { return Ok(Vec::new()) };
    let mut numbers = Vec::from_iter(calls.iter().map(|call| call.number));
    let own = log.changes(&numbers)?;
    let (workspace, since, tool) = (filter.workspace.clone(), Some(first.time), Some(UNDO.into()));
    for undo in log.changing_calls(&Filter { workspace, since, tool, ..Filter::default() })? {
        let record = log.find(undo.id)?.pop();
        let undone = record
            .and_then(|record| Vec::<String>::deserialize(&record.params["calls"]).ok())
            .unwrap_or_default();
        if calls.iter().any(|call| undone.contains(&call.id.to_string()))
            && log.undone_by(undo.number)?.is_none()
        {
            numbers.push(undo.number);
        }
    }
    if numbers.len() == calls.len() {
        return Ok(own);
    }
    let paths = BTreeSet::from_iter(own.into_iter().map(|change| change.path));
    Ok(log.changes(&numbers)?.into_iter().filter(|change| paths.contains(&change.path)).collect())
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
        if !filter.names_calls() && DraftView::of(&tree).is_some() {
            continue;
        }
        let is_during_call = |ns: i64| periods.iter().any(|period| period.contains(&(ns / 1000)));
        changed.extend(changed_ignored_folders(
            &copies,
            tree.id,
            tree.place.as_ref(),
            false,
            is_during_call,
        )?);
    }
    Ok(changed)
}
