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
    list_with(changes, Changed::is_routine, |kind| format!("{kind:<10}"))
}

/// Lists changes that are yet to be made. It names git's refs too, since one may hold the user's commit.
pub(super) fn list_planned(changes: &[Changed]) -> String {
    let is_routine = |change: &Changed| change.is_routine() && !change.path.contains(".git/refs/");
    list_with(changes, is_routine, |kind| {
        let verb = match kind {
            Kind::Created => "create",
            Kind::Modified => "modify",
            Kind::Deleted => "delete",
            Kind::Renamed => "rename",
            Kind::Mode => "chmod",
        };
        format!("would {verb:<7}")
    })
}

fn list_with(
    changes: &[Changed],
    is_only_counted: impl Fn(&Changed) -> bool,
    label: impl Fn(Kind) -> String,
) -> String {
    let (in_git, others): (Vec<_>, Vec<_>) = changes.iter().partition(|it| is_only_counted(it));
    let line = |Changed { path, kind, from, left_out }: &Changed| {
        let from = from.as_ref().map(|from| format!("{from} → ")).unwrap_or_default();
        let why = left_out.as_ref().map(|why| format!(" (no copy: {why})")).unwrap_or_default();
        format!("  {}{}{why}\n", label(*kind), printable::text(&format!("{from}{path}")))
    };
    let mut lines: String = others.into_iter().map(line).collect();
    if !in_git.is_empty() {
        let _ = writeln!(lines, "  {}{} of git's own files", label(Kind::Modified), in_git.len());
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

/// How far an undo has come when it is shown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Planned,
    /// Done, after the user saw the plan and agreed.
    Confirmed,
    /// Done, and nobody was asked.
    Unasked,
}

/// What an undo did, or would do.
pub(crate) fn undone(undone: &Undone, stage: Stage) -> String {
    let Undone { id, calls, changes, conflicts, left, notes, uncertain, previous } = undone;
    let what = match &calls[..] {
        [call] => format!("call {call}"),
        _ => format!("{} calls", calls.len()),
    };

    if !conflicts.is_empty() {
        let hint = "hint: undo the later calls too, or keep to other files with --path";
        return format!(
            "cannot undo {what}, so nothing was changed\n{}{hint}\n",
            obstacles("conflict", conflicts)
        );
    }
    let mut details = obstacles("left", left);
    details.extend(notes.iter().map(|note| row("note", note)));
    if undone.is_impossible() {
        let hint = previous.map(|id| format!("hint: for the call before it: toolgate undo {id}\n"));
        let hint = hint.unwrap_or_default();
        return format!("cannot undo {what}, so nothing was changed\n{details}{hint}");
    }
    if changes.is_empty() {
        return format!("nothing to change for {what}: the files are as they were\n{details}");
    }
    if stage != Stage::Confirmed {
        let doubt = "a file that you or another program changed during a call is listed too";
        details.extend(uncertain.then(|| row("note", doubt)));
    }
    if stage == Stage::Planned {
        return format!("would undo {what}\n{}{details}", list_planned(changes));
    }
    let redo = id.map(|id| format!("to take this back: toolgate undo {id}\n")).unwrap_or_default();
    format!("undid {what}\n{}{details}{redo}", list(changes))
}

pub(super) fn row(label: &str, text: &str) -> String {
    format!("  {label:<10}{}\n", printable::text(text))
}

pub(super) fn obstacles(label: &str, all: &[Obstacle]) -> String {
    all.iter().map(|it| row(label, &format!("{}: {}", it.path, it.reason))).collect()
}
