//! `toolgate grant`: adds a host, a port or a mount to a running toolgate.

use std::error::Error;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use toolgate_gateway::journal::{Filter, Log};
use toolgate_gateway::operator::Grant;
use toolgate_gateway::operator::socket::{self, RunningAgent};

use crate::flags::filters;
use crate::output::report;
use crate::process::Outcome;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub(crate) struct Args {
    /// Let commands reach a host, *.DOMAIN, `all`, or a preset such as @pypi; repeatable
    #[arg(long, group = "what", value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_net: Vec<String>,

    /// Put a port of the runtime's on this machine's loopback; repeatable
    #[arg(long, group = "what", value_name = "[HOST_PORT:]PORT", value_delimiter = ',')]
    publish: Vec<String>,

    /// Put a port of this machine's loopback on the runtime's; repeatable
    #[arg(long, group = "what", value_name = "PORT", value_delimiter = ',')]
    host_port: Vec<String>,

    /// Show a host file or folder. The agent gets a new sandbox, so no command may be running; repeatable
    #[arg(long, group = "what", value_name = "PATH[:DEST][:rw]")]
    mount: Vec<String>,

    /// Also add it to this workspace's `projects` entry in the config
    #[arg(long)]
    save: bool,

    /// The toolgate of this session: its id or first digits, or `last` [default: the one in this workspace]
    #[arg(long, value_name = "ID|last")]
    session: Option<String>,

    /// One of that toolgate's named agents
    #[arg(long = "as", value_name = "NAME")]
    agent: Option<String>,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let to = choose(args.session.as_deref(), args.agent).await?;
    let mount =
        args.mount.iter().map(|mount| with_absolute_path(mount)).collect::<Result<_, _>>()?;
    let Args { allow_net, publish, host_port, save, .. } = args;
    let grant = Grant { agent: None, allow_net, publish, host_port, mount, save };
    let (flags, granted) = (grant.flags().join(" "), socket::grant(&to, grant).await?);

    report::say(io::stdout(), format_args!("granted {flags} in {}", granted.workspace));
    if granted.is_new_runtime {
        report::say(io::stdout(), "the agent has a new sandbox, so its /tmp is empty");
    }
    if let Some(file) = granted.saved_in {
        report::say(io::stdout(), format_args!("saved in {}", file.display()));
    }
    Ok(ExitCode::SUCCESS)
}

async fn choose(
    session: Option<&str>,
    mut name: Option<String>,
) -> Result<RunningAgent, Box<dyn Error>> {
    let (mut all, here) = (socket::agents().await?, std::env::current_dir()?);
    match session {
        // A toolgate that has had no call yet is not in the log.
        Some(id) if all.iter().any(|agent| agent.process.starts_with(id)) => {
            all.retain(|agent| agent.process.starts_with(id))
        }
        Some(typed) => {
            let log = Log::open()?;
            let (process, agent) = log.origin_of(&log.session_named(typed, &Filter::default())?)?;
            all.retain(|agent| agent.process == process);
            name = name.or(agent);
        }
        None => {
            all.retain(|agent| here.starts_with(&agent.workspace));
            let nearest = all.iter().map(|agent| agent.workspace.clone()).max();
            all.retain(|agent| Some(&agent.workspace) == nearest.as_ref());
        }
    }
    let is_one_toolgate = all.iter().all(|agent| agent.process == all[0].process);
    if name.is_some() || (is_one_toolgate && all.iter().any(|agent| agent.name.is_none())) {
        all.retain(|agent| agent.name == name);
    }
    let line = |RunningAgent { process, name, runtime, .. }: &RunningAgent| {
        format!(
            "\n  --session {process}{}  {runtime}",
            name.as_ref().map(|name| format!(" --as {name}")).unwrap_or_default()
        )
    };
    match all.len() {
        0 if session.is_some() || name.is_some() => {
            Err("no such toolgate or agent is running".into())
        }
        0 => Err(format!(
            "no toolgate is running in {}\nhint: --session names one that runs elsewhere",
            here.display()
        )
        .into()),
        1 => Ok(all.remove(0)),
        _ => Err(format!(
            "several agents are running; choose one:{}",
            String::from_iter(all.iter().map(line))
        )
        .into()),
    }
}

/// The running toolgate may be in another folder.
fn with_absolute_path(mount: &str) -> io::Result<String> {
    let (path, rest) = mount.split_at(mount.find(':').unwrap_or(mount.len()));
    match path.is_empty() || path.starts_with('~') {
        true => Ok(mount.into()),
        false => Ok(format!("{}{rest}", filters::absolute(Path::new(path), None)?.display())),
    }
}
