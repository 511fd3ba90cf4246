//! Builds the system prompt. The prompt is short, since a small local model has little context to spare.

use std::fmt::Write;

use toolgate_gateway::{Access, Offer};

use crate::state::ConversationState;

const INSTRUCTIONS_FILE: &str = "AGENTS.md";

/// Reads the project's `AGENTS.md`, once for each message. The agent can write that file, so it is
/// read through the runtime and not on the host.
pub(super) async fn instructions(conversation: &ConversationState) -> Option<String> {
    let agent = conversation.agent().ok()??;
    if conversation.uses_cwd().await { agent.page(INSTRUCTIONS_FILE).await } else { None }
}

pub(super) fn system(
    conversation: &ConversationState,
    tools: &[Offer],
    instructions: Option<&str>,
) -> String {
    let agent = conversation.agent().ok().flatten();
    let Some(agent) = agent.filter(|_| tools.iter().any(|tool| tool.uses_cwd)) else {
        return "You are a helpful assistant.".into();
    };
    let (reach, chosen) = (agent.reach(), conversation.view().options.cwd.clone());
    let mut prompt = format!(
        "You work in the user's project, through your tools. Be brief.\nFolder: {}\nRuntime: {}",
        chosen.as_ref().unwrap_or(&reach.cwd),
        reach.runtime
    );
    let told = ["writes", "network", "secrets"];
    for (label, value) in reach.rows().into_iter().filter(|(label, _)| told.contains(label)) {
        let _ = write!(prompt, "\n{}{}: {value}", label[..1].to_uppercase(), &label[1..]);
    }
    let servers = agent.mcp.iter().map(|server| server.command());
    let commands: Vec<_> =
        agent.plugins.iter().map(|plugin| &*plugin.name).chain(servers).collect();
    if !commands.is_empty() && tools.iter().any(|tool| tool.access == Access::Execute) {
        let _ = write!(
            prompt,
            "\nHost tools on PATH: {}. See $TOOLGATE_TOOLS/packages/NAME/SKILL.md",
            commands.join(", ")
        );
    }
    if let Some(instructions) = instructions {
        let _ =
            write!(prompt, "\n\nThe project's {INSTRUCTIONS_FILE}:\n{}", instructions.trim_end());
    }
    prompt
}
