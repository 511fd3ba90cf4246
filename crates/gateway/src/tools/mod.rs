//! The built-in tools.
//!
//! Each is one struct of arguments that implements [`BuiltIn`]. Its doc comments are the
//! descriptions that models read, so they are kept short; its schema, its listing and its page in
//! the manual all derive from it.

mod arguments;
mod exec;
mod files;
mod info;
mod offer;
mod process;
mod schema;
mod search;
mod short_names;

use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;
use toolgate_protocol::call::{DryRun, Operation};
use toolgate_protocol::launcher::{EXEC_PREFIX, REMOTE_HELPER};

use crate::call::{Refusal, Reply, Running, ToolError};
use crate::commands::Origin;
use crate::error::StartError;
use crate::journal::{BACKGROUND, UNDO};
use crate::runtime::{Runtime, Setting};
pub(crate) use arguments::as_object;
pub use offer::{Hints, Offer};

/// What every configured agent has, unless it says otherwise.
pub(crate) const CORE: [&str; 4] = ["read", "write", "patch", "exec"];

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// An entry of the catalog.
pub struct Tool {
    pub name: &'static str,
    pub display_name: &'static str,
    /// The name that it shares with its twin. Rules and approvals go by this.
    pub(crate) family: &'static str,
    pub access: Access,
    pub uses_cwd: bool,
    /// Whether `--tools all` turns it on.
    pub in_all: bool,
    /// Made on first use, which `toolgate run` never pays for.
    schema: LazyLock<schema::Described>,
    start: fn(&Value, Context) -> Result<Running, String>,
    /// What it would do to a file, given these arguments.
    pub(crate) dry_run: fn(&Value) -> Option<DryRun>,
}

trait BuiltIn: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DISPLAY_NAME: &str;
    const FAMILY: &str = Self::NAME;
    const ACCESS: Access;
    const USES_CWD: bool = true;
    const IN_ALL: bool = true;

    fn run(self, context: Context) -> impl Future<Output = Result<Reply, ToolError>> + Send;

    fn dry_run(self) -> Option<DryRun> {
        None
    }
}

/// What a call brings besides its arguments.
pub(crate) struct Context {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) setting: Setting,
    /// For a tool that runs commands.
    pub(crate) origin: Option<Origin>,
    pub(crate) wants_bytes: bool,
    pub(crate) wants_images: bool,
    pub(crate) live_output: Option<mpsc::Sender<String>>,
}

static CATALOG: [Tool; 13] = [
    Tool::of::<files::ReadFile>(),
    Tool::of::<search::FileGlobSearch>(),
    Tool::of::<search::GrepSearch>(),
    Tool::of::<exec::ExecShellCommand>(),
    Tool::of::<files::WriteFile>(),
    Tool::of::<files::EditFile>(),
    Tool::of::<info::GetDatetime>(),
    Tool::of::<info::GetInfo>(),
    Tool::of::<process::Process>(),
    Tool::of::<short_names::Read>(),
    Tool::of::<short_names::Write>(),
    Tool::of::<short_names::Patch>(),
    Tool::of::<short_names::Exec>(),
];

pub fn catalog() -> &'static [Tool] {
    &CATALOG
}

pub(crate) fn find(name: &str) -> Option<&'static Tool> {
    CATALOG.iter().find(|tool| tool.name == name)
}

/// Whether toolgate has a use of its own for this name: in `--tools`, the log, or the tools' folder.
pub(crate) fn is_reserved(name: &str) -> bool {
    let in_log = [
        "run",
        "connect",
        UNDO,
        BACKGROUND,
        "create_sandbox",
        "delete_sandbox",
        "put_files",
        "get_files",
        "get_diff",
    ];
    find(name).is_some()
        || in_log.contains(&name)
        || ["all", REMOTE_HELPER].contains(&name)
        || name.starts_with(EXEC_PREFIX)
}

pub(crate) fn exec() -> &'static Tool {
    find("exec").expect("it is in the catalog")
}

/// The tools that `wanted` turns on, in the catalog's order.
pub(crate) fn select(wanted: &[String]) -> Result<Vec<&'static Tool>, StartError> {
    let covers = |name: &str, tool: &Tool| name == tool.name || (name == "all" && tool.in_all);
    if let Some(name) = wanted.iter().find(|name| !CATALOG.iter().any(|t| covers(name, t))) {
        return Err(unknown(name));
    }
    Ok(CATALOG.iter().filter(|tool| wanted.iter().any(|name| covers(name, tool))).collect())
}

pub(crate) fn unknown(name: &str) -> StartError {
    let known = format!("the tools are: all, {}", names(&CATALOG));
    StartError::new(format!("unknown tool \"{name}\"")).hint(known)
}

pub(crate) fn names<'a>(tools: impl IntoIterator<Item = &'a Tool>) -> String {
    tools.into_iter().map(|tool| tool.name).collect::<Vec<_>>().join(", ")
}

impl Tool {
    const fn of<T: BuiltIn>() -> Self {
        Self {
            name: T::NAME,
            display_name: T::DISPLAY_NAME,
            family: T::FAMILY,
            access: T::ACCESS,
            uses_cwd: T::USES_CWD,
            in_all: T::IN_ALL,
            schema: LazyLock::new(schema::describe::<T>),
            start: |params, context| Ok(Box::pin(arguments::parse::<T>(params)?.run(context))),
            dry_run: |params| arguments::parse::<T>(params).ok()?.dry_run(),
        }
    }

    pub fn description(&self) -> &str {
        &self.schema.description
    }

    /// The JSON Schema of the arguments.
    pub fn parameters(&self) -> &Value {
        &self.schema.parameters
    }

    /// Checks the arguments, and leaves them as they are understood. Nothing runs until the result
    /// is awaited.
    pub(crate) fn prepare(&self, params: &mut Value, context: Context) -> Result<Running, Refusal> {
        arguments::mend(params, self.parameters())
            .and_then(|()| (self.start)(params, context))
            .map_err(|problem| Refusal::InvalidArguments { tool: self.name.into(), problem })
    }

    /// For an explanation, which may be asked for with no arguments at all.
    pub(crate) fn check(&self, mut params: Value, runtime: &Arc<Runtime>) -> Result<(), Refusal> {
        if params.is_null() || params.as_object().is_some_and(|fields| fields.is_empty()) {
            return Ok(());
        }
        let runtime = runtime.clone();
        let context = Context {
            runtime,
            setting: Setting::default(),
            origin: None,
            wants_bytes: false,
            wants_images: false,
            live_output: None,
        };
        self.prepare(&mut params, context).map(drop)
    }
}

impl Context {
    /// The call's id, for its command's environment.
    fn call(&self) -> String {
        self.origin.as_ref().map(|origin| origin.intent.id.to_string()).unwrap_or_default()
    }

    async fn ask<Op: Operation>(self, operation: Op) -> Result<Op::Answer, ToolError> {
        self.runtime.ask(self.setting, operation).await
    }
}

/// Models write 0 or -1 for a number that they mean to leave out.
fn positive<T: TryFrom<i64>>(number: Option<i64>) -> Option<T> {
    number.filter(|&number| number > 0)?.try_into().ok()
}
