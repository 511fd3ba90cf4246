//! The catalog of built-in tools.
//!
//! Each tool is a struct of arguments that implements [`BuiltIn`], and the catalog holds a [`Tool`] for each.
//! The struct's doc comments are the descriptions that models read, so they are kept short. The tool's schema
//! and its page in the manual derive from the struct too. [`Tool::parse`] turns a call's JSON into
//! [`Arguments`], which `services::tools` runs.

mod arguments;
pub(crate) mod exec;
pub(crate) mod files;
pub(crate) mod info;
mod offer;
pub(crate) mod process;
mod schema;
pub(crate) mod search;
mod short_names;

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolgate_protocol::call::{DryRun, ReadLines};
use toolgate_protocol::launcher::{EXEC_PREFIX, REMOTE_HELPER};

use super::call::Refusal;
use super::record::{BACKGROUND, UNDO};
use crate::base::error::StartError;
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
    /// The name that a tool shares with its short form, as `read_file` does with `read`. Rules and
    /// approvals use this name.
    pub(crate) family: &'static str,
    pub access: Access,
    pub uses_cwd: bool,
    /// Whether `--tools all` turns it on.
    pub in_all: bool,
    /// Built on first use, so `toolgate run` never spends time on it.
    schema: LazyLock<schema::Described>,
    parse: fn(&Value) -> Result<Arguments, String>,
}

trait BuiltIn: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DISPLAY_NAME: &str;
    const FAMILY: &str = Self::NAME;
    const ACCESS: Access;
    const USES_CWD: bool = true;
    const IN_ALL: bool = true;

    fn into_arguments(self) -> Arguments;
}

/// The parsed arguments of a call. A tool and its short form give the same variant.
pub(crate) enum Arguments {
    Read(ReadLines),
    Write(files::WriteFile),
    Edit(files::EditFile),
    Glob(search::FileGlobSearch),
    Grep(search::GrepSearch),
    Exec(exec::ExecShellCommand),
    Process(process::Process),
    Datetime(info::GetDatetime),
    Info,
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

/// The tools that `wanted` turns on, in the catalog's order. A name that is not built in is passed over.
pub(crate) fn select(wanted: &[String]) -> Vec<&'static Tool> {
    let covers = |name: &str, tool: &Tool| name == tool.name || (name == "all" && tool.in_all);
    CATALOG.iter().filter(|tool| wanted.iter().any(|name| covers(name, tool))).collect()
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
            parse: |params| arguments::parse(params).map(T::into_arguments),
        }
    }

    pub fn description(&self) -> &str {
        &self.schema.description
    }

    /// The JSON Schema of the arguments.
    pub fn parameters(&self) -> &Value {
        &self.schema.parameters
    }

    /// Checks the arguments, and leaves `params` as they were understood, for the journal and the operator.
    pub(crate) fn parse(&self, params: &mut Value) -> Result<Arguments, Refusal> {
        let invalid = |problem| Refusal::InvalidArguments { tool: self.name.into(), problem };
        let ignored =
            arguments::repair(params, self.parameters(), &exec::UNSUPPORTED).map_err(invalid)?;
        Ok(match (self.parse)(params).map_err(invalid)? {
            Arguments::Exec(exec) => Arguments::Exec(exec::ExecShellCommand { ignored, ..exec }),
            other => other,
        })
    }

    /// Checks the arguments of a call that is only to be explained. Such a call may have none at all.
    pub(crate) fn check(&self, mut params: Value) -> Result<(), Refusal> {
        if params.is_null() || params.as_object().is_some_and(|fields| fields.is_empty()) {
            return Ok(());
        }
        self.parse(&mut params).map(drop)
    }

    /// The operation that shows what a call with these arguments would do to a file, if it writes one.
    pub(crate) fn dry_run(&self, params: &Value) -> Option<DryRun> {
        match (self.parse)(params).ok()? {
            Arguments::Write(write) => Some(DryRun::Write(write.into())),
            Arguments::Edit(edit) => Some(DryRun::Edit(edit.into())),
            _ => None,
        }
    }
}

/// Models write 0 or -1 for a number that they mean to leave out.
pub(crate) fn positive<T: TryFrom<i64>>(number: Option<i64>) -> Option<T> {
    number.filter(|&number| number > 0)?.try_into().ok()
}
