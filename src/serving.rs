//! Starts a gateway with its chat, and a server in front of them if that is wanted.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::BoolishValueParser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use toolgate_chat::{Chat, Models};
use toolgate_gateway::Gateway;
use toolgate_server::{Options, Proxy, Server};

use crate::commands::mcp::AskingFlag;
use crate::flags::{self, RuntimeFlags};
use crate::model_flags::ModelArgs;
use crate::{banner, command_line, progress, report};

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

    /// The most sandboxes that /sandboxes keeps at once
    #[arg(long, env = "TOOLGATE_MAX_SANDBOXES", value_name = "N", default_value_t = 64)]
    max_sandboxes: u16,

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

pub(crate) struct Started {
    pub(crate) chat: Arc<Chat>,
    pub(crate) server: Option<Server>,
}

pub(crate) async fn start(
    http: Option<HttpFlags>,
    model: ModelArgs,
    runtime: RuntimeFlags,
) -> Result<Started, Box<dyn Error>> {
    let is_agent = runtime.is_agent;
    let mut setup = runtime.into_config(|settings| {
        if let Some(http) = &http {
            settings.key_files.extend(http.api_key_file.clone());
            settings.allow_runtime = flags::lines(&http.allow_runtime).map(Into::into).collect();
        }
    })?;
    let (model, max_turns) = model.resolve()?;
    setup.llm.max_turns = max_turns.or(setup.llm.max_turns);
    let models = Models::new(model, &mut setup)?;

    let (mut server, mut token) = (None, None);
    if let Some(http) = http {
        setup.max_sandboxes = http.max_sandboxes.into();
        let options = http.into_options(is_agent);
        server = Some(Server::bind(&options, &models, &mut setup).await?);
        token = setup.operator_token.clone().filter(|_| options.operator_token.is_none());
        allow_many_files();
    } else {
        setup.others.clear();
    }
    if command_line::conceal().is_none() {
        report::say(io::stderr(), "warning: other processes can read the keys on the command line");
    }
    let chat = Chat::start(Arc::new(Gateway::start(&setup).await?), &setup, models)?;
    report::warnings(&chat.models.warnings());
    if let Some(server) = &server {
        banner::of_server(server, &chat, token);
    }
    progress::show(&chat.gateway);
    Ok(Started { chat, server })
}

impl HttpFlags {
    fn into_options(self, is_agent: bool) -> Options {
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

/// Each sandbox takes five descriptors, and the usual allowance is 1,024.
fn allow_many_files() {
    const ENOUGH: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: current.map(|n| n.max(wanted)), maximum });
}
