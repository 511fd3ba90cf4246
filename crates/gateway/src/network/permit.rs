//! Judges a connection or a request, and puts it in the journal under the call that made it.

use std::sync::Arc;

use hyper::StatusCode;
use serde_json::json;

use super::Network;
use super::address::Nearness;
use super::rules;
use super::target::{Host, Target};
use crate::admission::{Ending, Ticket};
use crate::call_id::CallId;
use crate::commands::Command;
use crate::intent::Intent;
use crate::journal::Status;
use crate::policy::{Decision, Verdict};
use crate::runtime::Dialer;

const TOOL: &str = "connect";

/// One connection from inside.
pub(super) struct Client {
    pub(super) network: Arc<Network>,
    pub(super) inside: Dialer,
    pub(super) command: Arc<Command>,
    /// `None` if `command` only stands in for an unknown one.
    pub(super) parent: Option<CallId>,
}

pub(super) struct Permit {
    ticket: Ticket,
    /// The nearest addresses that the target's name may lead to.
    pub(super) reach: Nearness,
}

/// Why the client does not get what it asked for, in words for a model.
pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn malformed(why: impl std::fmt::Display) -> Self {
        Self { status: StatusCode::BAD_REQUEST, message: format!("malformed proxy request: {why}") }
    }

    pub(super) fn blocked(target: &Target, why: impl std::fmt::Display) -> Self {
        Self { status: StatusCode::FORBIDDEN, message: format!("blocked {target}: {why}") }
    }

    pub(super) fn unreachable(target: &Target, why: impl std::fmt::Display) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, message: format!("cannot reach {target}: {why}") }
    }
}

impl Client {
    /// `request` is a method and a path, where those can be seen.
    pub(super) async fn permit(
        &self,
        target: &Target,
        request: Option<(&str, &str)>,
    ) -> Result<Permit, Problem> {
        let intent = self.intent(target, request);
        let deciding = rules::deciding(&self.network.entries, target);
        let admitting = deciding.iter().find(|entry| match request {
            Some((method, path)) => entry.admits(method, path),
            None => !entry.is_limited(),
        });
        match (admitting, deciding.is_empty()) {
            (Some(entry), _) => {
                let reach = entry.pattern.exact().map_or(Nearness::Public, |host| match host {
                    Host::Name(_) => Nearness::Local,
                    Host::Address(_) => Nearness::LinkLocal,
                });
                let verdict = verdict(Decision::Allow, &format!("allow {entry}"), String::new());
                Ok(Permit { ticket: self.admit(target, intent, verdict).await?, reach })
            }
            (None, false) => {
                let (method, path) = request.unwrap_or_default();
                let allowed: Vec<_> = deciding.iter().map(|entry| entry.to_string()).collect();
                let why = format!(
                    "{method:.32} {path:.200} is not allowed there, only {}. The user can widen network.allow",
                    allowed.join(" or ")
                );
                self.deny(target, intent, why).await
            }
            (None, true) => self.unlisted(target, intent).await,
        }
    }

    /// The operator is asked once for each command and target.
    async fn unlisted(&self, target: &Target, intent: Intent) -> Result<Permit, Problem> {
        let admission = &self.command.origin.admission;
        if self.command.origin.intent.label == "plugin" {
            return self
                .deny(target, intent, "the plugin may reach only its own hosts".into())
                .await;
        }
        // The agent chose this name, and may choose where it leads.
        let (flag, reach) = match &target.host {
            Host::Address(_) => (target.to_string(), Nearness::LinkLocal),
            host if host.loopback().is_some() => (target.to_string(), Nearness::Local),
            host => (host.to_string(), Nearness::Private),
        };
        let unlisted =
            format!("the sandbox may not reach it. The user can allow it with --allow-net {flag}");
        let answer =
            self.parent.and_then(|_| self.command.answer(&target.to_string())).unwrap_or_default();
        let mut answer = answer.lock().await;
        let mut ended = self.command.has_ended.subscribe();
        let can_ask = (admission.approvals.is_attended()
            || self.command.origin.intent.is_attended())
            && self.parent.is_some()
            && self.command.answer(&target.to_string()).is_some()
            && !*ended.borrow();
        let ask =
            verdict(Decision::Ask, "allow list", format!("{target} is not on the allow list"));
        let ticket = match (admission.settle(&intent, ask), *answer) {
            (standing @ Verdict { decision: Decision::Allow, .. }, _) => {
                self.admit(target, intent, standing).await?
            }
            (_, Some(true)) if !*ended.borrow() => {
                let earlier = verdict(Decision::Allow, "operator (earlier)", String::new());
                self.admit(target, intent, earlier).await?
            }
            (ask, None) if can_ask => {
                // The program may give up, or be killed, before there is an answer.
                let unanswered = Problem::blocked(
                    target,
                    format_args!("{unlisted} (the operator has been asked)"),
                );
                self.report(&unanswered);
                let admitted = tokio::select! {
                    admitted = admission.admit(intent, ask) => admitted.map_err(|no| no.to_string()),
                    _ = ended.wait_for(|&ended| ended) => Err("the command has ended".into()),
                };
                self.command.retract(&unanswered.message);
                *answer = Some(admitted.is_ok());
                admitted
                    .map_err(|why| Problem::blocked(target, format_args!("{unlisted} ({why})")))?
            }
            _ => return self.deny(target, intent, unlisted).await,
        };
        Ok(Permit { ticket, reach })
    }

    async fn admit(
        &self,
        target: &Target,
        intent: Intent,
        verdict: Verdict,
    ) -> Result<Ticket, Problem> {
        let admitted = self.command.origin.admission.admit(intent, verdict).await;
        admitted.map_err(|why| Problem::blocked(target, why))
    }

    async fn deny(&self, target: &Target, intent: Intent, why: String) -> Result<Permit, Problem> {
        let _ =
            self.admit(target, intent, verdict(Decision::Deny, "allow list", why.clone())).await;
        Err(Problem::blocked(target, why))
    }

    /// Tells the command's caller too, since programs seldom print what a proxy says.
    pub(super) fn report(&self, problem: &Problem) {
        if self.parent.is_some() {
            self.command.note(&problem.message);
        }
    }

    fn intent(&self, target: &Target, request: Option<(&str, &str)>) -> Intent {
        let mut params = json!({"host": target.host.bare(), "port": target.port});
        if let Some((method, path)) = request {
            (params["method"], params["path"]) = (method.into(), path.into());
        }
        let intent = self.command.origin.child(self.parent, TOOL, TOOL).intent;
        Intent { family: format!("{TOOL} {target}"), params, cwd: None, ..intent }
    }
}

impl Permit {
    /// `Ok` holds what the journal should say of it.
    pub(super) async fn finish(self, outcome: Result<String, &Problem>) {
        match outcome {
            Ok(output) => {
                self.ticket.finish(Ending { output: Some(output), ..Status::Done.into() }).await
            }
            Err(Problem { status: StatusCode::FORBIDDEN, message }) => {
                self.ticket.revoke("allow list", message).await
            }
            Err(problem) => {
                self.ticket.finish(Ending::with_error(Status::Failed, &problem.message)).await
            }
        }
    }
}

fn verdict(decision: Decision, by: &str, reason: String) -> Verdict {
    Verdict { decision, by: by.into(), reason }
}
