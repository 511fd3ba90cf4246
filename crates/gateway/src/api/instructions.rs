//! Writes what a model should know of an agent's skills and MCP servers. Chat's prompt and the MCP server's
//! `instructions` both end with it.

use std::fmt::Write;

use super::agent::Agent;
use crate::model::policy::Decision;

/// The most characters of one description, as in the Agent Skills specification.
const MAX_DESCRIPTION: usize = 1024;
/// The descriptions of many skills share this many characters.
const ALL_DESCRIPTIONS: usize = 16_000;
const MAX_SERVER_INSTRUCTIONS: usize = 2000;

impl Agent {
    /// Empty if there is nothing to say. Each part starts on a new line.
    pub fn instructions(&self) -> String {
        let (mut text, skills) = (String::new(), self.skills());
        let listed = Vec::from_iter(skills.all.iter().filter(|skill| skill.is_listed));
        if self.tools.iter().any(|tool| tool.uses_cwd) && !listed.is_empty() {
            let (folder, size) =
                (skills.folder.display(), MAX_DESCRIPTION.min(ALL_DESCRIPTIONS / listed.len()));
            let _ = write!(
                text,
                "\nBefore a task that one of these skills is for, read {folder}/NAME/SKILL.md and follow it:"
            );
            for skill in listed {
                let _ = write!(text, "\n- {}: {:.size$}", skill.name, skill.description);
                if skill.page != "SKILL.md" {
                    let _ = write!(text, " (read {folder}/{}/{})", skill.name, skill.page);
                }
            }
        }
        for server in &self.mcp {
            let may_run =
                |tool| self.policy().decide_mcp(server.name(), tool).decision != Decision::Deny;
            let tools = server.tools();
            if let Some(said) = server
                .instructions()
                .filter(|_| !server.spec().is_command_only && tools.iter().any(may_run))
            {
                let _ = write!(
                    text,
                    "\nThe MCP server behind the {}_* tools says: {:.MAX_SERVER_INSTRUCTIONS$}",
                    server.name(),
                    said.trim()
                );
            }
        }
        text
    }
}
