//! `toolgate mcp`: serves the tools over MCP on stdio, or prints the entry for a client's config.

use std::error::Error;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args as _;
use serde_json::json;
use toolgate_gateway::{Caller, Gateway};
use toolgate_server::mcp;

use crate::drafting;
use crate::flags::logging::LogFlags;
use crate::flags::runtime::RuntimeFlags;
use crate::flags::server::AskingFlag;
use crate::output::{progress, report};
use crate::process::signals::stop_signal;
use crate::process::{Outcome, command_line};

const PATH_FLAGS: [&str; 5] =
    ["--config", "--mcp-servers-config", "--workspace", "--mount", "--k8s-pod-template"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the entry for a client's config, with the other flags given here, and exit
    #[arg(long, value_name = "CLIENT", num_args = 0..=1, default_missing_value = "claude-code")]
    print_config: Option<Client>,

    #[command(flatten)]
    asking: AskingFlag,

    #[command(flatten)]
    logs: LogFlags,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Client {
    #[value(alias = "claude")]
    ClaudeCode,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let _logging = args.logs.start();
    let mut config = args.runtime.into_config(|_| {})?;
    config.others.clear();
    if let Some(client) = args.print_config {
        report::say(io::stdout(), entry(client, config.main.has_tools())?);
        return Ok(ExitCode::SUCCESS);
    }
    command_line::conceal();
    let mut stop = Box::pin(stop_signal()?);
    let gateway = tokio::select! {
        gateway = Gateway::start(&config) => Arc::new(gateway?),
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    report::warnings(&gateway.agent(&Caller::user())?.warnings());
    let drafts = drafting::announce(&gateway);
    progress::show(&gateway);
    let served = tokio::select! {
        served = mcp::serve_stdio(gateway.clone(), args.asking.into()) => served,
        () = stop => Ok(()),
    };
    gateway.shut_down().await;
    drafting::finish(drafts, false).await;
    Ok(served.map(|()| ExitCode::SUCCESS)?)
}

/// The entry for a client's config. It names toolgate by its full path, since an editor's `PATH` may
/// lack it.
fn entry(client: Client, has_tools: bool) -> Result<String, Box<dyn Error>> {
    let mut variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let is_flag_variable = |name: &String| {
        let command = Args::augment_args(clap::Command::new("mcp"));
        command.get_arguments().any(|flag| flag.get_env().is_some_and(|own| own == &**name))
    };
    if let Some(name) = variables.find(is_flag_variable) {
        return Err(format!(
            "{name} is set, and the client will not have it\nhint: unset it, and pass its flag"
        )
        .into());
    }
    let command = std::env::current_exe()?;
    let mut typed =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).peekable();
    let mut args = Vec::new();
    while let Some(word) = typed.next() {
        match word.strip_prefix("--print-config") {
            Some("") => drop(typed.next_if(|value| !value.starts_with('-'))),
            Some(_) => {}
            None => args.push(with_absolute_path(args.last(), word)?),
        }
    }
    args.extend((!has_tools).then(|| "--tools=all".into()));
    // An editor may start toolgate in any folder.
    if matches!(client, Client::Cursor | Client::Vscode)
        && !args.iter().any(|word| word.starts_with("--workspace") || word.starts_with("--as"))
    {
        args.push("--workspace=${workspaceFolder}".into());
    }
    let server = json!({"toolgate": {"type": "stdio", "command": command, "args": args}});
    Ok(match client {
        Client::ClaudeCode | Client::Cursor => format!("{:#}", json!({"mcpServers": server})),
        Client::Vscode => format!("{:#}", json!({"servers": server})),
        // JSON's strings and arrays are TOML's too.
        Client::Codex => format!(
            "[mcp_servers.toolgate]\ncommand = {}\nargs = {}\ntool_timeout_sec = 3600",
            json!(command),
            json!(args)
        ),
    })
}

/// Makes `word` absolute if it is the relative path of one of the `PATH_FLAGS`. `before` is the
/// previous word.
fn with_absolute_path(before: Option<&String>, word: String) -> io::Result<String> {
    let (flag, lead, path) = match word.split_once('=').filter(|_| word.starts_with("--")) {
        Some((flag, path)) => (flag, format!("{flag}="), path),
        None => (before.map_or("", String::as_str), String::new(), &*word),
    };
    let is_relative =
        PATH_FLAGS.contains(&flag) && !path.starts_with(['/', '~', '$']) && path != "none";
    Ok(if is_relative { format!("{lead}{}", std::path::absolute(path)?.display()) } else { word })
}
