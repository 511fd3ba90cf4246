//! Builds the system prompt. The prompt is short, since a small local model has little context to spare.

use std::collections::BTreeMap;
use std::fmt::Write;

use toolgate_gateway::{Access, Agent, Offer};

use crate::state::ConversationState;
use crate::transcript::Topic;

const TASK: &str = "You work in the user's project. You cannot see its files, so call a tool to read, change or run anything. \
    Use relative paths, and copy names and text exactly from the request. Be brief.";
const INSTRUCTIONS_FILE: &str = "AGENTS.md";

/// Reads the project's `AGENTS.md`, once for each message. The agent can write that file, so it is
/// read through the runtime and not on the host.
pub(super) async fn guide(conversation: &ConversationState) -> Option<String> {
    let agent = conversation.agent().ok()??;
    if conversation.uses_cwd().await { agent.page(INSTRUCTIONS_FILE).await } else { None }
}

pub(super) fn parts(
    conversation: &ConversationState,
    tools: &[Offer],
    guide: Option<&str>,
) -> BTreeMap<Topic, String> {
    let guide =
        guide.map(|text| format!("The project's {INSTRUCTIONS_FILE}:\n{}", text.trim_end()));
    let mut parts = serde_json::json!([runtime(conversation, tools), guide.unwrap_or_default()]);
    // The stored prompt has no secrets, and must be found equal to this one.
    conversation.context.gateway.redact(&mut parts);
    let text = |index: usize| parts[index].as_str().unwrap_or_default().to_owned();
    [(Topic::Runtime, text(0)), (Topic::Project, text(1))].into()
}

fn runtime(conversation: &ConversationState, tools: &[Offer]) -> String {
    let agent = conversation.agent().ok().flatten();
    let Some(agent) = agent.filter(|_| tools.iter().any(|tool| tool.uses_cwd)) else {
        let own = agent.filter(|_| tools.iter().any(|tool| tool.is_mcp)).map(Agent::instructions);
        return format!("You are a helpful assistant.{}", own.unwrap_or_default());
    };
    let mut prompt = TASK.to_owned();
    // Given the workspace's absolute path, a small model builds wrong paths from it. Relative ones always work.
    let (reach, chosen) = (agent.reach(), conversation.view().options.cwd.clone());
    if let Some(folder) = chosen.filter(|folder| *folder != reach.cwd) {
        let _ = write!(
            prompt,
            "\nRelative paths start in {}",
            folder.strip_prefix(&format!("{}/", reach.cwd)).unwrap_or(&folder)
        );
    }
    if reach.write.is_empty() {
        prompt += "\nEvery file is read-only.";
    }
    for (label, value) in
        reach.rows().into_iter().filter(|(label, _)| ["network", "secrets"].contains(label))
    {
        let _ = write!(prompt, "\n{}{}: {value:.1000}", label[..1].to_uppercase(), &label[1..]);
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
    prompt + &agent.instructions()
}
