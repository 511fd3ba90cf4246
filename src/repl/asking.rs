//! Asks the user in the terminal to allow or deny a waiting call.

use toolgate_chat::Amendment;
use toolgate_gateway::approvals::{Answer, Question};
use toolgate_gateway::{ApprovalPreview, printable};

use super::Repl;
use crate::output::{calls, changes};
use crate::process::terminal;

const NO_TERMINAL: &str = "there is no terminal to ask on";

impl Repl {
    /// Asks one question, and returns whether there was one. Other clients' questions are left to the
    /// web UI.
    pub(super) async fn answer_one(&mut self) -> bool {
        let chat = self.chat.clone();
        let approvals = chat.gateway.approvals();
        // A process may outlive the conversation that started it, so another conversation's question is
        // skipped only while that conversation is running.
        let is_running_elsewhere = |id: &String| {
            *id != self.conversation.id
                && chat.get(id).is_ok_and(|other| other.view().live.is_some())
        };
        let is_ours = |question: &Question| {
            ["chat", "unknown"].contains(&&*question.caller)
                && !question.conversation.as_ref().is_some_and(is_running_elsewhere)
        };
        let Some(question) = approvals.waiting().into_iter().find(is_ours) else { return false };
        if !terminal::can_answer() {
            let fix = if question.stays_inside {
                "pass --yes"
            } else {
                "add a rule or a flag that allows it"
            };
            return approvals.answer(
                question.id,
                &Answer::deny(Some(format!("{NO_TERMINAL}; the user can {fix}"))),
                "no terminal",
            );
        }

        let view = self.conversation.view().clone();
        self.screen.show(&view).await;
        let preview = chat.gateway.preview(&question).await;
        let state = preview.state.clone();
        self.describe(&question, preview);
        let offers_inside = question.stays_inside && !self.conversation.is_on_host();
        let inside = if offers_inside { " · [s] all inside the sandbox" } else { "" };
        let family = printable::text(question.family.trim_start_matches("connect "));
        terminal::discard_input();
        let mut allows_inside = false;
        let answer = loop {
            self.screen.question(&format!(
                "Allow? [y NOTE] once · [a] always {family}{inside} · [n NOTE] no: "
            ));
            let is_open = || approvals.waiting().iter().any(|other| other.id == question.id);
            let Some(line) = terminal::read_line(is_open).await else {
                self.screen.dim_line("It no longer waits.");
                return true;
            };
            self.screen.answered();
            let (word, note) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            match (&*word.to_lowercase(), note.trim()) {
                ("y" | "yes" | "y," | "yes,", note) => {
                    break Answer {
                        note: Some(note.to_owned()).filter(|note| !note.is_empty()),
                        ..Answer::allow(false)
                    };
                }
                ("a" | "always", "") => break Answer::allow(true),
                ("s", "") if offers_inside => {
                    allows_inside = true;
                    break Answer::allow(false);
                }
                ("n" | "no" | "n," | "no,", note) => {
                    break Answer::deny(Some(note.to_owned()).filter(|note| !note.is_empty()));
                }
                // Ctrl-D.
                _ if line.is_empty() => break Answer::deny(None),
                _ => {}
            }
        };
        let answer = Answer { state, ..answer };
        if chat.gateway.is_outdated(question.id, &answer).await {
            self.screen.line("The file has changed since that diff, so nothing was written. This is the diff now:");
        } else {
            approvals.answer(question.id, &answer, "terminal");
            if allows_inside {
                let _ = self
                    .conversation
                    .amend(Amendment { allow_inside: Some(true), ..Amendment::default() })
                    .await;
            }
        }
        true
    }

    fn describe(
        &mut self,
        question: &Question,
        ApprovalPreview { diff, reach, .. }: ApprovalPreview,
    ) {
        if !question.stays_inside {
            // Name the agent, since a leftover process may belong to another agent than this
            // conversation's.
            let whose = question.agent.as_ref().map(|name| format!(" of the agent {name}"));
            let what = printable::text(&format!("{}{}", question.tool, whose.unwrap_or_default()));
            self.screen.line(&format!("  {what} would leave the runtime"));
        }
        let details = match diff {
            Some(Ok(diff)) if !diff.hunks.is_empty() => changes::diff(&diff, self.screen.color),
            Some(Err(why)) => format!(
                "  {}\n{}",
                printable::text(&why.to_string()),
                printable::arguments(&question.params)
            ),
            _ => printable::arguments(&question.params),
        };
        self.screen.line(details.trim_end());
        let mut rows =
            vec![("runtime", question.runtime.as_deref()), ("folder", question.cwd.as_deref())];
        rows.extend(reach.iter().map(|(label, value)| (*label, Some(&**value))));
        self.screen.dim_line(calls::rows(&rows).trim_end());
    }
}
