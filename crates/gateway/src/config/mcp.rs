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
use super::source::Source;
use super::tool_sources::ToolSources;
use super::{credentials, root, server_sandbox};
use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::secrets::Secret;
use crate::base::{ini, text};
use crate::hostfs::untrusted::{self, Route};
use crate::hostfs::workspace;
use crate::model::mcp::{
    Endpoint, EnvFile, Program, ServerKind, Spec, Transport, WORKSPACE_VARIABLE, plain_name,
};
use crate::model::network::parse_url;
use crate::model::plugin::is_name;
use crate::model::server_sandbox::ServerSandbox;
use crate::model::settings::EnvSpec;
use crate::model::tools;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Some clients give `timeout` in seconds and others in milliseconds. Cline, one of the first kind, allows no more than this.
const MAX_TIMEOUT_IN_SECONDS: f64 = 3600.0;
const MAX_ENV_FILE_SIZE: u64 = 1 << 20;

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
        let mut specs = Vec::<Arc<Spec>>::new();
        for (name, server) in servers.into_iter().filter(|(_, server)| !server.disabled) {
            let spec = self.field(&name).mcp_server(plain_name(&name), server)?;
            if specs.iter().any(|other| other.name == spec.name) {
                let problem = format!("another server's name also becomes {}", spec.name);
                return Err(self.field(&name).error(problem).hint("rename one of them"));
            }
            specs.push(spec.into());
        }
        Ok(specs)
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
        let (timeout, mut secrets) = (self.mcp_timeout(&server)?, self.mcp_secrets(&server));
        let sandbox = self.field("sandbox").server_sandbox()?;
        secrets.extend(sandbox.iter().flat_map(ServerSandbox::secrets));
        let McpServer { command, args, env, env_file, cwd, url, headers, oauth, .. } = server;
        let is_plain_url = args.is_empty()
            && env.is_empty()
            && env_file.is_none()
            && cwd.is_none()
            && sandbox.is_none();
        let path = |path: String| in_home(self.path_text(&path).as_ref());
        let transport = match (command, url) {
            (Some(command), None)
                if headers.is_empty() && oauth.is_none() && !command.is_empty() =>
            {
                Transport::Stdio(Box::new(Program {
                    path: if command.contains('/') { path(command) } else { command.into() },
                    args,
                    env,
                    env_file: env_file.map(|file| EnvFile { path: path(file), changed_at: 0 }),
                    cwd: cwd.map(path),
                    sandbox,
                    files: Vec::new(),
                }))
            }
            (None, Some(url)) if is_plain_url => Transport::Http(Box::new(Endpoint {
                url: self.field("url").url(&url)?,
                headers: self.field("headers").headers(headers)?,
                oauth: oauth.unwrap_or_default(),
            })),
            _ => {
                return Err(self.error(
                    "expected a command, with any args, env, envFile, cwd and sandbox; \
                     or a url, with any headers and oauth",
                ));
            }
        };
        // A server's command must not shadow git or another system program on the agent's `PATH`.
        let is_taken = name == "git"
            || untrusted::find_program(&name, &[]).is_some_and(|program| is_system(&program));
        Ok(Spec {
            command: if is_taken { format!("{name}-mcp") } else { name.clone() },
            kind: ServerKind::Mcp,
            is_command_only: server.command_only,
            name,
            transport,
            timeout,
            secrets,
        })
    }

    fn mcp_timeout(&self, server: &McpServer) -> Result<Duration, StartError> {
        let (key, seconds) = match (server.timeout_ms, server.timeout) {
            (Some(millis), _) => ("timeout_ms", f64::from(millis) / 1000.0),
            (_, Some(seconds)) if seconds <= MAX_TIMEOUT_IN_SECONDS => ("timeout", seconds),
            (_, Some(millis)) => ("timeout", millis.min(u32::MAX.into()) / 1000.0),
            (None, None) => return Ok(DEFAULT_TIMEOUT),
        };
        let timeout = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
        timeout.ok_or_else(|| self.field(key).error("expected at least 1"))
    }

    fn mcp_secrets(&self, server: &McpServer) -> Vec<Secret> {
        let url = server.url.as_deref().and_then(|url| Url::parse(url).ok());
        let in_query = url.iter().flat_map(|url| url.query_pairs().into_owned());
        let of_client = server.oauth.iter().flat_map(|oauth| oauth.client_secret.clone());
        let settings = (server.env.clone().into_iter().chain(server.headers.clone()))
            .chain(in_query)
            .chain(credentials::options(&server.args))
            .chain(of_client.map(|value| ("clientSecret".into(), value)));
        credentials::find(settings, &self.written.to_string())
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

/// The server's `envFile`, if it exists.
pub(super) fn env_file(spec: &Spec, workspace: &Path) -> Option<PathBuf> {
    let path = spec.program()?.env_file.as_ref()?.path.to_string_lossy();
    Some(PathBuf::from(path.replace(WORKSPACE_VARIABLE, &workspace.to_string_lossy())))
        .filter(|path| path.exists())
}

/// The server as an agent that works in `workspace` has it: with the workspace filled in, and its `envFile` read.
pub(super) fn for_agent(spec: &Spec, workspace: &Path) -> Result<Spec, StartError> {
    let (mut spec, title) = (spec.clone(), spec.title());
    let Transport::Stdio(program) = &mut spec.transport else { return Ok(spec) };
    let fill = |text: &str| text.replace(WORKSPACE_VARIABLE, &workspace.to_string_lossy());
    let Program { path, args, env, env_file, cwd, sandbox, .. } = &mut **program;
    let mounts = sandbox.iter_mut().flat_map(|sandbox| &mut sandbox.mounts);
    args.iter_mut().chain(env.values_mut()).chain(mounts).for_each(|text| *text = fill(text));
    for path in
        [&mut *path].into_iter().chain(cwd).chain(env_file.iter_mut().map(|file| &mut file.path))
    {
        *path = fill(&path.to_string_lossy()).into();
    }

    if let Some(file) = env_file {
        let variables =
            read_env_file(file).map_err(|why| StartError::new(format!("{title}: {why}")))?;
        spec.secrets.extend(credentials::find(variables.clone(), ""));
        *env = variables.into_iter().chain(std::mem::take(env)).collect();
    }
    if let Some(sandbox) = sandbox {
        server_sandbox::add_registries(sandbox, path)?;
        spec.secrets.extend(sandbox.secrets());
    }
    Ok(spec)
}

/// The file may be in the workspace, so its time of change is kept for the launch to judge.
fn read_env_file(file: &mut EnvFile) -> Result<BTreeMap<String, String>, String> {
    let unreadable = |why: &str| format!("cannot read its envFile {}: {why}", file.path.display());
    let end = Route::of(&file.path).map_err(|cause| unreadable(&cause.to_string()))?.end;
    let bytes = untrusted::read(&end, MAX_ENV_FILE_SIZE)
        .ok_or_else(|| unreadable("it must be a readable file of up to 1 MiB"))?;
    let text = text::decode(&bytes).ok_or_else(|| unreadable("it is neither UTF-8 nor UTF-16"))?;
    let variables = ini::parse(&text).into_iter();
    let variables = variables
        .map(|(name, value)| (name.trim_start_matches("export ").trim().to_owned(), value));
    file.changed_at = workspace::changed_at(&end).ok_or_else(|| unreadable("it has gone"))?;
    Ok(variables.filter(|(name, value)| EnvSpec::is_valid(name, value)).collect())
}
