//! Prints toolgate's own errors, warnings and labelled rows.
//!
//! Any of them may hold a file name that the agent chose, so all text is escaped here, and no caller
//! has to. A warning and a row are also kept to one line, so that a name cannot fake another.

use std::fmt::Display;
use std::io::{self, Write};

use toolgate_gateway::{Coverage, Reach, ReadableEnvFiles, printable};

pub(crate) fn error(error: &impl Display) {
    say(io::stderr(), format_args!("error: {error}"));
}

pub(crate) fn warnings(warnings: &[String]) {
    for warning in warnings {
        say(io::stderr(), format_args!("warning: {}", printable::text(warning)));
    }
}

pub(crate) fn row(label: &str, value: impl Display) {
    row_on(io::stdout(), label, value);
}

pub(crate) fn row_on(stream: impl Write, label: &str, value: impl Display) {
    say(stream, format_args!("  {label:<10}{}", printable::text(&value.to_string())));
}

pub(crate) fn reach(reach: &Reach) {
    row("runtime", &reach.runtime);
    row("folder", &reach.cwd);
    reach.rows().into_iter().for_each(|(label, value)| row(label, value));
}

pub(crate) fn undo(Coverage { enabled, left_out, .. }: &Coverage, in_full: bool) {
    row("undo", if *enabled { "on, for the workspace" } else { "off" });
    left_out.iter().filter(|_| in_full || !enabled).for_each(|what| row("left out", what));
}

pub(crate) fn skills(names: &[String]) {
    if !names.is_empty() {
        row("skills", names.join(", "));
    }
}

/// Where an MCP server runs.
pub(crate) fn place(is_sandboxed: bool) -> &'static str {
    if is_sandboxed { "in a sandbox of its own" } else { "outside the sandbox" }
}

pub(crate) fn env_files(files: &ReadableEnvFiles) {
    if let Some(description) = files.describe() {
        row("readable", description);
    }
}

/// Prints a line. Write errors are ignored, since a closed stream is no reason to stop serving.
pub(crate) fn say(mut stream: impl Write, line: impl Display) {
    let _ = writeln!(stream, "{}", printable::lines(&line.to_string()));
}
