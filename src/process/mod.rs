//! toolgate's own process: its [`terminal`], the [`signals`] that stop it, its [`command_line`] as other
//! processes see it, and its exit.

pub(crate) mod command_line;
pub(crate) mod signals;
pub(crate) mod terminal;

/// How a command ends: with an exit code, or with an error that has yet to be printed.
pub(crate) type Outcome = Result<std::process::ExitCode, Box<dyn std::error::Error>>;
