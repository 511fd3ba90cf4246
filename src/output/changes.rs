//! Formats changes to files, diffs and the results of undo for a terminal.

use std::fmt::Write;
use std::io::{self, IsTerminal};

use toolgate_gateway::changes::{Changed, Diff, Kind};
use toolgate_gateway::printable;
use toolgate_gateway::undo::{Obstacle, Undone};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(crate) enum Color {
    /// On a terminal, unless NO_COLOR is set
    #[default]
    Auto,
    Always,
    Never,
}

impl Color {
    pub(crate) fn for_stream(is_terminal: bool) -> Self {
        let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if is_terminal && is_wanted { Self::Always } else { Self::Never }
    }

    /// `code` is an ANSI SGR code.
    pub(crate) fn paint(self, code: u8, text: &str) -> String {
        let is_on = match self {
            Self::Auto => return Self::for_stream(io::stdout().is_terminal()).paint(code, text),
            chosen => matches!(chosen, Self::Always),
        };
        if is_on { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }
}

/// Lists one change on each line, except git's own files, which are only counted.
pub(crate) fn list(changes: &[Changed]) -> String {
    let (in_git, others): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.is_routine());
    let line = |Changed { path, kind, from, left_out }: &Changed| {
        let from = from.as_ref().map(|from| format!("{from} → ")).unwrap_or_default();
        let why = left_out.as_ref().map(|why| format!(" (no copy: {why})")).unwrap_or_default();
        format!("  {kind:<10}{}{why}\n", printable::text(&format!("{from}{path}")))
    };
    let mut lines: String = others.into_iter().map(line).collect();
    if !in_git.is_empty() {
        let _ = writeln!(lines, "  {:<10}{} of git's own files", Kind::Modified, in_git.len());
    }
    lines
}

/// Each line of a file keeps its diff prefix, so that none can be mistaken for toolgate's own output.
pub(crate) fn diff(Diff { path, note, hunks }: &Diff, color: Color) -> String {
    let note = note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
    let mut shown =
        format!("{}\n", color.paint(1, &format!("diff {}{note}", printable::text(path))));
    for line in hunks.split_terminator('\n') {
        let text = printable::text(&line.replace('\t', "    "));
        shown += &match line.as_bytes().first() {
            Some(b'+') => color.paint(32, &text),
            Some(b'-') => color.paint(31, &text),
            Some(b'@') => color.paint(36, &text),
            _ => text,
        };
        shown.push('\n');
    }
    shown
}

pub(crate) fn undone(
    Undone { id, calls, changes, conflicts, left, notes }: &Undone,
    is_dry_run: bool,
) -> String {
    let what = match &calls[..] {
        [call] => format!("call {call}"),
        _ => format!("{} calls", calls.len()),
    };
    let obstacles = |label: &str, all: &[Obstacle]| -> String {
        all.iter()
            .map(|Obstacle { path, reason }| {
                format!("  {label:<10}{}: {reason}\n", printable::text(path))
            })
            .collect()
    };
    if !conflicts.is_empty() {
        let hint = "hint: undo the later calls too, or keep to other files with --path";
        return format!(
            "cannot undo {what}, so nothing was changed\n{}{hint}\n",
            obstacles("conflict", conflicts)
        );
    }
    let heading = match (changes.is_empty(), is_dry_run) {
        (true, _) => "nothing to change for",
        (_, true) => "would undo",
        (_, false) => "undid",
    };
    let notes: String =
        notes.iter().map(|note| format!("  {:<10}{}\n", "note", printable::text(note))).collect();
    let redo = id.map(|id| format!("to take this back: toolgate undo {id}\n")).unwrap_or_default();
    format!("{heading} {what}\n{}{}{notes}{redo}", list(changes), obstacles("left", left))
}
