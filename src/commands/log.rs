//! `toolgate log`: lists calls from the journal, and can follow new ones as they end.

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use toolgate_gateway::journal::{Filter, Log, Record};
use toolgate_gateway::printable;

use crate::flags::filters::{self, FilterFlags};
use crate::output::folding::Folded;
use crate::output::{calls, report};
use crate::process::Outcome;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filters: FilterFlags,

    /// Only the calls that name or change this file, or one in this folder
    #[arg(long)]
    path: Option<PathBuf>,

    /// One row for each session: a run, a conversation, an MCP connection, or a server's HTTP calls
    #[arg(long, conflicts_with = "follow")]
    sessions: bool,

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
    let mut filter = args.filters.resolve(&log, args.all)?;
    let path = args.path.as_ref().map(|path| filters::absolute(path, filter.workspace.as_deref()));
    filter.path = path.transpose()?.map(|path| path.display().to_string());
    let list = if args.sessions { list_sessions } else { list_calls };
    let is_empty = list(args, &log, &filter, &mut BufWriter::new(io::stdout().lock()))?;
    if let Some(workspace) = filter.workspace.filter(|_| is_empty && !args.json) {
        let hint = "--all looks in every workspace";
        report::say(io::stderr(), format_args!("no such calls in {workspace}; {hint}"));
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether there was nothing to list.
type IsEmpty = Result<bool, Box<dyn Error>>;

fn list_sessions(args: &Args, log: &Log, filter: &Filter, out: &mut dyn Write) -> IsEmpty {
    let sessions = log.sessions(filter)?;
    let skipped = args.last.map_or(0, |last| sessions.len().saturating_sub(last as usize));
    for session in &sessions[skipped..] {
        let line = if args.json { printable::json(session) } else { calls::session_line(session) };
        writeln!(out, "{line}")?;
    }
    out.flush()?;
    Ok(sessions.is_empty())
}

fn list_calls(args: &Args, log: &Log, filter: &Filter, out: &mut dyn Write) -> IsEmpty {
    let folds = !args.json && !args.follow;
    // These filters can match a child call without its parent, and the child then has a line of its own.
    let has_no_parent =
        folds && filter.tool.is_none() && filter.path.is_none() && !filter.is_denied;
    let mut cursor = log.start(&Filter { has_no_parent, ..filter.clone() }, args.last)?;
    let (mut open, mut folded, mut is_empty) = (Vec::<Record>::new(), Folded::default(), true);
    loop {
        let page = log.read(filter, &mut cursor)?;
        let is_at_end = page.is_empty();
        let again = open.drain(..).map(|call| log.find(call.id));
        for call in again.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().chain(page) {
            is_empty = false;
            match args.json {
                _ if args.follow && call.status.is_open() => open.push(call),
                true => writeln!(out, "{}", printable::json(&call))?,
                false if folds => folded.add(&call, out)?,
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
    folded.finish(out)?;
    out.flush()?;
    Ok(is_empty)
}
