//! `toolgate undo`: reverts the file changes of the chosen calls, and prints the result.

use std::io::{self, Write};
use std::process::ExitCode;

use toolgate_gateway::config::SettingsLayer;
use toolgate_gateway::journal::Log;
use toolgate_gateway::undo::Choice;
use toolgate_gateway::{Caller, Gateway, GatewayConfig, WorkspaceSpec, printable};

use crate::flags::filters::FilterFlags;
use crate::output::changes;
use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A call's id, or its first digits [default: all that match the filters; with none, the last
    /// that changed files and is not undone]
    #[arg(conflicts_with_all = ["since", "until", "conversation", "tool"])]
    id: Option<String>,

    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// As POST /api/undo answers
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filters: FilterFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let log = Log::open()?;
    let mut filter = args.filters.resolve(&log, false)?;
    if let Some(call) = args.id.map(|digits| log.get(&digits)).transpose()? {
        (filter.id, filter.workspace) = (Some(call.id), Some(call.workspace));
    }
    let (choice, workspace) = (Choice::from(filter.clone()), filter.workspace.unwrap_or_default());
    // This gateway has no tools, so starting it starts no runtime.
    let folder = WorkspaceSpec::Folder(workspace.clone().into());
    let mut config =
        GatewayConfig::from(SettingsLayer { workspace: folder, ..SettingsLayer::default() });
    config.retention = log.retention(&workspace)?;
    if !log.knows(workspace.as_ref())? {
        return Err(format!("nothing to undo: no call has run in {workspace}").into());
    }
    let undone = Gateway::start(&config)
        .await?
        .undo(&Caller::user(), &workspace, choice, args.dry_run)
        .await?;

    let text = if args.json {
        printable::json(&undone) + "\n"
    } else {
        changes::undone(&undone, args.dry_run)
    };
    match undone.conflicts.is_empty() || args.json {
        true => io::stdout().write_all(text.as_bytes())?,
        false => write!(io::stderr(), "error: {text}")?,
    }
    Ok(ExitCode::from(u8::from(!undone.conflicts.is_empty())))
}
