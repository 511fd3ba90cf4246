//! `toolgate drafts`: lists the drafts of every workspace, with what each holds and costs.

use std::io::{self, Write};
use std::process::ExitCode;

use toolgate_gateway::drafts::{self, DraftInfo};
use toolgate_gateway::{printable, time_arg};

use crate::output::report;
use crate::process::Outcome;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// As GET /api/drafts answers
    #[arg(long)]
    json: bool,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let mut all = Vec::new();
    for workspace in drafts::workspaces()? {
        all.extend(workspace::drafts(&workspace).await?.list(&workspace).await?);
    }
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", printable::json(&all))?;
    } else if all.is_empty() {
        report::say(io::stderr(), "there are no drafts; --draft makes one");
    } else {
        let width = all.iter().map(|draft| draft.name.len()).fold("NAME".len(), usize::max);
        writeln!(
            out,
            "{:width$}  {:19}  FILES  COMMITS      SIZE  IN USE  WORKSPACE",
            "NAME", "CREATED"
        )?;
        all.iter().try_for_each(|draft| writeln!(out, "{}", line(draft, width)))?;
    }
    report::warnings(&Vec::from_iter(all.iter().filter_map(|draft| draft.error.clone())));
    Ok(ExitCode::SUCCESS)
}

fn line(draft: &DraftInfo, width: usize) -> String {
    let DraftInfo { name, files_changed, commits, .. } = draft;
    let (time, workspace) = (time_arg::local(&draft.created_at), printable::text(&draft.workspace));
    let (size, in_use) = (draft.bytes.div_ceil(1_000_000), if draft.in_use { "yes" } else { "no" });
    let [files, commits] =
        [files_changed, commits].map(|count| count.map_or("?".into(), |count| count.to_string()));
    format!(
        "{name:width$}  {time}  {files:>5}  {commits:>7}  {size:>5} MB  {in_use:6}  {workspace}"
    )
}
