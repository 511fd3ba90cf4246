//! `toolgate mcp`: serves the tools over MCP on stdio, or prints the entry for a client's config.

mod entry;
mod servers;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use tokio::sync::SetOnce;
use toolgate_gateway::{Caller, Gateway};
use toolgate_server::mcp;

use crate::drafting;
use crate::flags::logging::LogFlags;
use crate::flags::runtime::RuntimeFlags;
use crate::flags::server::AskingFlag;
use crate::output::{progress, report};
use crate::process::signals::stop_signal;
use crate::process::{Outcome, command_line};
use entry::Client;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<servers::Action>,

    /// Print the entry for a client's config, with the other flags given here, and exit
    #[arg(long, value_name = "CLIENT", num_args = 0..=1, default_missing_value = "claude-code")]
    print_config: Option<Client>,

    #[command(flatten)]
    asking: AskingFlag,

    #[command(flatten)]
    runtime: RuntimeFlags,

    #[command(flatten)]
    logs: LogFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    if let Some(action) = args.action {
        return servers::main(action).await;
    }
    let _logging = args.logs.start();
    // Each window of a client starts a toolgate of its own, and only one of those can have a port.
    let mut config = args.runtime.into_config(|layer| layer.network.may_skip_taken_ports = true)?;
    config.others.clear();
    if let Some(client) = args.print_config {
        report::say(io::stdout(), entry::text(client, &config)?);
        return Ok(ExitCode::SUCCESS);
    }
    command_line::conceal();
    let mut stop = Box::pin(stop_signal()?);
    let started = Arc::new(SetOnce::new());
    let serving = tokio::spawn(mcp::serve_stdio(started.clone(), args.asking.into()));
    let gateway = tokio::select! {
        gateway = Gateway::start(&config) => Arc::new(gateway?),
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    let _ = started.set(gateway.clone());
    report::warnings(&gateway.agent(&Caller::user())?.warnings());
    let drafts = drafting::announce(&gateway);
    progress::show(&gateway);
    let served = tokio::select! {
        served = serving => served?,
        () = stop => Ok(()),
    };
    gateway.shut_down().await;
    drafting::finish(drafts, false).await;
    Ok(served.map(|()| ExitCode::SUCCESS)?)
}
