//! Wire types for connections that cross the pipe.
//!
//! The plan's [`Listeners`] tell the worker where to listen. For each outgoing connection, the
//! worker opens a stream with [`Accepted`]. For each incoming connection, the gateway opens a
//! stream with [`Dial`]. After those first messages, the stream is a `Tunnel` of plain bytes.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// The environment variable that holds the id of the call that started a command.
pub const CALL_VARIABLE: &str = "TOOLGATE_CALL";

/// The environment variables in which various programs expect a file of certificates to trust.
pub const TRUST_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// How many connections may be open at once, in each direction. Further ones wait.
pub const MAX_CONNECTIONS: usize = 256;

/// What a worker listens for on its loopback, besides the proxy's port, which it picks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Listeners {
    /// Addresses whose connections are forwarded to a port of the host's loopback.
    pub forwards: Vec<SocketAddr>,
    /// The certificates that commands should trust, in PEM.
    pub trust: Option<String>,
}

/// Opens the worker's stream for a connection that it has accepted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub listener: Listener,
    /// The client's [`CALL_VARIABLE`].
    pub call: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Listener {
    /// `forward` is an index into [`Listeners::forwards`], or `None` for the proxy.
    Network { forward: Option<usize> },
    /// The launchers' socket.
    Tools,
}

/// Connects to a port of the runtime's loopback.
#[derive(Debug, Serialize, Deserialize)]
pub struct Dial {
    pub port: u16,
}
