//! An MCP server, as the user has described it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;

use crate::secrets::Secret;

pub struct Spec {
    pub(crate) name: String,
    /// Its name on the agent's `PATH`.
    pub(crate) command: String,
    pub(crate) transport: Transport,
    /// For starting, and for each call.
    pub(crate) timeout: Duration,
    pub(crate) is_command_only: bool,
    pub(crate) secrets: Vec<Secret>,
}

pub(crate) enum Transport {
    /// `program` is a name on `PATH`, or absolute.
    Stdio {
        program: PathBuf,
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<PathBuf>,
    },
    Http {
        url: Url,
        headers: HeaderMap,
    },
}

impl Spec {
    pub(crate) fn claims(&self, tool: &str) -> bool {
        tool.strip_prefix(&self.name).is_some_and(|rest| rest.starts_with('_'))
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.transport, Transport::Stdio { .. })
    }

    /// What the runtime does not bound.
    pub(crate) fn reach(&self) -> String {
        let place = match &self.transport {
            Transport::Stdio { .. } => "on this machine with all your rights".into(),
            Transport::Http { url, .. } => format!("at {}", url.origin().ascii_serialization()),
        };
        format!("the MCP server {} runs outside the sandbox, {place}", self.name)
    }
}
