use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use rustix::fs::FileType;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use toolgate_gateway::{Agent, Gateway};
use toolgate_server::{Options, Proxy, Server};

use super::Outcome;
use super::mcp::AskingFlag;
use crate::flags::{self, RuntimeFlags};
use crate::logging::LogFlags;
use crate::stop::stop_signal;
use crate::{command_line, progress, report};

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

    /// What /api takes in place of a key [default: a new one, printed at start]
    #[arg(long, env = "TOOLGATE_OPERATOR_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    operator_token: Option<String>,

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

    /// The runtimes that a request may choose, such as 'docker:python:*'; repeatable
    #[arg(long, env = "TOOLGATE_ALLOW_RUNTIME", value_name = "GLOB")]
    allow_runtime: Vec<String>,

    /// The most sandboxes that /sandboxes keeps at once
    #[arg(long, env = "TOOLGATE_MAX_SANDBOXES", value_name = "N", default_value_t = 64)]
    max_sandboxes: u16,

    /// Turn on /cors-proxy, by which a web page reaches MCP servers
    #[arg(long, env = "TOOLGATE_UI_MCP_PROXY", value_parser = BoolishValueParser::new())]
    ui_mcp_proxy: bool,

    /// Let that reach loopback and private addresses
    #[arg(long, env = "TOOLGATE_UI_MCP_PROXY_ALLOW_PRIVATE_URLS", value_parser = BoolishValueParser::new())]
    ui_mcp_proxy_allow_private_urls: bool,

    #[command(flatten)]
    asking: AskingFlag,

    /// Does nothing; accepted so that a llamafile command line works
    #[arg(long)]
    server: bool,

    #[command(flatten)]
    logs: LogFlags,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let _logging = args.logs.start();
    let proxy =
        match (args.ui_mcp_proxy || args.runtime.is_agent, args.ui_mcp_proxy_allow_private_urls) {
            (false, _) => Proxy::Off,
            (true, false) => Proxy::Public,
            (true, true) => Proxy::AlsoPrivate,
        };
    let mut setup = args.runtime.into_setup(|settings| {
        settings.key_files.extend(args.api_key_file.clone());
        settings.allow_runtime = flags::lines(&args.allow_runtime).map(Into::into).collect();
    })?;
    setup.max_sandboxes = args.max_sandboxes.into();
    let options = Options {
        host: args.host,
        port: args.port,
        keys: args.api_key,
        key_file: args.api_key_file,
        prefix: args.api_prefix.unwrap_or_default(),
        cors_origins: args.cors_origins,
        allow_unauthenticated_tools: args.allow_unauthenticated_tools,
        operator_token: args.operator_token,
        asking: args.asking.into(),
        proxy,
    };
    let mut server = Server::bind(&options, &mut setup).await?;
    if command_line::conceal().is_none() {
        server.warnings.push("other processes can read the keys on the command line".into());
    }
    allow_many_files();
    let mut stop = Box::pin(stop_signal()?);
    // A start that is given up removes what it had made.
    let gateway = tokio::select! {
        gateway = Gateway::start(&setup) => Arc::new(gateway?),
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };

    report::warnings(&server.warnings);
    report::say(io::stdout(), format_args!("toolgate is listening on {}", server.url()));
    gateway.agents().iter().for_each(announce);
    if gateway.agents().is_empty() {
        report::row("tools", "none; turn them on with --tools all");
    }
    announce_token(setup.operator_token.filter(|_| options.operator_token.is_none()));
    progress::show(&gateway);
    server.serve(gateway, stop).await;
    Ok(ExitCode::SUCCESS)
}

fn announce(agent: &Agent) {
    if let Some(name) = &agent.name {
        report::say(io::stdout(), format_args!("agent {name}"));
    }
    let names: Vec<_> = agent.tools.iter().map(|tool| tool.name).collect();
    report::row(
        "tools",
        if names.is_empty() { "none of its own".into() } else { names.join(", ") },
    );
    let plugins: Vec<_> = agent.plugins.iter().map(|lent| &*lent.name).collect();
    if !plugins.is_empty() {
        report::row("plugins", plugins.join(", "));
    }
    for server in &agent.mcp {
        let state = server.state().map_or("not up".into(), |count| format!("{count} tools"));
        report::row("mcp", format_args!("{} ({state}), outside the sandbox", server.name()));
    }
    report::reach(&agent.reach());
    report::undo(&agent.coverage(), false);
    report::warnings(&agent.warnings());
}

/// The last line of the start.
fn announce_token(generated: Option<String>) {
    // Such a file may lie in the workspace.
    let is_kept = rustix::fs::fstat(io::stdout())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile);
    let token = match &generated {
        None => "as given",
        Some(_) if is_kept => "not written to a file; pass --operator-token to know it",
        Some(token) => token,
    };
    report::say(io::stdout(), format_args!("operator token: {token}"));
}

/// Each sandbox takes five descriptors, and the usual allowance is 1,024.
fn allow_many_files() {
    const ENOUGH: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: current.map(|n| n.max(wanted)), maximum });
}
