//! Prints toolgate's own errors, warnings and labelled rows.

use std::fmt::Display;
use std::io::{self, Write};

use toolgate_gateway::Coverage;
use toolgate_gateway::Reach;

pub(crate) fn error(error: &impl Display) {
    say(io::stderr(), format_args!("error: {error}"));
}

pub(crate) fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(io::stderr(), format_args!("warning: {warning}")));
}

pub(crate) fn row(label: &str, value: impl Display) {
    say(io::stdout(), format_args!("  {label:<10}{value}"));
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

/// Prints a line. Control characters are replaced, since file names come from the agent and must not
/// control the terminal. Write errors are ignored, since a closed stream is no reason to stop serving.
pub(crate) fn say(mut stream: impl Write, line: impl Display) {
    let line = line.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{FFFD}");
    let _ = writeln!(stream, "{line}");
}
