//! The flags of every command that starts a runtime.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{
    BoolishValueParser, NonEmptyStringValueParser, OsStringValueParser, TypedValueParser,
};
use toolgate_gateway::config::{Config, McpFlags, SettingsLayer, read_template};
use toolgate_gateway::network::{NetworkSpec, SecretSpec};
use toolgate_gateway::{
    ClientSetup, DraftName, EnvSpec, GatewayConfig, Limits, RuntimeSpec, StartError, Tracking,
    WorkspaceSpec, limits, printable,
};
use toolgate_protocol::plan::Restriction;

use super::lines;

const TOOLS: &str = "Tools";
const FILES: &str = "Files and variables";
const PORTS: &str = "Ports and limits";
const RUNTIME: &str = "Runtime";

#[derive(clap::Args)]
#[command(next_help_heading = "Common")]
pub(crate) struct RuntimeFlags {
    /// Let commands reach a host, *.DOMAIN, `all`, or a preset such as @pypi or @packages; repeatable
    #[arg(long, env = "TOOLGATE_ALLOW_NET", value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_net: Vec<String>,

    /// Make your $NAME usable towards HOST, and never visible inside; repeatable
    #[arg(long, env = "TOOLGATE_SECRET", value_name = "NAME@HOST", hide_env_values = true)]
    secret: Vec<String>,

    /// Show a host file or folder, read-only unless it ends in :rw; repeatable
    #[arg(long, env = "TOOLGATE_MOUNT", value_name = "PATH[:DEST][:rw]")]
    mount: Vec<String>,

    /// Work in a private copy of the workspace, for `toolgate apply`. A known NAME resumes that draft
    #[arg(long, env = "TOOLGATE_DRAFT", value_name = "NAME", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = parse_draft)]
    draft: Option<Switch>,

    /// The tools to turn on: `all`, or names of tools, plugins and MCP servers. None is on by default
    #[arg(long, env = "TOOLGATE_TOOLS", value_name = "all|a,b", value_delimiter = ',')]
    #[arg(help_heading = TOOLS)]
    tools: Vec<String>,

    /// Give the agent a skill, or a folder of skills, at /skills/NAME; repeatable
    #[arg(long, env = "TOOLGATE_SKILL", value_name = "PATH")]
    #[arg(help_heading = TOOLS)]
    skill: Vec<String>,

    /// MCP servers to turn on, as {"mcpServers": {…}}
    #[arg(long, env = "TOOLGATE_MCP_SERVERS_CONFIG", value_name = "PATH")]
    #[arg(help_heading = TOOLS)]
    mcp_servers_config: Option<PathBuf>,

    /// The same, given here
    #[arg(long, env = "TOOLGATE_MCP_SERVERS_JSON", value_name = "JSON", hide_env_values = true)]
    #[arg(help_heading = TOOLS)]
    mcp_servers_json: Option<String>,

    /// Short for --tools all --ui-mcp-proxy
    // A plugin's handler gets an agent's name in this variable and may run toolgate, so any value must
    // parse.
    #[arg(long = "agent", env = "TOOLGATE_AGENT", value_parser = is_plainly_true)]
    #[arg(help_heading = TOOLS)]
    pub(crate) is_agent: bool,

    /// The folder to work in [default: the current one, but never / or your home]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "DIR|none")]
    #[arg(value_parser = OsStringValueParser::new().map(WorkspaceSpec::from))]
    #[arg(help_heading = FILES)]
    workspace: Option<WorkspaceSpec>,

    /// Make matching files and folders unreadable; repeatable
    #[arg(long, env = "TOOLGATE_HIDE", value_name = "GLOB")]
    #[arg(help_heading = FILES)]
    hide: Vec<String>,

    /// Set a variable, or pass the host's value in; repeatable
    #[arg(long, env = "TOOLGATE_ENV", value_name = "NAME[=VALUE]", hide_env_values = true)]
    #[arg(help_heading = FILES)]
    env: Vec<EnvSpec>,

    /// Allow no writes and no new processes
    #[arg(long, env = "TOOLGATE_READ_ONLY", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = FILES)]
    read_only: bool,

    /// As --read-only, and reads reach only the workspace and mounts
    #[arg(long, env = "TOOLGATE_CONFINE_READS", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = FILES)]
    confine_reads: bool,

    /// Let the agent write a file that programs on the host obey, such as .vscode/settings.json; repeatable
    #[arg(long, env = "TOOLGATE_UNFREEZE", value_name = "PATH")]
    #[arg(help_heading = FILES)]
    unfreeze: Vec<String>,

    /// Let the agent change .git/config, which can make git on the host run its code
    #[arg(long, env = "TOOLGATE_ALLOW_GIT_CONFIG", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = FILES)]
    allow_git_config: bool,

    /// Keep no copies of files, and so track no changes
    #[arg(long, env = "TOOLGATE_NO_UNDO", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = FILES)]
    no_undo: bool,

    /// Put a port of the runtime's on this machine's loopback; repeatable
    #[arg(long, env = "TOOLGATE_PUBLISH", value_name = "[HOST_PORT:]PORT", value_delimiter = ',')]
    #[arg(help_heading = PORTS)]
    publish: Vec<String>,

    /// Put a port of this machine's loopback on the runtime's; repeatable
    #[arg(long, env = "TOOLGATE_HOST_PORT", value_name = "PORT", value_delimiter = ',')]
    #[arg(help_heading = PORTS)]
    host_port: Vec<String>,

    /// The most memory, such as 512m or 2g
    #[arg(long, env = "TOOLGATE_MEMORY", value_name = "SIZE", value_parser = limits::parse_memory)]
    #[arg(help_heading = PORTS)]
    memory: Option<u64>,

    /// The most CPU time, in cores
    #[arg(long, env = "TOOLGATE_CPUS", value_name = "N", value_parser = limits::parse_cpus)]
    #[arg(help_heading = PORTS)]
    cpus: Option<f64>,

    /// The most processes and threads
    #[arg(long, env = "TOOLGATE_PIDS", value_name = "N", value_parser = limits::parse_pids)]
    #[arg(help_heading = PORTS)]
    pids: Option<u64>,

    /// Where tools run: sandbox, namespaces, landlock, host, docker:IMAGE, podman:IMAGE,
    /// k8s:IMAGE, docker-container:ID, podman-container:ID, k8s-pod:[NAMESPACE/]NAME or ssh:TARGET
    /// [default: sandbox]
    #[arg(long, env = "TOOLGATE_TOOLS_RUNTIME", value_name = "SPEC")]
    #[arg(help_heading = RUNTIME)]
    tools_runtime: Option<RuntimeSpec>,

    /// Run tools on the host, with no isolation
    #[arg(long, env = "TOOLGATE_UNSECURE", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = RUNTIME)]
    unsecure: bool,

    /// A container's user [default: you]
    #[arg(long, env = "TOOLGATE_USER", value_name = "USER[:GROUP]")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    #[arg(help_heading = RUNTIME)]
    user: Option<String>,

    /// A worker that a pod or attached runtime has already, to start in place of uploading one
    #[arg(long, env = "TOOLGATE_WORKER_PATH", value_name = "PATH")]
    #[arg(help_heading = RUNTIME)]
    worker_path: Option<String>,

    /// The namespace for pods [default: kubectl's]
    #[arg(long, env = "TOOLGATE_K8S_NAMESPACE", value_name = "NAME")]
    #[arg(help_heading = RUNTIME)]
    k8s_namespace: Option<String>,

    /// A Pod, in YAML or JSON, to base ours on
    #[arg(long, env = "TOOLGATE_K8S_POD_TEMPLATE", value_name = "FILE")]
    #[arg(help_heading = RUNTIME)]
    k8s_pod_template: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Config")]
    agent: AgentFlags,
}

#[derive(clap::Args)]
pub(crate) struct AgentFlags {
    /// An agent from the config
    #[arg(long = "as", env = "TOOLGATE_AS", value_name = "NAME")]
    pub(crate) name: Option<String>,

    /// The config [default: $XDG_CONFIG_HOME/toolgate/config.json5]
    #[arg(long, env = "TOOLGATE_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

impl RuntimeFlags {
    /// `amend` adds what the command's own flags say.
    pub(crate) fn into_config(
        self,
        amend: impl FnOnce(&mut SettingsLayer),
    ) -> Result<GatewayConfig, StartError> {
        let (config, mut flags, agent) = self.load()?;
        amend(&mut flags);
        config.apply(flags, agent.as_deref()).map(with_progress)
    }

    pub(crate) fn into_launch(
        self,
        profile: &str,
    ) -> Result<(GatewayConfig, ClientSetup), StartError> {
        let (config, mut flags, agent) = self.load()?;
        flags.required_tools.push("exec".into());
        let (config, client) = config.apply_with_profile(profile, flags, agent.as_deref())?;
        Ok((with_progress(config), client))
    }

    pub(crate) fn config_file(&self) -> Option<&Path> {
        self.agent.config.as_deref()
    }

    /// The config, the flags' own layer, and the name of the chosen agent.
    fn load(mut self) -> Result<(Config, SettingsLayer, Option<String>), StartError> {
        let mcp =
            McpFlags { file: self.mcp_servers_config.take(), json: self.mcp_servers_json.take() };
        self.tools.extend(self.is_agent.then(|| "all".into()));
        let (config, agent) = (Config::load(self.config_file(), &mcp)?, self.agent.name.take());
        Ok((config, self.into_layer()?, agent))
    }

    fn into_layer(self) -> Result<SettingsLayer, StartError> {
        let names = self.tools.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        // Inside a runtime, the same variable names the plugins' folder.
        let names = names.filter(|name| !name.starts_with('/'));
        let mut network = NetworkSpec {
            secrets: lines(&self.secret).map(parse_secret).collect::<Result<_, _>>()?,
            publish: parse_each("--publish", &self.publish)?,
            host_ports: parse_each("--host-port", &self.host_port)?,
            ..NetworkSpec::default()
        };
        for text in lines(&self.allow_net) {
            network
                .add_allowed(text)
                .map_err(|why| StartError::new(format!("--allow-net {text}: {why}")))?;
        }
        Ok(SettingsLayer {
            tools: names.map(Into::into).collect(),
            skill_paths: lines(&self.skill).map(Into::into).collect(),
            runtime: choose_runtime(self.tools_runtime, self.unsecure)?,
            workspace: self.workspace.unwrap_or_default(),
            draft: self.draft.flatten(),
            restriction: Restriction::of(self.read_only, self.confine_reads),
            mounts: parse_each("--mount", &self.mount)?,
            hide: lines(&self.hide).map(Into::into).collect(),
            env: self.env,
            allow_git_config: self.allow_git_config.then_some(true),
            unfreeze: lines(&self.unfreeze).map(Into::into).collect(),
            // The key file is hidden even by commands that have no `--api-key-file`.
            key_files: std::env::var_os("TOOLGATE_API_KEY_FILE")
                .into_iter()
                .map(Into::into)
                .chain(self.k8s_pod_template.clone())
                .collect(),
            network,
            limits: Limits { memory: self.memory, cpus: self.cpus, pids: self.pids },
            tracking: self.no_undo.then_some(Tracking::Off),
            user: self.user,
            worker_path: self.worker_path,
            k8s_namespace: self.k8s_namespace,
            k8s_pod_template: self.k8s_pod_template.as_deref().map(read_template).transpose()?,
            ..SettingsLayer::default()
        })
    }
}

fn with_progress(mut config: GatewayConfig) -> GatewayConfig {
    config.report_progress =
        |line| drop(writeln!(io::stderr(), "toolgate: {}", printable::text(line)));
    config
}

/// `None` if the flag's variable says no.
type Switch = Option<DraftName>;

fn parse_draft(text: &str) -> Result<Switch, String> {
    match text {
        "true" | "1" => Ok(Some(DraftName::Generated)),
        "false" | "0" => Ok(None),
        name => name.parse().map(Some),
    }
}

fn is_plainly_true(text: &str) -> Result<bool, String> {
    Ok(["1", "true", "yes", "on"].contains(&text))
}

fn parse_each<T: FromStr<Err = String>>(
    flag: &str,
    values: &[String],
) -> Result<Vec<T>, StartError> {
    let parse =
        |text: &str| text.parse().map_err(|why| StartError::new(format!("{flag} {text}: {why}")));
    lines(values).map(parse).collect()
}

/// What was typed stays out of the message: it may be the secret itself.
fn parse_secret(text: &str) -> Result<SecretSpec, StartError> {
    text.parse().map_err(|why| StartError::new(format!("--secret: {why}")))
}

/// `--unsecure` and `--tools-runtime` both choose the runtime. If they disagree, a typed flag overrides
/// the other flag's environment variable.
fn choose_runtime(
    named: Option<RuntimeSpec>,
    unsecure: bool,
) -> Result<Option<RuntimeSpec>, StartError> {
    let is_typed = |flag: &str| {
        let mut words = std::env::args_os().take_while(|word| word != "--");
        words.any(|word| word.to_string_lossy().split('=').next() == Some(flag))
    };
    match named {
        _ if !unsecure => Ok(named),
        None | Some(RuntimeSpec::Host) => Ok(Some(RuntimeSpec::Host)),
        Some(other) => match (is_typed("--unsecure"), is_typed("--tools-runtime")) {
            (true, false) => Ok(Some(RuntimeSpec::Host)),
            (false, true) => Ok(Some(other)),
            _ => Err(StartError::new(format!("--unsecure contradicts --tools-runtime {other}"))),
        },
    }
}
