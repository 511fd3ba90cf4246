//! Catches the connections of programs that use no proxy.
//!
//! The [`Router`] makes up an address for each name that is looked up, and later turns the address of a
//! connection back into that name. In a sandbox the kernel redirects every connection to one listener. Where that
//! cannot be set up, as in a container, each name gets a loopback address with listeners on a few ports.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::sockopt;
use toolgate_jail::Monitor;
use toolgate_protocol::network::Listener;

use super::forwarder::Forwarder;

/// An address is never used for a second name, because a program may remember it for ever.
const MAX_NAMES: usize = 16_384;
const MAX_LISTENERS: usize = 256;
/// This range is set aside for benchmarks, so no real host is in it.
const FIRST_REDIRECTED: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const FIRST_ON_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 18, 0, 1);

#[derive(Default)]
pub(super) struct Router {
    /// Present until the redirect has been tried.
    monitor: Option<Monitor>,
    is_redirected: bool,
    addresses: HashMap<String, Ipv4Addr>,
    names: HashMap<IpAddr, String>,
    bound: HashSet<SocketAddr>,
    /// The listeners that nothing accepts from yet.
    new_listeners: Vec<TcpListener>,
}

impl Router {
    pub(super) fn new(monitor: Option<Monitor>) -> Self {
        Self { monitor, ..Self::default() }
    }

    /// Returns whether connections are redirected.
    pub(super) fn try_redirect(&mut self) -> bool {
        if let Some(monitor) = self.monitor.take() {
            let mut redirect = |loopback: IpAddr| {
                let listener = TcpListener::bind((loopback, 0))?;
                monitor.redirect(listener.local_addr()?).map(|()| self.new_listeners.push(listener))
            };
            self.is_redirected = redirect(Ipv4Addr::LOCALHOST.into()).is_ok();
            // Names need only IPv4, and the kernel may have IPv6 turned off.
            let _ = redirect(Ipv6Addr::LOCALHOST.into());
        }
        self.is_redirected
    }

    /// `None` if there are too many names.
    pub(super) fn address_of(&mut self, name: &str, ports: &[u16]) -> Option<Ipv4Addr> {
        let first = if self.try_redirect() { FIRST_REDIRECTED } else { FIRST_ON_LOOPBACK };
        let count = self.addresses.len();
        if count < MAX_NAMES && !self.addresses.contains_key(name) {
            let address = Ipv4Addr::from_bits(first.to_bits() + count as u32);
            self.addresses.insert(name.into(), address);
            self.names.insert(address.into(), name.into());
        }
        let address = *self.addresses.get(name)?;
        for at in ports.iter().map(|&port| SocketAddr::from((address, port))) {
            if !self.is_redirected && self.bound.len() < MAX_LISTENERS && !self.bound.contains(&at)
            {
                // A server inside that listens on every address has the port already. The name then gets no
                // address, so that its clients do not reach that server by mistake.
                match TcpListener::bind(at) {
                    Ok(listener) => self.new_listeners.push(listener),
                    Err(_) if ports.len() == 1 => return None,
                    Err(_) => continue,
                }
                self.bound.insert(at);
            }
        }
        Some(address)
    }

    /// `None` for a connection to the redirect's own listener.
    fn target(&self, to: SocketAddr) -> Option<String> {
        match self.names.get(&to.ip()) {
            Some(name) => Some(format!("{name}:{}", to.port())),
            None => (!to.ip().is_loopback()).then(|| to.to_string()),
        }
    }
}

pub(super) fn serve_new_listeners(
    router: &Arc<Mutex<Router>>,
    forwarder: &Forwarder,
) -> io::Result<()> {
    for listener in std::mem::take(&mut router.lock().new_listeners) {
        let router = router.clone();
        forwarder.serve(listener, move |to| router.lock().target(to).map(Listener::Direct))?;
    }
    Ok(())
}

/// The address that the client connected to, before any redirect.
pub(super) fn destination(socket: &tokio::net::TcpStream) -> io::Result<SocketAddr> {
    let own = socket.local_addr()?;
    let original = match own {
        SocketAddr::V4(_) => sockopt::ip_original_dst(socket).map(SocketAddr::V4),
        SocketAddr::V6(_) => sockopt::ipv6_original_dst(socket).map(SocketAddr::V6),
    };
    Ok(original.unwrap_or(own))
}
