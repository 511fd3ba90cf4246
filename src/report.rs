//! What toolgate itself prints.

use std::fmt::Display;
use std::io::{self, Write};

use toolgate_gateway::Reach;
use toolgate_gateway::changes::Coverage;

/// A longer list ends in a count.
const MAX_LISTED: usize = 8;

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
    row("writes", list(&reach.write).unwrap_or_else(|| "nothing".into()));
    let exceptions = [
        ("reads", &reach.read),
        ("hidden", &reach.hidden),
        ("frozen", &reach.frozen),
        ("limits", &reach.limits),
    ];
    for (label, items) in exceptions {
        list(items).into_iter().for_each(|items| row(label, items));
    }
    reach.gaps.iter().for_each(|gap| row("lacks", gap));
    match (list(&reach.hosts), &*reach.network) {
        (Some(hosts), "none") => row("network", hosts),
        (Some(hosts), rest) => row("network", format_args!("{hosts}; the rest is {rest}")),
        (None, rest) => row("network", rest),
    }
    list(&reach.secrets).into_iter().for_each(|secrets| row("secrets", secrets));
    list(&reach.published).into_iter().for_each(|ports| row("publishes", ports));
}

pub(crate) fn undo(Coverage { enabled, left_out, .. }: &Coverage, in_full: bool) {
    row("undo", if *enabled { "on, for the workspace" } else { "off" });
    left_out.iter().filter(|_| in_full || !enabled).for_each(|what| row("left out", what));
}

/// File names come from the agent, so they must not steer the terminal. A closed stream is no
/// reason to stop serving.
pub(crate) fn say(mut stream: impl Write, line: impl Display) {
    let line = line.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{FFFD}");
    let _ = writeln!(stream, "{line}");
}

fn list(items: &[String]) -> Option<String> {
    let shown = items[..items.len().min(MAX_LISTED)].join(", ").replace('\n', "\u{FFFD}");
    match items.len() {
        0 => None,
        1..=MAX_LISTED => Some(shown),
        count => Some(format!("{shown} and {} more", count - MAX_LISTED)),
    }
}
