//! The types that a frontend exchanges with the gateway.
//!
//! A [`Call`] names its [`Caller`], a tool, and the [`Place`] to run in. The gateway answers with a
//! [`Refusal`], or with a [`Running`] call that ends in a [`Reply`] or an error.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::approval::Question;
use super::approval_mode::ApprovalMode;
use super::runtime::RuntimeSpec;
use crate::base::budget::Reservation;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};

pub struct Call {
    pub id: CallId,
    pub caller: Caller,
    pub tool: String,
    /// An object, or a string that holds one.
    pub params: Value,
    pub place: Place,
    pub cwd: Option<String>,
    /// Asks `read_file` for the file's bytes in place of its text.
    pub wants_bytes: bool,
    /// Has `read_file` answer with an image where the file is one.
    pub wants_images: bool,
    /// Takes an MCP server's reports of progress.
    pub steps: Option<mpsc::Sender<Step>>,
    /// Receives each approval question that this call causes, if the frontend can ask its user.
    pub questions: Option<mpsc::UnboundedSender<Question>>,
    /// Takes a command's output as it comes, in which case the reply holds only the rest.
    pub live_output: Option<mpsc::Sender<String>>,
    /// Grows to cover a large reply. A frontend keeps a clone until it has sent the reply.
    pub memory: Reservation,
}

impl Call {
    pub fn new(id: CallId, caller: Caller, tool: String, params: Value) -> Self {
        Self {
            id,
            caller,
            tool,
            params,
            place: Place::Default,
            cwd: None,
            wants_bytes: false,
            wants_images: false,
            steps: None,
            questions: None,
            live_output: None,
            memory: Reservation::default(),
        }
    }

    /// Whether it may have a [`Self::live_output`].
    pub fn can_stream(&self) -> bool {
        super::tools::find(&self.tool).is_some_and(|tool| tool.family == "exec")
    }
}

#[derive(Clone, Copy)]
pub struct Step {
    pub done: f64,
    pub total: Option<f64>,
}

/// Who makes a call, as far as the frontend has established that.
#[derive(Clone)]
pub struct Caller {
    pub frontend: &'static str,
    /// The number of the caller's key, among the keys of no agent or among those of the caller's agent.
    pub key: Option<usize>,
    /// Unlike the number, this stays the same when keys are added or put in another order.
    pub key_digest: Option<String>,
    pub principal: Principal,
    /// The agent that the caller asks to act as.
    pub agent: Option<String>,
    /// A tag that the caller chooses, by which its calls can be found in the log.
    pub conversation: Option<String>,
    /// Present if the caller has a session of its own within this process, as an MCP client does.
    pub client: Option<Arc<Client>>,
    pub approval_mode: ApprovalMode,
}

pub struct Client {
    pub session: u64,
    /// As the client gave it.
    pub name: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Principal {
    /// Whoever started toolgate.
    User,
    /// May act as any agent that has no keys.
    Client,
    /// Holds a key of this agent.
    KeyOf(String),
}

impl Caller {
    pub fn user() -> Self {
        Self::new("cli", Principal::User)
    }

    pub fn new(frontend: &'static str, principal: Principal) -> Self {
        Self {
            frontend,
            key: None,
            key_digest: None,
            principal,
            agent: None,
            conversation: None,
            client: None,
            approval_mode: ApprovalMode::Rules,
        }
    }

    /// The caller's name in the log.
    pub(crate) fn name(&self) -> String {
        self.key.map_or_else(|| self.frontend.into(), |key| format!("{}, key {key}", self.frontend))
    }

    /// Identifies the caller by its key, so the result is the same through every frontend.
    pub fn identity(&self) -> String {
        format!("{:?} {:?}", self.own_agent(), self.key)
    }

    pub fn own_agent(&self) -> Option<&str> {
        match &self.principal {
            Principal::KeyOf(agent) => Some(agent),
            Principal::User | Principal::Client => None,
        }
    }
}

/// Where a call runs.
pub enum Place {
    Default,
    Attached(RuntimeSpec),
    /// A separate sandbox, by its id.
    Sandbox(String),
}

/// The request was not a valid one, and nothing ran.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no tool is enabled; {0}")]
    NoTools(&'static str),
    #[error("unknown agent: {0}")]
    UnknownAgent(String),
    #[error("unknown tool \"{name:.200}\". The tools here are: {enabled}")]
    UnknownTool { name: String, enabled: String },
    #[error("tool \"{0}\" does not support stream = true")]
    CannotStream(String),
    #[error("invalid arguments for {tool}: {problem}")]
    InvalidArguments { tool: String, problem: String },
    #[error("unknown sandbox: {0}. It may have expired")]
    UnknownSandbox(String),
    #[error("unknown snapshot or sandbox: {0:.100}. It may have expired")]
    UnknownSnapshot(String),
    #[error(
        "unknown command: {0:.100}. Only the server that started a command knows it, until that server ends"
    )]
    UnknownExecution(String),
    #[error("the sandbox is in use by another toolgate with the same state folder")]
    InUse,
    #[error("{0}")]
    Invalid(String),
    /// Work on a separate sandbox was begun, and failed.
    #[error("{0}")]
    Failed(#[from] ToolError),
    #[error("{0}")]
    NotGranted(String),
    #[error("{0}")]
    TooMany(String),
    #[error("{0}")]
    DidNotStart(StartError),
}

/// An accepted call. It runs as it is awaited, and dropping it cancels it.
pub type Running = BoxFuture<'static, Result<Reply, ToolError>>;

/// What a tool returns.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Reply {
    /// From the tools that read and grep.
    Text { plain_text_response: String },
    /// From the tools that run commands.
    Command {
        plain_text_response: String,
        /// What came before, and has gone to a listener.
        #[serde(skip)]
        streamed: String,
        #[serde(skip)]
        exit_code: i32,
    },
    /// From `process`, but for its `list`.
    Process { plain_text_response: String, id: u32, running: bool, exit_code: Option<i32> },
    /// From `file_glob_search`. Paths are relative to `base`.
    Listing { plain_text_response: String, entries: Vec<ListedPath>, base: String },
    /// From `read_file` with `x-resp-type: base64`.
    Bytes { base64: String, size_bytes: usize },
    /// Only for a frontend that asks for images.
    #[schemars(skip)]
    Image { mime_type: &'static str, base64: String },
    /// From an MCP server's tool.
    Mcp {
        plain_text_response: String,
        /// As the protocol has it.
        #[serde(skip)]
        result: Value,
    },
    /// From the tools that write.
    Written {
        result: &'static str,
        path: String,
        bytes: usize,
        /// Present if the file's line ends or its encoding changed.
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        /// Present if the call changed a file that a program on the host obeys.
        #[serde(skip_serializing_if = "Option::is_none")]
        warning: Option<String>,
    },
    /// From the tools that edit.
    Edited {
        result: &'static str,
        path: String,
        edits_applied: usize,
        /// Present if the file's encoding had to be assumed.
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        /// Present if the call changed a file that a program on the host obeys.
        #[serde(skip_serializing_if = "Option::is_none")]
        warning: Option<String>,
    },
    /// From `get_datetime`.
    Time { result: String },
    /// From `get_info`.
    Info { os: String, cwd: String },
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ListedPath {
    pub(crate) path: String,
    /// `file` or `dir`.
    pub(crate) r#type: &'static str,
}

impl Reply {
    pub(crate) fn text(plain_text_response: String) -> Self {
        Self::Text { plain_text_response }
    }

    /// What a model should read: the text where there is one, else the JSON.
    pub fn into_text(self) -> String {
        match self {
            Self::Text { plain_text_response }
            | Self::Command { plain_text_response, .. }
            | Self::Process { plain_text_response, .. }
            | Self::Mcp { plain_text_response, .. }
            | Self::Listing { plain_text_response, .. } => plain_text_response,
            structured => serde_json::json!(structured).to_string(),
        }
    }
}
