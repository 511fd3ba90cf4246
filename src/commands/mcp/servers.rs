//! `toolgate mcp login`, `logout` and `review`, which are about the MCP servers that toolgate uses.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use tokio::process::Command;
use toolgate_gateway::config::{Config, McpFlags, SettingsLayer};
use toolgate_gateway::mcp::{self, Description, Login};
use toolgate_gateway::process::{Cleanup, HostProcess};
use toolgate_gateway::{Gateway, GatewayConfig, StartError, Tracking, printable};

use crate::flags::runtime::AgentFlags;
use crate::output::report;
use crate::process::Outcome;

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Log in to a hosted MCP server, in your browser
    Login(Server),
    /// Delete the tokens for an MCP server
    Logout(Server),
    /// Print what an MCP server tells the model, and what has changed since you last saw it
    Review(Server),
}

#[derive(clap::Args)]
pub(super) struct Server {
    /// The server's name in the config
    #[arg(id = "server", value_name = "NAME")]
    name: String,

    /// A file of MCP servers, as {"mcpServers": {…}}
    #[arg(long, env = "TOOLGATE_MCP_SERVERS_CONFIG", value_name = "PATH")]
    mcp_servers_config: Option<PathBuf>,

    #[command(flatten)]
    agent: AgentFlags,
}

pub(super) async fn main(action: Action) -> Outcome {
    let (Action::Login(server) | Action::Logout(server) | Action::Review(server)) = &action;
    let (config, name) = (server.config()?, &server.name);
    match action {
        Action::Login(_) => {
            let login = Login::begin(&config.main, name).await?;
            report::say(
                io::stdout(),
                format_args!("Open this page to log in to {name}:\n  {}", login.url),
            );
            let _browser = open_browser(login.url.as_str());
            login.finish(Box::pin(pasted_address())).await?;
            report::say(io::stdout(), format_args!("logged in to {name}"));
        }
        Action::Logout(_) => {
            let had_login = mcp::log_out(&config.main, name).await?;
            report::say(
                io::stdout(),
                format_args!(
                    "{} {name}",
                    if had_login { "logged out of" } else { "there was no login to" }
                ),
            );
        }
        Action::Review(_) => {
            let gateway = Gateway::start(&config).await?;
            let reviewed = gateway.agents()[0].mcp[0].review().await;
            gateway.shut_down().await;
            print(&reviewed?);
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Server {
    /// A config with one agent, which has only this server.
    fn config(&self) -> Result<GatewayConfig, StartError> {
        let flags = McpFlags { file: self.mcp_servers_config.clone(), json: None };
        let layer = SettingsLayer { tracking: Some(Tracking::Off), ..SettingsLayer::default() };
        Config::load(self.agent.config.as_deref(), &flags)?.apply_for_server(
            &self.name,
            layer,
            self.agent.name.as_deref(),
        )
    }
}

/// The URL has been printed, so a missing browser is no error.
fn open_browser(url: &str) -> Option<HostProcess> {
    let named = std::env::var("BROWSER").unwrap_or_else(|_| "xdg-open".into());
    let mut words = named.split_whitespace();
    let mut browser = Command::new(words.next()?);
    browser.args(words).arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    HostProcess::spawn(&mut browser, Cleanup::CloseStdin).ok()
}

/// Never completes if stdin ends first.
async fn pasted_address() -> String {
    if io::stdin().is_terminal() {
        report::say(
            io::stdout(),
            "If your browser is on another machine, paste here the address that it ends up at.",
        );
    }
    let read = || io::stdin().lines().map_while(Result::ok).find(|line| !line.trim().is_empty());
    match tokio::task::spawn_blocking(read).await {
        Ok(Some(line)) => line,
        _ => std::future::pending().await,
    }
}

/// If anything has changed, only that is printed.
fn print(descriptions: &[Description]) {
    let has_changes = descriptions.iter().any(|it| it.seen != it.current);
    for Description { tool, seen, current } in
        descriptions.iter().filter(|it| !has_changes || it.seen != it.current)
    {
        let name = if tool.is_empty() { "(instructions)".into() } else { printable::text(tool) };
        let (state, texts) = match (seen, current) {
            (Some(_), None) => (" (gone)", vec![]),
            (None, Some(text)) => (" (new)", vec![("+ ", text)]),
            (Some(old), Some(new)) if old != new => (" (changed)", vec![("- ", old), ("+ ", new)]),
            _ => ("", current.iter().map(|text| ("  ", text)).collect()),
        };
        report::say(io::stdout(), format_args!("{name}{state}"));
        for (mark, text) in texts {
            text.lines().for_each(|line| {
                report::say(io::stdout(), format_args!("{mark}{}", printable::text(line)))
            });
        }
    }
    let summary = if has_changes {
        "These now count as seen."
    } else {
        "Nothing has changed since you last saw these."
    };
    report::say(io::stdout(), summary);
}
