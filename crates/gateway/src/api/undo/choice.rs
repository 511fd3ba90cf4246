//! Finds the calls that an undo is about.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use toolgate_protocol::tracking::Change;

use crate::api::merge::{Ask, History, pick, reversed};
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::path_filter::PathFilter;
use crate::model::record::{BACKGROUND, STEP, UNDO};
use crate::model::step::asks_for_turn;
use crate::model::tools::{self, Access};
use crate::store::changes::select;
use crate::store::journal::{self, Attribution, ChangingCall, Filter, Log, Record, Status};

/// Which calls to undo, and which of their changes.
#[derive(Clone)]
pub struct Choice {
    filter: Filter,
    kind: Kind,
    paths: PathFilter,
    /// If present, only these parts of the calls' changes are meant.
    picked: Option<Vec<Change>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Those that the filter has the ids of.
    Named,
    /// Those that changed files, and are not undos, undone, late or in the background.
    All,
    /// The last of those, for a filter that says nothing.
    Last,
}

/// The filter's own path chooses the files.
impl From<Filter> for Choice {
    fn from(mut filter: Filter) -> Self {
        let workspace = filter.workspace.clone().unwrap_or_default();
        let only = Vec::from_iter(filter.path.take().map(PathBuf::from));
        Self::new(filter, PathFilter::new(workspace.as_ref(), &only, &[]))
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
    pub fn new(filter: Filter, paths: PathFilter) -> Self {
        let kind = match () {
            () if !filter.ids.is_empty() => Kind::Named,
            () if filter.is_blank() && !paths.is_narrowed() => Kind::Last,
            () => Kind::All,
        };
        Self { filter, kind, paths, picked: None }
    }

    pub fn last_of(filter: Filter) -> Self {
        Self { kind: Kind::Last, ..filter.into() }
    }

    /// Lets `ask` choose hunk by hunk among what this undo would take back. `None` if it chooses nothing.
    pub fn pick(self, log: &Log, ask: &mut Ask) -> Result<Option<Self>, ToolError> {
        let workspace = self.filter.workspace.clone().unwrap_or_default();
        let Chosen { calls, history, .. } = self.clone().resolve(log, &workspace, &[])?;
        let mut copies = log.copies()?;
        let (net, _) = history.net(&mut copies)?;
        let undoing = net.into_iter().filter(|change| !change.path.is_in_git()).map(reversed);
        let picked = pick(undoing.collect(), &mut copies, ask)?;
        let filter =
            Filter { ids: calls.iter().map(|call| call.id).collect(), ..Filter::default() };
        Ok((!picked.is_empty()).then(|| Self {
            picked: Some(picked.into_iter().map(reversed).collect()),
            ..Self::new(filter, PathFilter::default())
        }))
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
        let (mut passed_over, mut drafts_passed_over) = (0, BTreeSet::new());
        let has_chosen_change = |call: &ChangingCall| {
            log.changes(&[call.number]).map(|changes| !select(changes, &self.paths).is_empty())
        };
        for call in log.changing_calls(&filter)?.into_iter().rev() {
            let is_within_reach = call.is_lasting || open_trees.contains(&call.tree);
            match self.kind {
                Kind::Named => calls.insert(0, call),
                Kind::All if self.paths.is_narrowed() && !has_chosen_change(&call)? => {}
                _ if !is_within_reach || call.tool == UNDO || log.undone_by(call.number)?.is_some() => {}
                _ if call.draft.is_some() && !filter.names_calls() && !open_trees.contains(&call.tree) => {
                    let is_relevant = self.kind == Kind::All || calls.is_empty();
                    let name = call.draft.filter(|name| is_relevant && drafts_passed_over.insert(name.clone()));
                    notes.extend(name.map(|name| {
                        format!("{}: passed over, like every call in the draft {name}; undo it by that id", call.id)
                    }));
                }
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
        let mut unchanged = Vec::new();
        for &id in filter.ids.iter().filter(|&&id| calls.iter().all(|call| call.id != id)) {
            unchanged.push(match log.find(id)?.iter().all(|call| call.changes.is_none()) {
                true => format!("no changes were tracked for {id}"),
                false => format!("{id} changed no files"),
            });
        }
        let Some(last) = calls.last() else {
            let why = match self.kind {
                Kind::Named => unchanged.join("; "),
                _ => format!("no matching call in {workspace} has changes left to take back"),
            };
            return Err(ToolError::new(
                [vec![format!("nothing to undo: {why}")], notes].concat().join("\n"),
            ));
        };
        notes.extend(unchanged);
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

        let all = log.changes(&calls.iter().map(|call| call.number).collect::<Vec<_>>())?;
        // A mistyped --keep would take back the very files that the user wants.
        if let Some(glob) =
            self.paths.idle_exception(all.iter().map(|change| change.path.as_path()))
        {
            let why = format!("--keep {} matches none of the changed files", glob.display());
            return Err(ToolError::new(format!("nothing was undone: {why}")));
        }
        notes
            .extend(last.draft.as_ref().map(|name| format!("these files are in the draft {name}")));
        let (count, is_picked) = (all.len(), self.picked.is_some());
        let changes = self.picked.unwrap_or_else(|| select(all, &self.paths));
        let is_partial = is_picked || changes.len() < count;
        let (mut is_uncertain, mut has_command) = (false, false);
        for call in &calls {
            let record = log.find(call.id)?;
            notes.extend(record.iter().filter_map(attribution_note));
            is_uncertain |= !record.iter().any(|record| changed_only_its_file(call, record));
            has_command |= call.tool != UNDO && !is_file_tool(&call.tool);
        }
        // The user has seen each hunk.
        is_uncertain &= !is_picked;
        let children = log.descendants(&calls)?;
        let asks_model = |child: &&Record| {
            calls.iter().any(|call| call.tool == STEP && Some(call.id) == child.parent)
                && child.params["path"].as_str().is_some_and(asks_for_turn)
        };
        // A step begins with a request to the model. Another host may have a path that ends alike.
        let model = children
            .iter()
            .filter(asks_model)
            .min_by_key(|child| &child.time)
            .map(|child| &child.params["host"]);
        let is_own_turn =
            |child: &&Record| asks_model(child) && Some(&child.params["host"]) == model;
        notes
            .extend(children.iter().filter(|child| !is_own_turn(child)).filter_map(lasting_effect));
        let (history, began) = (History::new(changes).into(), calls[0].time);
        Ok(Chosen { calls, began, history, is_partial, is_uncertain, has_command, previous, notes })
    }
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
