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
    // Buffered, since the generator panics if its reader goes away.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "toolgate", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
