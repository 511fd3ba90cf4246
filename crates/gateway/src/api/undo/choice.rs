//! Finds the calls that an undo is about.

use std::path::Path;

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::Change;

use super::plan::History;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::record::{BACKGROUND, UNDO};
use crate::store::changes::{fold, renames};
use crate::store::journal::{self, Attribution, ChangingCall, Filter, Log, Record};

/// Which calls to undo. If the filter has a path, only the changes under that path are undone.
pub struct Choice {
    filter: Filter,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Call(CallId),
    /// Those that changed files, and are neither undos nor undone.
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
    pub(super) history: History,
    /// Whether only some of their changes are meant.
    pub(super) is_partial: bool,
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
        let (mut calls, mut notes) = (Vec::new(), Vec::new());
        for call in log.changing_calls(&filter)?.into_iter().rev() {
            let is_within_reach = call.is_lasting || open_trees.contains(&call.tree);
            match self.kind {
                Kind::Call(_) => calls.push(call),
                _ if !is_within_reach || call.tool == UNDO || log.undone_by(call.number)?.is_some() => {}
                _ if call.tool == BACKGROUND => notes.push(format!(
                    "{}: changes between calls, by a background process or by you; undo them by that id",
                    call.id
                )),
                Kind::Last if History::new(log.changes(&[call.number])?).paths().is_empty() => {}
                _ => calls.insert(0, call),
            }
            if self.kind == Kind::Last && !calls.is_empty() {
                break;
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
        for call in &calls {
            notes.extend(log.find(call.id)?.iter().filter_map(attribution_note));
        }
        notes.extend(log.descendants(&calls)?.iter().filter_map(lasting_effect));
        Ok(Chosen { calls, history: History::new(changes), is_partial, notes })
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
