//! The runtime's end of every TCP connection that crosses the pipe.
//!
//! [`Network`] listens on the runtime's loopback: for the proxy's clients, for the host's forwarded ports, and for
//! the programs that connect `direct`ly, after asking its `dns`. A [`Forwarder`] carries each connection to the
//! gateway, which decides what is allowed. [`dial`] handles the other direction, for published ports.

mod direct;
mod dns;
mod dns_query;
mod forwarder;
mod owner;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use toolgate_jail::Monitor;
use toolgate_protocol::call::{Event, Failure};
use toolgate_protocol::network::{
    Dial, Direct, Listen, Listener, Listeners, NAME_SERVER, TRUST_VARIABLES,
};
use toolgate_protocol::pipe::{Pipe, Stream, Tunnel};

use crate::paths;
use direct::Router;
use forwarder::Forwarder;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

/// Every runtime with listeners has a private `/dev/shm`, and no workspace lies there.
const TRUST_FILE: &str = "/dev/shm/.toolgate-ca";

/// The sockets, from when they are bound until the pipe is up.
pub(crate) struct Network {
    proxy: TcpListener,
    forwards: Vec<(SocketAddr, TcpListener)>,
    name_server: Option<UdpSocket>,
    router: Router,
}

/// A [`Network`] that is serving.
pub(crate) struct Serving {
    forwarder: Forwarder,
    router: Arc<Mutex<Router>>,
    forwards: Mutex<BTreeSet<SocketAddr>>,
}

impl Network {
    /// Binds the listeners. Adds the proxy and certificate variables to `variables`, except those
    /// that the user has set.
    pub(crate) fn listen(
        plan: &Listeners,
        name_server: Option<UdpSocket>,
        monitor: Option<Monitor>,
        variables: &mut BTreeMap<String, OsString>,
    ) -> Result<Self, String> {
        let forwards = plan
            .forwards
            .iter()
            .map(|&at| Ok((at, bind_or_explain(at)?)))
            .collect::<Result<_, String>>()?;
        let proxy = bind_or_explain((Ipv4Addr::LOCALHOST, 0).into())?;
        let url = format!("http://{}", proxy.local_addr().map_err(|cause| cause.to_string())?);

        let mut set = |names: &[&str], value: &str| {
            for &name in names {
                variables.entry(name.into()).or_insert_with(|| value.into());
            }
        };
        // Several gateways may each have a worker in one pod, and each gateway has an authority of its own.
        let is_taken = std::path::Path::new(TRUST_FILE).with_extension("pem").exists();
        let own = if is_taken { format!("-{}", std::process::id()) } else { String::new() };
        let [trust_file, java_file] = ["pem", "jks"].map(|end| format!("{TRUST_FILE}{own}.{end}"));
        let write = |path, bytes: &[u8]| {
            std::fs::write(path, bytes)
                .map_err(|cause| format!("cannot write {path}: {}", paths::plainly(&cause)))
        };
        set(&PROXY_VARIABLES, &url);
        if let Some(certificates) = &plan.trust {
            write(&trust_file, certificates.as_bytes())?;
            set(&TRUST_VARIABLES, &trust_file);
        }
        if let Some(store) = &plan.java_trust {
            write(&java_file, store)?;
            // The user's own options come last, and so win.
            let name = "JAVA_TOOL_OPTIONS";
            let mut options = OsString::from(format!("-Djavax.net.ssl.trustStore={java_file} "));
            options.extend(variables.remove(name).or_else(|| std::env::var_os(name)));
            variables.insert(name.into(), options);
        }
        let name_server = name_server.or_else(|| UdpSocket::bind(NAME_SERVER).ok());
        Ok(Self { proxy, forwards, name_server, router: Router::new(monitor) })
    }

    /// Prepares for direct connections now, and says which of them will work.
    pub(crate) fn open(&mut self) -> Direct {
        match (self.router.try_redirect(), &self.name_server) {
            (_, None) => Direct::None,
            (true, _) => Direct::All,
            (false, _) if dns::is_asked() => Direct::KnownPorts,
            (false, _) => Direct::None,
        }
    }

    pub(crate) fn start(self, pipe: &Arc<Pipe>) -> io::Result<Serving> {
        let (forwarder, router) = (Forwarder::new(pipe), Arc::new(Mutex::new(self.router)));
        forwarder.serve(self.proxy, |_| Some(Listener::Proxy))?;
        let forwards = Mutex::new(self.forwards.iter().map(|(at, _)| *at).collect());
        for (at, listener) in self.forwards {
            forwarder.serve(listener, move |_| Some(Listener::Forward(at)))?;
        }
        direct::serve_new_listeners(&router, &forwarder)?;
        if let Some(socket) = self.name_server {
            dns::serve(socket, router.clone(), forwarder.clone())?;
        }
        Ok(Serving { forwarder, router, forwards })
    }
}

impl Serving {
    pub(crate) fn listen(&self, Listen { forwards }: Listen) -> Result<(), Failure> {
        let (mut known, failure) =
            (self.forwards.lock(), |cause: io::Error| Failure::new(cause.to_string()));
        for at in forwards {
            if !known.contains(&at) {
                let listener = bind_or_explain(at).map_err(Failure::new)?;
                self.forwarder
                    .serve(listener, move |_| Some(Listener::Forward(at)))
                    .map_err(failure)?;
                known.insert(at);
            }
        }
        self.router.lock().try_redirect();
        direct::serve_new_listeners(&self.router, &self.forwarder).map_err(failure)
    }
}

fn bind_or_explain(address: SocketAddr) -> Result<TcpListener, String> {
    TcpListener::bind(address)
        .map_err(|cause| format!("cannot listen on {address} inside: {}", paths::plainly(&cause)))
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
