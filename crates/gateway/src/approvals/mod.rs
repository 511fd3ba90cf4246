//! Calls that wait for the operator.
//!
//! A question stands for one call, whose arguments and runtime were fixed before it was asked. So
//! an answer cannot be carried over to another, and there is no token for a caller to replay.

pub mod socket;

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::call_id::CallId;
use crate::intent::Intent;
use crate::runtime::Runtime;

const MAX_WAITING: usize = 256;
/// An operator who has looked this recently is taken to be there.
const PRESENCE: Duration = Duration::from_secs(30);

/// A call that waits, with its arguments whole.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub id: CallId,
    /// For a connection, the call whose command makes it.
    pub parent: Option<CallId>,
    pub tool: String,
    pub params: Value,
    pub agent: Option<String>,
    pub caller: String,
    pub runtime: Option<String>,
    pub cwd: Option<String>,
    pub workspace: String,
    pub conversation: Option<String>,
    /// Whether it is a built-in tool's, and so goes no further than the runtime.
    pub stays_inside: bool,
    /// The rule that asks.
    pub reason: String,
    /// When it is denied for want of an answer, in RFC 3339.
    pub expires_at: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a decision")]
pub struct Answer {
    pub decision: Choice,
    /// With `allow`: also this agent's later calls of this tool in this runtime, until toolgate
    /// exits.
    #[serde(default)]
    pub always: bool,
    /// With `deny`: words for the model.
    pub note: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Choice {
    Allow,
    Deny,
}

impl Answer {
    pub fn allow(always: bool) -> Self {
        Self { decision: Choice::Allow, always, note: None }
    }

    pub fn deny(note: Option<String>) -> Self {
        Self { decision: Choice::Deny, always: false, note }
    }
}

/// What "from now on" covers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    pub(crate) agent: Option<String>,
    pub(crate) family: String,
    pub(crate) runtime: Option<String>,
    /// False if only chat asked, in which case the answer lifts no rule.
    pub(crate) lifts_rules: bool,
}

impl Scope {
    fn covers(&self, other: &Self) -> bool {
        *self == Self { lifts_rules: self.lifts_rules || other.lifts_rules, ..other.clone() }
    }
}

pub(crate) struct Ruling {
    pub(crate) by: String,
    /// Why not, in words for a model.
    pub(crate) denial: Option<String>,
}

pub struct Approvals {
    limit: Duration,
    desk: Mutex<Desk>,
}

#[derive(Default)]
struct Desk {
    waiting: Vec<Waiting>,
    standing: HashSet<Scope>,
    last_look: Option<Instant>,
    is_closed: bool,
}

impl Desk {
    fn has_allowed(&self, scope: &Scope) -> bool {
        self.standing.iter().any(|standing| standing.covers(scope))
    }
}

struct Waiting {
    question: Question,
    scope: Scope,
    site: Weak<Runtime>,
    caller: oneshot::Sender<Ruling>,
}

pub(crate) const STANDING: &str = "operator (always)";

impl Approvals {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, desk: Mutex::default() }
    }

    /// How long a call waits for an answer.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Oldest first.
    pub fn waiting(&self) -> Vec<Question> {
        let mut desk = self.lock();
        desk.last_look = Some(Instant::now());
        desk.waiting.iter().map(|call| call.question.clone()).collect()
    }

    /// Where a waiting call would run.
    pub(crate) fn site(&self, id: CallId) -> Option<Arc<Runtime>> {
        self.lock().waiting.iter().find(|call| call.question.id == id)?.site.upgrade()
    }

    /// What has been allowed for good to an agent, by name.
    pub fn standing(&self, agent: Option<&str>) -> BTreeSet<String> {
        let desk = self.lock();
        let own = desk.standing.iter().filter(|scope| scope.agent.as_deref() == agent);
        own.map(|scope| scope.family.clone()).collect()
    }

    /// Has all of that asked about again.
    pub fn forget(&self, agent: Option<&str>) {
        self.lock().standing.retain(|scope| scope.agent.as_deref() != agent);
    }

    pub(crate) fn is_attended(&self) -> bool {
        self.lock().last_look.is_some_and(|look| look.elapsed() < PRESENCE)
    }

    /// Returns whether the call was waiting. `frontend` is how the operator came.
    pub fn answer(&self, id: CallId, answer: &Answer, frontend: &str) -> bool {
        let mut desk = self.lock();
        let Some(index) = desk.waiting.iter().position(|call| call.question.id == id) else {
            return false;
        };
        let Waiting { scope, caller, .. } = desk.waiting.remove(index);
        let denial = (answer.decision == Choice::Deny).then(|| match &answer.note {
            Some(note) => format!("the operator said no: {note:.2000}"),
            None => "the operator said no".into(),
        });
        if answer.always && denial.is_none() {
            for Waiting { caller, .. } in
                desk.waiting.extract_if(.., |other| scope.covers(&other.scope))
            {
                let _ = caller.send(Ruling { by: STANDING.into(), denial: None });
            }
            desk.standing.insert(scope);
        }
        caller.send(Ruling { by: format!("operator ({frontend})"), denial }).is_ok()
    }

    pub(crate) fn count(&self) -> usize {
        self.lock().waiting.len()
    }

    pub(crate) fn is_standing(&self, scope: &Scope) -> bool {
        self.lock().has_allowed(scope)
    }

    /// Dropping the future withdraws the question.
    pub(crate) async fn ask(&self, question: Question, scope: Scope, intent: &Intent) -> Ruling {
        let no = |by: &str, why: String| Ruling { by: by.into(), denial: Some(why) };
        let closed = || no("shutdown", "toolgate is shutting down".into());
        let (caller, ruling) = oneshot::channel();
        {
            let mut desk = self.lock();
            if desk.is_closed {
                return closed();
            }
            // The operator may have said so while this call was being logged.
            if desk.has_allowed(&scope) {
                return Ruling { by: STANDING.into(), denial: None };
            }
            if desk.waiting.len() == MAX_WAITING {
                return no("overload", format!("{MAX_WAITING} calls wait for approval already"));
            }
            intent.questions.iter().for_each(|frontend| drop(frontend.send(question.clone())));
            desk.waiting.push(Waiting { question, scope, site: intent.site.clone(), caller });
        }
        match tokio::time::timeout(self.limit, ruling).await {
            Ok(ruling) => ruling.unwrap_or_else(|_| closed()),
            Err(_) => no(
                "timeout",
                format!("it needs the operator's approval, and none came in {:?}", self.limit),
            ),
        }
    }

    /// Denies what waits, and all that comes later.
    pub(crate) fn close(&self) {
        *self.lock() = Desk { is_closed: true, ..Desk::default() };
    }

    /// Questions whose callers have gone are never seen.
    fn lock(&self) -> MutexGuard<'_, Desk> {
        let mut desk = self.desk.lock();
        desk.waiting.retain(|call| !call.caller.is_closed());
        desk
    }
}
