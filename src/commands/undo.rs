//! `toolgate undo`: reverts the file changes of the chosen calls, and prints the result.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use toolgate_gateway::journal::Log;
use toolgate_gateway::undo::{Choice, Decision};
use toolgate_gateway::{Caller, printable};

use crate::flags::filters::{self, CHOOSING, FilterFlags};
use crate::output::confirm::{self, Confirmation};
use crate::output::{changes, picking, report};
use crate::process::Outcome;
use crate::process::signals::stop_signal;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Calls' ids, or their first digits [default: all that match the filters; with none, the last
    /// that changed files and is not undone]
    #[arg(value_name = "ID", conflicts_with_all = CHOOSING)]
    ids: Vec<String>,

    /// Only the files that match, or that are in a folder that does; repeatable
    #[arg(long, value_name = "GLOB")]
    path: Vec<PathBuf>,

    /// Leave the files that match as they are; repeatable
    #[arg(long, value_name = "GLOB")]
    keep: Vec<PathBuf>,

    /// Ask hunk by hunk
    #[arg(long, short)]
    patch: bool,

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
    let filter = args.filters.resolve_changes(&log, &args.ids)?;
    let workspace = filter.workspace.clone().unwrap_or_default();
    let mut choice = Choice::new(filter, filters::path_filter(&workspace, &args.path, &args.keep)?);
    if args.patch {
        choice = choice
            .pick(&log, &mut |part| picking::ask("To undo, make", part))?
            .ok_or(confirm::DECLINED)?;
    }
    if !log.knows(workspace.as_ref())? {
        return Err(format!("nothing to undo: no call has run in {workspace}").into());
    }
    let confirmation = Confirmation::default();
    let undoing = async {
        let (gateway, caller) = (workspace::gateway(&workspace).await?, Caller::user());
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
