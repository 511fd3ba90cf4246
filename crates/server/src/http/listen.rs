//! Binds the server's TCP socket.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpListener;
use toolgate_gateway::StartError;

pub(crate) const DEFAULT_PORT: u16 = 8080;
const PORTS_TRIED: u16 = 100;

/// Binds exactly `port` if one is given. Otherwise binds the first free port from the default upward.
pub(crate) async fn bind(
    host: &str,
    port: Option<u16>,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let host = host.trim_matches(['[', ']']);
    let (mut next, last) = port.map_or((DEFAULT_PORT, DEFAULT_PORT + PORTS_TRIED), |p| (p, p));
    loop {
        let bound = TcpListener::bind((host, next)).await;
        match bound.and_then(|listener| Ok((listener.local_addr()?, listener))) {
            Ok((address, listener)) => return Ok((listener, address)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && next < last => next += 1,
            Err(cause) => {
                let error = StartError::new(format!("cannot listen on {host}:{next}: {cause}"));
                return Err(error.hint("choose another --host or --port"));
            }
        }
    }
}
