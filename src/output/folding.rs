//! Shortens the plain log: a call's line counts its child calls, and one line stands for repeated children.
//!
//! A child comes after its parent in the journal, so [`Folded`] holds the latest lines back.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};

use toolgate_gateway::journal::{Record, Status, summary};
use toolgate_gateway::{CallId, printable};

use super::calls;

/// A child whose parent is further back than this gets a line of its own.
const HELD_LINES: usize = 2000;

#[derive(Default)]
pub(crate) struct Folded {
    held: VecDeque<Line>,
    printed: usize,
    /// For each call that a held line stands for, the number of that line.
    numbers: HashMap<CallId, usize>,
}

struct Line {
    call: Record,
    ids: Vec<CallId>,
    repeats: usize,
    /// How many children each tool has had.
    children: BTreeMap<String, usize>,
    denied: usize,
}

impl Folded {
    pub(crate) fn add(&mut self, call: &Record, out: &mut dyn Write) -> io::Result<()> {
        let repeated = self.held.back().filter(|last| is_repeat(&last.call, call));
        let number = match (call.parent.and_then(|parent| self.numbers.get(&parent)), repeated) {
            (Some(&number), _) => {
                let line = &mut self.held[number - self.printed];
                *line.children.entry(format!("{:.20}", call.tool)).or_default() += 1;
                line.denied += usize::from(call.status == Status::Denied);
                number
            }
            (None, Some(_)) => {
                self.held.back_mut().into_iter().for_each(|last| last.repeats += 1);
                self.printed + self.held.len() - 1
            }
            (None, None) => {
                let (ids, children) = Default::default();
                self.held.push_back(Line {
                    call: call.clone(),
                    ids,
                    repeats: 1,
                    children,
                    denied: 0,
                });
                self.printed + self.held.len() - 1
            }
        };
        self.held[number - self.printed].ids.push(call.id);
        self.numbers.insert(call.id, number);
        self.print_down_to(HELD_LINES, out)
    }

    pub(crate) fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.print_down_to(0, out)
    }

    fn print_down_to(&mut self, kept: usize, out: &mut dyn Write) -> io::Result<()> {
        for line in self.held.drain(..self.held.len().saturating_sub(kept)) {
            line.ids.iter().for_each(|id| _ = self.numbers.remove(id));
            self.printed += 1;
            writeln!(out, "{}", calls::line_with(&line.call, &line.counts()))?;
        }
        Ok(())
    }
}

impl Line {
    fn counts(&self) -> String {
        let children = self.children.iter().map(|(tool, count)| format!("+{count} {tool}"));
        let all: Vec<_> =
            ((self.repeats > 1).then(|| format!("{} times", self.repeats)).into_iter())
                .chain(children)
                .chain((self.denied > 0).then(|| format!("{} denied", self.denied)))
                .collect();
        if all.is_empty() {
            String::new()
        } else {
            printable::text(&format!("[{}] ", all.join(", ")))
        }
    }
}

/// A call that a client made itself always has a line, so that its id can be found.
fn is_repeat(last: &Record, call: &Record) -> bool {
    (call.parent.is_some() || call.caller == "unknown")
        && call.changes.as_ref().is_none_or(Vec::is_empty)
        && (last.parent, &last.tool, last.status) == (call.parent, &call.tool, call.status)
        && summary(&last.params) == summary(&call.params)
}
