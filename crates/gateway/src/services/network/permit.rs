//! Judges a connection or a request, and runs it as a child call of the command that made it.
//!
//! [`Client::with_permit`] asks the allow list for a [`Judgement`], and the operator if the host is not listed.
//! An allowed call gets a [`Permit`], without which the proxy cannot connect. A refused call gets a
//! [`Problem`].

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::StatusCode;
use serde_json::json;
use tokio::sync::OwnedMutexGuard;

use super::Network;
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::admission::commands::Command;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::network::address::AddressClass;
use crate::model::network::presets::Preset;
use crate::model::network::target::{Host, Target};
use crate::model::network::{harmless, rules};
use crate::model::policy::{Decision, Verdict};
use crate::model::record::{CallRecord, Ending, SERVER_START, Status};
use crate::runtime::Dialer;

pub(super) const TOOL: &str = "connect";
const CLIENT_START: Duration = Duration::from_secs(30);
const OUTSIDE_OWN_LIST: &str = "it is not in this sandbox's allow_net";
/// The journal's `decided_by` for the allow list's decisions.
const ALLOW_LIST: &str = "allow list";

/// One connection from inside the runtime.
pub(super) struct Client {
    pub(super) network: Arc<Network>,
    pub(super) inside: Dialer,
    pub(super) command: Arc<Command>,
    /// `None` if the real command is unknown, and `command` only supplies the agent and the runtime.
    pub(super) parent: Option<CallId>,
}

pub(super) struct Permit {
    _call: AdmittedCall,
    /// The most private class of address that the target's name may lead to.
    pub(super) reach: AddressClass,
}

struct Judgement {
    verdict: Verdict,
    reach: AddressClass,
    /// Present if the verdict is to ask.
    question: Option<OpenQuestion>,
}

/// The command's other connections to the same target wait until this is answered or dropped.
struct OpenQuestion {
    answer: OwnedMutexGuard<Option<bool>>,
    /// Says that the host is not listed, and how to list it.
    advice: String,
    /// The note that stays on the command while the question is open, in case the command ends first.
    note: String,
}

/// Why the client does not get what it asked for, in words for a model.
pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// Present if the host is not allowed.
    blocked: Option<Host>,
}

impl Problem {
    pub(super) fn malformed(why: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("malformed proxy request: {why}"))
    }

    pub(super) fn blocked(target: &Target, why: impl std::fmt::Display) -> Self {
        Self {
            blocked: Some(target.host.clone()),
            ..Self::new(StatusCode::FORBIDDEN, format!("blocked {target}: {why}"))
        }
    }

    pub(super) fn unreachable(target: &Target, why: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("cannot reach {target}: {why}"))
    }

    fn new(status: StatusCode, message: String) -> Self {
        Self { status, message, blocked: None }
    }
}

impl Client {
    /// Runs `connect` if `target` is allowed. `request` is a method and a path, where the proxy can see
    /// those. Beside its result, `connect` returns a line for the journal.
    pub(super) async fn with_permit<T, F: Future<Output = Result<(T, String), Problem>>>(
        &self,
        target: &Target,
        request: Option<(&str, &str)>,
        connect: impl FnOnce(Permit) -> F,
    ) -> Result<T, Problem> {
        let call = self.pending_call(target, request);
        let Judgement { verdict, reach, mut question } = self.judge(&call, target, request).await;
        let denial = (verdict.decision == Decision::Deny).then(|| verdict.reason.clone());
        let is_asking = question.is_some();
        let withdrawn = async {
            // A question is withdrawn when its command ends. A connection that needs no answer may
            // outlast the command.
            let _ = self.command.has_ended.subscribe().wait_for(|&ended| ended && is_asking).await;
            Err(ToolError::new("the command has ended"))
        };
        let effect = |call| {
            if let Some(question) = question.take() {
                self.close(question, true);
            }
            connect(Permit { _call: call, reach }).map(|outcome| {
                let ending = ending(outcome.as_ref().map(|(_, summary)| summary));
                (outcome.map(|(connected, _)| connected), ending)
            })
        };
        let why = match call.execute_unless(withdrawn, verdict, effect).await {
            Ok(outcome) => return outcome,
            Err(why) => why,
        };
        let why = match question {
            Some(question) => format!("{} ({why})", self.close(question, false)),
            None => denial.unwrap_or_else(|| why.to_string()),
        };
        Err(Problem::blocked(target, why))
    }

    async fn judge(
        &self,
        call: &PendingCall,
        target: &Target,
        request: Option<(&str, &str)>,
    ) -> Judgement {
        let plan = self.network.plan.now();
        if plan.rules_out(|own| own.covers(target)) {
            return Judgement::deny(OUTSIDE_OWN_LIST.into());
        }
        let deciding = rules::most_specific(&plan.entries, target);
        if deciding.is_empty() {
            return self.judge_unlisted(call, target).await;
        }
        let admitting = deciding.iter().find(|entry| match request {
            Some((method, path)) => entry.admits(method, path),
            None => !entry.is_limited(),
        });
        let Some(entry) = admitting else {
            let (method, path) = request.unwrap_or_default();
            let allowed: Vec<_> = deciding.iter().map(|entry| entry.to_string()).collect();
            return Judgement::deny(format!(
                "{method:.32} {path:.200} is not allowed there, only {}. The user can widen network.allow",
                allowed.join(" or ")
            ));
        };
        let reach = match entry.pattern.exact() {
            None => AddressClass::Public,
            Some(Host::Name(_)) => AddressClass::Local,
            Some(Host::Address(_)) => AddressClass::LinkLocal,
        };
        Judgement {
            verdict: Verdict::new(Decision::Allow, &format!("allow {entry}"), ""),
            reach,
            question: None,
        }
    }

    /// The operator is asked once for each command and target.
    async fn judge_unlisted(&self, call: &PendingCall, target: &Target) -> Judgement {
        // The agent chose this name and may control its DNS, so approving a name does not allow local
        // addresses.
        let (flag, reach) = match &target.host {
            Host::Address(_) => (target.to_string(), AddressClass::LinkLocal),
            host if host.loopback().is_some() => (target.to_string(), AddressClass::Local),
            host if [80, 443].contains(&target.port) => (host.to_string(), AddressClass::Private),
            _ => (target.to_string(), AddressClass::Private),
        };
        let advice = self.advice(&flag);
        if self.is_plugin() {
            return Judgement::deny(advice);
        }
        let shared_answer = self.parent.and_then(|_| self.command.answer(&target.to_string()));
        let can_remember = shared_answer.is_some();
        let answer = shared_answer.unwrap_or_default().lock_owned().await;
        let is_running = !*self.command.has_ended.borrow();

        let verdict = call.amend(Verdict::new(
            Decision::Ask,
            ALLOW_LIST,
            format!("{target} is not on the allow list"),
        ));
        match *answer {
            _ if verdict.decision == Decision::Allow => {
                Judgement { verdict, reach, question: None }
            }
            Some(true) if is_running => {
                let verdict = Verdict::new(Decision::Allow, "operator (earlier)", "");
                Judgement { verdict, reach, question: None }
            }
            None if can_remember && self.can_ask() && !self.is_harmless(&target.host) => {
                let unanswered = format_args!("{advice} (the operator has been asked)");
                let note = Problem::blocked(target, unanswered).message;
                self.command.note(&note);
                Judgement { verdict, reach, question: Some(OpenQuestion { answer, advice, note }) }
            }
            _ => Judgement::deny(advice),
        }
    }

    /// Logs a lookup of a name that no connection could be allowed to, and leaves a note.
    pub(super) async fn refuse_name(&self, host: &Host) {
        let (mut call, name) = (self.command.child(self.parent, TOOL, TOOL), host.to_string());
        (call.record.params, call.record.cwd) = (json!({"host": name}), None);
        let advice = self.advice(&name);
        let _ = call
            .execute(Judgement::deny(advice.clone()).verdict, async |_| ((), Status::Done.into()))
            .await;
        let problem = Problem::new(StatusCode::FORBIDDEN, format!("blocked {host}: {advice}"));
        self.report(&Problem { blocked: Some(host.clone()), ..problem });
    }

    /// Whether a command's work goes on without `host`, so that a note or a question would only mislead.
    pub(super) fn is_harmless(&self, host: &Host) -> bool {
        // Later on, the agent's own work may need the same host.
        let is_starting = self.command.began.elapsed() < CLIENT_START;
        harmless::is_telemetry(host)
            || (is_starting
                && self.network.plan.now().needless.iter().any(|it| it.covers_host(host)))
    }

    pub(super) fn can_ask(&self) -> bool {
        self.parent.is_some()
            && self.network.plan.now().only.is_none()
            && !self.is_plugin()
            && !*self.command.has_ended.borrow()
            && self.command.call.can_ask()
    }

    fn is_plugin(&self) -> bool {
        ["plugin", SERVER_START].contains(&self.command.call.record().label)
    }

    fn advice(&self, entry: &str) -> String {
        if self.command.call.record().label == SERVER_START {
            return format!(
                "its own sandbox may not reach it. The user can add {entry} to `allow` under its `sandbox` key"
            );
        }
        if self.is_plugin() {
            return "the plugin may reach only its own hosts".into();
        }
        if self.network.plan.now().only.is_some() {
            return OUTSIDE_OWN_LIST.into();
        }
        let preset = Host::parse(entry).and_then(|host| Preset::with_host(&host));
        let whole = preset
            .map(|it| format!(", or every host of that service with --allow-net @{}", it.name));
        format!(
            "the sandbox may not reach it. The user can allow it with --allow-net {entry}{}",
            whole.unwrap_or_default()
        )
    }

    /// Remembers the operator's answer for the rest of the command, and returns the question's advice.
    fn close(&self, mut question: OpenQuestion, is_allowed: bool) -> String {
        self.command.retract(&question.note);
        *question.answer = Some(is_allowed);
        question.advice
    }

    /// Adds the problem to the command's reply, since programs seldom print a proxy's error.
    pub(super) fn report(&self, problem: &Problem) {
        if self.parent.is_some()
            && !problem.blocked.as_ref().is_some_and(|host| self.is_harmless(host))
        {
            self.command.note(&problem.message);
        }
    }

    fn pending_call(&self, target: &Target, request: Option<(&str, &str)>) -> PendingCall {
        let mut params = json!({"host": target.host.bare(), "port": target.port});
        if let Some((method, path)) = request {
            (params["method"], params["path"]) = (method.into(), path.into());
        }
        let mut call = self.command.child(self.parent, TOOL, TOOL);
        call.record =
            CallRecord { family: format!("{TOOL} {target}"), params, cwd: None, ..call.record };
        call
    }
}

impl Judgement {
    fn deny(why: String) -> Self {
        Self {
            verdict: Verdict::new(Decision::Deny, ALLOW_LIST, why),
            reach: AddressClass::Public,
            question: None,
        }
    }
}

fn ending(outcome: Result<&String, &Problem>) -> Ending {
    match outcome {
        Ok(summary) => Ending { output: Some(summary.clone()), ..Status::Done.into() },
        // The name was allowed, but its address or the request turned out not to be.
        Err(Problem { status: StatusCode::FORBIDDEN, message, .. }) => {
            Ending::denied(ALLOW_LIST, message)
        }
        Err(problem) => Ending::with_error(Status::Failed, &problem.message),
    }
}
