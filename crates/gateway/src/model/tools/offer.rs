//! Describes a tool in the form that frontends list, whether it is built in or comes from an MCP server.

use serde_json::Value;

use super::Access;

/// One tool that an agent may call.
#[derive(Clone)]
pub struct Offer {
    pub name: String,
    pub display_name: String,
    pub description: String,
    /// The JSON Schema of the arguments.
    pub parameters: Value,
    /// The JSON Schema of an MCP tool's structured result.
    pub output_schema: Option<Value>,
    pub access: Access,
    pub hints: Hints,
    pub uses_cwd: bool,
    pub is_mcp: bool,
}

/// MCP's tool annotations, such as `destructiveHint`.
#[derive(Clone, Copy)]
pub struct Hints {
    pub is_destructive: bool,
    pub is_idempotent: bool,
    pub is_open_world: bool,
}
