//! Finds the calls that an undo is about.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Change;

use super::plan::History;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::record::{BACKGROUND, UNDO};
use crate::model::tools::{self, Access};
use crate::store::changes::{fold, renames};
use crate::store::journal::{self, Attribution, ChangingCall, Filter, Log, Record, Status};

/// Which calls to undo. If the filter has a path, only the changes under that path are undone.
pub struct Choice {
    filter: Filter,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Call(CallId),
    /// Those that changed files, and are not undos, undone, late or in the background.
    All,
    /// The last of those, for a filter that says nothing.
    Last,
}

impl From<Filter> for Choice {
    fn from(filter: Filter) -> Self {
        let is_blank = Filter { workspace: None, ..filter.clone() } == Filter::default();
        Self {
            kind: filter.id.map_or(if is_blank { Kind::Last } else { Kind::All }, Kind::Call),
            filter,
        }
    }
}

pub(super) struct Chosen {
    /// Oldest first, and never empty.
    pub(super) calls: Vec<ChangingCall>,
    /// When the oldest call arrived.
    pub(super) began: Timestamp,
    pub(super) history: Arc<History>,
    /// Whether only some of their changes are meant.
    pub(super) is_partial: bool,
    /// Whether someone else may have made some of the changes.
    pub(super) is_uncertain: bool,
    /// Whether any of the calls could have run git.
    pub(super) has_command: bool,
    /// If the last call was chosen, the call before it that is not undone.
    pub(super) previous: Option<CallId>,
    pub(super) notes: Vec<String>,
}

impl Choice {
    pub fn last_of(filter: Filter) -> Self {
        Self { filter, kind: Kind::Last }
    }

    /// `open_trees` holds the trees of the agents' own runtimes.
    pub(super) fn resolve(
        self,
        log: &Log,
        workspace: &str,
        open_trees: &[i64],
    ) -> Result<Chosen, ToolError> {
        let filter = Filter { workspace: Some(workspace.into()), ..self.filter };
        let (mut calls, mut notes, mut previous) = (Vec::new(), Vec::new(), None);
        let mut passed_over = 0;
        for call in log.changing_calls(&filter)?.into_iter().rev() {
            let is_within_reach = call.is_lasting || open_trees.contains(&call.tree);
            match self.kind {
                Kind::Call(_) => calls.push(call),
                _ if !is_within_reach || call.tool == UNDO || log.undone_by(call.number)?.is_some() => {}
                Kind::Last if !calls.is_empty() => {
                    previous = Some(call.id).filter(|_| call.tool != BACKGROUND);
                    break;
                }
                _ if call.tool == BACKGROUND => notes.push(format!(
                    "{}: changes between calls, by a background process or by you; undo them by that id",
                    call.id
                )),
                _ if call.is_late => {
                    notes.push(format!("{}: {}; undo them by that id", call.id, Attribution::Late.meaning()));
                    // The user means this call, so an earlier one must not be undone in its place.
                    if self.kind == Kind::Last {
                        let why = "nothing was undone, because the last call was cut off";
                        return Err(ToolError::new(format!("{why}\n{}", notes.join("\n"))));
                    }
                }
                Kind::Last if !History::new(log.changes(&[call.number])?).is_worth_undoing() => passed_over += 1,
                _ => calls.insert(0, call),
            }
        }
        let Some(last) = calls.last() else {
            let why = match self.kind {
                Kind::Call(id) if log.find(id)?.iter().all(|call| call.changes.is_none()) => {
                    format!("no changes were tracked for {id}")
                }
                Kind::Call(id) => format!("{id} changed no files"),
                _ => format!("no such call in {workspace} has changes that are not undone"),
            };
            return Err(ToolError::new(
                [vec![format!("nothing to undo: {why}")], notes].concat().join("\n"),
            ));
        };
        if self.kind == Kind::Last {
            passed_over += log.unchanging_commands_after(last.number, &filter)?;
            notes.extend(passed_over_note(passed_over));
        }
        if let Some(other) = calls.iter().find(|call| call.place != last.place) {
            let (one, other) = (&last.place, &other.place);
            return Err(ToolError::new(format!(
                "these calls ran in {one} and in {other}; undo one place's at a time"
            )));
        }

        let mut changes = log.changes(&calls.iter().map(|call| call.number).collect::<Vec<_>>())?;
        let only = filter.path.as_ref().map(|path| {
            let path = Path::new(path).strip_prefix(workspace).map(Relative::from);
            with_other_names(path.unwrap_or_default(), &changes)
        });
        let is_meant = |path: &Relative| {
            let is_in_line = |only: &Relative| {
                path.as_path().starts_with(only.as_path())
                    || only.as_path().starts_with(path.as_path())
            };
            only.as_ref().is_none_or(|only| only.iter().any(is_in_line))
        };
        let is_partial = changes.extract_if(.., |change| !is_meant(&change.path)).count() > 0;
        let (mut is_uncertain, mut has_command) = (false, false);
        for call in &calls {
            let record = log.find(call.id)?;
            notes.extend(record.iter().filter_map(attribution_note));
            is_uncertain |= !record.iter().any(|record| changed_only_its_file(call, record));
            has_command |= call.tool != UNDO && !is_file_tool(&call.tool);
        }
        notes.extend(log.descendants(&calls)?.iter().filter_map(lasting_effect));
        let (history, began) = (History::new(changes).into(), calls[0].time);
        Ok(Chosen { calls, began, history, is_partial, is_uncertain, has_command, previous, notes })
    }
}

/// Adds the other name of each renamed file. Undoing half of a rename would lose the file or double it.
fn with_other_names(only: Relative, changes: &[Change]) -> Vec<Relative> {
    let (net, mut all) = (fold(changes.iter().cloned()), Vec::new());
    for (to, from) in renames(&net) {
        let names = [Relative(to.to_vec()), from.path.clone()];
        let inside = names.iter().filter(|name| name.as_path().starts_with(only.as_path()));
        if inside.count() == 1 {
            all.extend(names);
        }
    }
    all.push(only);
    all
}

fn is_file_tool(name: &str) -> bool {
    tools::find(name).is_some_and(|tool| tool.access == Access::Write)
}

/// Only a write or an edit says beforehand what it will change. Any other change that was found after a
/// call may have been made by the user while the call ran.
fn changed_only_its_file(call: &ChangingCall, record: &Record) -> bool {
    let is_named = |path: &str| {
        call.named_file
            .as_ref()
            .is_some_and(|named| Path::new(&record.workspace).join(path) == Path::new(named))
    };
    is_file_tool(&call.tool)
        && record.status == Status::Done
        && record.attribution == Some(Attribution::Exact)
        && record
            .changes
            .iter()
            .flatten()
            .all(|change| is_named(&change.path) && change.from.is_none())
}

/// The user may have meant one of those commands, such as one that deleted a file in an ignored folder.
fn passed_over_note(count: usize) -> Option<String> {
    let what = match count {
        0 => return None,
        1 => "1 later command was passed over, because it has".into(),
        _ => format!("{count} later commands were passed over, because they have"),
    };
    Some(format!("{what} no tracked changes"))
}

fn attribution_note(call: &Record) -> Option<String> {
    let attribution = call.attribution.filter(|&attribution| attribution != Attribution::Exact)?;
    Some(format!("{}: {}", call.id, attribution.meaning()))
}

/// A note on a plugin call or a connection, whose effect went beyond the workspace.
fn lasting_effect(call: &Record) -> Option<String> {
    let stays_inside =
        call.tool == "run" || (call.tool == "git" && call.params["transport"] != "push");
    (call.decision == "allow" && !stays_inside).then(|| {
        format!(
            "{}: cannot be taken back: {} {:.200}",
            call.id,
            call.tool,
            journal::summary(&call.params)
        )
    })
}
