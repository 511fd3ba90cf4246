//! `toolgate discard`: deletes a draft.

use std::io;
use std::process::ExitCode;

use toolgate_gateway::PathFilter;
use toolgate_gateway::journal::Log;

use crate::flags::filters::WorkspaceFlags;
use crate::output::changes::Color;
use crate::output::{confirm, report, review};
use crate::process::Outcome;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    draft: String,

    /// Do not ask, although the draft has work that is not applied
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    workspace: WorkspaceFlags,
}

pub(crate) async fn main(Args { draft: name, yes, workspace }: Args) -> Outcome {
    let workspace = workspace.resolve(&Log::open()?)?;
    let drafts = workspace::drafts(&workspace).await?;
    if !yes {
        let set = drafts.changes(&workspace, Some(&name), &PathFilter::default(), false).await?.set;
        if set.has_work() {
            review::stat(&set, Color::Never, &mut io::stderr())?;
            if !confirm::can_ask() {
                return Err(format!(
                    "the draft {name} has work that is not applied\nhint: --yes deletes it for good"
                )
                .into());
            }
            if !confirm::ask(&format!("Delete the draft {name} for good?")).await {
                return Err("nothing was discarded".into());
            }
        }
    }
    drafts.discard(&workspace, &name).await?;
    report::say(io::stdout(), format_args!("discarded the draft {name}"));
    Ok(ExitCode::SUCCESS)
}
