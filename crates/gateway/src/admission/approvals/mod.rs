//! Holds the calls that wait for the operator's approval, and remembers what is allowed "always".
//!
//! [`Approvals`] keeps one [`Question`] for each waiting call, until an [`Answer`] or a timeout
//! resolves it. The call's arguments and runtime are fixed before the question is asked. So an answer
//! cannot be applied to another call, and there is no token for a caller to replay.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Notify, oneshot};

use crate::base::call_id::CallId;
use crate::model::approval::SavedAnswer;
pub use crate::model::approval::{Answer, Choice, Question};
use crate::model::approval_mode::CHAT;
use crate::model::policy::Verdict;
use crate::model::record::CallRecord;

const MAX_WAITING: usize = 256;
/// An operator who has listed the waiting calls this recently is assumed to be present.
const PRESENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The calls that an "always" answer covers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GrantScope {
    pub agent: Option<String>,
    pub family: String,
    pub(crate) runtime: Option<String>,
    /// False if the question came from chat's approval mode and not from a rule. Such an answer must
    /// not override a rule.
    pub lifts_rules: bool,
}

impl GrantScope {
    pub(super) fn of(record: &CallRecord, verdict: &Verdict) -> Self {
        let (agent, runtime) = (record.agent.clone(), record.runtime.clone());
        Self { agent, runtime, family: record.family.clone(), lifts_rules: verdict.by != CHAT }
    }

    fn covers(&self, other: &Self) -> bool {
        *self == Self { lifts_rules: self.lifts_rules || other.lifts_rules, ..other.clone() }
    }
}

pub(crate) struct Resolution {
    pub(crate) by: String,
    /// The reason for a denial, in words for a model. `None` if the call is allowed.
    pub(crate) denial: Option<String>,
}

pub struct Approvals {
    limit: Duration,
    state: Mutex<ApprovalState>,
    asked: Notify,
}

#[derive(Default)]
struct ApprovalState {
    waiting: Vec<Waiting>,
    standing: BTreeSet<GrantScope>,
    /// What the operator wrote when allowing one of chat's calls, or a child of that call.
    notes: VecDeque<(CallId, String)>,
    last_listing: Option<Instant>,
    is_closed: bool,
}

impl ApprovalState {
    fn has_allowed(&self, scope: &GrantScope) -> bool {
        self.standing.iter().any(|standing| standing.covers(scope))
    }
}

struct Waiting {
    question: Question,
    scope: GrantScope,

    caller: oneshot::Sender<Resolution>,
}

pub(crate) const ALWAYS: &str = "operator (always)";

impl Approvals {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, state: Mutex::default(), asked: Notify::new() }
    }

    /// How long a call waits for an answer.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Lists the waiting calls, oldest first.
    pub fn waiting(&self) -> Vec<Question> {
        let mut state = self.lock();
        state.last_listing = Some(Instant::now());
        state.waiting.iter().map(|call| call.question.clone()).collect()
    }

    /// Waits for a new question, and returns all that wait. Unlike a listing, this is no sign of an operator.
    pub async fn next_questions(&self) -> Vec<Question> {
        self.asked.notified().await;
        self.lock().waiting.iter().map(|call| call.question.clone()).collect()
    }

    /// All that the operator has allowed "always".
    pub fn standing(&self) -> BTreeSet<GrantScope> {
        self.lock().standing.clone()
    }

    /// Returns each note once.
    pub fn take_notes(&self, call: CallId) -> Vec<String> {
        let notes = &mut self.lock().notes;
        let own =
            notes.iter().filter(|(id, _)| *id == call).map(|(_, note)| note.clone()).collect();
        notes.retain(|(id, _)| *id != call);
        own
    }

    /// Acts as if the operator had answered "always". `runtime` is `None` for calls that run outside any.
    pub(crate) fn restore(
        &self,
        agent: Option<String>,
        answer: SavedAnswer,
        runtime: Option<String>,
    ) {
        let SavedAnswer { family, lifts_rules } = answer;
        self.lock().standing.insert(GrantScope { agent, family, runtime, lifts_rules });
    }

    /// The question of a waiting call, and what an "always" answer to it would cover.
    pub(crate) fn to_save(&self, id: CallId) -> Option<(Question, SavedAnswer)> {
        let state = self.lock();
        let Waiting { question, scope, .. } =
            state.waiting.iter().find(|call| call.question.id == id)?;
        Some((
            question.clone(),
            SavedAnswer { family: scope.family.clone(), lifts_rules: scope.lifts_rules },
        ))
    }

    /// Revokes the "always" answers of every agent, so that calls are asked about again.
    pub fn forget(&self) {
        self.lock().standing.clear();
    }

    pub(crate) fn has_operator(&self) -> bool {
        self.lock().last_listing.is_some_and(|listed| listed.elapsed() < PRESENCE_TIMEOUT)
    }

    /// Returns whether the call was waiting. `frontend` names where the operator answered, for the
    /// journal.
    pub fn answer(&self, id: CallId, answer: &Answer, frontend: &str) -> bool {
        let mut state = self.lock();
        let Some(index) = state.waiting.iter().position(|call| call.question.id == id) else {
            return false;
        };
        let Waiting { question, scope, caller } = state.waiting.remove(index);
        if let (Choice::Allow, Some(note), CHAT) =
            (answer.decision, &answer.note, &*question.caller)
        {
            state.notes.truncate(MAX_WAITING);
            state.notes.push_front((question.parent.unwrap_or(id), format!("{note:.2000}")));
        }
        let denial = (answer.decision == Choice::Deny).then(|| match &answer.note {
            Some(note) => format!("the operator said no: {note:.2000}"),
            None => "the operator said no".into(),
        });
        if answer.always && denial.is_none() {
            for Waiting { caller, .. } in
                state.waiting.extract_if(.., |other| scope.covers(&other.scope))
            {
                let _ = caller.send(Resolution { by: ALWAYS.into(), denial: None });
            }
            state.standing.insert(scope);
        }
        caller.send(Resolution { by: format!("operator ({frontend})"), denial }).is_ok()
    }

    pub(crate) fn count(&self) -> usize {
        self.lock().waiting.len()
    }

    pub(crate) fn is_always_allowed(&self, scope: &GrantScope) -> bool {
        self.lock().has_allowed(scope)
    }

    /// Dropping the future withdraws the question.
    pub(crate) async fn ask(
        &self,
        question: Question,
        scope: GrantScope,
        frontend: Option<&UnboundedSender<Question>>,
    ) -> Resolution {
        let no = |by: &str, why: String| Resolution { by: by.into(), denial: Some(why) };
        let closed = || no("shutdown", "toolgate is shutting down".into());
        let (caller, resolution) = oneshot::channel();
        {
            let mut state = self.lock();
            if state.is_closed {
                return closed();
            }
            // The operator may have answered "always" while this call was being written to the journal.
            if state.has_allowed(&scope) {
                return Resolution { by: ALWAYS.into(), denial: None };
            }
            if state.waiting.len() == MAX_WAITING {
                return no("overload", format!("{MAX_WAITING} calls wait for approval already"));
            }
            if let Some(frontend) = frontend {
                let _ = frontend.send(question.clone());
            }
            state.waiting.push(Waiting { question, scope, caller });
            self.asked.notify_one();
        }
        match tokio::time::timeout(self.limit, resolution).await {
            Ok(resolution) => resolution.unwrap_or_else(|_| closed()),
            Err(_) => no(
                "timeout",
                format!("it needs the operator's approval, and none came in {:?}", self.limit),
            ),
        }
    }

    /// Denies the waiting calls, and every call that asks later.
    pub(crate) fn close(&self) {
        *self.lock() = ApprovalState { is_closed: true, ..ApprovalState::default() };
    }

    /// Locks the state, and first drops the questions whose callers have gone.
    fn lock(&self) -> MutexGuard<'_, ApprovalState> {
        let mut state = self.state.lock();
        state.waiting.retain(|call| !call.caller.is_closed());
        state
    }
}
