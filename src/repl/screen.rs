//! Prints what is new in a conversation.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use toolgate_chat::{Answer, Block, Entry, Outcome, ToolCall, View};
use toolgate_gateway::journal::{Log, summary};
use toolgate_gateway::{CallId, printable};

use crate::output::changes::{self, Color};

const BOLD: u8 = 1;
const DIM: u8 = 2;
const RED: u8 = 31;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;
const MAX_ERROR_SIZE: usize = 1000;

pub(super) struct Screen {
    /// If true, stdout gets only the final answer, and all else goes to stderr.
    is_scripted: bool,
    pub(super) color: Color,
    is_terminal: bool,
    /// How many entries have been printed.
    entries: usize,
    /// The first entry that a retry will replace, and its index.
    replacing: Option<(usize, Arc<Entry>)>,
    /// For each block of the next entry, how many bytes have been printed.
    blocks: Vec<usize>,
    restarts: u32,
    status: String,
    /// Present while the cursor is at the end of a countdown.
    countdown: Option<u64>,
    /// For each call that has been announced, how many bytes of its output have been printed.
    calls: HashMap<CallId, usize>,
    is_mid_line: bool,
}

impl Screen {
    pub(super) fn new(is_scripted: bool) -> Self {
        let is_terminal =
            if is_scripted { io::stderr().is_terminal() } else { io::stdout().is_terminal() };
        let (entries, blocks, restarts, status, calls, is_mid_line) = Default::default();
        Self {
            is_scripted,
            color: Color::for_stream(is_terminal),
            is_terminal,
            countdown: None,
            replacing: None,
            entries,
            blocks,
            restarts,
            status,
            calls,
            is_mid_line,
        }
    }

    /// Prints the last answer of a resumed conversation.
    pub(super) fn show_resumed(&mut self, view: &View) {
        if let Some(answer) = view.answers().next_back() {
            self.dim_line(&format!("Resuming “{}”, which ended with:", view.title));
            self.line(&printable::lines(answer.text().trim()));
        }
    }

    pub(super) fn start_after(&mut self, view: &View) {
        (self.entries, self.blocks, self.restarts) = (view.entries.len(), Vec::new(), 0);
        let replacing = view.live.as_ref().and_then(|live| live.replacing.clone()?.next());
        self.replacing = replacing.map(|at| (at, view.entries[at].clone()));
    }

    /// Records that the terminal has echoed `^C`, which leaves the cursor in mid-line.
    pub(super) fn interrupted(&mut self) {
        self.is_mid_line |= io::stdin().is_terminal();
    }

    pub(super) async fn show(&mut self, view: &View) {
        if let Some(live) = view.live.as_ref().filter(|live| live.restarts != self.restarts) {
            (self.restarts, self.blocks) = (live.restarts, Vec::new());
            self.end_line();
        }
        let is_replaced = |(at, earlier): &mut (usize, Arc<Entry>)| {
            view.entries
                .get(*at)
                .is_some_and(|now| !Arc::ptr_eq(now, earlier) && matches!(**now, Entry::Answer(_)))
        };
        if let Some((at, _)) = self.replacing.take_if(is_replaced) {
            self.entries = at;
        }
        for entry in view.entries.iter().skip(self.entries) {
            match &**entry {
                Entry::Answer(answer)
                    if self.is_scripted
                        && answer.calls().next().is_none()
                        && view.conclusion().is_some() => {}
                Entry::Answer(answer) => {
                    self.answer_text(answer);
                    self.blocks.clear();
                    self.end_line();
                }
                Entry::Outcome(outcome) => self.outcome(view, outcome).await,
                Entry::Notice { text, is_error: true } => {
                    self.line(&self.color.paint(RED, &format!("error: {}", printable::lines(text))))
                }
                Entry::Notice { text, .. } => self.dim_line(text),
                Entry::Summary { .. } => self.dim_line("The earlier turns were summarised for the model. The conversation keeps them all."),
_ => {}
            }
        }
        self.entries = view.entries.len();

        let Some(live) = &view.live else { return self.countdown = None };
        if live.status != self.status {
            self.status.clone_from(&live.status);
            (!live.status.is_empty()).then(|| self.dim_line(&live.status));
        }
        self.count_down(live.countdown());
        if !self.is_scripted {
            self.answer_text(&live.draft);
        }
        for call in view.answers().next_back().into_iter().flat_map(Answer::calls) {
            live.outputs.get(&call.call).into_iter().for_each(|output| self.output(call, output));
        }
    }

    /// A terminal gets one line that changes, and a file gets only the first number.
    fn count_down(&mut self, seconds: Option<u64>) {
        match (std::mem::replace(&mut self.countdown, seconds), seconds) {
            (Some(_), None) if self.is_terminal => {
                self.write("\r\x1b[K");
                self.is_mid_line = false;
            }
            (shown, Some(left)) if self.is_terminal && shown != seconds => {
                self.write(&format!(
                    "\r\x1b[K{}",
                    self.color.paint(DIM, &format!("in {left} s; Ctrl-C stops"))
                ));
            }
            (None, Some(left)) => self.dim_line(&format!("in {left} s")),
            _ => {}
        }
    }

    pub(super) fn dim_line(&mut self, text: &str) {
        self.line(&self.color.paint(DIM, &printable::lines(text)));
    }

    pub(super) fn question(&mut self, text: &str) {
        self.end_line();
        self.write(&self.color.paint(YELLOW, text));
    }

    /// Records that the user has pressed Enter, which starts a new line.
    pub(super) fn answered(&mut self) {
        self.is_mid_line = false;
    }

    pub(super) fn line(&mut self, text: &str) {
        self.end_line();
        if !text.is_empty() {
            self.write(text);
            self.end_line();
        }
    }

    fn answer_text(&mut self, answer: &Answer) {
        for (index, block) in answer.blocks.iter().enumerate() {
            if index == self.blocks.len() {
                self.blocks.push(0);
                self.end_line();
            }
            let (Block::Text { text, .. } | Block::Reasoning { text, .. }) = block else {
                continue;
            };
            let fresh = printable::lines(text.get(self.blocks[index]..).unwrap_or_default());
            self.blocks[index] = text.len();
            match block {
                _ if fresh.is_empty() => {}
                Block::Text { .. } => self.write(&fresh),
                _ => {
                    self.write(&self.color.paint(DIM, &fresh));
                    self.is_mid_line = !fresh.ends_with('\n');
                }
            }
        }
    }

    /// Prints a call's new output, after announcing the call if it is new. Each line gets a margin, so
    /// that none can be mistaken for an approval prompt.
    fn output(&mut self, call: &ToolCall, output: &str) {
        if !self.calls.contains_key(&call.call) {
            let arguments =
                call.params().map_or_else(|| call.arguments.clone(), |params| summary(&params));
            let (tool, arguments) = (
                printable::text(&format!("{:.60}", call.tool)),
                printable::text(&format!("{arguments:.200}")),
            );
            self.line(&format!(
                "{} {} {arguments}",
                self.color.paint(CYAN, "●"),
                self.color.paint(BOLD, &tool)
            ));
        }
        let shown = self.calls.insert(call.call, output.len()).unwrap_or(0);
        for piece in output.get(shown..).unwrap_or_default().split_inclusive('\n') {
            let margin = if self.is_mid_line { "" } else { "  | " };
            let words = printable::lines(piece.trim_end_matches(['\r', '\n']));
            self.write(&self.color.paint(DIM, &format!("{margin}{words}")));
            piece.ends_with('\n').then(|| self.end_line());
        }
    }

    async fn outcome(&mut self, view: &View, outcome: &Outcome) {
        let Outcome { call: id, text, is_error, exit_code, .. } = outcome;
        let Some(call) = view.answers().rev().flat_map(Answer::calls).find(|call| call.call == *id)
        else {
            return;
        };
        let shown = self.calls.get(id).copied().unwrap_or(0);
        let upto: String = match exit_code {
            Some(_) => text
                .replace("\n\n[exit code", "\n[exit code")
                .trim_start_matches(|c| c == '\n' && shown == 0)
                .into(),
            None if *is_error => text[..text.floor_char_boundary(shown + MAX_ERROR_SIZE)].into(),
            None => String::new(),
        };
        self.output(call, &upto);
        self.calls.remove(id);
        self.end_line();

        let id = *id;
        let logged = Log::read_off_thread(move |log| Ok(log.find(id)?.pop())).await.ok().flatten();
        self.line(
            changes::list(&logged.and_then(|call| call.changes).unwrap_or_default()).trim_end(),
        );
    }

    fn end_line(&mut self) {
        if self.is_mid_line {
            self.write("\n");
        }
    }

    fn write(&mut self, text: &str) {
        let _ = match self.is_scripted {
            true => io::stderr().write_all(text.as_bytes()),
            false => io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()),
        };
        self.is_mid_line = !text.ends_with('\n');
    }
}
