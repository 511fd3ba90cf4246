//! The flags of the commands that serve HTTP or MCP.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use toolgate_gateway::config::SettingsLayer;
use toolgate_server::mcp::Asking;
use toolgate_server::{Options, Proxy};

use super::lines;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct HttpFlags {
    /// The address to listen on
    #[arg(long, env = "TOOLGATE_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port; 0 picks any [default: 8080, or the next free one]
    #[arg(long, env = "TOOLGATE_PORT")]
    port: Option<u16>,

    /// Keys that clients must send
    #[arg(long, env = "TOOLGATE_API_KEY", value_name = "a,b", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    api_key: Vec<String>,

    /// A file of keys: one a line, # for comments
    #[arg(long, env = "TOOLGATE_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,

    /// What /api takes in place of a key [default: a new one, printed at start]
    #[arg(long, env = "TOOLGATE_OPERATOR_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    operator_token: Option<String>,

    /// A path to put before every route
    #[arg(long, env = "TOOLGATE_API_PREFIX", value_name = "/PATH")]
    api_prefix: Option<String>,

    /// The web origins to answer: *, localhost (the server's own) or URLs [default: localhost once
    /// a tool is on]
    #[arg(long, env = "TOOLGATE_CORS_ORIGINS", value_name = "a,b", value_delimiter = ',')]
    cors_origins: Vec<String>,

    /// Serve tools beyond loopback with no key
    #[arg(long, env = "TOOLGATE_ALLOW_UNAUTHENTICATED_TOOLS")]
    #[arg(value_parser = BoolishValueParser::new())]
    allow_unauthenticated_tools: bool,

    /// The runtimes that a request may choose, such as 'docker:python:*'; repeatable
    #[arg(long, env = "TOOLGATE_ALLOW_RUNTIME", value_name = "GLOB")]
    allow_runtime: Vec<String>,

    /// Let a sandbox in a container or a pod ask for `root`, with the engine's default capabilities
    #[arg(long, env = "TOOLGATE_ALLOW_ROOT", value_parser = BoolishValueParser::new())]
    allow_root: bool,

    /// The most sandboxes that /sandboxes keeps at once
    #[arg(long, env = "TOOLGATE_MAX_SANDBOXES", value_name = "N", default_value_t = 64)]
    pub(crate) max_sandboxes: u16,

    /// Turn on /cors-proxy, by which a web page reaches MCP servers
    #[arg(long, env = "TOOLGATE_UI_MCP_PROXY", value_parser = BoolishValueParser::new())]
    ui_mcp_proxy: bool,

    /// Let that reach loopback and private addresses
    #[arg(long, env = "TOOLGATE_UI_MCP_PROXY_ALLOW_PRIVATE_URLS", value_parser = BoolishValueParser::new())]
    ui_mcp_proxy_allow_private_urls: bool,

    #[command(flatten)]
    asking: AskingFlag,

    /// Does nothing; accepted so that a llamafile command line works
    #[arg(long)]
    server: bool,
}

impl HttpFlags {
    /// Adds the flags that apply to each agent's settings.
    pub(crate) fn amend(&self, layer: &mut SettingsLayer) {
        layer.allow_root = self.allow_root.then_some(true);
        layer.key_files.extend(self.api_key_file.clone());
        layer.allow_runtime = lines(&self.allow_runtime).map(Into::into).collect();
    }

    pub(crate) fn into_options(self, is_agent: bool) -> Options {
        Options {
            host: self.host,
            port: self.port,
            keys: self.api_key,
            key_file: self.api_key_file,
            prefix: self.api_prefix.unwrap_or_default(),
            cors_origins: self.cors_origins,
            allow_unauthenticated_tools: self.allow_unauthenticated_tools,
            operator_token: self.operator_token,
            asking: self.asking.into(),
            proxy: match (self.ui_mcp_proxy || is_agent, self.ui_mcp_proxy_allow_private_urls) {
                (false, _) => Proxy::Off,
                (true, false) => Proxy::Public,
                (true, true) => Proxy::AlsoPrivate,
            },
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct AskingFlag {
    /// When a rule says ask, let an MCP client put the question to its user
    #[arg(long, env = "TOOLGATE_MCP_ELICIT", value_parser = BoolishValueParser::new())]
    mcp_elicit: bool,
}

impl From<AskingFlag> for Asking {
    fn from(flag: AskingFlag) -> Self {
        if flag.mcp_elicit { Self::Client } else { Self::Operator }
    }
}
