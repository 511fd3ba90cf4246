use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use tokio::signal::unix::{SignalKind, signal};
use toolgate_gateway::Gateway;
use toolgate_server::{Options, Server};

use super::Outcome;
use crate::flags::RuntimeFlags;
use crate::report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to listen on
    #[arg(long, env = "TOOLGATE_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port; 0 picks any [default: 8080, or the next free one]
    #[arg(long, env = "TOOLGATE_PORT")]
    port: Option<u16>,

    /// Keys that clients must send
    #[arg(long, env = "TOOLGATE_API_KEY", value_name = "a,b", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    api_key: Vec<String>,

    /// A file of keys: one a line, # for comments
    #[arg(long, env = "TOOLGATE_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,

    /// A path to put before every route
    #[arg(long, env = "TOOLGATE_API_PREFIX", value_name = "/PATH")]
    api_prefix: Option<String>,

    /// The web origins to answer: *, localhost (the server's own) or URLs [default: localhost once
    /// a tool is on]
    #[arg(long, env = "TOOLGATE_CORS_ORIGINS", value_name = "a,b", value_delimiter = ',')]
    cors_origins: Vec<String>,

    /// Serve tools beyond loopback with no key
    #[arg(long, env = "TOOLGATE_ALLOW_UNAUTHENTICATED_TOOLS")]
    #[arg(value_parser = BoolishValueParser::new())]
    allow_unauthenticated_tools: bool,

    /// Does nothing; accepted so that a llamafile command line works
    #[arg(long)]
    server: bool,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let mut settings = args.runtime.into_settings()?;
    settings.key_files.extend(args.api_key_file.clone());
    let options = Options {
        host: args.host,
        port: args.port,
        keys: args.api_key,
        key_file: args.api_key_file,
        prefix: args.api_prefix.unwrap_or_default(),
        cors_origins: args.cors_origins,
        allow_unauthenticated_tools: args.allow_unauthenticated_tools,
        has_tools: !settings.tools.is_empty(),
    };
    let server = Server::bind(&options).await?;
    let gateway = match options.has_tools {
        true => Some(Arc::new(Gateway::start(&settings).await?)),
        false => None,
    };
    let stop = stop_signal()?;

    report::warnings(&server.warnings);
    announce(&server, gateway.as_deref());
    server.serve(gateway, stop).await;
    Ok(ExitCode::SUCCESS)
}

fn announce(server: &Server, gateway: Option<&Gateway>) {
    report::say(io::stdout(), format_args!("toolgate is listening on {}", server.url()));
    let Some(gateway) = gateway else {
        return report::row("tools", "none; turn them on with --tools all");
    };
    let names: Vec<_> = gateway.tools().iter().map(|tool| tool.name).collect();
    report::row("tools", names.join(", "));
    let reach = gateway.reach();
    report::reach(&reach);
    report::warnings(&reach.warnings);
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
