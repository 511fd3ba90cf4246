//! MCP servers as data.
//!
//! A [`Spec`] is a server as the user has described it. An [`EnabledServer`] is that server as one agent has
//! it, perhaps with only some of its tools. A [`RemoteTool`] is one tool as the server lists it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::server_sandbox::ServerSandbox;
use super::tools::{Access, Hints, Offer};
use crate::base::secrets::Secret;

/// Stands for the agent's workspace in a server's settings, as in VS Code and Cursor.
pub(crate) const WORKSPACE_VARIABLE: &str = "${workspaceFolder}";

#[derive(Clone)]
pub(crate) struct Spec {
    pub(crate) name: String,
    pub(crate) kind: ServerKind,
    /// Its name on the agent's `PATH`.
    pub(crate) command: String,
    pub(crate) transport: Transport,
    /// The time limit for the server's start, and for each call. A report of progress starts that time anew.
    pub(crate) timeout: Duration,
    pub(crate) is_command_only: bool,
    pub(crate) secrets: Vec<Secret>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerKind {
    Mcp,
    /// The Node program that hosts a Beige plugin. It speaks MCP too, and so is supervised in the same way.
    Plugin,
}

#[derive(Clone)]
pub(crate) enum Transport {
    Stdio(Box<Program>),
    Http(Box<Endpoint>),
}

#[derive(Clone, Default)]
pub(crate) struct Program {
    /// A name on `PATH`, or an absolute path.
    pub(crate) path: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) env_file: Option<EnvFile>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) sandbox: Option<ServerSandbox>,
    /// More of its own code that its sandbox must show.
    pub(crate) files: Vec<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct EnvFile {
    pub(crate) path: PathBuf,
    /// When the file last changed before it was read, in nanoseconds since 1970.
    pub(crate) changed_at: i64,
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) oauth: OAuth,
}

/// The settings for `toolgate mcp login`. Most servers need none of them.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct OAuth {
    /// For a server that does not register clients by itself.
    pub(crate) client_id: Option<String>,
    pub(crate) client_secret: Option<String>,
    /// A client ID metadata document, for a server that takes those.
    pub(crate) client_metadata_url: Option<String>,
    /// The port in the redirect URL, http://localhost:PORT/callback. Any free one by default.
    pub(crate) callback_port: Option<u16>,
    /// By default, those that the server asks for.
    pub(crate) scopes: Vec<String>,
}

/// What a caller asks of a server.
pub(crate) enum Request {
    Tool { name: String, arguments: Value },
    Resource { uri: String },
    Prompt { name: String, arguments: Value },
}

/// What a server can list, besides its tools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Catalog {
    Resources,
    ResourceTemplates,
    Prompts,
}

impl Catalog {
    /// A rule names it as `SERVER_WORD`, and the log as `SERVER:WORD`.
    pub(crate) fn word(self) -> &'static str {
        if self == Self::Prompts { "prompts" } else { "resources" }
    }
}

impl Spec {
    pub(crate) fn claims(&self, tool: &str) -> bool {
        tool.strip_prefix(&self.name).is_some_and(|rest| rest.starts_with('_'))
    }

    pub(crate) fn program(&self) -> Option<&Program> {
        match &self.transport {
            Transport::Stdio(program) => Some(program),
            Transport::Http(_) => None,
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.program().is_some()
    }

    pub(crate) fn sandbox(&self) -> Option<&ServerSandbox> {
        self.program()?.sandbox.as_ref()
    }

    /// The subject of a sentence about it.
    pub(crate) fn title(&self) -> String {
        match self.kind {
            ServerKind::Mcp => format!("the MCP server {}", self.name),
            ServerKind::Plugin => format!("the plugin {}", self.name),
        }
    }

    /// A name for it that no server or plugin of the other kind has.
    pub(crate) fn id(&self) -> String {
        format!("{}:{}", if self.kind == ServerKind::Mcp { "mcp" } else { "plugin" }, self.name)
    }

    /// Tells the user where the server runs, since the runtime does not confine it.
    pub(crate) fn reach(&self) -> String {
        let outside = |place: &str| format!("runs outside the sandbox, {place}");
        let how = match (&self.transport, self.sandbox()) {
            (_, Some(sandbox)) => sandbox.reach(),
            (Transport::Stdio(_), _) => outside("on this machine with all your rights"),
            (Transport::Http(endpoint), _) => {
                outside(&format!("at {}", endpoint.url.origin().ascii_serialization()))
            }
        };
        format!("{} {how}", self.title())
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
    output_schema: Option<Value>,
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

    /// All that a model reads of it, and all that a rule goes by.
    pub(crate) fn wording(&self) -> Value {
        json!({
            "title": self.title, "description": self.description, "annotations": self.annotations,
            "inputSchema": self.input_schema, "outputSchema": self.output_schema,
        })
    }

    pub(crate) fn offer(&self) -> Offer {
        Offer {
            name: self.full_name.clone(),
            display_name: self.title.clone().unwrap_or_else(|| self.full_name.clone()),
            description: self.description.clone(),
            parameters: self.input_schema.clone(),
            output_schema: self.output_schema.clone(),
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
