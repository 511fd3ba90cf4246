//! The arguments of the tool that runs a shell command.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Arguments, BuiltIn};

/// Run a bash command and return its output and exit code. Each call is a new shell.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ExecShellCommand {
    /// The command
    pub(crate) command: String,
    /// Seconds until it is killed (default 120)
    pub(crate) timeout: Option<f64>,
    /// Most bytes of output (default 16384)
    pub(crate) max_output_size: Option<i64>,
    /// Those of [`UNSUPPORTED`] that the call had.
    #[serde(skip)]
    pub(crate) ignored: Vec<&'static str>,
}

/// Arguments that other tools for commands have. A caller who relies on one must be told that it had no effect.
pub(super) const UNSUPPORTED: [&str; 4] = ["cwd", "env", "stdin", "user"];

impl BuiltIn for ExecShellCommand {
    const NAME: &str = "exec_shell_command";
    const DISPLAY_NAME: &str = "Execute shell command";
    const FAMILY: &str = "exec";
    const ACCESS: Access = Access::Execute;

    fn into_arguments(self) -> Arguments {
        Arguments::Exec(self)
    }
}
