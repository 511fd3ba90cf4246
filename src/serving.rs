//! Starts a gateway with its chat, and a server in front of them if that is wanted.

use std::error::Error;
use std::io;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use toolgate_chat::{Chat, Models};
use toolgate_gateway::Gateway;
use toolgate_server::Server;

use crate::flags::model::ModelArgs;
use crate::flags::runtime::RuntimeFlags;
use crate::flags::server::HttpFlags;
use crate::output::{banner, progress, report};
use crate::process::command_line;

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
    let mut config = runtime.into_config(|layer| {
        if let Some(http) = &http {
            http.amend(layer);
        }
    })?;
    let (model, max_turns) = model.resolve()?;
    config.llm.max_turns = max_turns.or(config.llm.max_turns);
    let models = Models::new(model, &mut config)?;

    let (mut server, mut token) = (None, None);
    if let Some(http) = http {
        config.max_sandboxes = http.max_sandboxes.into();
        let options = http.into_options(is_agent);
        server = Some(Server::bind(&options, &models, &mut config).await?);
        report::warnings(&config.unavailable_warnings()?);
        token = config.operator_token.clone().filter(|_| options.operator_token.is_none());
        allow_many_files();
    } else {
        config.others.clear();
    }
    if command_line::conceal().is_none() {
        report::say(io::stderr(), "warning: other processes can read the keys on the command line");
    }
    let chat = Chat::start(Arc::new(Gateway::start(&config).await?), &config, models)?;
    report::warnings(&chat.models.warnings());
    if let Some(server) = &server {
        banner::of_server(server, &chat, token).await;
    }
    progress::show(&chat.gateway);
    Ok(Started { chat, server })
}

/// Each sandbox takes five descriptors, and the usual allowance is 1,024.
fn allow_many_files() {
    const ENOUGH: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: current.map(|n| n.max(wanted)), maximum });
}
