use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::Timestamp;
use toolgate_gateway::config::Config;
use toolgate_gateway::journal::{Filter, Log, Record};
use toolgate_gateway::{WorkspaceSpec, without_dots};

use super::Outcome;
use crate::flags::AgentFlags;
use crate::{calls, moment, printable, report};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// From this time on: 10m, 2d, today, 14:30, 2026-05-01, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    since: Option<Timestamp>,

    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = moment::parse)]
    until: Option<Timestamp>,

    /// Only the calls that were sent with this x-conversation
    #[arg(long, value_name = "TAG")]
    conversation: Option<String>,

    /// Only the calls that name this file, or one in this folder
    #[arg(long)]
    path: Option<PathBuf>,

    /// Only the calls of this tool and its twin
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,

    /// Only the last N
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<u32>,

    /// Another workspace's calls [default: those of the one that you are in]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "DIR")]
    #[arg(value_parser = OsStringValueParser::new().map(WorkspaceSpec::from))]
    workspace: Option<WorkspaceSpec>,

    /// Every workspace's calls
    #[arg(long)]
    all: bool,

    /// One JSON object a line
    #[arg(long)]
    json: bool,

    /// Go on, and print each call when it has ended
    #[arg(long, short)]
    follow: bool,

    #[command(flatten)]
    agent: AgentFlags,
}

pub(crate) fn main(args: &Args) -> Outcome {
    let log = Log::open()?;
    let filter = args.filter(&log)?;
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

impl Args {
    fn filter(&self, log: &Log) -> Result<Filter, Box<dyn std::error::Error>> {
        let AgentFlags { config, name: agent } = &self.agent;
        let own = agent.as_ref().map(|name| Config::workspace_of(config.as_deref(), name));
        let workspace = match self.workspace.clone().map(Ok).or(own).transpose()? {
            _ if self.all => None,
            Some(named @ WorkspaceSpec::Folder(_)) => Some(named.folder()),
            _ => Some(log.workspace_around(&std::env::current_dir()?)?.into()),
        };
        // From outside the workspace, a relative path can only mean one inside.
        let here = std::env::current_dir()?;
        let base = workspace.as_ref().filter(|folder| !here.starts_with(folder)).unwrap_or(&here);
        Ok(Filter {
            path: self
                .path
                .as_ref()
                .map(|path| without_dots(&base.join(path)).display().to_string()),
            workspace: workspace.map(|folder| folder.display().to_string()),
            since: self.since,
            until: self.until,
            agent: agent.clone(),
            conversation: self.conversation.clone(),
            tool: self.tool.clone(),
            parent: None,
        })
    }
}
