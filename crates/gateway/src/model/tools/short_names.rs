//! The core tools: `read`, `write`, `patch` and `exec`. They are short forms of `read_file`,
//! `write_file`, `edit_file` and `exec_shell_command`, and run the same code.

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::call::ReadLines;

use super::exec::ExecShellCommand;
use super::files::{EditFile, TextEdit, WriteFile};
use super::{Access, Arguments, BuiltIn, positive};

/// Read a text file.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Read {
    /// The file to read
    path: String,
    /// First line, counted from 1
    offset: Option<i64>,
    /// Most lines to read
    limit: Option<i64>,
}

impl BuiltIn for Read {
    const NAME: &str = "read";
    const DISPLAY_NAME: &str = "Read";
    const ACCESS: Access = Access::Read;
    const IN_ALL: bool = false;

    fn into_arguments(self) -> Arguments {
        let first = positive(self.offset).unwrap_or(1);
        let last = positive(self.limit).map(|limit: u64| first + limit - 1);
        let (path, resume_with) = (self.path, "offset".into());
        Arguments::Read(ReadLines { path, first, last, numbered: false, resume_with })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(super) struct Write(WriteFile);

impl BuiltIn for Write {
    const NAME: &str = "write";
    const DISPLAY_NAME: &str = "Write";
    const ACCESS: Access = Access::Write;
    const IN_ALL: bool = false;

    fn into_arguments(self) -> Arguments {
        self.0.into_arguments()
    }
}

/// Replace one piece of text in a file.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Patch {
    /// The file to edit
    path: String,
    /// The exact text to find; it must occur once
    old_text: String,
    /// The text to put in its place
    new_text: String,
}

impl BuiltIn for Patch {
    const NAME: &str = "patch";
    const DISPLAY_NAME: &str = "Patch";
    const ACCESS: Access = Access::Write;
    const IN_ALL: bool = false;

    fn into_arguments(self) -> Arguments {
        let Self { path, old_text, new_text } = self;
        Arguments::Edit(EditFile { path, edits: vec![TextEdit { old_text, new_text }] })
    }
}

/// Run a bash command.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Exec {
    /// The command
    command: String,
    /// Seconds until it is killed (default 120)
    timeout: Option<f64>,
}

impl BuiltIn for Exec {
    const NAME: &str = "exec";
    const DISPLAY_NAME: &str = "Exec";
    const ACCESS: Access = Access::Execute;
    const IN_ALL: bool = false;

    fn into_arguments(self) -> Arguments {
        let Self { command, timeout } = self;
        Arguments::Exec(ExecShellCommand {
            command,
            timeout,
            max_output_size: None,
            ignored: Vec::new(),
        })
    }
}
