//! Reads from a runtime on the operator's behalf: the [`ApprovalPreview`] of a waiting call, a [`Folder`] to
//! choose from, or a file for the chat's prompt. These reads change nothing, so they are not recorded as calls.

use serde_json::{Value, json};
use toolgate_protocol::call::{DryRunResult, Glob, Listing, ReadLines, Scope};

use super::agent::Agent;
use super::explanation::Explanation;
use super::gateway::Gateway;
use super::operator::socket;
use crate::base::call_id::CallId;
use crate::base::error::ToolError;
use crate::model::approval::{Answer, Choice, Question};
use crate::model::call::{Caller, Principal};
use crate::model::policy::Decision;
use crate::model::tools::{self, Access};
use crate::store::changes::Diff;

const MAX_FOLDERS: usize = 500;

type Rows = Vec<(&'static str, String)>;

/// What a waiting call would do if it were allowed.
pub struct ApprovalPreview {
    /// For a write or an edit: its diff as the file is now, or why there is none.
    pub diff: Option<Result<Diff, ToolError>>,
    /// With a diff, or its error: changes whenever the file does.
    pub state: Option<String>,
    /// A label and its value, a row each.
    pub reach: Rows,
    /// More such rows, which seldom decide anything.
    pub fine_print: Rows,
}

pub struct Folder {
    /// As the runtime names it.
    pub path: String,
    pub subfolders: Vec<String>,
    /// How many more there are.
    pub unlisted: u64,
}

impl Gateway {
    pub async fn preview(&self, question: &Question) -> ApprovalPreview {
        let Question { id, tool, params, cwd, .. } = question;
        // This toolgate's plans say nothing of another's.
        if !self.approvals().waiting().iter().any(|own| own.id == *id) {
            let reach = vec![("waits in", "another toolgate in this project".into())];
            let result = socket::dry_run(*id, &self.admission.lease)
                .await
                .map(|it| it.map_err(ToolError::new));
            return ApprovalPreview::new(params, result, reach, Vec::new());
        }
        let caller = Caller { agent: question.agent.clone(), ..Caller::new("", Principal::User) };
        let agent = self.agent(&caller).ok();
        let mut runtimes =
            agent.into_iter().flat_map(Agent::runtimes).chain(self.sandboxes.runtimes());
        let runtime = runtimes.find(|runtime| Some(runtime.name()) == question.runtime);
        let reach = match (agent, &runtime) {
            _ if tool == "connect" => vec![("reaches", "this host, through the proxy".into())],
            (Some(agent), Some(runtime)) if question.stays_inside => {
                let find = |name: &str| Ok(tools::find(name).unwrap_or(tools::exec()));
                let call = (&**tool, Value::Null);
                let explained =
                    Explanation::of_call(agent, runtime, None, call, find, |_, verdict| verdict);
                explained.map(|it| it.narrow(agent.reach_in(runtime)).rows()).unwrap_or_default()
            }
            // Its sandbox has been deleted meanwhile.
            _ if question.stays_inside => Vec::new(),
            _ => vec![(
                "leaves",
                agent
                    .and_then(|agent| agent.where_it_runs(tool))
                    .unwrap_or_else(|| "it runs outside the runtime".into()),
            )],
        };

        let only_reads = tools::find(tool).is_some_and(|tool| tool.access == Access::Read);
        let is_minor = |label| {
            ["hidden", "frozen", "limits", "connects"].contains(&label)
                || label == "reads" && !only_reads
        };
        let (fine_print, reach) = reach.into_iter().partition(|(label, _)| is_minor(*label));

        let dry_run = tools::find(tool).and_then(|tool| tool.dry_run(params));
        let result = match dry_run.zip(runtime) {
            Some((dry_run, runtime)) => Some(runtime.query(cwd.clone(), dry_run).await),
            None => None,
        };
        ApprovalPreview::new(params, result, reach, fine_print)
    }

    /// Whether `answer` would allow a write of a file that has changed since the operator saw it.
    pub async fn is_outdated(&self, id: CallId, answer: &Answer) -> bool {
        if answer.decision != Choice::Allow || answer.state.is_none() {
            return false;
        }
        let find =
            |questions: Vec<Question>| questions.into_iter().find(|question| question.id == id);
        let question = match find(self.approvals().waiting()) {
            None => find(self.operator().waiting_elsewhere().await),
            own => own,
        };
        let Some(question) = question else { return false };
        self.preview(&question).await.state != answer.state
    }
}

impl ApprovalPreview {
    /// `result` is present for a write or an edit.
    fn new(
        params: &Value,
        result: Option<Result<DryRunResult, ToolError>>,
        reach: Rows,
        fine_print: Rows,
    ) -> Self {
        let state = result.as_ref().map(|result| {
            let seen = result
                .as_ref()
                .map(|it| (&it.before, &it.behind_link))
                .map_err(ToString::to_string);
            format!("{:.32}", blake3::hash(json!(seen).to_string().as_bytes()).to_hex())
        });
        let diff = |DryRunResult { before, after, behind_link }| {
            let named = params["path"].as_str().unwrap_or_default();
            let path = behind_link.map_or(named.into(), |end| format!("{named} -> {end}"));
            let diff = Diff::of_texts(path, before.as_deref().unwrap_or_default(), &after);
            Diff { note: before.is_none().then(|| "new file".into()), ..diff }
        };
        Self { diff: result.map(|result| result.map(diff)), state, reach, fine_print }
    }
}

impl Agent {
    /// The folders in `path`, which may be relative to `cwd`.
    pub async fn browse(&self, cwd: Option<String>, path: &str) -> Result<Folder, ToolError> {
        // A working directory that has been deleted must not keep the user from choosing another.
        let cwd = cwd.filter(|_| !path.starts_with(['/', '~']));
        let scope = Scope { path: path.into(), include: None, exclude: None };
        let glob =
            Glob { scope, files: false, folders: true, max_depth: Some(1), limit: MAX_FOLDERS };
        let reword = |why: ToolError| {
            ToolError::new(why.to_string().replacen("cannot search", "cannot open", 1))
        };
        let Listing { base, entries, total, .. } =
            self.runtime().query(cwd, glob).await.map_err(reword)?;
        let unlisted = total.saturating_sub(entries.len() as u64);
        let subfolders = entries.into_iter().map(|entry| entry.path).collect();
        Ok(Folder { path: base, subfolders, unlisted })
    }

    /// The start of a text file in the workspace, if the rules let this agent read unasked.
    pub async fn page(&self, path: &str) -> Option<String> {
        if self.policy().decide("read", Access::Read).decision != Decision::Allow {
            return None;
        }
        let (path, resume_with) = (path.into(), "start_line".into());
        let lines = ReadLines { path, first: 1, last: None, numbered: false, resume_with };
        self.runtime().query(None, lines).await.ok()
    }

    /// Where a plugin's or an MCP server's tool runs.
    fn where_it_runs(&self, tool: &str) -> Option<String> {
        let plugin = self.plugins.iter().find(|plugin| plugin.name == tool);
        let server = || {
            self.mcp
                .iter()
                .find(|server| server.claims(tool) || tool.split(':').next() == Some(server.name()))
        };
        plugin
            .map(|plugin| format!("it {}", plugin.reach()))
            .or_else(|| Some(server()?.spec().reach().to_string()))
    }
}
