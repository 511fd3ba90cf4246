//! Reads the descriptions of MCP servers: the config's `mcpServers` section, and the file or JSON in
//! [`McpFlags`], which has the format that other MCP clients use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::file::McpServer;
use super::resolve::Section;
use super::root;
use super::source::Source;
use super::tool_sources::ToolSources;
use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::secrets::Secret;
use crate::base::variables;
use crate::hostfs::untrusted;
use crate::model::mcp::{Spec, Transport};
use crate::model::network::parse_url;
use crate::model::plugin::is_name;
use crate::model::tools;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const SECRET_ENDINGS: [&str; 12] = [
    "token",
    "secret",
    "pass",
    "passwd",
    "password",
    "key",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "cookie",
    "_pat",
];
const MIN_SECRET_SIZE: usize = 8;

/// The servers that flags describe. They are enabled without being listed in `--tools`.
#[derive(Default)]
pub struct McpFlags {
    pub file: Option<PathBuf>,
    pub json: Option<String>,
}

impl McpFlags {
    pub(super) fn read(&self) -> Result<Vec<Arc<Spec>>, StartError> {
        let file =
            self.file.as_deref().map(|path| Source::read("MCP servers' config", &in_home(path)));
        let json = self
            .json
            .as_ref()
            .map(|json| Source::of_text(PathBuf::from("--mcp-servers-json"), json));
        let (mut servers, sources) = (Vec::new(), ToolSources::default());
        for source in file.into_iter().chain(json) {
            let source = source?;
            let top = root(&source, &sources);
            // VS Code calls the list `servers`.
            let mut lists = ["mcpServers", "servers"].into_iter().map(|name| top.field(name));
            let at = lists
                .find(|at| !at.written.is_null())
                .ok_or_else(|| top.error("expected {\"mcpServers\": {…}}"))?;
            servers.extend(at.mcp_servers(source.typed(&at.key, at.written)?)?);
        }
        Ok(servers)
    }
}

impl Section<'_> {
    pub(super) fn mcp_servers(
        &self,
        servers: BTreeMap<String, McpServer>,
    ) -> Result<Vec<Arc<Spec>>, StartError> {
        let enabled = servers.into_iter().filter(|(_, server)| !server.disabled);
        enabled
            .map(|(name, server)| self.field(&name).mcp_server(name, server).map(Arc::new))
            .collect()
    }

    fn mcp_server(&self, name: String, server: McpServer) -> Result<Spec, StartError> {
        if !is_name(&name) || tools::is_reserved(&name) {
            return Err(self
                .error("invalid name for an MCP server")
                .hint("use ASCII letters, digits, _ and -, and no tool's name"));
        }
        if server.r#type.as_deref() == Some("sse") {
            return Err(self
                .field("type")
                .error("the old SSE transport is not supported")
                .hint("use the server's Streamable HTTP address"));
        }
        if server.timeout_ms == Some(0) {
            return Err(self.field("timeout_ms").error("expected at least 1"));
        }
        let secrets = self.mcp_secrets(&server);
        let absolute = |path: &str| {
            std::path::absolute(in_home(&self.source.resolve_path(path)))
                .map_err(|cause| self.error(cause))
        };
        let transport = match (server.command, server.url) {
            (Some(command), None) if server.headers.is_empty() && !command.is_empty() => {
                Transport::Stdio {
                    program: if command.contains('/') {
                        absolute(&command)?
                    } else {
                        command.into()
                    },
                    args: server.args,
                    env: server.env,
                    cwd: server.cwd.as_deref().map(absolute).transpose()?,
                }
            }
            (None, Some(url))
                if server.args.is_empty() && server.env.is_empty() && server.cwd.is_none() =>
            {
                Transport::Http {
                    url: self.field("url").url(&url)?,
                    headers: self.field("headers").headers(server.headers)?,
                }
            }
            _ => {
                return Err(self.error(
                    "expected a command, with any args, env and cwd; or a url, with any headers",
                ));
            }
        };
        // A server's command must not shadow git or another system program on the agent's `PATH`.
        let is_taken = name == "git"
            || untrusted::find_program(&name, &[]).is_some_and(|program| is_system(&program));
        Ok(Spec {
            command: if is_taken { format!("{name}-mcp") } else { name.clone() },
            timeout: server
                .timeout_ms
                .map_or(DEFAULT_TIMEOUT, |millis| Duration::from_millis(millis.into())),
            is_command_only: server.command_only,
            name,
            transport,
            secrets,
        })
    }

    /// The values in a server's settings that look like credentials. An ordinary setting, such as
    /// `NODE_ENV=production`, is left out, or its value would be redacted from every reply.
    fn mcp_secrets(&self, server: &McpServer) -> Vec<Secret> {
        let url = server.url.as_deref().and_then(|url| Url::parse(url).ok());
        let in_query = url.iter().flat_map(|url| url.query_pairs().into_owned());
        let in_args =
            server.args.iter().enumerate().filter(|(_, arg)| arg.starts_with('-')).filter_map(
                |(at, arg)| {
                    let (name, value) = arg
                        .split_once('=')
                        .or(Some((arg, server.args.get(at + 1).map_or("", |next| next))))?;
                    Some((name.to_owned(), value.to_owned()))
                },
            );
        let mut secrets = Vec::new();
        for (name, value) in server
            .env
            .clone()
            .into_iter()
            .chain(server.headers.clone())
            .chain(in_query)
            .chain(in_args)
        {
            let has_secret_name =
                SECRET_ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending));
            let after_scheme = ["Bearer ", "Basic ", "Token "]
                .iter()
                .find_map(|scheme| value.strip_prefix(scheme));
            let password = Url::parse(&value).ok().and_then(|url| url.password().map(String::from));
            let values = [after_scheme.or(has_secret_name.then_some(&*value)), password.as_deref()];
            secrets.extend(values.into_iter().flatten().map(|value| Secret::new(&name, value)));
        }
        let used = variables::names(&self.written.to_string()).into_iter();
        secrets
            .extend(used.filter_map(|name| Some(Secret::new(&name, std::env::var(&name).ok()?))));
        secrets.retain(|secret| {
            secret.value.len() >= MIN_SECRET_SIZE && !Path::new(&secret.value).exists()
        });
        secrets
    }

    /// An error never quotes the URL, which may hold a key.
    pub(super) fn url(&self, text: &str) -> Result<Url, StartError> {
        parse_url(text).ok_or_else(|| self.error("expected an http or https URL"))
    }

    fn headers(&self, headers: BTreeMap<String, String>) -> Result<HeaderMap, StartError> {
        let header = |(name, value): (String, String)| {
            let parsed = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            parsed.ok_or_else(|| self.field(&name).error("invalid header"))
        };
        headers.into_iter().map(header).collect()
    }
}

fn is_system(program: &Path) -> bool {
    ["/usr", "/bin", "/sbin"].iter().any(|folder| program.starts_with(folder))
}
