//! A call as the journal and the operator see it.
//!
//! A [`CallRecord`] says who wants what, and where. It is written before the call runs. An [`Ending`]
//! says how the call went, and is written afterwards.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::approval_mode::{ApprovalMode, EffectScope};
use super::call::{Caller, Client};
use crate::base::call_id::CallId;

/// The names of the kinds of journal entry that are not tools.
pub(crate) const UNDO: &str = "undo";
pub const BACKGROUND: &str = "background";
pub(crate) const DRAFT: &str = "draft";
pub(crate) const APPLY: &str = "apply";
pub(crate) const DISCARD: &str = "discard";
pub(crate) const GRANT: &str = "grant";
pub const LAUNCH: &str = "launch";
pub const STEP: &str = "step";
/// The label of the entry that starts an MCP server or a Beige plugin in a sandbox of its own.
pub(crate) const SERVER_START: &str = "server_start";

/// A record is filled in step by step, so that of a refused call holds only what was known by then.
#[derive(Clone)]
pub(crate) struct CallRecord {
    pub(crate) id: CallId,
    pub(crate) parent: Option<CallId>,
    pub(crate) caller: String,
    pub(crate) conversation: Option<String>,
    pub(crate) client: Option<Arc<Client>>,
    pub(crate) agent: Option<String>,
    pub(crate) workspace: String,
    pub(crate) tool: String,
    /// The tool's name in metrics. It is never text that a caller chose.
    pub(crate) label: &'static str,
    /// What the answer "always allow" would cover.
    pub(crate) family: String,
    pub(crate) params: Value,
    pub(crate) runtime: Option<String>,
    pub(crate) cwd: Option<String>,
    /// The file that the call names, as `log --path` searches for it.
    pub(crate) path: Option<String>,
    pub(crate) approval_mode: ApprovalMode,
    pub(crate) scope: EffectScope,
}

#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) status: Status,
    pub(crate) exit_code: Option<i32>,
    pub(crate) error: Option<String>,
    pub(crate) output: Option<String>,
    /// The rule that stopped a call after it had been admitted.
    pub(crate) denied_by: Option<&'static str>,
}

/// Where a call stands.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    /// It waits for an approval.
    Waiting,
    Running,
    /// The tool answered. A command's own verdict is its exit code.
    Done,
    Failed,
    Denied,
    /// The request was invalid, or asked for what is not there.
    Refused,
    /// The caller disconnected while it ran.
    Cancelled,
    /// toolgate died before the call ended. It may have had effects.
    Unfinished,
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Running)
    }
}

impl CallRecord {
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
            client: caller.client.clone(),
            agent: caller.own_agent().map(Into::into),
            workspace,
            tool: tool.into(),
            label: "unknown",
            family: String::new(),
            params,
            runtime: None,
            cwd: None,
            path: None,
            approval_mode: caller.approval_mode,
            scope: EffectScope::Outside,
        }
    }

    /// Sets the label and the family, once the tool is known to exist.
    pub(crate) fn classify(&mut self, label: &'static str, family: &str) {
        (self.label, self.family) = (label, family.into());
    }
}

impl From<Status> for Ending {
    fn from(status: Status) -> Self {
        Self { status, exit_code: None, error: None, output: None, denied_by: None }
    }
}

impl Ending {
    pub(crate) fn with_error(status: Status, error: &dyn ToString) -> Self {
        Self { error: Some(error.to_string()), ..status.into() }
    }

    pub(crate) fn of<T, E: ToString>(outcome: &Result<T, E>) -> Self {
        match outcome {
            Ok(_) => Status::Done.into(),
            Err(error) => Self::with_error(Status::Failed, error),
        }
    }

    /// Pairs `outcome` with its ending, for an effect of which the journal records only success or
    /// failure.
    pub(crate) fn paired_with<T, E: ToString>(outcome: Result<T, E>) -> (Result<T, E>, Self) {
        let ending = Self::of(&outcome);
        (outcome, ending)
    }

    /// For a call that turns out to be forbidden only once it is under way.
    pub(crate) fn denied(by: &'static str, why: &str) -> Self {
        Self { denied_by: Some(by), ..Self::with_error(Status::Denied, &why) }
    }
}
