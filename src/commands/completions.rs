//! `toolgate completions`: prints a shell's completion script.

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will load it
    shell: Shell,
}

pub(crate) fn main(args: &Args) -> Outcome {
    // The script is buffered, since the generator panics if stdout is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "toolgate", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
