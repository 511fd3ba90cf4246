//! The arguments of the tool that manages background programs.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Arguments, BuiltIn};

/// Run a server, REPL or other program in the background. Returns its new output.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Process {
    /// What to do
    pub(crate) action: Action,
    /// For start: the bash command
    pub(crate) command: Option<String>,
    /// For start: give it a terminal, for a REPL
    #[serde(default)]
    pub(crate) terminal: bool,
    /// The number that start gave
    pub(crate) id: Option<i64>,
    /// For write: the text; end a line with \n
    pub(crate) input: Option<String>,
    /// For write: then end its input
    #[serde(default)]
    pub(crate) eof: bool,
    /// Text or regex to wait for
    pub(crate) wait_for: Option<String>,
    /// Most seconds to wait
    pub(crate) timeout: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Start,
    Read,
    Write,
    Kill,
    List,
}

impl Arguments {
    /// Whether the call ends a process, or finds out which process to end.
    pub(crate) fn is_control(&self) -> bool {
        matches!(self, Self::Process(Process { action: Action::Kill | Action::List, .. }))
    }
}

impl BuiltIn for Process {
    const NAME: &str = "process";
    const DISPLAY_NAME: &str = "Background process";
    const ACCESS: Access = Access::Execute;

    fn into_arguments(self) -> Arguments {
        Arguments::Process(self)
    }
}
