//! Who wants what, and where: a call as the journal and the operator see it.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use serde_json::Value;
use tokio::sync::mpsc;
use toolgate_protocol::plan::WORKSPACE_ALIAS;

use crate::admission::Admission;
use crate::agent::Agent;
use crate::approval_mode::{ApprovalMode, CHAT, Extent};
use crate::approvals::{Question, Scope};
use crate::call::Caller;
use crate::call_id::CallId;
use crate::changes::Window;
use crate::policy::Verdict;
use crate::runtime::Runtime;

/// It is filled in step by step, so a refused call has as much as had been worked out.
#[derive(Clone)]
pub(crate) struct Intent {
    pub(crate) id: CallId,
    pub(crate) parent: Option<CallId>,
    pub(crate) caller: String,
    pub(crate) conversation: Option<String>,
    pub(crate) agent: Option<String>,
    pub(crate) workspace: String,
    pub(crate) tool: String,
    /// For metrics: `tool`, once it is known to be one of ours.
    pub(crate) label: &'static str,
    /// What "from now on" would cover.
    pub(crate) family: String,
    pub(crate) params: Value,
    pub(crate) runtime: Option<String>,
    pub(crate) cwd: Option<String>,
    /// The file that it names, as `log --path` looks for it.
    pub(crate) path: Option<String>,
    pub(crate) window: Option<Window>,
    pub(crate) approval_mode: ApprovalMode,
    pub(crate) extent: Extent,
    /// The runtime that `runtime` names.
    pub(crate) site: Weak<Runtime>,
    /// As in [`Call`](crate::Call). What it leads to has the same.
    pub(crate) questions: Option<mpsc::UnboundedSender<Question>>,
}

impl Intent {
    pub(crate) fn new(
        id: CallId,
        caller: &Caller,
        workspace: String,
        tool: &str,
        params: Value,
    ) -> Self {
        Self {
            id,
            parent: None,
            caller: caller.name(),
            conversation: caller.conversation.clone(),
            agent: caller.own_agent().map(Into::into),
            workspace,
            tool: tool.into(),
            label: "unknown",
            family: String::new(),
            params,
            runtime: None,
            cwd: None,
            path: None,
            window: None,
            approval_mode: caller.approval_mode,
            extent: Extent::Outside,
            site: Weak::new(),
            questions: None,
        }
    }

    pub(crate) fn reach_agent<'a>(&mut self, agent: &'a Agent) -> &'a Agent {
        (self.agent, self.workspace) = (agent.name.clone(), agent.workspace.clone());
        agent
    }

    pub(crate) fn name(&mut self, label: &'static str, family: &str) {
        (self.label, self.family) = (label, family.into());
    }

    pub(crate) fn place(&mut self, runtime: &Arc<Runtime>, cwd: Option<&str>) {
        (self.runtime, self.site) = (Some(runtime.name()), Arc::downgrade(runtime));
        self.extent = Extent::Inside;
        self.cwd = match (runtime.folder(), cwd) {
            (Some(start), Some(cwd)) => Some(join(start, cwd).display().to_string()),
            (start, cwd) => cwd.or(start).map(Into::into),
        };
    }

    /// A file in the workspace goes by its name on this machine, whatever the runtime calls it.
    pub(crate) fn find_path(&mut self, runtime: &Runtime) {
        let Some((named, cwd)) = self.params["path"].as_str().zip(self.cwd.as_deref()) else {
            return;
        };
        if runtime.is_separate() {
            return;
        }
        let path = without_dots(&join(cwd, named));
        let alias = runtime.plan().view().and_then(|view| view.aliased.as_ref());
        let mut roots = runtime.folder().into_iter().chain(alias.map(|_| WORKSPACE_ALIAS));
        let inside = roots.find_map(|root| path.strip_prefix(root).ok());
        let outside = inside.map(|rest| Path::new(&self.workspace).iter().chain(rest).collect());
        self.path = Some(outside.unwrap_or(path).display().to_string());
    }

    /// Has its changes tracked, if that runtime's are.
    pub(crate) fn track(
        &mut self,
        runtime: &Runtime,
        admission: &Arc<Admission>,
    ) -> Option<Window> {
        self.window =
            runtime.tracker().map(|tracker| Window::new(tracker.clone(), admission.clone()));
        self.window.clone()
    }

    /// For what this call will do in its turn, which has arguments of its own.
    pub(crate) fn without_params(&mut self) -> Self {
        let params = self.params.take();
        let bare = Self { window: None, ..self.clone() };
        self.params = params;
        bare
    }

    /// Whether its door can put a question to somebody.
    pub(crate) fn is_attended(&self) -> bool {
        self.questions.as_ref().is_some_and(|frontend| !frontend.is_closed())
    }

    pub(crate) fn scope(&self, verdict: &Verdict) -> Scope {
        let (agent, runtime) = (self.agent.clone(), self.runtime.clone());
        Scope { agent, runtime, family: self.family.clone(), lifts_rules: verdict.by != CHAT }
    }
}

/// Only the runtime knows where `~` is.
fn join(folder: &str, path: &str) -> PathBuf {
    match Path::new(path).starts_with("~") {
        true => path.into(),
        false => Path::new(folder).join(path).components().collect(),
    }
}

/// By the text alone: the host looks at no path that an agent chose.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}
