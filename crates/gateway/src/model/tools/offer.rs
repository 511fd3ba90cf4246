use serde_json::Value;

use super::Access;

/// A tool as one agent has it, for a door to list: a built-in one, or an MCP server's.
#[derive(Clone)]
pub struct Offer {
    pub name: String,
    pub display_name: String,
    pub description: String,
    /// The JSON Schema of the arguments.
    pub parameters: Value,
    pub access: Access,
    pub hints: Hints,
    pub uses_cwd: bool,
    pub is_mcp: bool,
}

/// As MCP means them.
#[derive(Clone, Copy)]
pub struct Hints {
    pub is_destructive: bool,
    pub is_idempotent: bool,
    pub is_open_world: bool,
}
