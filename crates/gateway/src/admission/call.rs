//! The one path from a request to its effect.
//!
//! Whoever receives a request fills in a [`PendingCall`], and then either refuses it or executes it.
//! [`PendingCall::execute_unless`] admits the call, runs its effect, and records how it ended. The effect
//! gets an [`AdmittedCall`], which only this module can make. Every function with an effect takes one, so
//! code that skips the journal or the operator does not compile.

use std::future::pending;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use toolgate_protocol::tracking::CallNumber;

use super::Admission;
use super::approvals::{ALWAYS, GrantScope, Resolution};
use super::entry::{Entry, PartialOutput};
use super::limiter::{CallLimiter, CallSlot};
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::approval::Question;
use crate::model::approval_mode::{ApprovalMode, EffectScope};
use crate::model::call::Refusal;
use crate::model::policy::{Decision, Verdict};
use crate::model::record::{CallRecord, Ending, Status};
use crate::store::journal::ChangeSpan;

/// A call that has arrived, and is not in the journal yet.
pub(crate) struct PendingCall {
    pub(crate) record: CallRecord,
    /// Present if the call's changes to files are tracked.
    pub(crate) span: Option<ChangeSpan>,
    /// Whether the call changes nothing and leads to no other call, so that its result is its only effect.
    pub(crate) is_read: bool,
    /// Takes the questions about this call and its children, if the frontend can ask its user.
    pub(crate) questions: Option<UnboundedSender<Question>>,
    admission: Arc<Admission>,
    limiter: Option<CallLimiter>,
    slot: Option<CallSlot>,
}

/// Proof that a call is allowed to run, and is in the journal. A read is written there later, just before its
/// result is returned.
///
/// A clone may outlast the call, as a background process does, and is then still the parent of what that
/// process asks for.
#[derive(Clone)]
pub(crate) struct AdmittedCall(Arc<Admitted>);

#[derive(Clone)]
struct Admitted {
    /// Without the arguments, which can be large.
    record: CallRecord,
    number: CallNumber,
    span: Option<ChangeSpan>,
    questions: Option<UnboundedSender<Question>>,
    admission: Arc<Admission>,
    /// The limiter in which the call holds a slot while it runs.
    limiter: Option<CallLimiter>,
    partial_output: PartialOutput,
}

impl PendingCall {
    pub(crate) fn new(admission: &Arc<Admission>, record: CallRecord) -> Self {
        Self {
            record,
            span: None,
            is_read: false,
            questions: None,
            admission: admission.clone(),
            limiter: None,
            slot: None,
        }
    }

    /// Records a call that will not be judged, because it is invalid or asks for what is not there.
    pub(crate) async fn refuse(&self, why: &str) {
        let verdict = Verdict::new(Decision::Deny, "toolgate", "");
        let ending = Ending::with_error(Status::Refused, &why);
        if let Ok(mut entry) = self.entry(&verdict, ending) {
            let _ = entry.write_first().await;
        }
    }

    /// Passes `checked` on, after recording it if it is a refusal.
    pub(crate) async fn unless_refused<T>(
        &self,
        checked: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if let Err(refusal) = &checked {
            self.refuse(&refusal.to_string()).await;
        }
        checked
    }

    /// Has the call count against `limiter`. An allowed call takes its slot now. A call that must wait
    /// for the operator takes a slot only once it is approved, so that it crowds no other call out.
    pub(crate) async fn limit_by(
        &mut self,
        limiter: &CallLimiter,
        verdict: &Verdict,
    ) -> Result<(), Refusal> {
        self.limiter = Some(limiter.clone());
        if self.amend(verdict.clone()).decision == Decision::Allow {
            self.slot = Some(self.unless_refused(limiter.reserve().await).await?);
        }
        Ok(())
    }

    /// Applies the caller's approval mode, and the operator's "always" answers, to a rule's verdict.
    pub(crate) fn amend(&self, verdict: Verdict) -> Verdict {
        let verdict = self.record.approval_mode.amend(verdict, self.record.scope);
        if verdict.decision != Decision::Ask
            || !self.admission.approvals.is_always_allowed(&GrantScope::of(&self.record, &verdict))
        {
            return verdict;
        }
        let reason = format!(
            "the operator has allowed it from now on (it asked because {})",
            verdict.reason
        );
        Verdict::new(Decision::Allow, ALWAYS, reason)
    }

    /// [`Self::execute_unless`], for a call that nothing withdraws.
    pub(crate) fn execute<T, F: Future<Output = (T, Ending)>>(
        self,
        verdict: Verdict,
        effect: impl FnOnce(AdmittedCall) -> F,
    ) -> impl Future<Output = Result<T, ToolError>> {
        self.execute_unless(pending(), verdict, effect)
    }

    /// Admits the call, runs `effect`, and records the [`Ending`] that `effect` returns. An error means
    /// that the call has had no effect: `effect` did not run, or it was a read whose result is withheld.
    ///
    /// If `withdrawn` completes before the call is admitted, its value is the result. Dropping the future
    /// cancels the call at any stage, and the journal says so.
    pub(crate) async fn execute_unless<T, F: Future<Output = (T, Ending)>>(
        self,
        withdrawn: impl Future<Output = Result<T, ToolError>>,
        verdict: Verdict,
        effect: impl FnOnce(AdmittedCall) -> F,
    ) -> Result<T, ToolError> {
        let (mut entry, _slot, call) = tokio::select! {
            biased;
            admitted = self.admit(verdict) => admitted?,
            outcome = withdrawn => return outcome,
        };
        let (outcome, ending) = tokio::select! {
            biased;
            ended = effect(call) => ended,
            unrecorded = entry.write_when_due() => return Err(unrecorded),
        };
        entry.finish(ending).await.map(|()| outcome)
    }

    async fn admit(
        mut self,
        verdict: Verdict,
    ) -> Result<(Entry, Option<CallSlot>, AdmittedCall), ToolError> {
        let verdict = self.amend(verdict);
        let ending = match verdict.decision {
            Decision::Allow => Status::Running.into(),
            Decision::Ask => Status::Waiting.into(),
            Decision::Deny => Ending::with_error(Status::Denied, &self.denial(&verdict.reason)),
        };
        let mut entry = self.entry(&verdict, ending)?;
        if !self.is_read || verdict.decision != Decision::Allow {
            entry.write_first().await?;
        }

        match verdict.decision {
            Decision::Allow => {}
            Decision::Deny => return Err(self.denial(&verdict.reason)),
            Decision::Ask => {
                let Resolution { by, denial } = self.ask(verdict).await;
                if let Some(denial) = denial.map(|why| self.denial(&why)) {
                    entry.decide(Decision::Deny, &by);
                    entry.finish(Ending::with_error(Status::Denied, &denial)).await?;
                    return Err(denial);
                }
                entry.approve(&by).await?;
            }
        }
        entry.start();

        if let (Some(limiter), None) = (&self.limiter, &self.slot) {
            match limiter.reserve().await {
                Ok(slot) => self.slot = Some(slot),
                Err(refusal) => {
                    entry.finish(Ending::with_error(Status::Refused, &refusal)).await?;
                    return Err(ToolError::new(refusal.to_string()));
                }
            }
        }

        let Self { mut record, span, questions, admission, limiter, slot, .. } = self;
        record.params = Value::Null;
        let (number, partial_output) = (entry.number(), entry.partial_output.clone());
        let admitted =
            Admitted { record, number, span, questions, admission, limiter, partial_output };
        Ok((entry, slot, AdmittedCall(Arc::new(admitted))))
    }

    fn entry(&self, verdict: &Verdict, ending: Ending) -> Result<Entry, ToolError> {
        Entry::new(&self.admission, &self.record, self.span.clone(), verdict, ending)
    }

    async fn ask(&self, verdict: Verdict) -> Resolution {
        let (approvals, grant) =
            (&self.admission.approvals, GrantScope::of(&self.record, &verdict));
        let CallRecord {
            id,
            parent,
            tool,
            params,
            agent,
            caller,
            runtime,
            cwd,
            workspace,
            conversation,
            scope,
            family,
            ..
        } = self.record.clone();
        if !is_listening(&self.questions) {
            tracing::warn!(%id, tool, agent, "a call waits: answer it with `toolgate approvals`");
        }
        let question = Question {
            id,
            parent,
            tool,
            params,
            agent,
            caller,
            runtime,
            cwd,
            workspace,
            conversation,
            family,
            stays_inside: scope == EffectScope::Inside,
            reason: verdict.reason,
            expires_at: format!("{:.3}", Timestamp::now() + approvals.limit()),
        };
        approvals.ask(question, grant, self.questions.as_ref()).await
    }

    fn denial(&self, why: &str) -> ToolError {
        ToolError::new(format!("{} is denied: {why}", self.record.tool))
    }
}

impl AdmittedCall {
    pub(crate) fn id(&self) -> CallId {
        self.0.record.id
    }

    /// Its row in the journal, or zero for a read that has none yet.
    pub(crate) fn number(&self) -> CallNumber {
        self.0.number
    }

    pub(crate) fn record(&self) -> &CallRecord {
        &self.0.record
    }

    pub(crate) fn span(&self) -> Option<&ChangeSpan> {
        self.0.span.as_ref()
    }

    pub(crate) fn admission(&self) -> &Arc<Admission> {
        &self.0.admission
    }

    pub(crate) fn has_slot_in(&self, limiter: &CallLimiter) -> bool {
        self.0.limiter.as_ref() == Some(limiter)
    }

    /// Whether anybody is there to answer a question about a child of this call.
    pub(crate) fn can_ask(&self) -> bool {
        self.0.admission.approvals.has_operator() || is_listening(&self.0.questions)
    }

    /// Sets the output that the journal keeps if the call is cancelled.
    pub(crate) fn set_partial_output(&self, output: String) {
        *self.0.partial_output.lock() = Some(output);
    }

    /// A call that this one leads to. `parent` is `None` if the real parent is unknown, and this call
    /// only supplies the agent and the runtime.
    pub(crate) fn child(
        &self,
        parent: Option<CallId>,
        tool: &str,
        label: &'static str,
    ) -> PendingCall {
        let (id, scope) = (CallId::fresh(), EffectScope::Outside);
        let record = CallRecord {
            id,
            parent,
            tool: tool.into(),
            path: None,
            scope,
            ..self.0.record.clone()
        };
        let mut child = PendingCall::new(&self.0.admission, record);
        child.record.classify(label, tool);
        match parent {
            Some(_) => child.questions = self.0.questions.clone(),
            None => (child.record.caller, child.record.conversation) = ("unknown".into(), None),
        }
        child
    }

    /// A further call of the same caller, in the same place.
    pub(crate) fn sibling(&self, tool: &'static str, params: Value) -> PendingCall {
        let mut record =
            CallRecord { id: CallId::fresh(), tool: tool.into(), params, ..self.0.record.clone() };
        record.classify(tool, tool);
        PendingCall::new(&self.0.admission, record)
    }

    /// For a call whose arguments become known only as it runs. They describe it, so a failure here stops nothing.
    pub(crate) async fn set_params(&self, params: &Value) {
        if let Err(cause) = self.0.admission.journal.set_params(self.0.number, params).await {
            tracing::error!(%cause, "cannot record a call's arguments");
        }
    }

    /// The same call, for a command that it has another runtime run. Its span and its slot stay behind.
    pub(crate) fn in_another_runtime(&self, approval_mode: ApprovalMode) -> Self {
        let mut admitted = Admitted { span: None, limiter: None, ..Admitted::clone(&self.0) };
        admitted.record.approval_mode = approval_mode;
        Self(Arc::new(admitted))
    }
}

fn is_listening(frontend: &Option<UnboundedSender<Question>>) -> bool {
    frontend.as_ref().is_some_and(|questions| !questions.is_closed())
}
