//! `toolgate apply`: merges a draft's changes into the workspace, and prints the result.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use toolgate_gateway::drafts::{ApplyRequest, OnConflict};
use toolgate_gateway::journal::Log;
use toolgate_gateway::printable;

use crate::flags::filters::{self, WorkspaceFlags};
use crate::output::changes::Color;
use crate::output::{applied, picking, review};
use crate::process::Outcome;
use crate::process::signals::stop_signal;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The draft [default: the workspace's only one]
    draft: Option<String>,

    /// Only the files that match, or that are in a folder that does; repeatable
    #[arg(long, value_name = "GLOB")]
    path: Vec<PathBuf>,

    /// Ask hunk by hunk
    #[arg(long, short)]
    patch: bool,

    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Put the draft's commits on this branch [default: the current one if they fast-forward, and
    /// otherwise toolgate/DRAFT]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,

    /// For a file that cannot be merged: `stop` and change nothing, `mark` the lines as git does, keep
    /// `mine`, or take the `draft`'s
    #[arg(long, value_name = "HOW", default_value = "stop")]
    #[arg(value_parser = PossibleValuesParser::new(["stop", "mark", "mine", "draft"]).try_map(|how| how.parse::<OnConflict>()))]
    #[arg(hide_possible_values = true)]
    conflicts: OnConflict,

    /// As POST /api/drafts/NAME/apply answers
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let workspace = args.workspace.resolve(&Log::open()?)?;
    let (drafts, paths) =
        (workspace::drafts(&workspace).await?, filters::path_filter(&workspace, &args.path, &[])?);
    let mut picked = None;
    if args.patch {
        let set = drafts.changes(&workspace, args.draft.as_deref(), &paths, true).await?.set;
        write!(io::stderr(), "{}", review::heading(&set, Color::Never))?;
        picked =
            Some(set.pick(&mut |part| picking::ask("Apply", part))?.ok_or("nothing was applied")?);
    }
    let (name, branch, is_dry_run) = (args.draft, args.branch, args.dry_run);
    let request = ApplyRequest {
        name,
        paths,
        picked,
        branch,
        on_conflict: args.conflicts,
        version: None,
        is_dry_run,
    };
    let result = tokio::select! {
        result = drafts.apply(&workspace, request) => result?,
        () = stop_signal()? => return Err("interrupted; run the same apply again to complete it".into()),
    };
    let is_refused = !result.conflicts.is_empty();
    match (args.json, is_refused) {
        (true, _) => writeln!(io::stdout(), "{}", printable::json(&result))?,
        (false, true) => write!(io::stderr(), "error: {}", applied::text(&result, is_dry_run))?,
        (false, false) => write!(io::stdout(), "{}", applied::text(&result, is_dry_run))?,
    }
    Ok(ExitCode::from(u8::from(is_refused)))
}
