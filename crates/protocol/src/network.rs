//! Wire types for connections that cross the pipe.
//!
//! The plan's [`Listeners`] tell the worker where to listen. For each outgoing connection, the
//! worker opens a stream with [`Accepted`]. For each incoming connection, the gateway opens a
//! stream with [`Dial`]. After those first messages, the stream is a `Tunnel` of plain bytes. A DNS
//! query also opens a stream with [`Accepted`], and gets one [`Resolution`].

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The environment variable that holds the id of the call that started a command.
pub const CALL_VARIABLE: &str = "TOOLGATE_CALL";

/// The environment variables in which various programs expect a file of certificates to trust.
pub const TRUST_VARIABLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// How many connections may be open at once, in each direction. Further ones wait.
pub const MAX_CONNECTIONS: usize = 256;

/// Where the worker answers DNS. Resolvers also ask here if they find no `resolv.conf`.
pub const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

/// What a worker listens for on its loopback, besides the proxy's port, which it picks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Listeners {
    /// Addresses whose connections are forwarded to a port of the host's loopback.
    pub forwards: Vec<SocketAddr>,
    /// The certificates that commands should trust, in PEM.
    pub trust: Option<String>,
    /// The same certificates as a Java key store, if the JVM's own would not do.
    pub java_trust: Option<ByteBuf>,
    /// Whether any host is allowed. If none is, direct connections are prepared only when one is needed.
    pub is_open: bool,
}

/// Which connections reach the gateway from a program that uses no proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direct {
    /// Those to any name or address, on any port.
    All,
    /// Those to a name, on the ports of its [`Resolution`].
    KnownPorts,
    None,
}

/// The gateway's answer about a name. It never asks a DNS server.
#[derive(Debug, Serialize, Deserialize)]
pub enum Resolution {
    Refused,
    /// The name means the runtime's own loopback.
    Loopback,
    /// A connection to the name could be allowed, most likely on one of these ports.
    Allowed {
        ports: Vec<u16>,
    },
}

/// Prepares a running worker for an allow list that has grown.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listen {
    /// As in [`Listeners`]. The worker may have some of them already.
    pub forwards: Vec<SocketAddr>,
}

/// Opens the worker's stream for a connection that it has accepted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub listener: Listener,
    /// The client's [`CALL_VARIABLE`].
    pub call: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Listener {
    Proxy,
    /// One of [`Listeners::forwards`].
    Forward(SocketAddr),
    /// A connection that was made straight to this `HOST:PORT`.
    Direct(String),
    /// A DNS query for `name`. `is_own` says whether that is the runtime's host name.
    Lookup {
        name: String,
        is_own: bool,
    },
    /// The launchers' socket.
    Tools,
}

/// Connects to a port of the runtime's loopback.
#[derive(Debug, Serialize, Deserialize)]
pub struct Dial {
    pub port: u16,
}
