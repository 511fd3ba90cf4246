//! `toolgate undo`: reverts the file changes of the chosen calls, and prints the result.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use toolgate_gateway::config::SettingsLayer;
use toolgate_gateway::journal::Log;
use toolgate_gateway::undo::{Choice, Decision};
use toolgate_gateway::{Caller, Gateway, GatewayConfig, WorkspaceSpec, printable};

use crate::flags::filters::FilterFlags;
use crate::output::confirm::{self, Confirmation};
use crate::output::{changes, report};
use crate::process::Outcome;
use crate::process::signals::stop_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A call's id, or its first digits [default: all that match the filters; with none, the last
    /// that changed files and is not undone]
    #[arg(conflicts_with_all = ["since", "until", "conversation", "tool"])]
    id: Option<String>,

    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// At a terminal, do not ask before taking back changes that may be yours
    #[arg(long, short)]
    yes: bool,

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
    let confirmation = Confirmation::default();
    let undoing = async {
        let (gateway, caller) = (Gateway::start(&config).await?, Caller::user());
        let review = match args.dry_run {
            true => Decision::Stop.unasked(),
            false => confirmation.review(args.yes),
        };
        Ok::<_, Box<dyn Error>>(gateway.undo(&caller, &workspace, choice, review).await?)
    };
    let undone = tokio::select! {
        undone = undoing => undone?,
        stopped = stop_unless_writing(&confirmation) => return Err(stopped?.into()),
    };
    if confirmation.decision() == Some(Decision::Stop) {
        return Err(confirm::DECLINED.into());
    }

    let is_refused = !undone.conflicts.is_empty() || undone.is_impossible();
    let stage = if args.dry_run { changes::Stage::Planned } else { confirmation.stage() };
    let text = changes::undone(&undone, stage);
    match (args.json, is_refused) {
        (true, _) => writeln!(io::stdout(), "{}", printable::json(&undone))?,
        (false, true) => write!(io::stderr(), "error: {text}")?,
        (false, false) => io::stdout().write_all(text.as_bytes())?,
    }
    Ok(ExitCode::from(u8::from(is_refused || undone.changes.is_empty())))
}

/// Completes when a signal should end the undo, and says what state the files are in. Once the undo is
/// writing, only a second signal ends it, because a repository is not whole until the undo is complete.
async fn stop_unless_writing(confirmation: &Confirmation) -> io::Result<&'static str> {
    stop_signal()?.await;
    if matches!(confirmation.decision(), None | Some(Decision::Stop)) {
        return Ok("interrupted, so nothing was undone");
    }
    let second = stop_signal()?;
    report::say(io::stderr(), "toolgate: finishing the undo first; interrupt again to stop now");
    second.await;
    Ok("interrupted; run the same undo again to complete it")
}
