//! What the operator can do to a running toolgate: answer its questions, and widen what an agent can reach.
//!
//! An [`Operator`] does that work, for the HTTP API and for the command line, which reaches it through a
//! [`socket`]. No agent has a way to either.

mod grant;
pub mod socket;

use std::path::PathBuf;
use std::sync::Arc;

use toolgate_protocol::call::DryRunResult;

use super::agent::Agent;
use crate::admission::Admission;
use crate::base::call_id::CallId;
use crate::base::error::StartError;
use crate::config::projects::{self, Addition};
use crate::model::approval::{Answer, Choice, Question};
use crate::model::runtime::RuntimeSpec;
use crate::model::tools;
pub use grant::{Grant, Granted};

#[derive(Clone)]
pub struct Operator {
    pub(super) agents: Arc<[Agent]>,
    /// The agent that a grant is for if it names none.
    pub(super) main_name: Option<String>,
    pub(super) admission: Arc<Admission>,
    pub(super) config_file: Option<PathBuf>,
}

impl Operator {
    /// Returns whether the call was waiting. If the answer cannot be saved as asked, the call goes on waiting.
    pub fn answer(&self, id: CallId, answer: &Answer, frontend: &str) -> Result<bool, StartError> {
        let approvals = &self.admission.approvals;
        if answer.save && !(answer.always && answer.decision == Choice::Allow) {
            return Err(StartError::new("only an answer that always allows can be saved"));
        }
        if let Some((question, saved)) = approvals.to_save(id).filter(|_| answer.save) {
            let agent = self.agents.iter().find(|agent| agent.name == question.agent);
            if agent.is_some_and(|agent| *agent.runtime().spec() == RuntimeSpec::Host) {
                return Err(StartError::new(
                    "an answer is not saved for commands that run on the host",
                ));
            }
            let (list, value): (&[&str], _) = match saved.family.strip_prefix("connect ") {
                Some(target) => (&["network", "allow"], target.into()),
                None if saved.lifts_rules => (&["alwaysAllow"], saved.family),
                None => (&["alwaysAllowInChat"], saved.family),
            };
            self.save(&question.workspace, &[Addition::Item { list, value }])?;
        }
        Ok(approvals.answer(id, answer, frontend))
    }

    /// The calls that wait in other toolgates in the same workspaces, such as a launch. A toolgate that is
    /// suspended delays this by some seconds.
    pub async fn waiting_elsewhere(&self) -> Vec<Question> {
        let mut all = socket::waiting_apart_from(&self.admission.lease).await.unwrap_or_default();
        all.retain(|it| self.agents.iter().any(|agent| agent.workspace() == it.workspace));
        all
    }

    /// As [`Self::answer`], for one of [`Self::waiting_elsewhere`].
    pub async fn answer_elsewhere(&self, id: CallId, answer: Answer) -> Result<bool, StartError> {
        let is_waiting = self.waiting_elsewhere().await.iter().any(|question| question.id == id);
        Ok(is_waiting && socket::answer(id, answer).await?)
    }

    /// For another toolgate, which shows this one's question. `None` unless that is a write in an agent's own runtime.
    async fn dry_run(&self, id: CallId) -> Option<Result<DryRunResult, String>> {
        let question =
            self.admission.approvals.waiting().into_iter().find(|question| question.id == id)?;
        let agent = self.agents.iter().find(|agent| agent.name == question.agent)?;
        let runtime = agent
            .runtimes()
            .into_iter()
            .find(|runtime| Some(runtime.name()) == question.runtime)?;
        let dry_run = tools::find(&question.tool)?.dry_run(&question.params)?;
        Some(runtime.query(question.cwd, dry_run).await.map_err(|why| why.to_string()))
    }

    /// Gives each agent the "always" answers that its config has saved. Those were given for an isolated runtime.
    pub(super) fn restore_answers(&self) {
        for agent in self.agents.iter().filter(|agent| *agent.runtime().spec() != RuntimeSpec::Host)
        {
            for answer in &agent.settings.always_allow {
                for runtime in [Some(agent.runtime().name()), None] {
                    self.admission.approvals.restore(agent.name.clone(), answer.clone(), runtime);
                }
            }
        }
    }

    fn save(&self, workspace: &str, additions: &[Addition]) -> Result<PathBuf, StartError> {
        let file = self
            .config_file
            .clone()
            .ok_or_else(|| StartError::new("there is no config to save to"))?;
        projects::save(&file, workspace, additions).map(|()| file)
    }
}
