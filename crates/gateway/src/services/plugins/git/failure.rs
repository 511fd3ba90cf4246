//! Words a failure of the host's git for the agent.
//!
//! That git's stderr also carries whatever the user's credential helper, ssh and trace settings print. So the
//! agent gets only the remote's own lines, and a fixed phrase for the cause.

use crate::base::withheld;

/// Phrases of git, curl and ssh, which can be repeated because they hold nothing of the user's.
const CAUSES: [&str; 15] = [
    "Authentication failed",
    "could not read Username",
    "could not read Password",
    "Permission denied",
    "Host key verification failed",
    "Could not resolve host",
    "Connection refused",
    "Couldn't connect to server",
    "timed out",
    "certificate",
    "returned error: 403",
    "does not appear to be a git repository",
    "not found",
    "does not support --atomic",
    "failed to push some refs",
];

/// Shows `stderr` to the operator, and returns the text to append to the agent's error.
pub(super) fn describe(stderr: &str) -> String {
    let cause = CAUSES.iter().find(|cause| stderr.contains(*cause));
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    cause + withheld::show_operator("the host's git", stderr)
}

/// The lines that the remote sent, each after a line break. The `pre-receive` hook picks those of a push.
pub(super) fn remote_lines(stderr: &str) -> String {
    let lines = stderr.lines().filter(|line| line.starts_with("remote: "));
    lines.map(|line| format!("\n{line}")).collect()
}
