//! The runtime's end of every TCP connection that crosses the pipe.
//!
//! [`Network`] listens on the runtime's loopback, and forwards each connection to the gateway as a
//! [`Tunnel`]. [`dial`] handles the other direction, for published ports. The gateway decides what
//! is allowed.

mod owner;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use toolgate_protocol::call::{Event, Failure};
use toolgate_protocol::network::{
    Accepted, Dial, Listener, Listeners, MAX_CONNECTIONS, TRUST_VARIABLES,
};
use toolgate_protocol::pipe::{Pipe, Stream, Tunnel};
use toolgate_protocol::sockets::accept_with_retry;

use crate::paths;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

/// Every runtime with listeners has a private `/dev/shm`, and no workspace lies there.
const TRUST_FILE: &str = "/dev/shm/.toolgate-ca.pem";

pub(crate) struct Network {
    /// Each listener with its index in [`Listeners::forwards`], or `None` for the proxy.
    listeners: Vec<(std::net::TcpListener, Option<usize>)>,
}

impl Network {
    /// Binds the listeners. Adds the proxy and certificate variables to `variables`, except those
    /// that the user has set.
    pub(crate) fn listen(
        plan: Option<&Listeners>,
        variables: &mut BTreeMap<String, OsString>,
    ) -> Result<Self, String> {
        let Some(Listeners { forwards, trust }) = plan else {
            return Ok(Self { listeners: Vec::new() });
        };
        let bind = |address: SocketAddr| {
            let listener = std::net::TcpListener::bind(address);
            let listener = listener.and_then(|new| new.set_nonblocking(true).map(|()| new));
            listener
                .map_err(|e| format!("cannot listen on {address} inside: {}", paths::plainly(&e)))
        };
        let mut listeners = Vec::new();
        for (index, &address) in forwards.iter().enumerate() {
            listeners.push((bind(address)?, Some(index)));
        }
        let proxy = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let url = format!("http://{}", proxy.local_addr().map_err(|cause| cause.to_string())?);
        listeners.push((proxy, None));

        let mut set = |names: &[&str], value: &str| {
            for &name in names {
                variables.entry(name.into()).or_insert_with(|| value.into());
            }
        };
        set(&PROXY_VARIABLES, &url);
        if let Some(certificates) = trust {
            std::fs::write(TRUST_FILE, certificates).map_err(|cause| {
                format!("cannot write {TRUST_FILE}: {}", paths::plainly(&cause))
            })?;
            set(&TRUST_VARIABLES, TRUST_FILE);
        }
        Ok(Self { listeners })
    }

    pub(crate) fn start(self, pipe: &Arc<Pipe>) -> io::Result<()> {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        for (listener, forward) in self.listeners {
            let listener = TcpListener::from_std(listener)?;
            tokio::spawn(accept(listener, forward, pipe.clone(), slots.clone()));
        }
        Ok(())
    }
}

async fn accept(
    listener: TcpListener,
    forward: Option<usize>,
    pipe: Arc<Pipe>,
    slots: Arc<Semaphore>,
) {
    loop {
        let socket = accept_with_retry(|| listener.accept()).await;
        let (slot, pipe) = (slots.clone().acquire_owned().await, pipe.clone());
        tokio::spawn(async move {
            let _slot = slot;
            forward_to_gateway(socket, forward, &pipe).await
        });
    }
}

async fn forward_to_gateway(
    socket: TcpStream,
    forward: Option<usize>,
    pipe: &Pipe,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let ports = (socket.peer_addr()?.port(), socket.local_addr()?.port());
    let call = tokio::task::spawn_blocking(move || owner::call_behind(ports)).await?;
    let mut stream = pipe.open()?;
    stream.sender.send(&Accepted { listener: Listener::Network { forward }, call }).await?;
    Tunnel::from(stream).splice(socket).await
}

pub(crate) async fn dial(Dial { port }: Dial, mut stream: Stream) -> io::Result<()> {
    // A server that binds `localhost` may listen on either address.
    let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let socket = TcpStream::connect(&loopback.map(|ip| SocketAddr::new(ip, port))[..]).await;
    let no_listener = |_| Failure::new(format!("nothing listens on port {port} inside"));
    stream.sender.send(&Event::Done(socket.as_ref().map(drop).map_err(no_listener))).await?;
    let socket = socket?;
    socket.set_nodelay(true)?;
    Tunnel::from(stream).splice(socket).await
}
