//! Asks at the terminal before an undo takes back changes that may be the user's own.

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
        let can_ask = !is_confirmed && terminal::can_answer() && io::stderr().is_terminal();
        Box::new(move |planned| {
            let should_ask = can_ask && planned.uncertain && !planned.changes.is_empty();
            let listing = should_ask.then(|| changes::undone(planned, Stage::Planned));
            Box::pin(async move {
                let decision = match listing {
                    Some(listing) => ask(&listing).await,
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

async fn ask(listing: &str) -> Decision {
    let Ok(mut interrupt) = signal(SignalKind::interrupt()) else { return Decision::Stop };
    terminal::discard_input();
    let _ = write!(io::stderr(), "{listing}Undo these changes? [y/N] ");
    let answer = tokio::select! {
        line = terminal::read_line(|| true) => line.unwrap_or_default(),
        _ = interrupt.recv() => String::new(),
    };
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Decision::ApplyIfUnchanged,
        _ => Decision::Stop,
    }
}
