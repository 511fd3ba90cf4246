//! Accepts connections inside the runtime, and carries each to the gateway on a stream of its own.

use std::io;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use toolgate_protocol::network::{Accepted, Listener, MAX_CONNECTIONS};
use toolgate_protocol::pipe::{Pipe, Stream, Tunnel};
use toolgate_protocol::sockets::accept_with_retry;

use super::direct::destination;
use super::owner::{self, ClientSocket};

#[derive(Clone)]
pub(super) struct Forwarder {
    pipe: Arc<Pipe>,
    slots: Arc<Semaphore>,
}

impl Forwarder {
    pub(super) fn new(pipe: &Arc<Pipe>) -> Self {
        Self { pipe: pipe.clone(), slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }

    /// `classify` says what a connection is for, from the address that it was made to. `None` drops it.
    pub(super) fn serve(
        &self,
        listener: std::net::TcpListener,
        classify: impl Fn(std::net::SocketAddr) -> Option<Listener> + Send + 'static,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, forwarder) = (TcpListener::from_std(listener)?, self.clone());
        tokio::spawn(async move {
            loop {
                let socket = accept_with_retry(|| listener.accept()).await;
                let Ok((from, to)) =
                    socket.peer_addr().and_then(|from| Ok((from, destination(&socket)?)))
                else {
                    continue;
                };
                let Some(purpose) = classify(to) else { continue };
                let (slot, forwarder) =
                    (forwarder.slots.clone().acquire_owned().await, forwarder.clone());
                tokio::spawn(async move {
                    let _slot = slot;
                    forwarder.carry(socket, purpose, ClientSocket::Tcp { from, to }).await
                });
            }
        });
        Ok(())
    }

    /// Opens a stream in the name of the call whose process has the `client` socket.
    pub(super) async fn open(
        &self,
        listener: Listener,
        client: ClientSocket,
    ) -> io::Result<Stream> {
        let call = tokio::task::spawn_blocking(move || owner::call_behind(client)).await?;
        let mut stream = self.pipe.open()?;
        stream.sender.send(&Accepted { listener, call }).await?;
        Ok(stream)
    }

    async fn carry(
        &self,
        socket: TcpStream,
        purpose: Listener,
        client: ClientSocket,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        Tunnel::from(self.open(purpose, client).await?).splice(socket).await
    }
}
