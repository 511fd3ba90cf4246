//! Formats one page of matching lines and their context.
//!
//! A [`Page`] counts matches across files, to apply the offset and the size limits. The searcher
//! passes each file's lines to a [`FileSink`], which adds them to the page.

use std::collections::VecDeque;
use std::io;

use grep_searcher::{Searcher, Sink, SinkContext, SinkMatch};
use toolgate_protocol::call::{Grep, Matches};

use super::pattern::Pattern;
use crate::text;

pub(super) const MAX_MATCHES: u64 = 100;
/// A page takes no further match once it is this long.
const FULL_SIZE: usize = 64 << 10;
/// A longer line is clipped to a window of this size.
const MAX_LINE_SIZE: usize = 500;
const LEAD_IN: usize = 100;

pub(super) struct Page<'a> {
    request: &'a Grep,
    pattern: &'a Pattern,
    to_skip: u64,
    matches: Matches,
}

/// Takes the lines of one file.
pub(super) struct FileSink<'a, 'b> {
    page: &'b mut Page<'a>,
    name: &'b str,
    /// How many of the file's matches are still to come. After the last one, the rest of the file
    /// need not be read.
    remaining: u64,
    /// The latest lines that are not on the page, kept in case a later match needs them as context.
    held: VecDeque<(u64, String)>,
    last_match: Option<u64>,
    last_shown: Option<u64>,
}

impl<'a> Page<'a> {
    pub(super) fn new(request: &'a Grep, pattern: &'a Pattern) -> Self {
        Self { request, pattern, to_skip: request.offset, matches: Matches::default() }
    }

    pub(super) fn has_more(&self) -> bool {
        self.matches.more
    }

    /// Skips a file's `count` matches unread, if they all lie before the page.
    pub(super) fn passes_over(&mut self, count: u64) -> bool {
        let rest = self.to_skip.checked_sub(count);
        self.to_skip = rest.unwrap_or(self.to_skip);
        rest.is_some()
    }

    pub(super) fn file<'b>(&'b mut self, name: &'b str, matches: u64) -> FileSink<'a, 'b> {
        let held = VecDeque::new();
        FileSink { page: self, name, remaining: matches, held, last_match: None, last_shown: None }
    }

    pub(super) fn finish(self) -> Matches {
        self.matches
    }

    /// Counts a match, and says whether it falls on this page.
    fn admits(&mut self) -> bool {
        if self.passes_over(1) {
            return false;
        }
        let Matches { text, count, more, .. } = &mut self.matches;
        *more |= *count == MAX_MATCHES || text.len() >= FULL_SIZE;
        *count += u64::from(!*more);
        !*more
    }
}

impl FileSink<'_, '_> {
    /// Returns whether to read on.
    fn take(&mut self, number: Option<u64>, line: &[u8], is_match: bool) -> bool {
        let (number, context) = (number.unwrap_or(0), self.page.request.context as u64);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        self.remaining = self.remaining.saturating_sub(is_match.into());

        if is_match && self.page.admits() {
            for (before, text) in std::mem::take(&mut self.held) {
                if before + context >= number {
                    self.show(before, '-', &text);
                }
            }
            self.show(number, ':', &clip(line, || self.page.pattern.start_in(line)));
            self.last_match = Some(number);
        } else if self.last_match.is_some_and(|last| number <= last + context) {
            self.show(number, '-', &clip(line, || None));
        } else if context > 0 {
            if self.held.len() as u64 == context {
                self.held.pop_front();
            }
            self.held.push_back((number, clip(line, || None)));
        }

        let owes_context = self.last_match.is_some_and(|last| number < last + context);
        owes_context || (self.remaining > 0 && !self.page.has_more())
    }

    fn show(&mut self, number: u64, mark: char, line: &str) {
        let (Grep { context, numbered, .. }, name) = (self.page.request, self.name);
        let text = &mut self.page.matches.text;
        if *context > 0 && !text.is_empty() && self.last_shown != Some(number - 1) {
            *text += "--\n";
        }
        *text += &match *numbered || *context > 0 {
            true => format!("{name}{mark}{number}{mark}{line}\n"),
            false => format!("{name}{mark}{line}\n"),
        };
        self.last_shown = Some(number);
    }
}

impl Sink for FileSink<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(self.take(line.line_number(), line.bytes(), true))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.take(line.line_number(), line.bytes(), false))
    }
}

/// The line, or the part of it around `focus`, with `…` where something was left out.
fn clip(line: &[u8], focus: impl FnOnce() -> Option<usize>) -> String {
    if line.len() <= MAX_LINE_SIZE {
        return text::display(line).into_owned();
    }
    let start = text::boundary_before(line, focus().unwrap_or(0).saturating_sub(LEAD_IN));
    let end = text::boundary_before(line, start + MAX_LINE_SIZE);
    let gap = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{}{}", gap(start > 0), text::display(&line[start..end]), gap(end < line.len()))
}
