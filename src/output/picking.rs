//! Asks about each hunk, for `-p`. The answers come from stdin, which need not be a terminal.

use std::io::{self, IsTerminal, Write};

use toolgate_gateway::changes::Diff;
use toolgate_gateway::review::Answer;

use super::changes::{self, Color};

const HELP: &str = "y: yes   n: no   a: yes to the rest of this file   d: no to the rest of this file   \
    q: no to all that is left\n";

/// `verb` is what a yes does.
pub(crate) fn ask(verb: &str, part: &Diff) -> Answer {
    let mut shown = changes::diff(part, Color::for_stream(io::stderr().is_terminal()));
    loop {
        let _ = write!(io::stderr(), "{shown}{verb} this change? [y,n,a,d,q,?] ");
        let Some(Ok(line)) = io::stdin().lines().next() else { return Answer::Quit };
        match &*line.trim().to_lowercase() {
            "y" | "yes" => return Answer::Yes,
            "n" | "no" => return Answer::No,
            "a" => return Answer::YesToFile,
            "d" => return Answer::NoToFile,
            "q" => return Answer::Quit,
            _ => shown = HELP.into(),
        }
    }
}
