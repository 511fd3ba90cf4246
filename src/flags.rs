//! The flags of every command that starts a runtime.

use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};
use toolgate_gateway::{EnvSpec, MountSpec, RuntimeSpec, Settings, StartError, WorkspaceSpec};
use toolgate_protocol::plan::Restriction;

#[derive(clap::Args)]
#[command(next_help_heading = "Runtime")]
pub(crate) struct RuntimeFlags {
    /// The tools to turn on: `all`, or names. None is on by default
    #[arg(long, env = "TOOLGATE_TOOLS", value_name = "all|a,b", value_delimiter = ',')]
    tools: Vec<String>,

    /// The folder to work in [default: the current one, but never / or your home]
    #[arg(long, env = "TOOLGATE_WORKSPACE", value_name = "DIR|none")]
    #[arg(value_parser = OsStringValueParser::new().map(WorkspaceSpec::from))]
    workspace: Option<WorkspaceSpec>,

    /// Where tools run: sandbox or host [default: sandbox]
    #[arg(long, env = "TOOLGATE_TOOLS_RUNTIME", value_name = "SPEC")]
    tools_runtime: Option<RuntimeSpec>,

    /// Run tools on the host, with no isolation
    #[arg(long, env = "TOOLGATE_UNSECURE", value_parser = BoolishValueParser::new())]
    unsecure: bool,

    /// Allow no writes and no new processes
    #[arg(long, env = "TOOLGATE_READ_ONLY", value_parser = BoolishValueParser::new())]
    read_only: bool,

    /// As --read-only, and reads reach only the workspace and mounts
    #[arg(long, env = "TOOLGATE_CONFINE_READS", value_parser = BoolishValueParser::new())]
    confine_reads: bool,

    /// Show a host file or folder, read-only unless it ends in :rw; repeatable
    #[arg(long, env = "TOOLGATE_MOUNT", value_name = "PATH[:DEST][:rw]", value_delimiter = '\n')]
    mount: Vec<MountSpec>,

    /// Make matching files and folders unreadable; repeatable
    #[arg(long, env = "TOOLGATE_HIDE", value_name = "GLOB", value_delimiter = '\n')]
    hide: Vec<String>,

    /// Set a variable, or pass the host's value in; repeatable
    #[arg(long, env = "TOOLGATE_ENV", value_name = "NAME[=VALUE]", hide_env_values = true)]
    env: Vec<EnvSpec>,

    /// Let the agent change .git/config, which can make git on the host run its code
    #[arg(long, env = "TOOLGATE_ALLOW_GIT_CONFIG", value_parser = BoolishValueParser::new())]
    allow_git_config: bool,
}

impl RuntimeFlags {
    pub(crate) fn into_settings(self) -> Result<Settings, StartError> {
        let restriction = match (self.confine_reads, self.read_only) {
            (true, _) => Restriction::ConfinedReads,
            (_, true) => Restriction::ReadOnly,
            _ => Restriction::None,
        };
        let names = self.tools.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        Ok(Settings {
            tools: names.map(Into::into).collect(),
            runtime: choose_runtime(self.tools_runtime, self.unsecure)?,
            workspace: self.workspace.unwrap_or_default(),
            restriction,
            mounts: self.mount,
            hide: self.hide,
            env: self.env,
            allow_git_config: self.allow_git_config,
            key_files: Vec::new(),
        })
    }
}

/// Two flags say the same thing, and either beats the other's variable.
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
