//! Answers the runtime's DNS queries. No query is ever passed on, so a name cannot carry data out.
//!
//! The gateway says whether a name could be allowed, and the [`Router`] then makes up an IPv4 address for it. No
//! name has a record of any other type.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;

use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use toolgate_protocol::network::{Listener, NAME_SERVER, Resolution};

use super::direct::{self, Router};
use super::dns_query::Query;
use super::forwarder::Forwarder;
use super::owner::ClientSocket;

const MAX_QUERY_SIZE: usize = 1232;
const MAX_OPEN_QUERIES: usize = 32;

struct Server {
    socket: UdpSocket,
    router: Arc<Mutex<Router>>,
    forwarder: Forwarder,
}

/// Whether the runtime's resolver uses this server. A pod's template can name another.
pub(super) fn is_asked() -> bool {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let first = settings.lines().find_map(|line| line.strip_prefix("nameserver"));
    first.is_none_or(|address| address.trim().parse() == Ok(*NAME_SERVER.ip()))
}

pub(super) fn serve(
    socket: std::net::UdpSocket,
    router: Arc<Mutex<Router>>,
    forwarder: Forwarder,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let server = Arc::new(Server { socket: UdpSocket::from_std(socket)?, router, forwarder });
    tokio::spawn(async move {
        let slots = Arc::new(Semaphore::new(MAX_OPEN_QUERIES));
        loop {
            let (slot, mut query) =
                (slots.clone().acquire_owned().await, Vec::with_capacity(MAX_QUERY_SIZE));
            let Ok((_, client)) = server.socket.recv_buf_from(&mut query).await else { continue };
            let server = server.clone();
            tokio::spawn(async move {
                let _slot = slot;
                server.socket.send_to(&server.answer(&query, client).await?, client).await.ok()
            });
        }
    });
    Ok(())
}

impl Server {
    /// `None` for a malformed query.
    async fn answer(&self, query: &[u8], client: SocketAddr) -> Option<Vec<u8>> {
        let query = Query::parse(query)?;
        let address = match query.wanted_name() {
            Some(name) => self.resolve(name, client).await,
            None => None,
        };
        query.reply(address)
    }

    async fn resolve(&self, name: String, client: SocketAddr) -> Option<Ipv4Addr> {
        // Many programs look their own machine up as they start.
        let is_own =
            name.as_bytes().eq_ignore_ascii_case(rustix::system::uname().nodename().to_bytes());
        let mut stream = self
            .forwarder
            .open(
                Listener::Lookup { name: name.clone(), is_own },
                ClientSocket::Udp { from: client },
            )
            .await
            .ok()?;
        match stream.receiver.receive().await.ok()?? {
            Resolution::Refused => None,
            Resolution::Loopback => Some(Ipv4Addr::LOCALHOST),
            Resolution::Allowed { ports } => {
                let address = self.router.lock().address_of(&name, &ports);
                direct::serve_new_listeners(&self.router, &self.forwarder).ok().and(address)
            }
        }
    }
}
