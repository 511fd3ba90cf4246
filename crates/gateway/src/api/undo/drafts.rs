//! Keeps the records of drafts true when an undo takes back an apply, or a call in a draft.

use std::collections::BTreeSet;
use std::sync::Arc;

use toolgate_protocol::relative::Relative;

use super::choice::Chosen;
use crate::api::merge::{History, Plan};
use crate::base::call_id::CallId;
use crate::base::error::StartError;
use crate::base::state::State;
use crate::model::record::{APPLY, UNDO};
use crate::store::copies::{Copies, StoreError};
use crate::store::drafts::Draft;

pub(super) struct DraftEffect {
    /// The applies among the calls, and the undos, which may have taken back an apply.
    calls: Vec<CallId>,
    /// Present if the undo is only about these changes.
    part: Option<Arc<History>>,
    left: BTreeSet<Relative>,
    /// The draft that the calls ran in.
    draft: Option<i64>,
}

impl DraftEffect {
    pub(super) fn of(
        chosen: &Chosen,
        plan: &Plan,
        state: &State,
        workspace: &str,
    ) -> Result<Self, StartError> {
        let calls = chosen.calls.iter().filter(|call| [APPLY, UNDO].contains(&&*call.tool));
        let draft = match &chosen.calls[0].draft {
            Some(name) => Draft::all(state, Some(workspace.as_ref()))?
                .into_iter()
                .find(|draft| draft.name() == *name),
            None => None,
        };
        Ok(Self {
            calls: calls.map(|call| call.id).collect(),
            part: chosen.is_partial.then(|| chosen.history.clone()),
            left: plan.left.iter().map(|left| left.at.clone()).collect(),
            draft: draft.map(|draft| draft.record.id),
        })
    }

    pub(super) fn store(&self, undo: CallId, copies: &mut Copies) -> Result<(), StoreError> {
        // The next apply must not take what the user has just undone.
        self.draft.map_or(Ok(()), |draft| copies.forget_shown(draft))?;
        if self.calls.is_empty() {
            return Ok(());
        }
        let is_in = |history: &History, path: &Relative| match path.is_in_git() {
            true => history.steps().any(|(path, _)| path.is_in_git()),
            false => history.first_step(path).is_some(),
        };
        copies.note_undo(&self.calls, undo, |path| {
            !self.left.contains(path)
                && self.part.as_ref().is_none_or(|history| is_in(history, path))
        })
    }
}
