//! Decides which calls the log shows as undone after an undo, and with which exceptions.

use std::collections::{BTreeMap, BTreeSet};

use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::CallNumber;

use super::choice::Chosen;
use crate::api::merge::Plan;
use crate::base::error::ToolError;
use crate::store::journal::Log;

/// For each call, this many of the paths that are left are named, and the rest are counted.
const NAMED: usize = 5;

#[derive(Default)]
pub(super) struct Marks {
    pub(super) calls: Vec<CallNumber>,
    /// The paths that are left of the calls that are only partly undone, by the call's id.
    pub(super) left: BTreeMap<String, Vec<String>>,
}

impl Marks {
    pub(super) async fn of(chosen: &Chosen, plan: &Plan) -> Result<Self, ToolError> {
        if chosen.is_partial {
            return Ok(Self::default());
        }
        let (calls, changes_nothing) = (chosen.calls.clone(), plan.changes.is_empty());
        let left: BTreeSet<Relative> = plan.left.iter().map(|left| left.at.clone()).collect();
        let restored: BTreeSet<Relative> = match left.is_empty() {
            true => BTreeSet::new(),
            false => plan.changes.iter().map(|change| change.path.clone()).collect(),
        };
        Log::read_off_thread(move |log| {
            let mut marks = Self::default();
            for call in calls {
                // Redo takes back a call's last undo, so that must stay the one that changed files.
                if changes_nothing && log.undone_by(call.number)?.is_some() {
                    continue;
                }
                let changes =
                    if left.is_empty() { Vec::new() } else { log.changes(&[call.number])? };
                let paths = || changes.iter().map(|change| &change.path);
                let own_left: BTreeSet<_> = paths()
                    .flat_map(|path| path.ancestors().chain([path.clone()]))
                    .filter(|path| left.contains(path))
                    .collect();
                if own_left.is_empty() {
                    marks.calls.push(call.number);
                } else if paths().any(|path| restored.contains(path)) {
                    marks.calls.push(call.number);
                    marks.left.insert(call.id.to_string(), name_some(&own_left));
                }
            }
            Ok(marks)
        })
        .await
    }
}

fn name_some(paths: &BTreeSet<Relative>) -> Vec<String> {
    let rest = (paths.len() > NAMED).then(|| format!("{} more", paths.len() - NAMED));
    paths.iter().take(NAMED).map(Relative::to_string).chain(rest).collect()
}
