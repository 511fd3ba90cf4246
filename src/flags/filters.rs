//! The flags that pick calls from the journal, for `log` and `undo`.

use std::error::Error;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::Timestamp;
use toolgate_gateway::config::Config;
use toolgate_gateway::journal::{Filter, Log};
use toolgate_gateway::{WorkspaceSpec, time_arg, without_dots};

use super::runtime::AgentFlags;

#[derive(clap::Args)]
pub(crate) struct FilterFlags {
    /// From this time on: 10m, 2d, today, 14:30, 2026-05-01, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse)]
    since: Option<Timestamp>,

    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse)]
    until: Option<Timestamp>,

    /// Only this conversation's calls, or those that were sent with this x-conversation
    #[arg(long, value_name = "TAG")]
    conversation: Option<String>,

    /// Only the calls that name or change this file, or one in this folder
    #[arg(long)]
    path: Option<PathBuf>,

    /// Only the calls of this tool, in its long or short form
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,

    /// Another workspace's calls [default: those of the one that you are in]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "DIR")]
    #[arg(value_parser = OsStringValueParser::new().map(WorkspaceSpec::from))]
    workspace: Option<WorkspaceSpec>,

    #[command(flatten)]
    agent: AgentFlags,
}

impl FilterFlags {
    pub(crate) fn resolve(
        &self,
        log: &Log,
        in_every_workspace: bool,
    ) -> Result<Filter, Box<dyn Error>> {
        let AgentFlags { config, name: agent } = &self.agent;
        let own = agent.as_ref().map(|name| Config::workspace_of(config.as_deref(), name));
        let here = std::env::current_dir()?;
        let workspace = match self.workspace.clone().map(Ok).or(own).transpose()? {
            _ if in_every_workspace => None,
            Some(named @ WorkspaceSpec::Folder(_)) => Some(named.folder()),
            _ => Some(log.workspace_around(&here)?.into()),
        };
        // From outside the workspace, a relative path can only mean one inside.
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
            ..Filter::default()
        })
    }
}
