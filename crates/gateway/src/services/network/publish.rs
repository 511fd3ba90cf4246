//! Publishes ports of a runtime's loopback on the host's loopback, for `--publish`.

use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use toolgate_protocol::network::MAX_CONNECTIONS;
use toolgate_protocol::sockets::accept_with_retry;

use crate::base::error::StartError;
use crate::model::network::Publication;
use crate::runtime::Runtime;

/// Dropping the result closes the ports.
pub(crate) async fn open(
    ports: &[Publication],
    runtime: &Arc<Runtime>,
) -> Result<JoinSet<()>, StartError> {
    let mut listeners = JoinSet::new();
    for (index, &Publication { outside, inside }) in ports.iter().enumerate() {
        if ports[..index].contains(&ports[index]) {
            continue;
        }
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, outside)).await.map_err(|cause| {
                StartError::new(format!("cannot publish on 127.0.0.1:{outside}: {cause}"))
                    .hint(format!("choose another port on the host: --publish PORT:{inside}"))
            })?;
        listeners.spawn(accept(listener, inside, runtime.clone()));
    }
    Ok(listeners)
}

async fn accept(listener: TcpListener, port: u16, runtime: Arc<Runtime>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        connections.spawn(carry_in(
            accept_with_retry(|| listener.accept()).await,
            port,
            runtime.clone(),
        ));
    }
}

async fn carry_in(socket: TcpStream, port: u16, runtime: Arc<Runtime>) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    runtime.dialer().await.dial(port).await?.splice(socket).await
}
