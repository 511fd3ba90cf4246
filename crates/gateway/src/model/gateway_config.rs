//! All that one toolgate process serves: the [`Settings`] of each agent, and the options that they share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::llm::Llm;
use super::settings::{EnvSpec, Settings};
use crate::base::error::StartError;
use crate::base::secrets::Secret;

const DEFAULT_APPROVAL_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct GatewayConfig {
    /// The agent that a caller gets by naming none.
    pub main: Arc<Settings>,
    pub others: Vec<Arc<Settings>>,
    /// The configured agents that would be in `others`, if their variables were set.
    pub unavailable: Vec<UnavailableAgent>,
    /// The config file, even if there is none yet.
    pub file: Option<PathBuf>,
    pub max_sandboxes: usize,
    pub approval_limit: Duration,
    /// How long the journal keeps calls. Zero is for ever. With `None`, each workspace keeps its own.
    pub retention: Option<Duration>,
    /// The secrets to redact in addition to those in each agent's settings.
    pub secrets: Vec<Secret>,
    pub operator_token: Option<String>,
    pub llm: Llm,
    /// Takes a line about the progress of a slow start.
    pub report_progress: fn(&str),
    pub(crate) own_port: Option<u16>,
}

/// A configured agent that needs an unset variable, and so cannot start.
#[derive(Clone)]
pub struct UnavailableAgent {
    pub name: String,
    pub has_keys: bool,
    pub error: StartError,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            main: Arc::default(),
            others: Vec::new(),
            unavailable: Vec::new(),
            file: None,
            max_sandboxes: 0,
            approval_limit: DEFAULT_APPROVAL_LIMIT,
            retention: None,
            secrets: Vec::new(),
            operator_token: None,
            llm: Llm::default(),
            report_progress: |_| {},
            own_port: None,
        }
    }
}

impl GatewayConfig {
    /// The agents that get a runtime.
    pub fn agents(&self) -> impl Iterator<Item = &Settings> {
        let main = Some(&self.main).filter(|main| main.name.is_some() || main.has_tools());
        main.into_iter().chain(&self.others).map(Arc::as_ref)
    }

    /// A warning for each agent that cannot start. Fails if that leaves no agent to serve.
    pub fn unavailable_warnings(&self) -> Result<Vec<String>, StartError> {
        if let (Some(agent), None) = (self.unavailable.first(), self.agents().next()) {
            return Err(agent.error.clone());
        }
        let warning = |UnavailableAgent { name, error, .. }: &UnavailableAgent| {
            format!("the agent {name} is not served: {}", error.message)
        };
        Ok(self.unavailable.iter().map(warning).collect())
    }

    /// Names toolgate's own port, which nothing inside a runtime may reach.
    pub fn listen_on(&mut self, port: u16) {
        self.own_port = Some(port);
    }

    pub(crate) fn all_secrets(&self) -> impl Iterator<Item = Secret> {
        let agents = std::iter::once(&self.main).chain(&self.others);
        agents.flat_map(|agent| &agent.secrets).chain(&self.secrets).cloned()
    }

    /// Fails if a variable would carry a secret into a runtime.
    pub(crate) fn check(&self) -> Result<(), StartError> {
        for agent in self.agents() {
            let token = self.operator_token.iter().map(|token| ("operator token".into(), token));
            let named =
                agent.network.secrets.iter().map(|s| (format!("secret {}", s.name), &s.value));
            for (what, secret) in token.chain(named) {
                let holds = |variable: &&EnvSpec| {
                    variable.resolve().is_some_and(|value| value.to_string_lossy().contains(secret))
                };
                if let Some(EnvSpec { name, .. }) = agent.env.iter().find(holds) {
                    let message = format!("the variable {name} would carry the {what} inside");
                    return Err(StartError::new(message).hint("leave it out of --env and extraEnv"));
                }
            }
        }
        Ok(())
    }
}
