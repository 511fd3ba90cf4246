//! Prints a [`ChangeSet`] as a patch, as a table of counts, or as a list of names.
//!
//! What deserves a second look comes first, in lines that start with `#`, which `git apply` passes over.

use std::error::Error;
use std::io::{self, IsTerminal, Write};

use toolgate_gateway::printable;
use toolgate_gateway::review::{ChangeSet, FilePatch};

use super::changes::Color;

const BINARY: &[u8] = b"GIT binary patch\n";

type Printed = Result<(), Box<dyn Error>>;

pub(crate) fn heading(set: &ChangeSet, color: Color) -> String {
    let flags = set.flags.iter().map(|flag| format!("{}: {}", flag.path, flag.reason));
    let sections = [
        ("Worth a second look:", 33, flags.collect()),
        ("Commits:", 0, set.commits.clone()),
        ("Notes:", 0, set.notes.clone()),
    ];
    let mut lines = String::new();
    for (title, code, items) in sections.into_iter().filter(|(.., items)| !items.is_empty()) {
        let items = items.iter().map(|item| format!("#   {}", printable::text(item)));
        lines.extend(
            [format!("# {title}")]
                .into_iter()
                .chain(items)
                .map(|line| color.paint(code, &line) + "\n"),
        );
    }
    lines
}

/// For a pipe or a file, the bytes are exact. For a person, control characters are escaped, and binary data is
/// left out.
pub(crate) fn patch(set: &ChangeSet, color: Color, out: &mut impl Write) -> Printed {
    let is_for_person = io::stdout().is_terminal() || matches!(color, Color::Always);
    out.write_all(heading(set, color).as_bytes())?;
    for file in set.patches() {
        let FilePatch { patch, .. } = file?;
        out.write_all(&if is_for_person { readable(&patch, color).into_bytes() } else { patch })?;
    }
    Ok(())
}

pub(crate) fn stat(set: &ChangeSet, color: Color, out: &mut impl Write) -> Printed {
    out.write_all(heading(set, color).as_bytes())?;
    let (mut files, mut all_added, mut all_removed) = (0, 0, 0);
    for file in set.patches() {
        let FilePatch { path, patch } = file?;
        let body = || lines(&patch).skip_while(|line| !line.starts_with(b"@@"));
        let [added, removed] =
            [b"+", b"-"].map(|sign| body().filter(|line| line.starts_with(sign)).count());
        let counts = match lines(&patch).any(|line| line == BINARY) {
            true => format!("{:>13}", "binary"),
            false => {
                color.paint(32, &format!("{:>6}", format!("+{added}")))
                    + &color.paint(31, &format!("{:>7}", format!("-{removed}")))
            }
        };
        writeln!(out, "{counts}  {}", printable::text(&path))?;
        (files, all_added, all_removed) = (files + 1, all_added + added, all_removed + removed);
    }
    let noun = if files == 1 { "file" } else { "files" };
    Ok(writeln!(out, "{files} {noun} changed, +{all_added} -{all_removed}")?)
}

/// The names are for a script, so the heading goes to stderr.
pub(crate) fn names(set: &ChangeSet, out: &mut impl Write) -> Printed {
    write!(io::stderr(), "{}", heading(set, Color::Never))?;
    Ok(set.paths().try_for_each(|path| writeln!(out, "{}", printable::text(&path)))?)
}

fn lines(patch: &[u8]) -> impl Iterator<Item = &[u8]> {
    patch.split_inclusive(|&byte| byte == b'\n')
}

fn readable(patch: &[u8], color: Color) -> String {
    let (mut shown, mut is_in_hunk) = (String::new(), false);
    for line in lines(patch) {
        if line == BINARY {
            return shown + "The content is not UTF-8 text. Send the patch to a file to get it.\n";
        }
        is_in_hunk = line.starts_with(b"@@") || (is_in_hunk && !line.starts_with(b"diff "));
        let text = printable::exact_lines(String::from_utf8_lossy(line).trim_end_matches('\n'));
        shown += &match line[0] {
            _ if !is_in_hunk => color.paint(1, &text),
            b'+' => color.paint(32, &text),
            b'-' => color.paint(31, &text),
            b'@' => color.paint(36, &text),
            _ => text,
        };
        shown.push('\n');
    }
    shown
}
