//! `toolgate diff`: prints the net change of some calls, or of a draft, as one patch.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use toolgate_gateway::journal::Log;
use toolgate_gateway::review::ChangeSet;

use crate::flags::filters::{self, CHOOSING, FilterFlags};
use crate::output::changes::Color;
use crate::output::pager::Pager;
use crate::output::{report, review};
use crate::process::Outcome;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Calls' ids, or their first digits [default: all that match the filters; with none, the last
    /// session that changed files]
    #[arg(value_name = "ID", conflicts_with_all = CHOOSING)]
    ids: Vec<String>,

    /// A draft's changes that are not applied [default: the workspace's only draft]
    #[arg(long, value_name = "NAME", num_args = 0..=1, conflicts_with = "ids", conflicts_with_all = CHOOSING)]
    draft: Option<Option<String>>,

    /// Only the files that match, or that are in a folder that does; repeatable
    #[arg(long, value_name = "GLOB")]
    path: Vec<PathBuf>,

    /// Count each file's added and removed lines
    #[arg(long)]
    stat: bool,

    /// List the files
    #[arg(long, conflicts_with = "stat")]
    name_only: bool,

    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: Color,

    #[command(flatten)]
    filters: FilterFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let log = Log::open()?;
    let filter = args.filters.resolve_changes(&log, &args.ids)?;
    let workspace = filter.workspace.clone().unwrap_or_default();
    let paths = filters::path_filter(&workspace, &args.path, &[])?;
    let set = match &args.draft {
        Some(name) => {
            workspace::drafts(&workspace)
                .await?
                .changes(&workspace, name.as_deref(), &paths, true)
                .await?
                .set
        }
        None => ChangeSet::of_calls(&log, filter, &paths)?,
    };

    if set.paths().next().is_none() {
        write!(io::stderr(), "{}", review::heading(&set, Color::Never))?;
        let place = if args.draft.is_some() { "the draft" } else { &workspace };
        report::say(io::stderr(), format_args!("no changes to show in {place}"));
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = BufWriter::new(Pager::start(workspace.as_ref()));
    match (args.stat, args.name_only) {
        (true, _) => review::stat(&set, args.color, &mut out)?,
        (_, true) => review::names(&set, &mut out)?,
        _ => review::patch(&set, args.color, &mut out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
