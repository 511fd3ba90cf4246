//! `toolgate log`: lists calls from the journal, and can follow new ones as they end.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use toolgate_gateway::journal::{Log, Record};
use toolgate_gateway::printable;

use crate::flags::filters::FilterFlags;
use crate::output::{calls, report};
use crate::process::Outcome;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filters: FilterFlags,

    /// Only the last N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<u32>,

    /// Every workspace's calls
    #[arg(long)]
    all: bool,

    /// One JSON object a line
    #[arg(long)]
    json: bool,

    /// Go on, and print each call when it has ended
    #[arg(long, short)]
    follow: bool,
}

pub(crate) fn main(args: &Args) -> Outcome {
    let log = Log::open()?;
    let filter = args.filters.resolve(&log, args.all)?;
    let mut cursor = log.start(&filter, args.last)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut open, mut is_empty) = (Vec::<Record>::new(), true);
    loop {
        let page = log.read(&filter, &mut cursor)?;
        let is_at_end = page.is_empty();
        let again = open.drain(..).map(|call| log.find(call.id));
        for call in again.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().chain(page) {
            is_empty = false;
            match args.json {
                _ if args.follow && call.status.is_open() => open.push(call),
                true => writeln!(out, "{}", printable::json(&call))?,
                false => writeln!(out, "{}", calls::line(&call))?,
            }
        }
        out.flush()?;
        match (is_at_end, args.follow) {
            (false, _) => {}
            (true, true) => std::thread::sleep(POLL_INTERVAL),
            (true, false) => break,
        }
    }
    if let Some(workspace) = filter.workspace.filter(|_| is_empty && !args.json) {
        let hint = "--all looks in every workspace";
        report::say(io::stderr(), format_args!("no such calls in {workspace}; {hint}"));
    }
    Ok(ExitCode::SUCCESS)
}
