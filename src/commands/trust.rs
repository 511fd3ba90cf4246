//! `toolgate trust`: shows what the last start held back, and accepts it.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use toolgate_gateway::{TrustRecord, WorkspaceSpec, printable};

use crate::output::{confirm, report};
use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Accept without asking
    #[arg(short, long)]
    yes: bool,

    /// The workspace [default: the current folder]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let say = |line: &str| report::say(io::stdout(), printable::text(line));
    let workspace = args.workspace.map(WorkspaceSpec::Folder).unwrap_or_default().folder();
    let record = TrustRecord::of(&workspace)?;
    if record.held.is_empty() {
        say(&format!("Nothing is held back in {}.", workspace.display()));
        return Ok(ExitCode::SUCCESS);
    }
    say(&format!(
        "An agent could have set these up, so toolgate holds them back in {}:",
        workspace.display()
    ));
    record.held.iter().for_each(|claim| say(&format!("  {claim}")));
    if !args.yes && !confirm::can_ask() {
        say("To allow them, run `toolgate trust --yes`.");
        return Ok(ExitCode::FAILURE);
    }
    if !args.yes && !confirm::ask("Allow them?").await {
        say("Nothing has changed.");
        return Ok(ExitCode::FAILURE);
    }
    record.accept_held()?;
    say("They are allowed from the next start on.");
    Ok(ExitCode::SUCCESS)
}
