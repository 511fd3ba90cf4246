//! Shows a host program's stderr to the operator, and to nobody else.
//!
//! A program that handles credentials may print one when it fails. toolgate does not know such a secret, so
//! it cannot redact it. That stderr therefore never goes into an error, which the agent and the journal get.

use std::io::{IsTerminal, Write, stderr};

use tracing::subscriber::NoSubscriber;

use super::printable;

/// Logs what `program` printed. Returns a sentence to append to the agent's error, which is empty if the
/// program printed nothing.
pub(crate) fn show_operator(program: &str, printed: &str) -> &'static str {
    let printed = printed.trim();
    if printed.is_empty() {
        return "";
    }
    let line = printable::text(&format!("{program} printed on stderr: {printed:.4000}"));
    tracing::warn!("{line}");
    // `toolgate run` has no log. Its stderr is the operator's only if it is a terminal, since an agent may
    // be reading the pipe.
    if tracing::dispatcher::get_default(|log| log.is::<NoSubscriber>()) && stderr().is_terminal() {
        let _ = write!(stderr(), "toolgate: {line}\r\n");
    }
    ". Its stderr may hold a secret, so only the user is shown it, in toolgate's own log or terminal"
}
