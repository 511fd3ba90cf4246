//! Asks the user questions at the terminal. A [`Confirmation`] asks before an undo takes back changes that
//! may be the user's own.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use tokio::signal::unix::{SignalKind, signal};
use toolgate_gateway::undo::{Decision, Review};

use super::changes::{self, Stage};
use crate::process::terminal;

pub(crate) const DECLINED: &str = "nothing was undone";

/// Reviews one undo, and remembers the decision.
#[derive(Default)]
pub(crate) struct Confirmation(OnceLock<Decision>);

impl Confirmation {
    /// With `is_confirmed`, or with no terminal, the review asks nothing.
    pub(crate) fn review(&self, is_confirmed: bool) -> Review<'_> {
        let can_ask = !is_confirmed && can_ask();
        Box::new(move |planned| {
            let should_ask = can_ask && planned.uncertain && !planned.changes.is_empty();
            let listing = should_ask.then(|| changes::undone(planned, Stage::Planned));
            Box::pin(async move {
                let decision = match listing {
                    Some(listing) => match ask(&format!("{listing}Undo these changes?")).await {
                        true => Decision::ApplyIfUnchanged,
                        false => Decision::Stop,
                    },
                    None => Decision::Apply,
                };
                *self.0.get_or_init(|| decision)
            })
        })
    }

    /// The stage of an undo that was not declined.
    pub(crate) fn stage(&self) -> Stage {
        match self.decision() {
            Some(Decision::ApplyIfUnchanged) => Stage::Confirmed,
            _ => Stage::Unasked,
        }
    }

    /// `None` until the review has ended.
    pub(crate) fn decision(&self) -> Option<Decision> {
        self.0.get().copied()
    }
}

/// Whether a question would reach a user, and the user's answer would come back.
pub(crate) fn can_ask() -> bool {
    terminal::can_answer() && io::stderr().is_terminal()
}

/// Anything but a yes is a no, and so is Ctrl-C.
pub(crate) async fn ask(question: &str) -> bool {
    ["y", "yes"].contains(&&*answer(&format!("{question} [y/N] ")).await.unwrap_or_default())
}

/// The user's answer in lower case, or `None` after Ctrl-C or at the end of input.
pub(crate) async fn answer(prompt: &str) -> Option<String> {
    let mut interrupt = signal(SignalKind::interrupt()).ok()?;
    terminal::discard_input();
    let _ = write!(io::stderr(), "{prompt}");
    let line = tokio::select! {
        line = terminal::read_line(|| true) => line?,
        _ = interrupt.recv() => return None,
    };
    (!line.is_empty()).then(|| line.trim().to_lowercase())
}
