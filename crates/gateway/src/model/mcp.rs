//! MCP servers as data.
//!
//! A [`Spec`] is a server as the user has described it. An [`EnabledServer`] is that server as one agent has
//! it, perhaps with only some of its tools. A [`RemoteTool`] is one tool as the server lists it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::tools::{Access, Hints, Offer};
use crate::base::secrets::Secret;

pub(crate) struct Spec {
    pub(crate) name: String,
    /// Its name on the agent's `PATH`.
    pub(crate) command: String,
    pub(crate) transport: Transport,
    /// The time limit for the server's start, and for each call.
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

    /// Tells the user where the server runs, since the runtime does not confine it.
    pub(crate) fn reach(&self) -> String {
        let place = match &self.transport {
            Transport::Stdio { .. } => "on this machine with all your rights".into(),
            Transport::Http { url, .. } => format!("at {}", url.origin().ascii_serialization()),
        };
        format!("the MCP server {} runs outside the sandbox, {place}", self.name)
    }
}

#[derive(Clone)]
pub(crate) struct EnabledServer {
    pub(crate) spec: Arc<Spec>,
    /// The full names of the tools that the agent has, if not all.
    pub(crate) only: Option<Vec<String>>,
}

impl EnabledServer {
    /// Whether `name` could be one of the tools that the agent has.
    pub(crate) fn claims(&self, name: &str) -> bool {
        self.spec.claims(name)
            && self.only.as_ref().is_none_or(|only| only.iter().any(|own| own == name))
    }
}

/// A tool as its server lists it.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RemoteTool {
    pub(crate) name: String,
    title: Option<String>,
    #[serde(default)]
    pub(crate) description: String,
    pub(crate) input_schema: Value,
    #[serde(default)]
    annotations: Value,
    /// `SERVER_TOOL`.
    #[serde(skip)]
    pub(crate) full_name: String,
}

impl RemoteTool {
    fn hints(&self) -> Hints {
        let hint = |name: &str, default| self.annotations[name].as_bool().unwrap_or(default);
        Hints {
            is_destructive: self.access() != Access::Read && hint("destructiveHint", true),
            is_idempotent: hint("idempotentHint", false),
            is_open_world: hint("openWorldHint", true),
        }
    }

    /// A tool with no `readOnlyHint` counts as one that writes.
    pub(crate) fn access(&self) -> Access {
        if self.annotations["readOnlyHint"] == true { Access::Read } else { Access::Write }
    }

    pub(crate) fn offer(&self) -> Offer {
        Offer {
            name: self.full_name.clone(),
            display_name: self.title.clone().unwrap_or_else(|| self.full_name.clone()),
            description: self.description.clone(),
            parameters: self.input_schema.clone(),
            access: self.access(),
            hints: self.hints(),
            uses_cwd: false,
            is_mcp: true,
        }
    }
}

/// Replaces with `_` each character that model APIs reject in a tool's name.
pub(crate) fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
