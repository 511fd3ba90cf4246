//! The server's options as the command line gives them. `Server::bind` validates them.

use std::path::PathBuf;

pub struct Options {
    pub host: String,
    pub port: Option<u16>,
    pub keys: Vec<String>,
    pub key_file: Option<PathBuf>,
    pub prefix: String,
    pub cors_origins: Vec<String>,
    pub allow_unauthenticated_tools: bool,
    pub operator_token: Option<String>,
    pub asking: Asking,
    pub proxy: Proxy,
}

/// What `/cors-proxy` may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    Off,
    Public,
    AlsoPrivate,
}

/// Who answers when a rule says `ask`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Operator,
    /// The operator, or the MCP client's user if the client can show a question.
    Client,
}
