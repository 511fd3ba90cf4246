//! Sends long output through the user's pager.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Stdout, by way of the pager at a terminal. Dropping it waits until the user has closed the pager.
pub(crate) struct Pager(Option<Child>);

impl Pager {
    /// No program in `workspace` is run, since the change under review may have put it there.
    pub(crate) fn start(workspace: &Path) -> Self {
        let pager = std::env::var("PAGER").unwrap_or_else(|_| "less".into());
        if !io::stdout().is_terminal() || pager.is_empty() {
            return Self(None);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let safe = std::env::split_paths(&path)
            .filter(|folder| folder.is_absolute() && !folder.starts_with(workspace));
        let mut command = Command::new("/bin/sh");
        // A pager that is not installed must not cost the user the output.
        let script =
            format!("if command -v {} >/dev/null; then {pager}; else cat; fi", first_word(&pager));
        command.args(["-c", &script]).current_dir("/").stdin(Stdio::piped());
        command.env("PATH", std::env::join_paths(safe).unwrap_or_default());
        command.env("LESS", std::env::var_os("LESS").unwrap_or_else(|| "FRX".into()));
        Self(command.spawn().ok())
    }
}

fn first_word(command: &str) -> &str {
    command.split_whitespace().next().unwrap_or_default()
}

impl Write for Pager {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.as_mut().and_then(|pager| pager.stdin.as_mut()) {
            Some(pipe) => pipe.write(bytes),
            None => io::stdout().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        let _ = self.0.as_mut().map(Child::wait);
    }
}
