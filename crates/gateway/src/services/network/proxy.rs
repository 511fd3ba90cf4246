//! Accepts each connection from the worker, and either tunnels it or hands it to the HTTP relay.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use toolgate_protocol::message;
use toolgate_protocol::network::Listener;
use toolgate_protocol::pipe::Tunnel;

use super::head::{self, Head};
use super::permit::{Client, Problem};
use super::relay;
use super::session::Destination;
use super::upstream::{Link, Route, Wire};
use super::{Network, tls};
use crate::model::network::rules;
use crate::model::network::target::Target;
use crate::runtime::Inbound;

const HEAD_LIMIT: Duration = Duration::from_secs(60);
/// How long to go on serving a client that has closed its sending half. It may still be reading, as
/// `nc` does, but has most likely gone.
const HALF_CLOSE_GRACE: Duration = Duration::from_secs(5);
const TLS_HANDSHAKE: u8 = 0x16;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

impl Network {
    pub(crate) async fn serve(self: Arc<Self>, inbound: Inbound) -> io::Result<()> {
        let Inbound { mut tunnel, listener, call, commands, dialer: inside, .. } = inbound;
        let Some((command, parent)) = commands.find(call) else { return Ok(()) };
        let client = Client { network: self, inside, command, parent };
        let target = match listener {
            Listener::Proxy => return client.serve_proxy_port(tunnel).await,
            Listener::Lookup { name, is_own } => {
                return tunnel
                    .write_all(&message::encode(&client.look_up(&name, is_own).await)?)
                    .await;
            }
            Listener::Forward(at) => client.network.plan.now().forwarded_from(at),
            Listener::Direct(target) => Target::parse(&target, None),
            Listener::Tools => None,
        };
        match target {
            Some(target) => client.carry(tunnel, target, false).await,
            None => Ok(()),
        }
    }
}

impl Client {
    async fn serve_proxy_port(self, mut tunnel: Tunnel) -> io::Result<()> {
        match timeout(HEAD_LIMIT, first_request(&mut tunnel)).await? {
            Ok(Some(target)) => self.carry(tunnel, target, true).await,
            Ok(None) => {
                until_abandoned(tunnel.peer_closed(), relay::serve(self, tunnel, None)).await
            }
            Err(problem) => refuse(tunnel, &problem).await,
        }
    }

    /// `by_connect` is true if the client sent CONNECT and waits for a reply, and false if it believes that
    /// it has reached the target itself.
    async fn carry(self, mut tunnel: Tunnel, target: Target, by_connect: bool) -> io::Result<()> {
        let inside = if by_connect { self.link_inside(&target).await } else { None };
        let link = match inside {
            None if self.network.plan.now().inspects(&target) => None,
            None => Some(self.link(&target).await),
            Some(link) => Some(Ok(link)),
        };
        if let Some(Err(problem)) = &link {
            self.report(problem);
            return if by_connect { refuse(tunnel, problem).await } else { Ok(()) };
        }
        if by_connect {
            tunnel.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        }
        match link {
            Some(Ok(link)) => tunnel.splice(link.socket).await,
            _ => until_abandoned(tunnel.peer_closed(), self.inspect(tunnel, target)).await,
        }
    }

    async fn link(&self, target: &Target) -> Result<Link, Problem> {
        let connect = |permit| async move {
            let link = self.network.connect(&permit, target, Wire::Opaque).await?;
            let summary = format!("connected {}", link.route);
            Ok((link, summary))
        };
        self.with_permit(target, None, connect).await
    }

    /// Connects to a server inside the runtime, since some programs send even `localhost` to a proxy.
    /// `None` if there is no such server, or if the allow list names this port of the host's loopback.
    pub(super) async fn link_inside(&self, target: &Target) -> Option<Link> {
        let plan = self.network.plan.now();
        let deciding = rules::most_specific(&plan.entries, target);
        let is_the_hosts = deciding.iter().any(|e| e.pattern.exact().and(e.pattern.port).is_some());
        target.host.loopback().filter(|_| !is_the_hosts)?;
        let socket = Box::new(self.inside.dial(target.port).await.ok()?);
        Some(Link::new(socket, Route::Inside))
    }

    async fn inspect(self, mut tunnel: Tunnel, target: Target) -> io::Result<()> {
        if tunnel.unread().is_empty() {
            timeout(HEAD_LIMIT, tunnel.await_more()).await??;
        }
        let needs = "toolgate inspects the requests there, for a secret or a limit, so the program must speak HTTP";
        let plain = match tunnel.unread() {
            [TLS_HANDSHAKE, ..] => None,
            [] => return Ok(()),
            start if start.starts_with(HTTP2_PREFACE) => Some(Wire::Http2),
            start if head::parse(start).is_ok() => Some(Wire::Http),
            _ => {
                self.report(&Problem::unreachable(
                    &target,
                    format_args!("{needs}. The user can name only the HTTP port for that"),
                ));
                return Ok(());
            }
        };
        if let Some(wire) = plain {
            return relay::serve(self, tunnel, Some(Destination { target, wire })).await;
        }
        let acceptor = tls::acceptor(&target.host).map_err(io::Error::other)?;
        match timeout(HEAD_LIMIT, acceptor.accept(tunnel)).await? {
            Ok(secured) => {
                let wire = if secured.get_ref().1.alpn_protocol() == Some(tls::HTTP2) {
                    Wire::Https2
                } else {
                    Wire::Https
                };
                relay::serve(self, secured, Some(Destination { target, wire })).await
            }
            Err(cause) => {
                let why =
                    format_args!("{needs} and trust the certificates in $SSL_CERT_FILE ({cause})");
                self.report(&Problem::unreachable(&target, why));
                Ok(())
            }
        }
    }
}

/// Stops serving soon after the client has closed either half of the connection, so that a silent
/// server cannot hold it open for ever.
async fn until_abandoned(
    half_closed: impl Future,
    serving: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    tokio::select! {
        served = serving => served,
        () = async { half_closed.await; tokio::time::sleep(HALF_CLOSE_GRACE).await } => Ok(()),
    }
}

/// If the first request is a CONNECT, consumes its head and returns its target.
async fn first_request(tunnel: &mut Tunnel) -> Result<Option<Target>, Problem> {
    loop {
        match head::parse(tunnel.unread()).map_err(Problem::malformed)? {
            Head::Connect { target, size } => {
                tunnel.skip(size);
                return Ok(Some(target));
            }
            Head::Other => return Ok(None),
            Head::Partial if tunnel.await_more().await.unwrap_or(false) => {}
            Head::Partial => return Err(Problem::malformed("it ends before its head does")),
        }
    }
}

async fn refuse(mut tunnel: Tunnel, problem: &Problem) -> io::Result<()> {
    let (status, body) = (problem.status, relay::body_text(problem));
    let head = "Content-Type: text/plain\r\nConnection: close\r\nContent-Length";
    tunnel
        .write_all(format!("HTTP/1.1 {status}\r\n{head}: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await
}
