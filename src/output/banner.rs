//! Prints the summary that `serve` and `chat` show at start: the address, the model, and each agent's
//! reach.

use std::io;

use rustix::fs::FileType;
use toolgate_chat::{Chat, Options};
use toolgate_gateway::Agent;
use toolgate_server::Server;

use super::report;

/// `generated` is the operator token, unless the user gave it.
pub(crate) async fn of_server(server: &Server, chat: &Chat, generated: Option<String>) {
    report::warnings(&server.warnings);
    report::say(io::stdout(), format_args!("toolgate is listening on {}", server.url()));
    of_chat(chat).await;

    // If stdout is a file, it may lie in the workspace, where the agent could read the token.
    let is_file = rustix::fs::fstat(io::stdout())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile);
    let (token, query) = match &generated {
        None => ("as given", String::new()),
        Some(_) if is_file => {
            ("not written to a file; pass --operator-token to know it", String::new())
        }
        Some(token) => (&**token, format!("?token={token}")),
    };
    report::say(io::stdout(), format_args!("web UI: {}/{query}", server.url()));
    report::say(io::stdout(), format_args!("operator token: {token}"));
}

pub(crate) async fn of_chat(chat: &Chat) {
    if let Ok(choice) = chat.models.choice(&Options::default()) {
        report::row("model", chat.models.label(&choice));
    }
    for agent in chat.gateway.agents() {
        of_agent(agent).await;
    }
    for draft in chat.gateway.open_drafts() {
        report::row("draft", format_args!("{}, a private copy of {}", draft.name, draft.workspace));
    }
    if chat.gateway.agents().is_empty() {
        report::row("tools", "none; turn them on with --tools all");
    }
}

async fn of_agent(agent: &Agent) {
    if let Some(name) = &agent.name {
        report::say(io::stdout(), format_args!("agent {name}"));
    }
    let names: Vec<_> = agent.tools.iter().map(|tool| tool.name).collect();
    report::row(
        "tools",
        if names.is_empty() { "none of its own".into() } else { names.join(", ") },
    );
    let plugins: Vec<_> = agent.plugins.iter().map(|tool| &*tool.name).collect();
    if !plugins.is_empty() {
        report::row("plugins", plugins.join(", "));
    }
    for server in &agent.mcp {
        let state = server.state().map_or("not up".into(), |count| format!("{count} tools"));
        report::row(
            "mcp",
            format_args!("{} ({state}), {}", server.name(), report::place(server.is_sandboxed())),
        );
    }
    report::skills(&Vec::from_iter(agent.skills().all.iter().map(|skill| skill.name.clone())));
    report::reach(&agent.whole_reach());
    report::env_files(&agent.readable_env_files().await);
    report::undo(&agent.coverage(), false);
    report::warnings(&agent.warnings());
}
