//! Publishes ports of a runtime's loopback on the host's loopback, for `--publish`.

use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use toolgate_protocol::network::MAX_CONNECTIONS;
use toolgate_protocol::sockets::accept_with_retry;

use crate::base::error::StartError;
use crate::model::network::Publication;
use crate::runtime::Runtime;

/// Binds the host's side of each port, or of none.
pub(crate) async fn bind(ports: &[Publication]) -> Result<Vec<(TcpListener, u16)>, StartError> {
    let mut bound = Vec::new();
    for (index, &Publication { outside, inside }) in ports.iter().enumerate() {
        if ports[..index].contains(&ports[index]) {
            continue;
        }
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, outside)).await.map_err(|cause| {
                StartError::new(format!("cannot publish on 127.0.0.1:{outside}: {cause}"))
                    .hint(format!("choose another port on the host: --publish PORT:{inside}, or the same in the config's network.publish"))
            })?;
        bound.push((listener, inside));
    }
    Ok(bound)
}

/// Carries each connection to `port` of the current `runtime`. Dropping the future closes the port.
pub(crate) async fn serve(
    listener: TcpListener,
    port: u16,
    runtime: watch::Receiver<Arc<Runtime>>,
) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let socket = accept_with_retry(|| listener.accept()).await;
        connections.spawn(carry_in(socket, port, runtime.borrow().clone()));
    }
}

async fn carry_in(socket: TcpStream, port: u16, runtime: Arc<Runtime>) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    runtime.dialer().await.dial(port).await?.splice(socket).await
}
