//! The flags that pick calls from the journal, for `log`, `diff` and `undo`.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::Timestamp;
use toolgate_gateway::config::Config;
use toolgate_gateway::journal::{Filter, Log};
use toolgate_gateway::{PathFilter, WorkspaceSpec, time_arg, without_dots};

use super::runtime::AgentFlags;

/// The flags of [`FilterFlags`] that say nothing more about a call whose id is given.
pub(crate) const CHOOSING: [&str; 7] =
    ["since", "until", "conversation", "session", "changed", "denied", "tool"];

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

    /// Only this session's calls: its id or first digits, or `last`
    #[arg(long, value_name = "ID|last")]
    session: Option<String>,

    /// Only the calls that changed files
    #[arg(long)]
    changed: bool,

    /// Only the calls that were denied
    #[arg(long)]
    denied: bool,

    /// Only the calls of this tool, in its long or short form
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,

    #[command(flatten)]
    pub(crate) workspace: WorkspaceFlags,
}

// The flags that say which workspace a command is about, where the command starts no agent. A doc comment here would replace the command's own description.
#[derive(clap::Args)]
pub(crate) struct WorkspaceFlags {
    /// Another workspace [default: the one that you are in]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "DIR")]
    #[arg(value_parser = OsStringValueParser::new().map(WorkspaceSpec::from))]
    workspace: Option<WorkspaceSpec>,

    #[command(flatten)]
    agent: AgentFlags,
}

impl FilterFlags {
    /// For a listing.
    pub(crate) fn resolve(
        &self,
        log: &Log,
        in_every_workspace: bool,
    ) -> Result<Filter, Box<dyn Error>> {
        let workspace = (!in_every_workspace).then(|| self.workspace.resolve(log)).transpose()?;
        self.with_session(log, self.without_session(workspace), false)
    }

    /// For a command about changes. The last session is then the last that changed files.
    pub(crate) fn resolve_changes(
        &self,
        log: &Log,
        ids: &[String],
    ) -> Result<Filter, Box<dyn Error>> {
        let mut filter = self.without_session(Some(self.workspace.resolve(log)?));
        for (index, digits) in ids.iter().enumerate() {
            let call = log.get(digits)?;
            if index > 0 && filter.workspace.as_ref() != Some(&call.workspace) {
                return Err("those calls ran in different workspaces".into());
            }
            filter.workspace = Some(call.workspace);
            filter.ids.push(call.id);
        }
        self.with_session(log, filter, true)
    }

    fn without_session(&self, workspace: Option<String>) -> Filter {
        Filter {
            workspace,
            since: self.since,
            until: self.until,
            agent: self.workspace.agent.name.clone(),
            conversation: self.conversation.clone(),
            tool: self.tool.clone(),
            has_changes: self.changed,
            is_denied: self.denied,
            ..Filter::default()
        }
    }

    fn with_session(
        &self,
        log: &Log,
        filter: Filter,
        has_changes: bool,
    ) -> Result<Filter, Box<dyn Error>> {
        let (workspace, agent) = (filter.workspace.clone(), filter.agent.clone());
        let among = Filter { workspace, agent, has_changes, ..Filter::default() };
        let session = self.session.as_ref().map(|typed| log.session_named(typed, &among));
        Ok(Filter { session: session.transpose()?, ..filter })
    }
}

impl WorkspaceFlags {
    pub(crate) fn resolve(&self, log: &Log) -> Result<String, Box<dyn Error>> {
        let AgentFlags { config, name } = &self.agent;
        let own = name.as_ref().map(|name| Config::workspace_of(config.as_deref(), name));
        let folder = match self.workspace.clone().map(Ok).or(own).transpose()? {
            Some(named @ WorkspaceSpec::Folder(_)) => named.folder(),
            _ => log.workspace_around(&std::env::current_dir()?)?.into(),
        };
        Ok(folder.display().to_string())
    }
}

/// From outside the workspace, a relative path can only mean one inside.
pub(crate) fn absolute(path: &Path, workspace: Option<&str>) -> io::Result<PathBuf> {
    let here = std::env::current_dir()?;
    let base = workspace.map(Path::new).filter(|folder| !here.starts_with(folder)).unwrap_or(&here);
    Ok(without_dots(&base.join(path)))
}

pub(crate) fn path_filter(
    workspace: &str,
    only: &[PathBuf],
    except: &[PathBuf],
) -> io::Result<PathFilter> {
    let all = |globs: &[PathBuf]| -> io::Result<Vec<_>> {
        globs.iter().map(|glob| absolute(glob, Some(workspace))).collect()
    };
    Ok(PathFilter::new(workspace.as_ref(), &all(only)?, &all(except)?))
}
