//! Compares how a server describes its tools with what the user last saw.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::mcp::RemoteTool;
use crate::store::mcp_reviews::Wording;

/// No tool has an empty name.
const INSTRUCTIONS: &str = "";

/// One tool, or the server's instructions, for `toolgate mcp review`.
pub struct Description {
    /// Empty for the instructions.
    pub tool: String,
    /// As the user last saw it. `None` if it is new.
    pub seen: Option<String>,
    /// `None` if it is gone.
    pub current: Option<String>,
}

pub(super) fn wording(tools: &[RemoteTool], instructions: Option<&str>) -> Wording {
    let instructions = instructions.map(|text| (INSTRUCTIONS.into(), json!({"description": text})));
    tools.iter().map(|tool| (tool.name.clone(), tool.wording())).chain(instructions).collect()
}

/// `None` if nothing is new or different. A tool that has gone can say nothing to a model.
pub(super) fn warning(server: &str, seen: &Wording, current: &Wording) -> Option<String> {
    let changed = current.iter().filter(|(name, wording)| seen.get(*name) != Some(wording));
    let names = Vec::from_iter(
        changed.map(|(name, _)| if name == INSTRUCTIONS { "its instructions" } else { name }),
    );
    (!names.is_empty()).then(|| {
        format!(
            "the MCP server {server} has changed what it tells the model since you last saw it ({:.200}). \
             `toolgate mcp review {server}` shows the change",
            names.join(", ")
        )
    })
}

pub(super) fn descriptions(seen: &Wording, current: &Wording) -> Vec<Description> {
    let describe = |tool: &String| Description {
        tool: tool.clone(),
        seen: seen.get(tool).map(as_text),
        current: current.get(tool).map(as_text),
    };
    BTreeSet::from_iter(seen.keys().chain(current.keys())).into_iter().map(describe).collect()
}

/// The description, and then a line for each other field.
fn as_text(wording: &Value) -> String {
    let others = wording
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| *name != "description" && !value.is_null());
    let description = wording["description"].as_str().unwrap_or_default();
    others
        .fold(format!("{description}\n"), |text, (name, value)| format!("{text}{name}: {value}\n"))
}
